import os
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from ghostlap.errors import GhostlapError
from ghostlap.recordings import load_recordings
from ghostlap.recordings.images import encode_frame
from ghostlap.recordings.leaving_out import rows_to_leave_out
from ghostlap.recordings.writer import append_row
from ghostlap.road.survey import make_survey
from ghostlap.sim.track import TrackSettings
from ghostlap.sim.track_world import TrackCourse
from tests.helpers import SHARED, needs_shared, pipeline_for


def test_a_clean_lap_is_one_stretch_of_the_right_length(lake_survey):
    [stretch] = lake_survey.stretches
    assert lake_survey.length_m(stretch) == pytest.approx(1138, rel=0.02)


@needs_shared
@pytest.mark.parametrize("logged_share", [1.0, 1.3])
def test_the_yaw_scale_closes_a_real_lap_whatever_the_log_says(logged_share):
    lap = load_recordings(SHARED / "recordings" / "lake_udacity")
    survey = make_survey(replace(lap, steering=lap.steering * logged_share))
    assert np.degrees(survey.poses[-1, 2]) == pytest.approx(-360, rel=0.05)


def test_standing_reversing_and_leaving_the_road_are_left_out(lake_survey, tmp_path):
    lap = lake_survey.recording.select(np.arange(100, 500))
    lap.speed_mph[:60] = [0] * 10 + [3] * 40 + [0] * 10
    lap.brake[10:50], lap.throttle[10:50] = 1, 0
    world = TrackCourse(TrackSettings()).start()
    world.put_back(9)
    (tmp_path / "grass.jpg").write_bytes(encode_frame(world.frame()))
    lap.image_paths[300:310, 0] = str(tmp_path / "grass.jpg")
    left_out = {reason: set(np.flatnonzero(rows)) for reason, rows in rows_to_leave_out(lap).items()}
    assert left_out["stood"] == {*range(10), *range(50, 60)}
    assert left_out["reversed"] == set(range(10, 50))
    assert left_out["left the road"] == set(range(270, 340))


def test_a_rescue_from_the_edge_is_kept(lake_lap, tmp_path):
    world = TrackCourse(TrackSettings()).start()
    world.put_back(2.9)
    world.car.pose.heading_rad += 0.25
    for row, time_ms in enumerate([0, 70, 140, 2000]):
        append_row(tmp_path, time_ms, [world.jpeg()], -0.3 if row < 3 else 0.4, 0.2, 25, correction=True)
    laps = load_recordings([lake_lap, tmp_path])
    survey, rows = make_survey(laps.select(slice(-300, None))), np.arange(296, 300)
    assert survey.driving[rows].all()


@pytest.fixture(scope="module")
def lap(lake_survey):
    """A part of the built-in lap with bends in it."""
    return lake_survey.recording.select(slice(450, 850))


@pytest.fixture(scope="module")
def clean(lap, tmp_path_factory):
    return make_survey(load_recordings(edited(tmp_path_factory.mktemp("clean"), lap, range(400))))


def edited(folder, lap, rows, name="IMG/{name}", gain=1.0, mirror=False):
    """Adds those rows to the folder's log, with the centre image alone."""
    with (folder / "driving_log.csv").open("a") as log:
        for place, row in enumerate(rows):
            original = Path(lap.image_paths[row, 0])
            written = name.format(name=original.name, stem=original.stem, row=row, place=place)
            (folder / written).parent.mkdir(exist_ok=True)
            if mirror:
                (folder / written).write_bytes(encode_frame(np.ascontiguousarray(lap.frame(row)[:, ::-1])))
            elif not (folder / written).exists():
                os.link(original, folder / written)
            controls = lap.steering[row] * gain, lap.throttle[row], lap.brake[row], lap.speed_mph[row]
            print(written, *map(float, controls), sep=",", file=log)
    return folder


def metres(survey):
    return sum(map(survey.length_m, survey.stretches))


def without_most_zeros(lap):
    """A person's keyboard lap is four fifths zeros. The scripted driver taps more often, so light taps go too."""
    return np.flatnonzero((np.abs(lap.steering) > 0.15) | (np.random.default_rng(0).random(len(lap)) < 0.1))


@pytest.mark.parametrize("name", ["IMG/flip_{name}", "IMG/{stem}_aug.jpg", "more/{name}"])
def test_mirrored_copies_leave_the_clean_path(lap, clean, tmp_path, name):
    edited(tmp_path, lap, range(0, 400, 2), name, gain=-1, mirror=True)
    recording = load_recordings(edited(tmp_path, lap, range(400)))
    assert list(recording.steering) == list(lap.steering) and "200 rows are mirrored" in recording.account()
    assert np.array_equal(make_survey(recording).poses, clean.poses)


def test_a_copy_never_stands_in_for_a_deleted_row(lap, tmp_path):
    edited(tmp_path, lap, [*range(20), *range(21, 40)])
    recording = load_recordings(edited(tmp_path, lap, range(40), "IMG/aug_{name}", gain=-1, mirror=True))
    assert list(recording.steering) == list(np.delete(lap.steering[:40], 20))


def test_a_frame_given_twice_keeps_its_first_steering_unless_the_log_is_shuffled(lap, tmp_path):
    log = edited(edited(tmp_path, lap, range(400)), lap, range(400), gain=-1) / "driving_log.csv"
    assert list(load_recordings(log).steering) == list(lap.steering)
    log.write_text("\n".join(np.random.default_rng(0).permutation(log.read_text().splitlines())))
    with pytest.raises(GhostlapError, match="twice with different steering"):
        load_recordings(log)


@pytest.mark.parametrize(("name", "lost_rows"), [("IMG/{stem} (1).jpg", 0), ("IMG/nice view.jpg", 1)])
def test_a_renamed_image_affects_its_own_row_at_most(lap, clean, tmp_path, name, lost_rows):
    edited(edited(edited(tmp_path, lap, range(50)), lap, [50], name), lap, range(51, 400))
    survey = make_survey(load_recordings(tmp_path))
    assert survey.stretches == [slice(0, 400 - lost_rows)] and metres(survey) == pytest.approx(metres(clean), abs=0.1)


def test_timed_rows_sorted_by_steering_are_put_back(lap, clean, tmp_path):
    recording = load_recordings(edited(tmp_path, lap, np.argsort(lap.steering)))
    assert np.array_equal(make_survey(recording).poses, clean.poses) and not recording.notes


def test_numbered_images_in_order_are_a_drive_whatever_its_frame_rate(lap, clean, tmp_path):
    survey = make_survey(load_recordings(edited(tmp_path, lap, range(0, 400, 2), "IMG/{place}.jpg")))
    assert metres(survey) == pytest.approx(metres(clean), rel=0.15)


def assert_no_drive(folder):
    recording = load_recordings(folder)
    survey = make_survey(recording)
    assert "not a continuous drive" in recording.account() and "not a continuous drive" in survey.why_no_replay()
    assert not survey.driving.any() and survey.yaw_scales == (None,) and not recording.is_correction.any()


@pytest.mark.parametrize("name", ["IMG/{row}.jpg", "IMG/{place}.jpg"])
def test_numbered_images_sorted_by_steering_are_no_drive(lap, tmp_path, name):
    assert_no_drive(edited(tmp_path, lap, np.argsort(lap.steering, kind="stable"), name))


@pytest.mark.parametrize("name", ["IMG/{name}", "IMG/{row}.jpg", "IMG/{place}.jpg"])
def test_a_log_without_most_of_its_zeros_is_no_drive(lake_survey, tmp_path, name):
    assert_no_drive(edited(tmp_path, lake_survey.recording, without_most_zeros(lake_survey.recording), name))


@pytest.mark.parametrize(("gain", "cause"), [(-1, "do not turn as"), (np.radians(25), "another unit")])
def test_each_recording_is_checked_by_itself(lap, clean, tmp_path, gain, cause):
    survey = make_survey(load_recordings([clean.recording.logs[0], edited(tmp_path, lap, range(400), gain=gain)]))
    assert survey.yaw_scales == (clean.yaw_scales[0], None) and survey.stretches == clean.stretches
    assert survey.why_no_replay() is None and cause in survey.within(survey.recording.source == 1).why_no_replay()


@needs_shared
@pytest.mark.parametrize("name", ["jungle", "lake_udacity"])
def test_speeds_in_km_per_h_are_refused_however_slow_the_lap(name):
    lap = load_recordings(SHARED / "recordings" / name)
    with pytest.raises(GhostlapError, match="speed may be in another unit"):
        pipeline_for(replace(lap, speed_mph=lap.speed_mph * 1.609344))


def test_a_wrong_run_is_found_in_a_log_with_a_good_one(lake_survey, tmp_path):
    lap = lake_survey.recording
    survey = make_survey(load_recordings(edited(edited(tmp_path, lap, range(100, 400)), lap, range(450, 850), gain=-1)))
    assert survey.stretches == [slice(0, 300)]


def test_a_moment_over_the_edge_line_is_not_leaving_the_road(lap, tmp_path):
    world, lap = TrackCourse(TrackSettings()).start(), lap.select(np.arange(100))
    world.put_back(9)
    (tmp_path / "grass.jpg").write_bytes(encode_frame(world.frame()))
    lap.image_paths[50:52, 0] = str(tmp_path / "grass.jpg")
    assert not rows_to_leave_out(lap)["left the road"].any()


@needs_shared
@pytest.mark.parametrize("name", ["jungle", "lake_keyboard", "lake_udacity"])
def test_a_real_clean_lap_is_kept_whole(name):
    recording = load_recordings(SHARED / "recordings" / name)
    assert not recording.problems and not recording.notes and len(recording.runs()) == 1
    assert not np.any(list(rows_to_leave_out(recording).values()))


@pytest.mark.slow
@needs_shared
def test_a_few_seconds_of_clean_driving_are_never_doubted():
    lap = load_recordings(SHARED / "recordings" / "lake_keyboard")
    for start in range(0, len(lap) - 80, 80):
        assert not make_survey(lap.select(slice(start, start + 80))).doubts
