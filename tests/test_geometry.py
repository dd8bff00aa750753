import math

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ghostlap.geometry.camera import BONNET_ROW, TRAINING_PITCH_DEG, Camera
from ghostlap.geometry.car import Pose, curvature_per_m, pursuit_curvature, relative_to, steering_for
from ghostlap.geometry.signals import spans
from ghostlap.geometry.stereo import fit_road_plane
from ghostlap.geometry.views import RoadPlane, Viewpoint, ViewSynthesiser
from ghostlap.recordings import load_recordings
from ghostlap.road.survey import make_survey
from ghostlap.sim.renderer import Renderer
from ghostlap.sim.scenery import scene_for
from ghostlap.sim.track import load_track
from ghostlap.sim.vehicle import Vehicle
from tests.helpers import SHARED, needs_shared, road_frame


def fitted_plane(renderer, car):
    greys = [cv2.cvtColor(renderer.draw(car, side), cv2.COLOR_RGB2GRAY) for side in (Camera.LEFT, Camera.RIGHT)]
    return fit_road_plane(*(cv2.resize(grey, (160, 80), interpolation=cv2.INTER_AREA) for grey in greys))


@given(st.floats(-1, 1).filter(lambda steering: abs(steering) > 0.01), st.floats(-7, 7), st.floats(1, 15))
def test_pursuit_finds_the_steering_that_drove_an_arc(steering, heading_rad, distance_m):
    curvature = curvature_per_m(steering)
    pose = Pose(0, 0, heading_rad, curvature)
    for _ in range(50):
        pose.roll(curvature, distance_m / 50, 0.02)
    found = steering_for(pursuit_curvature(*relative_to(pose.x_m, pose.z_m, heading_rad)))
    assert found == pytest.approx(steering, abs=1e-3)


def test_full_lock_turns_right_in_the_real_cars_circle():
    assert 1 / curvature_per_m(1) == pytest.approx(6.15, abs=0.01)


@given(st.lists(st.booleans()))
def test_spans_cover_exactly_the_true_values(flags):
    covered = [index for span in spans(np.array(flags, bool)) for index in range(span.start, span.stop)]
    assert covered == [index for index, flag in enumerate(flags) if flag]


def test_the_recorded_viewpoint_gives_the_frame_back():
    frame = road_frame(0.3)
    view = ViewSynthesiser(135, 320).draw(frame, Camera.CENTRE, RoadPlane(), Viewpoint())
    assert np.abs(view.astype(int) - frame[:135]).max() <= 1


@settings(max_examples=15)
@given(st.floats(100, 500), st.sampled_from([-1.5, -0.5, 1.2]), st.floats(-0.12, 0.12))
def test_a_synthesised_view_matches_the_true_one(along_m, offset_m, heading_rad):
    renderer, car = Renderer(scene_for("lake", "overcast"), TRAINING_PITCH_DEG), Vehicle(load_track("lake"), along_m)
    frame, plane = renderer.draw(car), fitted_plane(renderer, car)
    view = ViewSynthesiser(135, 320).draw(frame, Camera.CENTRE, plane, Viewpoint(offset_m, heading_rad))
    camera_at = car.pose.point(offset_m, 2.6)
    car.pose = Pose(*camera_at, car.pose.heading_rad + heading_rad)
    car.pose.x_m, car.pose.z_m = car.pose.point(ahead_m=-2.6)

    def error(picture):
        return np.abs(picture[70:130, 90:230].astype(int) - renderer.draw(car)[70:130, 90:230]).mean()

    assert error(view) < 0.6 * error(frame)


def test_the_plane_follows_the_hills():
    track, renderer = load_track("jungle"), Renderer(scene_for("jungle", "noon"), TRAINING_PITCH_DEG)
    cars = [Vehicle(track, along_m) for along_m in range(0, 1500, 15)]
    rises = [
        (track.point(car.along_m + 7)[1] - track.point(car.along_m + 3)[1]) / 4 - math.tan(car.pitch_rad)
        for car in cars
    ]
    horizons = [fitted_plane(renderer, car).horizon_row for car in cars]
    assert np.corrcoef(rises, horizons)[0, 1] < -0.7
    assert np.median(horizons) == pytest.approx(61, abs=3)


@needs_shared
def test_on_the_real_jungle_a_fitted_plane_beats_a_fixed_one():
    """The plane is fitted on the two side cameras alone, so the centre frame that it predicts plays no part in it."""
    survey = make_survey(load_recordings(SHARED / "recordings" / "jungle"))
    recording, synthesiser, errors = survey.recording, ViewSynthesiser(BONNET_ROW, 320), np.zeros((2, BONNET_ROW))
    for row in range(0, len(recording), 3):
        centre = recording.frame(row)[:BONNET_ROW].astype(float)
        for camera in (Camera.LEFT, Camera.RIGHT):
            for total, plane in zip(errors, (RoadPlane(), survey.plane(row)), strict=True):
                view = synthesiser.draw(recording.frame(row, camera), camera, plane, Viewpoint())
                # A side camera does not see the centre one's margins.
                total += np.abs(view - centre)[:, 60:260].mean(axis=(1, 2))
    for top_row in (90, 20):
        fixed, fitted = errors[:, top_row:].sum(axis=1)
        assert fitted < 0.87 * fixed
