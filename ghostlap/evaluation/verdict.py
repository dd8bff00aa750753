"""The scores in plain words: will it drive, and if not, why, and what to do next."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ghostlap.evaluation.closed_loop import Conditions, Trace, run
from ghostlap.evaluation.open_loop import OpenLoop
from ghostlap.evaluation.scores import Scores, score
from ghostlap.geometry.signals import smoothed
from ghostlap.parallel import map_in_threads
from ghostlap.pilot import SteeringModel
from ghostlap.sim.world import Course

WEAVING_LIMIT_DEG = 2.5
_PROBE_M = 300.0
_LONGEST_PROBE_M = 1200.0
_LEAST_CONVINCING_M = 150.0
_PROBE_DELAY_S = 0.1
_PROBE_DARKNESS = 0.6
_FLAT_SHARE = 0.2
_PULL_STEERING = 0.05
# A quarter of what it takes to be back on the line within twelve metres.
_WEAK_RECOVERY = 0.02
_BEND_STEERING = 0.06
_PLACES_NAMED = 3


class Finding(NamedTuple):
    # One of: flat, pulls, no-recovery, weaves, shadow, bend.
    fault: str
    cause: str
    next_step: str


@dataclass(frozen=True)
class Verdict:
    # None where no closed-loop run was possible.
    will_drive: bool | None
    headline: str
    findings: list[Finding]


def judge_without_driving(open_loop: OpenLoop, reason: str) -> Verdict:
    findings = [_flat(open_loop)] if _flat(open_loop) else [_pulls(open_loop), _no_recovery(open_loop)]
    return Verdict(None, f"Cannot tell whether it will drive: {reason}", list(filter(None, findings)))


def judge(model: SteeringModel, course: Course, conditions: Conditions, trace: Trace, open_loop: OpenLoop) -> Verdict:
    scores = score(trace)
    findings = judge_without_driving(open_loop, "").findings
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


def _flat(open_loop: OpenLoop) -> Finding | None:
    spread, needed = open_loop.predicted.std(), smoothed(open_loop.recorded, 4).std()
    if spread > _FLAT_SHARE * needed:
        return None
    return Finding(
        "flat",
        f"Its output is flat: about {open_loop.predicted.mean():+.2f} whatever it sees.",
        "Train again with the default recipe or a lower --learning-rate, on laps that have bends.",
    )


def _pulls(open_loop: OpenLoop) -> Finding | None:
    # Steering too much or too little in every bend is not a pull, so the fit takes that part out.
    road = smoothed(open_loop.recorded, 4)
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
    top_mph = conditions.speed_mph or float(np.percentile(trace.track["speed_mph"], 90))
    late = replace(conditions, delay_s=max(conditions.delay_s, _PROBE_DELAY_S))

    probe_m = _PROBE_M

    def short_run(changed: Conditions) -> Scores:
        return score(run(model, course, changed, probe_m))

    dimmed = replace(conditions, darkness=0.0 if conditions.darkness else _PROBE_DARKNESS)
    fast, other_light = map_in_threads(short_run, [late, dimmed], chunk=1)
    findings = []
    # The short run may miss the place where the whole one weaved.
    if scores.weaving_deg > max(fast.weaving_deg, WEAVING_LIMIT_DEG) and trace.distance_m > _PROBE_M:
        fast, probe_m = scores, _LONGEST_PROBE_M
        late = conditions
    if fast.weaving_deg > WEAVING_LIMIT_DEG:
        speeds_mph = [max(1.0, round(top_mph * share)) for share in (0.3, 0.5, 0.75)]
        slower = map_in_threads(short_run, [replace(late, speed_mph=mph) for mph in speeds_mph], chunk=1)
        # A winding road swings the car at any speed. Weaving is what comes with speed.
        calm_deg = max(WEAVING_LIMIT_DEG, 1.5 * slower[0].weaving_deg)
        if fast.weaving_deg > calm_deg:
            calm_mph = max(mph for mph, slow in zip(speeds_mph, slower, strict=True) if slow.weaving_deg <= calm_deg)
            cause = f"It weaves above {calm_mph:.0f} mph, given {late.delay_s * 1000:.0f} ms of delay."
            step = (
                f"Drive with --speed {calm_mph:.0f}, lower the simulator's graphics, or train with the default recipe."
            )
            findings.append(Finding("weaves", cause, step))

    same_light = sum(stop.position.distance_m <= _PROBE_M for stop in trace.interventions)
    dark, lit = (
        (same_light, other_light.interventions) if conditions.darkness else (other_light.interventions, same_light)
    )
    if dark >= 1.5 * lit + 2:
        cause = (
            f"It fails in shadow: {dark} interventions in {other_light.km * 1000:.0f} m of dim light, against {lit}."
        )
        findings.append(
            Finding("shadow", cause, "Train with a larger --brightness, or record at the graphics that you drive at.")
        )
    return findings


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
