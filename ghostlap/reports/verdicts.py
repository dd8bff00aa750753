"""A decision in plain words: will it drive, and what to do next."""

from dataclasses import dataclass

import numpy as np

from ghostlap.evaluation.assessment import Assessment
from ghostlap.evaluation.causes import Fault
from ghostlap.evaluation.drive import Drive
from ghostlap.evaluation.verdict import Decision, Outcome
from ghostlap.reports.advice import Finding, findings_of, next_command
from ghostlap.sim.course import Course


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
    speed = f"at a mean of {scores.mean_speed_mph:.0f} mph"
    if decision.outcome is Outcome.FAIL:
        count = f"at least {times(scores.interventions)}" if drive.unsure_exits else times(scores.interventions)
        return f"Expect it to leave the road: it needed help {count} in {drive.km:.2f} km, {speed}."
    if decision.outcome is not Outcome.PASS:
        return f"Cannot tell whether it will drive: {_why_it_cannot_tell(decision, drive, assessment.course)}"
    reservations = {
        Fault.WRONG_LANE: "not in its lane",
        Fault.SHADOW: "perhaps only with the recorded graphics" if assessment.course.survey else "not in deep shadow",
    }
    buts = [reservations[cause.fault] for cause in assessment.causes if cause.fault in reservations]
    opening = f"It should drive, but {', and '.join(buts)}" if buts else "It should drive"
    how_far = f"all {drive.road_m() / 1000:.2f} km"
    if drive.exits:
        how_far = f"the {decision.coverage.tested_m / 1000:.2f} km in which the recording shows its line"
    return f"{opening}: it stayed on the road for {how_far}, {speed}."


def _why_it_cannot_tell(decision: Decision, drive: Drive, course: Course) -> str:
    if decision.outcome is Outcome.ONE_EXIT:
        return (
            f"it left the road once in {drive.km:.2f} km, and a replay can be wrong by that much. "
            "Record another lap, and score it on that alone."
        )
    if decision.outcome is Outcome.NEEDS_START_OFFSET:
        return (
            "it stayed on the road with --start-offset, which also sets the car straight, but not without it. "
            "Score it without that option."
        )
    road_m = decision.coverage.road_m
    if road_m >= course.lap_m:
        return (
            "it drove far from the recorded path, and views from there are distorted. "
            f"Record a steady lap {_its_line(drive)}, where this model drives."
        )
    stayed = "it surely left the road nowhere in" if drive.exits else "it stayed on the road for"
    how_far = f"{road_m:.0f} m" + (" of one of its tracks" if road_m < 0.9 * drive.road_m() else "")
    sentences = [f"{stayed} {how_far}, but that says nothing of the rest of a lap."]
    if drive.road_m() < 0.9 * drive.distance_m:
        sentences.append("Road that was driven twice counts once.")
    sentences.append("Record a whole lap." if course.survey else "Try a whole lap.")
    return " ".join(sentences)


def _its_line(drive: Drive) -> str:
    from_middle_m = float(np.median(drive.trace.from_middle_m))
    if abs(from_middle_m) < 1:
        return "along the middle of the road"
    return f"on the {'right' if from_middle_m > 0 else 'left'} half of the road"
