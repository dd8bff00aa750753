"""The replay, which knows only the log and the images, against a track on which the truth is known."""

import copy
from dataclasses import replace

import numpy as np
import pytest

from ghostlap.geometry.camera import BONNET_ROW, TRAINING_PITCH_DEG, Camera
from ghostlap.pilot import Command
from ghostlap.recordings import load_recordings
from ghostlap.recordings.route import survey
from ghostlap.recordings.steady_line import SteadyLine
from ghostlap.sim.record import DriverSettings, record_laps
from ghostlap.sim.renderer import Renderer
from ghostlap.sim.replay import ReplayCourse
from ghostlap.sim.scenery import scene_for
from ghostlap.sim.track_world import TrackSettings

pytestmark = pytest.mark.slow
ROWS_DRIVEN = 20


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    """A keyboard lap's route, and the true car at each of its rows."""
    folder, cars, draw = tmp_path_factory.mktemp("truth") / "lap", [], Renderer.draw

    def draw_and_note(renderer, car, camera):
        if camera == Camera.CENTRE:
            cars.append(copy.deepcopy(car, {id(car.track): car.track}))
        return draw(renderer, car, camera)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Renderer, "draw", draw_and_note)
        record_laps(folder, TrackSettings(laps=0.5), DriverSettings("keyboard"))
    route = survey(load_recordings(folder))
    assert len(route.recording) == len(cars)
    # The replay's car then starts from the recorded one, as the true car does.
    return replace(route, line=SteadyLine.unknown(len(cars))), cars


def both_drive(route, cars, steering):
    """From many rows, the replay and the true car hold that steering. Yields both, and the true offset."""
    for first in range(60, len(cars) - 3 * ROWS_DRIVEN, 25):
        replay = ReplayCourse(route.within(np.arange(len(cars)) >= first), route.recording).start()
        car = copy.deepcopy(cars[first], {id(cars[0].track): cars[0].track})
        assert replay.row == first
        for _ in range(ROWS_DRIVEN):
            seconds = replay.seconds_to_next_frame()
            car.velocity_mps = cars[replay.row].velocity_mps
            car.advance(Command(steering, 0.23), seconds)
            replay.advance([(Command(steering, 0.0), seconds)])
        yield replay, car, car.offset_m - cars[replay.row].offset_m


@pytest.mark.parametrize("steering", [0.0, -0.1])
def test_a_car_strays_in_the_replay_as_far_as_it_truly_would(recorded, steering):
    replayed_m, true_m = np.array([(r.position.offset_m, m) for r, _, m in both_drive(*recorded, steering)]).T
    assert np.abs(true_m).mean() > 0.7
    assert np.abs(replayed_m - true_m).mean() < 0.2


def test_the_view_from_off_the_line_is_near_the_true_view(recorded):
    renderer, road, errors = Renderer(scene_for("lake", "noon"), TRAINING_PITCH_DEG), slice(75, BONNET_ROW), []
    for replay, car, _ in both_drive(*recorded, 0.0):
        true = renderer.draw(car)[road].astype(float)
        errors.append(
            [np.abs(frame[road] - true).mean() for frame in (replay.frame(), recorded[0].recording.frame(replay.row))]
        )
    warped, unwarped = np.mean(errors, axis=0)
    assert warped < 0.75 * unwarped
