from dataclasses import replace

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ghostlap.errors import GhostlapError
from ghostlap.recordings import Recording
from ghostlap.reports.training_plots import steering_by_stage
from ghostlap.samples.labels import smooth_steering
from ghostlap.samples.preprocessing import Preprocessing
from ghostlap.training.classic import Classic
from ghostlap.training.settings import TrainSettings
from ghostlap.training.split import split_by_stretches
from tests.helpers import pipeline_for, write_recording


def rng(seed=0):
    return np.random.default_rng(seed)


def labels_only(steering):
    rows = len(steering)
    ones, count = np.ones(rows), np.arange(rows)
    paths = np.full((rows, 3), "x.jpg", object)
    # With a round speed, a short run would be taken for a correction.
    speed_mph = ones * 20.12345
    return Recording(
        paths, np.array(steering, float), ones, ones, speed_mph, count / 10, count * 0, count.astype("u8"), count * 0
    )


def split(recording, share):
    return map(recording.select, split_by_stretches(recording, share))


@pytest.mark.parametrize(("mode", "left", "right"), [("dynamic", 0.36, 0.04), ("constant", 0.4, 0.0)])
def test_side_cameras_steer_back_to_the_centre(mode, left, right):
    samples = Classic(labels_only([0.2, -0.5]), TrainSettings(side_cameras=mode), "").validation_table(np.ones(2, bool))
    assert samples.steering[samples.row == 0] == pytest.approx([0.2, left, right])


@pytest.mark.parametrize(("options", "kept"), [({}, 0.05), ({"zero_drop": 0.5}, 0.5)])
def test_the_classic_recipe_drops_a_straight_rows_side_images_too(options, kept, tmp_path):
    laps = write_recording(tmp_path, [0] * 40 + [0.3] * 5)
    samples = pipeline_for(laps, recipe="classic", trim=0, **options).training_samples(rng())
    assert (np.sum(samples.row < 40), np.sum(samples.row >= 40)) == (kept * 40 * 6, 5 * 6)


def test_the_articles_share_of_mirrored_copies_and_its_shift(tmp_path):
    laps = write_recording(tmp_path, [0.5] * 500, ["center"])
    stages = steering_by_stage(pipeline_for(laps, recipe="classic", flip_share=0.4, trim=0), with_augment=True)
    assert len(stages["flip"]) == 700 and np.sum(stages["flip"] == -0.5) == pytest.approx(200, abs=30)
    assert np.abs(np.abs(stages["augmented"]) - 0.5).max() == pytest.approx(25 * 0.004, abs=0.003)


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


@given(st.integers(300, 3000), st.integers(0, 3000), st.floats(0.05, 0.5))
def test_retraining_validates_only_on_rows_that_the_parent_never_learned(old_rows, new_rows, share):
    both = labels_only([0] * (old_rows + new_rows))
    both.time_s[old_rows:] += 60
    learned = np.flatnonzero(split_by_stretches(both.select(slice(old_rows)), 0.2).training)
    training, validation = split_by_stretches(both, share, both.fingerprint[learned])
    assert np.abs(both.time_s[learned, None] - both.time_s[validation]).min() > 0.99
    assert validation[:old_rows].sum() >= min(0.15, 0.99 * share) * old_rows and not (training & validation).any()
    assert validation[old_rows:].sum() == pytest.approx(share * new_rows, abs=10)


def test_yuv_agrees_with_opencv():
    picture = rng().integers(60, 200, (66, 200, 3), np.uint8)
    expected = cv2.cvtColor(picture, cv2.COLOR_RGB2YUV) / 255 - 0.5
    assert np.abs(Preprocessing().to_channels(picture) - expected).max() < 1.5 / 255


def test_settings_refuse_nonsense_by_name():
    with pytest.raises(GhostlapError, match="--zero-drop is 95"):
        TrainSettings(zero_drop=95)
    with pytest.raises(GhostlapError, match="--crop-top"):
        Preprocessing(crop_top_px=100, crop_bottom_px=60)
