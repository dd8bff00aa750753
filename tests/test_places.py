"""Road that was driven twice counts once."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ghostlap import evaluate
from ghostlap.geometry.signals import smoothed
from ghostlap.road.places import first_visits
from ghostlap.sim.record import DriverSettings, record_laps
from ghostlap.sim.track import TrackSettings
from tests.helpers import LAKE_MODEL


@pytest.mark.slow
def test_three_takes_of_one_part_are_not_a_lap(tmp_path):
    for seed, driver in enumerate(("smooth", "keyboard", "keyboard")):
        record_laps(tmp_path / f"take-{seed}", TrackSettings(laps=0.31), DriverSettings(driver, seed=seed))
    result = evaluate(LAKE_MODEL, tmp_path)
    assert result.scores.km > 1 and result.drive.road_m() == pytest.approx(354, abs=50)
    assert result.verdict.will_drive is None and "twice counts once" in result.verdict.headline


@settings(max_examples=20)
@given(st.integers(0, 999), st.integers(120, 300), st.booleans())
def test_a_second_pass_is_matched_to_the_first_in_either_direction(seed, steps, turns_round):
    rng = np.random.default_rng(seed)
    views = rng.normal(size=(2, steps, 40))
    curvature_per_m = smoothed(rng.normal(0, 0.08, steps), 4)
    if turns_round:
        second, truth = (views[1], -curvature_per_m[::-1]), np.arange(steps)[::-1]
    else:
        second, truth = (views[0] + views[1] / 2, curvature_per_m), np.arange(steps)
    first = first_visits(np.vstack([views[0], second[0]]), np.append(curvature_per_m, second[1]))
    assert np.mean(first[:steps] == np.arange(steps)) > 0.85
    assert np.mean(np.abs(first[steps:] - truth) <= 3) > 0.85
