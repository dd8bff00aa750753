"""A closed-loop run in numbers. docs/evaluating.md defines each."""

from dataclasses import dataclass

import numpy as np

from ghostlap.evaluation.closed_loop import Trace
from ghostlap.geometry.car import MPS_PER_MPH, curvature_per_m
from ghostlap.geometry.signals import smoothed

# NVIDIA's estimate of the time that a person needs to take over, centre the car and hand back.
SECONDS_PER_INTERVENTION = 6.0
# A swing of the heading counts as weaving if it is over within about this distance.
_WEAVE_SCALE_M = 10.0


@dataclass(frozen=True)
class Scores:
    km: float
    seconds: float
    interventions: int
    interventions_per_km: float
    km_between_interventions: float | None
    autonomy: float
    mean_offset_m: float
    worst_offset_m: float
    weaving_deg: float
    steering_jerk_mps3: float
    mean_speed_mph: float
    in_lane: float


def autonomy(interventions: int, seconds: float) -> float:
    return max(0.0, 1 - interventions * SECONDS_PER_INTERVENTION / seconds)


def score(trace: Trace) -> Scores:
    seconds, km, count = float(trace.step_s.sum()), trace.distance_m / 1000, len(trace.interventions)
    offset_m = np.abs(trace.track["offset_m"])
    return Scores(
        km=km,
        seconds=seconds,
        interventions=count,
        interventions_per_km=count / km,
        km_between_interventions=km / count if count else None,
        autonomy=autonomy(count, seconds),
        mean_offset_m=float(offset_m.mean()),
        worst_offset_m=float(max([offset_m.max(), *(abs(stop.position.offset_m) for stop in trace.interventions)])),
        weaving_deg=_weaving_deg(trace),
        steering_jerk_mps3=_jerk_mps3(trace),
        mean_speed_mph=float(np.average(trace.track["speed_mph"], weights=trace.step_s)),
        in_lane=float(np.average(trace.track["in_lane"], weights=trace.step_s)),
    )


def _weaving_deg(trace: Trace) -> float:
    swings = []
    for steps in np.split(np.arange(len(trace.piece)), np.flatnonzero(np.diff(trace.piece)) + 1):
        distance_m = np.maximum.accumulate(trace.track["distance_m"][steps])
        each_metre = np.arange(distance_m[0], distance_m[-1] + 1)
        error_rad = np.interp(each_metre, distance_m, trace.track["heading_error_rad"][steps])
        swings.append(error_rad - smoothed(error_rad, _WEAVE_SCALE_M))
    return float(np.degrees(np.sqrt(np.mean(np.concatenate(swings) ** 2))))


def _jerk_mps3(trace: Trace) -> float:
    usable = (np.diff(trace.piece) == 0) & (trace.step_s[:-1] > 1e-3)
    change_mps2 = (trace.track["speed_mph"][1:] * MPS_PER_MPH) ** 2 * np.diff(curvature_per_m(trace.steering))
    jerk_mps3 = change_mps2[usable] / trace.step_s[:-1][usable]
    return float(np.sqrt(np.mean(jerk_mps3**2))) if usable.any() else 0.0
