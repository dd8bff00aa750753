"""The scores in plain words: will it drive, and if not, why, and what to do next."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ghostlap.arrays import Floats
from ghostlap.evaluation.closed_loop import Conditions, Course, Trace, run
from ghostlap.evaluation.open_loop import OpenLoop
from ghostlap.evaluation.scores import Scores, score
from ghostlap.geometry.signals import smoothed
from ghostlap.parallel import map_in_threads
from ghostlap.pilot import SteeringModel

WEAVING_LIMIT_DEG = 2.5
_PROBE_M = 300.0
_LONGEST_PROBE_M = 1200.0
_LEAST_CONVINCING_M = 150.0
_PROBE_DELAY_S = 0.1
_PROBE_DARKNESS = 0.6
_FLAT_SHARE = 0.2
_PULL_STEERING = 0.05
_PULLED_ASIDE_M = 0.5
# A quarter of what it takes to be back on the line within twelve metres.
_WEAK_RECOVERY = 0.02
_BEND_STEERING = 0.06
_PLACES_NAMED = 3


class Finding(NamedTuple):
    # A short name for programs, such as "weaves".
    fault: str
    cause: str
    next_step: str
    # What to paste for that step. None where no command does it.
    command: str | None = None


@dataclass(frozen=True)
class Verdict:
    # None where there was no closed-loop run, or too little of one to tell.
    will_drive: bool | None
    headline: str
    findings: list[Finding]
    # The one command to run next: it drives a model that passed, and cures one that did not.
    next_command: str | None = None


def judge_without_driving(open_loop: OpenLoop, reason: str) -> Verdict:
    return Verdict(None, f"Cannot tell whether it will drive: {reason}", _open_loop_findings(open_loop))


def judge(model: SteeringModel, course: Course, conditions: Conditions, trace: Trace, open_loop: OpenLoop) -> Verdict:
    scores = score(trace)
    findings = _open_loop_findings(open_loop)
    # A model that steers for the middle seems to pull against a person who kept to one side. It stays on its line.
    if abs(trace.track["offset_m"].mean()) < _PULLED_ASIDE_M:
        findings = [finding for finding in findings if finding.fault != "pulls"]
    faults = {finding.fault for finding in findings}
    # A model that ignores the road, or pulls off it, fails every probe, which would only hide the reason.
    if not faults & {"flat", "pulls"}:
        findings += _probe(model, course, conditions, trace, scores)
    if scores.interventions:
        if not {finding.fault for finding in findings} & {"flat", "pulls", "weaves"}:
            findings.append(_places(trace))
        times = "once" if scores.interventions == 1 else f"{scores.interventions} times"
        return Verdict(False, f"Expect it to leave the road: it needed help {times} in {scores.km:.2f} km.", findings)
    if "flat" in faults or trace.distance_m < _LEAST_CONVINCING_M:
        reason = f"it stayed on the road, but these {trace.distance_m:.0f} m are too little of a test. Try a whole lap."
        return Verdict(None, f"Cannot tell whether it will drive: {reason}", findings)
    return Verdict(True, f"It should drive: it stayed on the road for all {scores.km:.2f} km.", findings)


def _open_loop_findings(open_loop: OpenLoop) -> list[Finding]:
    road = smoothed(open_loop.recorded, 4)
    if flat := _flat(open_loop, road):
        return [flat]
    return list(filter(None, [_pulls(open_loop, road), _no_recovery(open_loop)]))


def _flat(open_loop: OpenLoop, road: Floats) -> Finding | None:
    if open_loop.predicted.std() > _FLAT_SHARE * road.std():
        return None
    return Finding(
        "flat",
        f"Its output is flat: about {open_loop.predicted.mean():+.2f} whatever it sees.",
        "Train again with the default recipe or a lower --learning-rate, on laps that have bends.",
    )


def _pulls(open_loop: OpenLoop, road: Floats) -> Finding | None:
    # Steering too much or too little in every bend is not a pull, so the fit takes that part out.
    bias = np.linalg.lstsq(np.column_stack([np.ones(len(road)), road]), open_loop.predicted)[0][0]
    if min(abs(bias), abs(np.mean(open_loop.predicted - open_loop.recorded))) < _PULL_STEERING:
        return None
    return Finding(
        "pulls",
        f"It pulls to the {'right' if bias > 0 else 'left'}, by {abs(bias):.2f} of full lock.",
        "Record a lap in the other direction, or train with mirroring.",
    )


def _no_recovery(open_loop: OpenLoop) -> Finding | None:
    if open_loop.recovery is None or open_loop.recovery.steering >= _WEAK_RECOVERY:
        return None
    return Finding(
        "no-recovery",
        f"It does not recover: 0.8 m off the line, it steers back by only {open_loop.recovery.steering:.3f}.",
        "Train with the default recipe, on a recording that has the side cameras.",
    )


def _probe(model: SteeringModel, course: Course, conditions: Conditions, trace: Trace, scores: Scores) -> list[Finding]:
    """Short extra runs: with the delay of a slow laptop, and in the dark."""
    late = replace(conditions, delay_s=max(conditions.delay_s, _PROBE_DELAY_S))
    dimmed = replace(conditions, darkness=0.0 if conditions.darkness else _PROBE_DARKNESS)
    fast, other_light = _short_runs(model, course, [late, dimmed], _PROBE_M)
    top_mph = conditions.speed_mph or float(np.percentile(trace.track["speed_mph"], 90))
    # The short run may miss the place where the whole one weaved.
    if scores.weaving_deg > max(fast.weaving_deg, WEAVING_LIMIT_DEG) and trace.distance_m > _PROBE_M:
        weaves = _weaves(model, course, conditions, scores.weaving_deg, top_mph, _LONGEST_PROBE_M)
    else:
        weaves = _weaves(model, course, late, fast.weaving_deg, top_mph, _PROBE_M)
    return list(filter(None, [weaves, _shadow(conditions, trace, other_light)]))


def _short_runs(model: SteeringModel, course: Course, each: list[Conditions], most_m: float) -> list[Scores]:
    return map_in_threads(lambda conditions: score(run(model, course, conditions, most_m)), each, chunk=1)


def _weaves(
    model: SteeringModel, course: Course, conditions: Conditions, weaving_deg: float, top_mph: float, most_m: float
) -> Finding | None:
    if weaving_deg <= WEAVING_LIMIT_DEG:
        return None
    speeds_mph = [max(1.0, round(top_mph * share)) for share in (0.3, 0.5, 0.75)]
    slower = _short_runs(model, course, [replace(conditions, speed_mph=mph) for mph in speeds_mph], most_m)
    # A winding road swings the car at any speed. Weaving is what comes with speed.
    calm_deg = max(WEAVING_LIMIT_DEG, 1.5 * slower[0].weaving_deg)
    if weaving_deg <= calm_deg:
        return None
    calm_mph = max(mph for mph, slow in zip(speeds_mph, slower, strict=True) if slow.weaving_deg <= calm_deg)
    return Finding(
        "weaves",
        f"It weaves above {calm_mph:.0f} mph, given {conditions.delay_s * 1000:.0f} ms of delay.",
        f"Drive with --speed {calm_mph:.0f}, lower the simulator's graphics, or train with the default recipe.",
    )


def _shadow(conditions: Conditions, trace: Trace, other_light: Scores) -> Finding | None:
    counts = (other_light.interventions, sum(stop.position.distance_m <= _PROBE_M for stop in trace.interventions))
    dark, lit = counts[::-1] if conditions.darkness else counts
    if dark < 1.5 * lit + 2:
        return None
    return Finding(
        "shadow",
        f"It fails in shadow: {dark} interventions in {other_light.km * 1000:.0f} m of dim light, against {lit}.",
        "Make the brightness vary more in augment.py, or record at the graphics that you drive at.",
    )


def _places(trace: Trace) -> Finding:
    places = []
    for stop in trace.interventions[:_PLACES_NAMED]:
        road = float(trace.track["road_steering"][max(0, stop.step - 12) : stop.step + 1].mean())
        shape = "straight" if abs(road) < _BEND_STEERING else f"{'right' if road > 0 else 'left'} bend"
        places.append(f"the {shape} at {stop.place}")
    more = len(trace.interventions) - len(places)
    cause = "It goes wrong on " + "; ".join(places) + (f"; and {more} more." if more else ".")
    these = "this bend" if len(trace.interventions) == 1 else "these bends"
    return Finding("bend", cause, f"Record more of {these}, then retrain with --from.")
