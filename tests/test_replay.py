"""The replay, which knows only the log and the images, against tracks on which the truth is known."""

import copy
import math
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ghostlap.evaluation.closed_loop import Conditions, run
from ghostlap.geometry.camera import BONNET_ROW, Camera
from ghostlap.pilot import Command, load_model
from ghostlap.recordings import load_recordings
from ghostlap.road.edges import find_band
from ghostlap.road.ground_map import ACROSS_M
from ghostlap.road.survey import make_survey
from ghostlap.sim import driver
from ghostlap.sim.record import DriverSettings, record_laps
from ghostlap.sim.renderer import Renderer, renderer_for
from ghostlap.sim.replay import ReplayCourse
from ghostlap.sim.track import TrackSettings
from ghostlap.sim.vehicle import Vehicle
from tests.helpers import LAKE_MODEL, ROOT, SHARED, needs_shared


def record(folder, track, wander_m):
    """A part of a lap, and the true car at each of its rows."""
    cars, draw = [], Renderer.draw

    def draw_and_note(renderer, car, camera):
        if camera == Camera.CENTRE:
            cars.append(copy.deepcopy(car, {id(car.track): car.track}))
        return draw(renderer, car, camera)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Renderer, "draw", draw_and_note)
        patch.setitem(driver.WANDER_M, "keyboard", wander_m)
        record_laps(folder / "lap", TrackSettings(track, 0.3), DriverSettings("keyboard"))
    return make_survey(load_recordings(folder / "lap")), cars


@pytest.fixture(scope="module")
def wandering(tmp_path_factory):
    return record(tmp_path_factory.mktemp("wandering"), "lake", 1.6)


def replays(survey, cars, steering):
    """From many places, the replay's car and a true car hold that steering for a second and a half. Yields both."""
    world = ReplayCourse(survey, survey.recording).start()
    for row in range(60, len(cars) - 60, 25):
        world.row = row
        world.put_back()
        car = Vehicle(cars[row].track, cars[row].along_m)
        car.velocity_mps = world._drivetrain.velocity_mps = 10
        for _ in range(15):
            car.advance(Command(steering, 0.2), 0.1)
            world.advance([(Command(steering, 0.2), 0.1)])
        yield world, car


@pytest.mark.slow
@pytest.mark.parametrize("steering", [0.08, -0.15])
def test_a_car_strays_from_the_middle_as_far_as_it_truly_would(wandering, steering):
    assert np.std([car.offset_m for car in wandering[1]]) > 0.6
    found = [(world.position.offset_m, car.offset_m) for world, car in replays(*wandering, steering)]
    replayed_m, true_m = np.array(found).T
    assert np.abs(true_m).mean() > 1 and np.median(np.abs(replayed_m - true_m)) < 0.4


@pytest.mark.slow
def test_the_view_from_off_the_path_is_near_the_true_view(wandering):
    renderer, road, errors = renderer_for(wandering[1][0].track, "noon"), slice(75, BONNET_ROW), []
    for world, car in replays(*wandering, -0.15):
        true = renderer.draw(car)[road].astype(float)
        errors.append([np.abs(frame[road] - true).mean() for frame in (world.frame(), world.recorded_frame())])
    synthesised, recorded = np.mean(errors, axis=0)
    assert synthesised < 0.8 * recorded


@pytest.mark.slow
def test_the_persons_lane_and_the_roads_width_are_found(tmp_path):
    survey = record(tmp_path, "jungle", 0.3)[0]
    road, [rows] = survey.road, survey.passable_stretches
    assert survey.has_seen_edges
    assert (road.lane_m[rows.start], road.half_width_m[rows.start]) == pytest.approx((2.5, 5), abs=0.6)


@pytest.mark.parametrize("own_mph", [10, 25])
def test_the_model_drives_at_its_own_speed_and_not_the_persons(lake_survey, own_mph):
    model = replace(load_model(lambda _: 0.0), info=replace(load_model(LAKE_MODEL).info, pace_mph=own_mph))
    drive = run(model, ReplayCourse(lake_survey, lake_survey.recording), Conditions(), most_m=100)
    assert drive.trace.speed_mph[-10:].mean() == pytest.approx(own_mph, abs=1)


def test_where_no_edge_shows_they_are_guessed_and_that_is_known(lake_survey, monkeypatch):
    monkeypatch.setattr("ghostlap.road.ground_map.read_small", lambda *_: np.full((80, 160, 3), 90, np.uint8))
    survey = make_survey(lake_survey.recording.select(lake_survey.distance_m < 200))
    assert not survey.has_seen_edges and survey.road.half_width_m[survey.passable_stretches[0]] == pytest.approx(3)


@settings(max_examples=15)
@given(st.integers(0, 999), st.floats(0, 2.2), st.floats(3.5, 5.5), st.booleans())
def test_any_road_is_found_in_a_noisy_map_with_shade_and_gaps(seed, wander_m, half_width_m, has_a_grey_verge):
    rng, metres = np.random.default_rng(seed), np.arange(300)
    middle_m = wander_m * np.sin(metres / rng.uniform(12, 40) + rng.uniform(0, 7))
    across_m = (ACROSS_M - middle_m[:, None])[..., None]
    colours = np.where(np.abs(across_m) < half_width_m, (130, 130, 130), rng.permutation([60, 120, 90]))
    colours = np.where(has_a_grey_verge & (across_m < 0) & (across_m > -half_width_m - 1.5), 130, colours)
    colours = np.where(np.abs(np.abs(across_m) - half_width_m + 0.5) < 0.12, 230, colours)
    shade = np.where(np.sin(metres / 9) > 0.6, 0.4, 1)[:, None, None]
    colours = (colours * shade * rng.normal(1, 0.02, colours.shape[:2])[..., None]).astype(np.float32)
    seen = np.abs(ACROSS_M) < rng.uniform(7, 10, (len(metres), 1))
    band = find_band(colours * seen[..., None], seen, np.ones(len(metres), bool), [slice(None)])
    assert np.percentile(np.abs(band.middle_m - middle_m), 90) < 0.35
    assert -0.7 < band.half_width_m - half_width_m < 0.4 + has_a_grey_verge


@needs_shared
@pytest.mark.slow
@pytest.mark.parametrize(("name", "lane_m"), [("lake_udacity", 0), ("lake_keyboard", 0), ("jungle", 2.2)])
def test_on_real_laps_the_road_is_about_ten_metres_wide_and_a_shipped_model_stays_on_it(name, lane_m):
    survey = make_survey(load_recordings(SHARED / "recordings" / name))
    first = survey.passable_stretches[0].start
    assert (survey.road.half_width_m[first], survey.road.lane_m[first]) == pytest.approx((4.8, lane_m), abs=0.5)
    model = load_model(ROOT / "models" / f"{name.partition('_')[0]}.h5")
    assert not run(model, ReplayCourse(survey, survey.recording), Conditions(), math.inf).exits
