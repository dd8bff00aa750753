from dataclasses import replace

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from ghostlap.cli import run_command
from ghostlap.errors import GhostlapError
from ghostlap.recordings import Recording, load_recordings
from ghostlap.samples.augment import AugmentSettings, augment
from ghostlap.samples.balance import BalanceSettings, balance, balance_by_stage, histogram_bin, smooth_steering
from ghostlap.samples.preprocessing import Preprocessing
from ghostlap.samples.split import split_by_stretches
from tests.helpers import road_frame

NO_CHANGE = AugmentSettings(brightness=0, shadow_share=0, rotation_deg=0, vertical_shift_px=0, blur_share=0)


def rng(seed=0):
    return np.random.default_rng(seed)


def labels_only(steering):
    rows = len(steering)
    ones, count = np.ones(rows), np.arange(rows)
    paths = np.full((rows, 3), "x.jpg", object)
    return Recording(paths, np.array(steering, float), ones, ones, ones, count / 10, count * 0, count.astype("u8"))


def split(recording, share):
    return map(recording.select, split_by_stretches(recording, share))


def test_zero_drop_keeps_its_share_and_is_redrawn():
    recording = labels_only([0] * 200 + [0.5] * 10)
    first, second = (balance_by_stage(recording, BalanceSettings(), rng(seed))["zero drop"] for seed in (1, 2))
    assert (np.sum(first.steering == 0), np.sum(first.steering == 0.5)) == (10, 10)
    assert set(first.row) != set(second.row)


@pytest.mark.parametrize(("mode", "left", "right"), [("dynamic", 0.36, 0.04), ("constant", 0.4, 0.0)])
def test_side_cameras_steer_back_to_the_centre(mode, left, right):
    stages = balance_by_stage(labels_only([0.2, -0.5]), BalanceSettings(side_cameras=mode), rng())
    samples = stages["side cameras"]
    assert samples.steering[samples.row == 0] == pytest.approx([0.2, left, right])


def test_flip_shift_outliers_and_trim():
    recording = labels_only([0.1] * 500 + list(np.linspace(-1, 1, 90)) + [1] * 10)
    stages = balance_by_stage(recording, BalanceSettings(flip_share=0.4, side_cameras="off", trim=2), rng())
    flipped, shifted = stages["flip"], stages["shift"]
    assert flipped.mirrored.sum() == 240
    assert np.all(flipped.steering == recording.steering[flipped.row] * np.where(flipped.mirrored, -1, 1))
    assert shifted.steering - flipped.steering == pytest.approx(0.004 * shifted.shift_px)
    assert np.abs(shifted.steering).max() > 1 >= np.abs(stages["outliers"].steering).max()
    assert np.bincount(histogram_bin(stages["trim"].steering)).max() < 25


def test_a_recording_that_never_steers_can_be_balanced():
    assert np.isfinite(balance(labels_only([0] * 100), BalanceSettings(), rng()).steering).all()


def test_smoothing_spreads_pulses_but_not_across_a_pause():
    recording = labels_only([0.6, 0, 0] * 20 + [0] * 20)
    recording.time_s[60:] += 0.6
    smoothed = smooth_steering(recording, 0.4)
    assert smoothed[15:45] == pytest.approx(0.2, abs=0.01)
    assert not smoothed[60:].any()


@given(st.integers(10, 5000), st.floats(0.01, 0.5))
def test_the_split_shares_no_row_and_leaves_both_sides_some(rows, share):
    training, validation = split(labels_only([0] * rows), share)
    assert len(training) and len(validation)
    assert not set(training.fingerprint) & set(validation.fingerprint)
    assert len(validation) == pytest.approx(rows * share, abs=10)


def test_validation_is_long_stretches_with_a_margin():
    training, validation = split(labels_only([0] * 3000), 0.2)
    assert min(run.stop - run.start for run in validation.runs()) >= 200
    assert np.abs(training.time_s[:, None] - validation.time_s).min() > 0.99


def test_laps_do_not_all_lose_the_same_bend_and_corrections_are_never_held_out():
    recording = labels_only([0] * 5080)
    recording.time_s[5000:] += 60
    recording.image_paths[5000:, 1:] = ""
    validation = split_by_stretches(recording, 0.2).validation
    assert np.mean(validation[:2500] & validation[2500:5000]) < 0.05
    assert not validation[5000:].any()


def test_a_copied_recording_does_not_leak_into_validation():
    recording = replace(labels_only([0] * 900), fingerprint=np.arange(900, dtype="u8") % 300)
    training, validation = split(recording, 0.2)
    assert len(validation) >= 50
    assert not set(training.fingerprint) & set(validation.fingerprint)


@given(st.floats(-0.5, 0.5), st.booleans(), st.integers(-25, 25))
def test_the_single_warp_equals_mirror_then_shift_then_resize(steering, mirrored, shift_px):
    frame, preprocessing = road_frame(steering), Preprocessing()
    moved = np.roll(frame[:, ::-1] if mirrored else frame, shift_px, axis=1)
    picture = augment(frame, mirrored, shift_px, preprocessing, NO_CHANGE, rng())
    difference = picture.astype(int) - preprocessing.crop_and_resize(moved)
    assert np.abs(difference[1:, 20:-20]).max() <= 3


@pytest.mark.parametrize("change", ["brightness", "shadow_share", "rotation_deg", "vertical_shift_px", "blur_share"])
def test_each_augmentation_acts_and_leaves_the_frame_alone(change):
    frame = road_frame(0.2)
    plain = augment(frame, False, 0, Preprocessing(), NO_CHANGE, rng())
    changed = augment(frame, False, 0, Preprocessing(), replace(NO_CHANGE, **{change: 0.95}), rng())
    assert np.abs(plain.astype(int) - changed).max() > 5
    assert np.array_equal(frame, road_frame(0.2))


def test_yuv_agrees_with_opencv():
    picture = rng().integers(60, 200, (66, 200, 3), np.uint8)
    expected = cv2.cvtColor(picture, cv2.COLOR_RGB2YUV) / 255 - 0.5
    assert np.abs(Preprocessing().to_channels(picture) - expected).max() < 1.5 / 255


def test_settings_refuse_nonsense_by_name():
    with pytest.raises(GhostlapError, match="--zero-drop is 95"):
        BalanceSettings(zero_drop=95)
    with pytest.raises(GhostlapError, match="--crop-top"):
        Preprocessing(crop_top_px=100, crop_bottom_px=60)


@pytest.mark.parametrize("command", ["balance", "augment"])
def test_commands_draw_their_pictures(command, laps, tmp_path):
    assert len(load_recordings(laps)) == 120
    assert run_command(command, [str(laps), "-o", str(tmp_path / "out.png"), "--smooth-labels", "0.3"]) == 0
    assert np.asarray(Image.open(tmp_path / "out.png").convert("L")).std() > 10
