"""The rules that say whether a model will drive. They look only at a drive and its course."""

from dataclasses import dataclass
from enum import Enum, auto

import numpy as np

from ghostlap.evaluation.drive import Certainty, Drive, Exit
from ghostlap.sim.course import Course


@dataclass(frozen=True)
class VerdictThresholds:
    """`python -m benchmarks.verdicts` measures how true the verdicts are. Run it again after any change."""

    # A car that comes this near an edge that was found in the frames may have crossed the true one.
    close_call_m: float = 0.3
    # The views that led to an exit, in a replay's steps: from two seconds before it to half a second.
    lead_up_steps: tuple[int, int] = (20, 5)
    # The lake, the shorter of the simulator's tracks, is 1,130 m round.
    most_of_a_lap_m: float = 900.0
    # Past this distortion, a model that stays on the road has not truly been shown it.
    most_testing_distortion: float = 1.6
    # With more exits than this, a model fails all along the road. Of the unsure ones, this share is its own.
    lost_above_exits_per_km: float = 8.0
    own_share_of_unsure_exits: float = 1 / 3
    # With more unsure exits than this, a model passes only if, in true views, it is this near its own line so often.
    km_for_each_unsure_exit: float = 1.5
    steady_m: float = 0.7
    steady_percent: float = 80.0
    # Without the edges, straying from the person's path proves a failure only if it is this common.
    strays_per_km: float = 3.0


THRESHOLDS = VerdictThresholds()


class Outcome(Enum):
    """A pass, a fail, or a reason why it cannot tell."""

    PASS = auto()
    FAIL = auto()
    NOT_DRIVEN = auto()
    PART_OF_A_LAP = auto()
    TOO_LITTLE_ROAD = auto()
    ONE_EXIT = auto()
    NO_EDGES = auto()
    CLOSE_CALL = auto()
    DISTORTED = auto()
    NEEDS_START_OFFSET = auto()


@dataclass(frozen=True)
class Decision:
    outcome: Outcome
    # The road that the drive covered, and the part of it that the model was truly shown.
    road_m: float = 0.0
    tested_m: float = 0.0

    @property
    def will_drive(self) -> bool | None:
        """None stands for "cannot tell"."""
        return {Outcome.PASS: True, Outcome.FAIL: False}.get(self.outcome)


def weigh_exits(drive: Drive, course: Course, thresholds: VerdictThresholds = THRESHOLDS) -> list[Exit]:
    """After distorted views an exit is unsure, and a close call means nothing."""
    if course.is_exact:
        return drive.exits
    first, last = thresholds.lead_up_steps
    exits = []
    for each in drive.exits:
        lead_up = drive.trace.distortion[: each.step + 1][-first:-last]
        if lead_up.sum() <= len(lead_up):
            exits.append(each)
        elif each.certainty is not Certainty.CLOSE_CALL:
            exits.append(each._replace(certainty=Certainty.DISTORTED))
    return exits


def decide(
    drive: Drive, course: Course, unpushed: Drive | None = None, thresholds: VerdictThresholds = THRESHOLDS
) -> Decision:
    """`unpushed` is the drive without its start offset. Each push sets the car straight, which can save a model."""
    tested_m = drive.road_m(drive.trace.distortion <= thresholds.most_testing_distortion)
    if unpushed and not decide(unpushed, course, thresholds=thresholds).will_drive:
        outcome = Outcome.NEEDS_START_OFFSET
    elif drive.interventions:
        outcome = _after_interventions(drive, course, thresholds)
    else:
        outcome = _with_no_intervention(drive, course, tested_m, thresholds)
    return Decision(outcome, drive.road_m(), tested_m)


def is_lost(drive: Drive, thresholds: VerdictThresholds = THRESHOLDS) -> bool:
    """Whether it fails all along the road."""
    own_exits = len(drive.interventions) + len(drive.unsure_exits) * thresholds.own_share_of_unsure_exits
    return own_exits / drive.km > thresholds.lost_above_exits_per_km


def failures(drive: Drive) -> int:
    """For ranking. A model that surely leaves the road, or is lost, is charged with its unsure exits too."""
    return len(drive.exits) if drive.interventions or is_lost(drive) else 0


def _after_interventions(drive: Drive, course: Course, thresholds: VerdictThresholds) -> Outcome:
    count = len(drive.interventions)
    if course.is_exact:
        return Outcome.FAIL
    if count == 1 and not is_lost(drive, thresholds):
        return Outcome.ONE_EXIT
    if not course.has_seen_edges and count / drive.km <= thresholds.strays_per_km:
        return Outcome.NO_EDGES
    return Outcome.FAIL


def _with_no_intervention(drive: Drive, course: Course, tested_m: float, thresholds: VerdictThresholds) -> Outcome:
    if course.lap_count is not None:
        return Outcome.PASS if course.lap_count >= 1 else Outcome.PART_OF_A_LAP
    if drive.road_m() < thresholds.most_of_a_lap_m:
        return Outcome.TOO_LITTLE_ROAD
    if not drive.exits:
        return Outcome.PASS
    if any(each.certainty is Certainty.CLOSE_CALL for each in drive.exits):
        return Outcome.CLOSE_CALL
    if is_lost(drive, thresholds) or tested_m < thresholds.most_of_a_lap_m:
        return Outcome.DISTORTED
    are_many = len(drive.exits) > max(1, drive.km / thresholds.km_for_each_unsure_exit)
    return Outcome.DISTORTED if are_many and not _holds_its_line(drive, thresholds) else Outcome.PASS


def _holds_its_line(drive: Drive, thresholds: VerdictThresholds) -> bool:
    offset_m = drive.trace.offset_m[drive.trace.distortion < 1]
    if not len(offset_m):
        return False
    return bool(np.percentile(np.abs(offset_m - np.median(offset_m)), thresholds.steady_percent) <= thresholds.steady_m)
