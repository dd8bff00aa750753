"""Drives in numbers. docs/evaluating.md defines each."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from ghostlap.evaluation.closed_loop import Conditions, run
from ghostlap.evaluation.drive import Drive, Trace
from ghostlap.geometry.car import GRIP_MPS2, MPS_PER_MPH, curvature_per_m
from ghostlap.geometry.signals import smoothed
from ghostlap.parallel import map_in_threads
from ghostlap.pilot import Model
from ghostlap.sim import autonomy
from ghostlap.sim.course import Course

# A swing of the heading counts as weaving if it is over within about this distance.
_WEAVE_SCALE_M = 10.0
SWEEP_M = 1600.0
SWEEP_STEPS = {
    "speed_mph": (10, 15, 20, 25, 30),
    "delay_s": (0, 0.05, 0.1, 0.15, 0.2, 0.3, 0.4, 0.6),
    "darkness": (0, 0.3, 0.5, 0.7, 0.8, 0.9),
    "start_offset_m": (0, 0.5, 1, 1.5, 2, 2.5),
}


@dataclass(frozen=True)
class Scores:
    km: float
    seconds: float
    interventions: int
    # Exits after distorted views. They are not interventions.
    unsure_exits: int
    interventions_per_km: float
    km_between_interventions: float | None
    autonomy: float
    mean_offset_m: float
    worst_offset_m: float
    weaving_deg: float
    steering_jerk_mps3: float
    # The length of the road over the time, so that the higher one is the quicker lap.
    mean_speed_mph: float
    # Asked for in the hardest hundredth of the frames.
    sideways_mps2: float
    in_lane: float


def score(drive: Drive) -> Scores:
    trace = drive.trace
    seconds = float(trace.step_s.sum())
    count = len(drive.interventions)
    offset_m = np.abs(trace.offset_m)
    return Scores(
        km=drive.km,
        seconds=seconds,
        interventions=count,
        unsure_exits=len(drive.unsure_exits),
        interventions_per_km=count / drive.km,
        km_between_interventions=drive.km / count if count else None,
        autonomy=autonomy(count, seconds),
        mean_offset_m=float(offset_m.mean()),
        worst_offset_m=float(max([offset_m.max(), *(abs(each.position.offset_m) for each in drive.exits)])),
        weaving_deg=_weaving_deg(trace),
        steering_jerk_mps3=_jerk_mps3(trace),
        mean_speed_mph=drive.distance_m / seconds / MPS_PER_MPH,
        sideways_mps2=float(np.percentile(trace.sideways_mps2, 99)),
        in_lane=float(np.average(trace.in_lane, weights=trace.step_s)),
    )


def is_beyond_grip(sideways_mps2: float) -> bool:
    """As it is printed, so that no sentence calls 8.0 more than 8."""
    return round(sideways_mps2, 1) > GRIP_MPS2


def _weaving_deg(trace: Trace) -> float:
    swings = []
    for steps in np.split(np.arange(len(trace.piece)), np.flatnonzero(np.diff(trace.piece)) + 1):
        distance_m = np.maximum.accumulate(trace.distance_m[steps])
        each_metre = np.arange(distance_m[0], distance_m[-1] + 1)
        error_rad = np.interp(each_metre, distance_m, trace.heading_error_rad[steps])
        swings.append(error_rad - smoothed(error_rad, _WEAVE_SCALE_M))
    return float(np.degrees(np.sqrt(np.mean(np.concatenate(swings) ** 2))))


def _jerk_mps3(trace: Trace) -> float:
    usable = (np.diff(trace.piece) == 0) & (trace.step_s[:-1] > 1e-3)
    change_mps2 = (trace.speed_mph[1:] * MPS_PER_MPH) ** 2 * np.diff(curvature_per_m(trace.steering))
    jerk_mps3 = change_mps2[usable] / trace.step_s[:-1][usable]
    return float(np.sqrt(np.mean(jerk_mps3**2))) if usable.any() else 0.0


class Margin(NamedTuple):
    # The last step with no intervention, and the first with one. None where there was no such step.
    survives: float | None
    fails: float | None


def find_margins(model: Model, course: Course, conditions: Conditions) -> dict[str, Margin]:
    """Raise one condition at a time, until the first intervention."""

    def margin(name: str) -> Margin:
        survives = None
        for value in SWEEP_STEPS[name]:
            change: dict[str, Any] = {name: value}
            if run(model, course, replace(conditions, **change), SWEEP_M).interventions:
                return Margin(survives, value)
            survives = value
        return Margin(survives, None)

    return dict(zip(SWEEP_STEPS, map_in_threads(margin, list(SWEEP_STEPS), chunk=1), strict=True))
