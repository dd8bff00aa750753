"""The rules that say whether a model will drive. They look only at a drive's exits and the road that it covered."""

from dataclasses import dataclass
from enum import Enum, auto

import numpy as np

from ghostlap.evaluation.drive import Drive
from ghostlap.recordings.tracks import LEAST_TRACK_M
from ghostlap.sim.course import Course


@dataclass(frozen=True)
class VerdictThresholds:
    """Fitted to the pairs of `python -m benchmarks.verdicts`. Run it again after any change."""

    # An exit is unsure if the views were distorted from two seconds before it to half a second, in a replay's steps.
    lead_up_steps: tuple[int, int] = (20, 5)
    # Past this distortion, a model that stays on the road has not truly been shown it.
    most_testing_distortion: float = 1.2
    # So many of the unsure exits are taken to be the model's own.
    own_share_of_unsure_exits: float = 1 / 3
    # A replay can be wrong by one exit.
    fails_from_exits: float = 2.0
    lost_above_exits_per_km: float = 8.0


THRESHOLDS = VerdictThresholds()


class Outcome(Enum):
    """A pass, a fail, or a reason why it cannot tell."""

    PASS = auto()
    FAIL = auto()
    ONE_EXIT = auto()
    TOO_LITTLE_ROAD = auto()
    NEEDS_START_OFFSET = auto()
    NOT_DRIVEN = auto()


@dataclass(frozen=True, order=True)
class Coverage:
    # The road that the model was truly shown, and all that it drove.
    tested_m: float = 0.0
    road_m: float = 0.0


@dataclass(frozen=True)
class Decision:
    outcome: Outcome
    # Of the track that was tested least.
    coverage: Coverage = Coverage()

    @property
    def will_drive(self) -> bool | None:
        """None stands for "cannot tell"."""
        return {Outcome.PASS: True, Outcome.FAIL: False}.get(self.outcome)


def decide(drive: Drive, course: Course, unpushed: Drive | None = None) -> Decision:
    """`unpushed` is the drive without its start offset. Each push sets the car straight, which can save a model."""
    if drive.interventions:
        is_proof = course.is_exact or _own_exits(drive) >= THRESHOLDS.fails_from_exits
        return Decision(Outcome.FAIL if is_proof else Outcome.ONE_EXIT)
    coverage = _least_tested(drive, course)
    if coverage.tested_m < course.lap_m or is_lost(drive):
        return Decision(Outcome.TOO_LITTLE_ROAD, coverage)
    if unpushed and not decide(unpushed, course).will_drive:
        return Decision(Outcome.NEEDS_START_OFFSET, coverage)
    return Decision(Outcome.PASS, coverage)


def led_by_true_views(distortion: list[float]) -> bool:
    """Whether an exit is sure. It takes the distortion of every view up to that exit."""
    first, last = THRESHOLDS.lead_up_steps
    lead_up = distortion[-first:-last]
    return sum(lead_up) <= len(lead_up)


def is_lost(drive: Drive) -> bool:
    """Whether it fails all along the road."""
    return _own_exits(drive) / drive.km > THRESHOLDS.lost_above_exits_per_km


def failures(drive: Drive) -> int:
    """For ranking. A model that surely leaves the road, or is lost, is charged with its unsure exits too."""
    return len(drive.exits) if drive.interventions or is_lost(drive) else 0


def _own_exits(drive: Drive) -> float:
    return len(drive.interventions) + len(drive.unsure_exits) * THRESHOLDS.own_share_of_unsure_exits


def _least_tested(drive: Drive, course: Course) -> Coverage:
    is_true = drive.trace.distortion <= THRESHOLDS.most_testing_distortion
    tracks = course.track_at(drive.trace.place_m)
    on_each = [tracks == track for track in np.unique(tracks)]
    covered = [Coverage(drive.road_m(steps & is_true), drive.road_m(steps)) for steps in on_each]
    return min((each for each in covered if each.road_m >= LEAST_TRACK_M), default=max(covered))
