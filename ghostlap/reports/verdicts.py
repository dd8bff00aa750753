"""A decision in plain words: will it drive, and what to do next."""

from dataclasses import dataclass

import numpy as np

from ghostlap.evaluation.assessment import Assessment
from ghostlap.evaluation.causes import Fault
from ghostlap.evaluation.drive import Certainty, Drive
from ghostlap.evaluation.verdict import Outcome
from ghostlap.reports.advice import Finding, findings_of, next_command

IN_A_WORD = {True: "pass", False: "fail", None: "cannot tell"}
_ANOTHER_LAP = "Record another lap, and score it on that alone."


@dataclass(frozen=True)
class Verdict:
    # None stands for "cannot tell". The headline then gives the reason, and what to record.
    will_drive: bool | None
    headline: str
    findings: list[Finding]
    # The one command to run next: it drives a model that passed, and cures one that did not.
    next_command: str | None = None


@dataclass(frozen=True, repr=False, kw_only=True)
class Explained(Assessment):
    """An assessment with its words, which is what the terminal and the pages show."""

    verdict: Verdict


def verdict_of(assessment: Assessment) -> Verdict:
    findings = findings_of(assessment)
    return Verdict(assessment.decision.will_drive, headline(assessment), findings, next_command(assessment, findings))


def times(count: int) -> str:
    return "once" if count == 1 else f"{count} times"


def headline(assessment: Assessment) -> str:
    drive, scores, decision = assessment.drive, assessment.scores, assessment.decision
    if not (drive and scores):
        return f"Cannot tell whether it will drive: {assessment.course.why_not_drivable()}"
    speed = f"at {scores.mean_speed_mph:.0f} mph"
    if decision.outcome is Outcome.FAIL:
        count = f"at least {times(scores.interventions)}" if drive.unsure_exits else times(scores.interventions)
        return f"Expect it to leave the road: it needed help {count} in {drive.km:.2f} km, {speed}."
    if decision.outcome is not Outcome.PASS:
        return f"Cannot tell whether it will drive: {_why_it_cannot_tell(decision.outcome, drive)}"
    opening = "It should drive"
    if any(cause.fault is Fault.WRONG_LANE for cause in assessment.causes):
        opening += ", but not in its lane"
    how_far = f"all {decision.road_m / 1000:.2f} km"
    if drive.unsure_exits:
        how_far = f"the {decision.tested_m / 1000:.2f} km in which the recording shows its line"
    return f"{opening}: it stayed on the road for {how_far}, {speed}."


def _why_it_cannot_tell(outcome: Outcome, drive: Drive) -> str:
    match outcome:
        case Outcome.PART_OF_A_LAP:
            return (
                f"it stayed on the road for {drive.distance_m:.0f} m, but that is only part of a lap. Try a whole lap."
            )
        case Outcome.TOO_LITTLE_ROAD:
            road_m = drive.road_m()
            stayed = "it surely left the road nowhere in" if drive.exits else "it stayed on the road for"
            once = " Road that was driven twice counts once." if road_m < 0.9 * drive.distance_m else ""
            return f"{stayed} {road_m:.0f} m, but that says nothing of the rest of a lap.{once} Record a whole lap."
        case Outcome.ONE_EXIT:
            return f"it left the road once in {drive.km:.2f} km, and a replay can be wrong by that much. {_ANOTHER_LAP}"
        case Outcome.NO_EDGES:
            return (
                "it strayed from the recorded path, but the road's edges could not be found in these frames. "
                "Record a lap along the middle of the road."
            )
        case Outcome.CLOSE_CALL:
            near = [str(number) for number, each in enumerate(drive.exits, 1) if each.certainty is Certainty.CLOSE_CALL]
            return f"it ran along the road's edge at failure {', '.join(near[:3])}, too near to call. {_ANOTHER_LAP}"
        case Outcome.NEEDS_START_OFFSET:
            return (
                "it stayed on the road with --start-offset, which also sets the car straight, but not without it. "
                "Score it without that option."
            )
        case _:
            return (
                "it left the road only where it was far from the recorded path, and views from there are distorted. "
                f"Record a steady lap {_its_line(drive)}, where this model drives."
            )


def _its_line(drive: Drive) -> str:
    from_middle_m = float(np.median(drive.trace.from_middle_m))
    if abs(from_middle_m) < 1:
        return "along the middle of the road"
    return f"on the {'right' if from_middle_m > 0 else 'left'} half of the road"
