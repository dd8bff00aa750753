"""The speed follows the bends ahead, under a limit on cornering and under a ceiling."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ghostlap import load_model
from ghostlap.geometry.car import FULL_THROTTLE_MPS2, MPS_PER_MPH, TURN_SHARE, curvature_per_m
from ghostlap.networks.bend_head import careful
from ghostlap.pilot import Pilot, PilotSettings
from ghostlap.pilot.speed import FORESIGHT_M, bend_speed_mph, bends_ahead
from tests.helpers import LAKE_MODEL, road_frame


def target_mph(model, **options):
    pilot = Pilot(model, PilotSettings(**options))
    pilot.step(road_frame(0), 20, 0)
    return pilot.target_mph


@settings(derandomize=True, max_examples=30)
@given(st.lists(st.floats(-1, 1), min_size=8, max_size=8), st.floats(6, 12))
def test_a_plan_keeps_the_cornering_limit_and_brakes_no_harder_than_the_pilot_can(bends, cornering_mps2):
    steering = np.repeat(bends, 15)
    speed_mps = np.minimum(bend_speed_mph(bends_ahead(steering), cornering_mps2), 30) * MPS_PER_MPH
    sideways_mps2 = speed_mps**2 * TURN_SHARE * np.abs(curvature_per_m(steering[:-FORESIGHT_M]))
    assert sideways_mps2.max() <= cornering_mps2 + 1e-6
    assert (-np.diff(speed_mps**2) / 2).max() <= FULL_THROTTLE_MPS2


def test_a_plan_slows_before_a_bend_and_speeds_up_after_it():
    steering = np.zeros(200)
    steering[80:100] = -0.8
    speed_mph = bend_speed_mph(bends_ahead(steering))
    assert speed_mph[[50, 100]].min() > 30 > speed_mph[65] > speed_mph[76]
    assert speed_mph[76:100] == pytest.approx(15.9, abs=0.1)


@pytest.mark.parametrize(("options", "mph"), [({}, 20.3), ({"cornering_mps2": 11}, 27.5), ({"cornering_mps2": 20}, 30)])
def test_the_speed_option_never_breaks_the_cornering_limit(options, mph):
    assert target_mph(lambda _: 0.5, speed_mph=30, **options) == pytest.approx(mph, abs=0.1)
    assert target_mph(lambda _: 0.5, speed_mph=12, **options) == 12


@pytest.mark.parametrize(("pace_mph", "foresees", "mph"), [(None, True, 30), (16, True, 16), (None, False, 15)])
def test_only_a_model_that_foresees_bends_and_has_no_pace_may_go_at_top_speed(pace_mph, foresees, mph):
    model = load_model(LAKE_MODEL)
    info = replace(model.info, pace_mph=pace_mph, bend_head=model.info.bend_head if foresees else None)
    assert PilotSettings().cruise_mph(replace(model, info=info)) == mph


@pytest.mark.parametrize(("cornering_mps2", "speed_mph", "steering"), [(6, 30, 0.5), (11, 15, 0.5), (11, 30, 0.56)])
def test_a_pilot_that_corners_beyond_the_grip_steers_more_to_make_the_same_turn(cornering_mps2, speed_mph, steering):
    pilot = Pilot(lambda _: 0.5, PilotSettings(cornering_mps2=cornering_mps2))
    assert pilot.step(road_frame(0), speed_mph, 0).steering == pytest.approx(steering, abs=0.005)


def test_where_a_picture_cannot_tell_the_network_learns_to_expect_the_tighter_bend():
    answers, bends = np.linspace(0, 1, 101)[:, None], np.array([0.1, 0.7])
    best = answers[np.square(careful(answers - bends)).sum(axis=1).argmin(), 0]
    assert bends.mean() + 0.1 < best < bends.max()
