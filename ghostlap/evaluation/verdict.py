"""The scores in plain words: will it drive, and what to do next."""

from dataclasses import dataclass, replace

import numpy as np

from ghostlap.commands import command
from ghostlap.evaluation.closed_loop import run
from ghostlap.evaluation.findings import Finding, Trial, driving_command, open_loop_findings, warnings, why_it_fails
from ghostlap.evaluation.open_loop import OpenLoop
from ghostlap.pilot import Model
from ghostlap.recordings import Recording
from ghostlap.recordings.data_sets import SIMULATOR
from ghostlap.sim.replay import ReplayCourse

IN_A_WORD = {True: "pass", False: "fail", None: "cannot tell"}
# The lake, the shorter of the simulator's tracks, is 1,130 m round.
_MOST_OF_A_LAP_M = 900.0
# Past this distortion, a model that stays on the road has not truly been shown it.
_MOST_TESTING_DISTORTION = 1.6
# With more unsure exits than this, a model passes only if, in true views, it is this near its own line 80% of the time.
_KM_FOR_EACH_UNSURE_EXIT, _STEADY_M = 1.5, 0.7
# Without the edges, straying from the person's path proves a failure only if it is this common.
_STRAYS_PER_KM = 3.0


@dataclass(frozen=True)
class Verdict:
    # None stands for "cannot tell". The headline then gives the reason, and what to record.
    will_drive: bool | None
    headline: str
    findings: list[Finding]
    # The one command to run next: it drives a model that passed, and cures one that did not.
    next_command: str | None = None


def judge_without_driving(model: Model, laps: Recording, open_loop: OpenLoop, reason: str) -> Verdict:
    findings = open_loop_findings(model, laps, open_loop)
    can_drive = model.named_as and laps.data_set == SIMULATOR
    next_command = findings[0].command if findings else command("drive", *model.named_as) if can_drive else None
    return Verdict(None, f"Cannot tell whether it will drive: {reason}", findings, next_command)


def judge(trial: Trial) -> Verdict:
    scores, speed = trial.scores, f"at {trial.scores.mean_speed_mph:.0f} mph"
    if reason := _why_it_cannot_tell(trial):
        seen = open_loop_findings(trial.model, trial.course, trial.open_loop)
        findings = why_it_fails(trial) if scores.interventions else [each for each in seen if each.fault == "flat"]
        # With nothing to cure, driving is the test that is left.
        next_command = findings[0].command if findings else driving_command(trial)
        return Verdict(None, f"Cannot tell whether it will drive: {reason}", findings, next_command)
    if scores.interventions:
        findings, times = why_it_fails(trial), "once" if scores.interventions == 1 else f"{scores.interventions} times"
        times = f"at least {times}" if scores.unsure_exits else times
        headline = f"Expect it to leave the road: it needed help {times} in {scores.km:.2f} km, {speed}."
        return Verdict(False, headline, findings, findings[0].command)
    if trial.conditions.start_offset_m:
        # Each push also sets the car straight, which can save a model that drifts.
        unpushed = replace(trial.conditions, start_offset_m=0.0)
        verdict = judge(replace(trial, conditions=unpushed, trace=run(trial.model, trial.course, unpushed)))
        if not verdict.will_drive:
            reason = "it stayed on the road with --start-offset, which also sets the car straight, but not without it."
            return Verdict(None, f"Cannot tell whether it will drive: {reason} Score it without that option.", [])
    findings, how_far = warnings(trial), f"all {trial.trace.road_m() / 1000:.2f} km"
    if scores.unsure_exits:
        how_far = f"the {_tested_m(trial) / 1000:.2f} km in which the recording shows its line"
    but = ", but not in its lane" * any(finding.fault == "wrong-lane" for finding in findings)
    slower = next((finding.command for finding in findings if finding.fault == "weaves"), None)
    headline = f"It should drive{but}: it stayed on the road for {how_far}, {speed}."
    return Verdict(True, headline, findings, slower or driving_command(trial))


def _why_it_cannot_tell(trial: Trial) -> str | None:
    course, trace, scores = trial.course, trial.trace, trial.scores
    if not isinstance(course, ReplayCourse):
        if scores.interventions or course.settings.laps >= 1:
            return None
        return f"it stayed on the road for {trace.distance_m:.0f} m, but that is only part of a lap. Try a whole lap."
    if scores.interventions == 1 and not scores.is_lost:
        return (
            f"it left the road once in {scores.km:.2f} km, and a replay can be wrong by that much. "
            "Record another lap, and score it on that alone."
        )
    if scores.interventions:
        if course.survey.road.has_seen_edges or scores.interventions_per_km > _STRAYS_PER_KM:
            return None
        return (
            "it strayed from the recorded path, but the road's edges could not be found in these frames. "
            "Record a lap along the middle of the road."
        )
    if trace.road_m() < _MOST_OF_A_LAP_M:
        stayed = "it surely left the road nowhere in" if scores.unsure_exits else "it stayed on the road for"
        once = " Road that was driven twice counts once." if trace.road_m() < 0.9 * trace.distance_m else ""
        return f"{stayed} {trace.road_m():.0f} m, but that says nothing of the rest of a lap.{once} Record a whole lap."
    near = [str(number) for number, stop in enumerate(trace.interventions, start=1) if stop.is_close_call]
    if near:
        return (
            f"it ran along the road's edge at failure {', '.join(near[:3])}, too near to call. "
            "Record another lap, and score it on that alone."
        )
    is_doubtful = scores.unsure_exits > max(1, scores.km / _KM_FOR_EACH_UNSURE_EXIT) and not _holds_its_line(trial)
    if is_doubtful or scores.is_lost or (scores.unsure_exits and _tested_m(trial) < _MOST_OF_A_LAP_M):
        return (
            "it left the road only where it was far from the recorded path, and views from there are distorted. "
            f"Record a steady lap {_its_line(trial)}, where this model drives."
        )
    return None


def _tested_m(trial: Trial) -> float:
    return trial.trace.road_m(trial.trace.track["distortion"] <= _MOST_TESTING_DISTORTION)


def _holds_its_line(trial: Trial) -> bool:
    offset_m = trial.trace.track["offset_m"][trial.trace.track["distortion"] < 1]
    return bool(len(offset_m) and np.percentile(np.abs(offset_m - np.median(offset_m)), 80) <= _STEADY_M)


def _its_line(trial: Trial) -> str:
    from_middle_m = float(np.median(trial.trace.from_middle_m))
    if abs(from_middle_m) < 1:
        return "along the middle of the road"
    return f"on the {'right' if from_middle_m > 0 else 'left'} half of the road"
