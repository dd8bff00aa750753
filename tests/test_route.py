from dataclasses import replace

import numpy as np
import pytest

from ghostlap.recordings import load_recordings
from ghostlap.recordings.conduct import rows_to_leave_out
from ghostlap.recordings.images import encode_frame
from ghostlap.recordings.route import survey
from ghostlap.recordings.writer import append_row
from ghostlap.samples.look_ahead import look_ahead
from ghostlap.sim.track_world import TrackCourse, TrackSettings
from tests.helpers import SHARED, needs_shared


def test_a_clean_lap_is_one_stretch_of_the_right_length(lake_route):
    [stretch] = lake_route.stretches
    assert lake_route.length_m(stretch) == pytest.approx(1138, rel=0.02)


@needs_shared
@pytest.mark.parametrize("logged_share", [1.0, 1.3])
def test_the_yaw_scale_closes_a_real_lap_whatever_the_log_says(logged_share):
    lap = load_recordings(SHARED / "recordings" / "lake_udacity")
    route = survey(replace(lap, steering=lap.steering * logged_share))
    assert np.degrees(route.poses[-1, 2]) == pytest.approx(-360, rel=0.05)


def test_standing_reversing_and_leaving_the_road_are_left_out(lake_route, tmp_path):
    lap = lake_route.recording.select(np.arange(100, 500))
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


def test_a_rescue_from_the_edge_is_kept_and_labelled_with_the_persons_steering(lake_lap, tmp_path):
    world = TrackCourse(TrackSettings()).start()
    world.put_back(2.9)
    world.car.pose.heading_rad += 0.25
    for row, time_ms in enumerate([0, 70, 140, 2000]):
        append_row(tmp_path, time_ms, [world.jpeg()], -0.3 if row < 3 else 0.4, 0.2, 25)
    laps = load_recordings([lake_lap, tmp_path])
    route, rows = survey(laps.select(slice(-300, None))), np.arange(296, 300)
    assert route.driving[rows].all()
    assert look_ahead(route).steering(rows, np.zeros(4), np.zeros(4)) == pytest.approx(
        [-0.3, -0.3, -0.3, 0.4], abs=0.04
    )
