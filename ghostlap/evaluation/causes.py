"""Why a model fails, or may. Each cause is tested, if need be by driving again."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import NamedTuple

import numpy as np

from ghostlap.evaluation.closed_loop import Conditions, run
from ghostlap.evaluation.drive import Drive
from ghostlap.evaluation.open_loop import LEAST_FRAMES_TO_JUDGE, OpenLoop
from ghostlap.evaluation.scores import SWEEP_M, is_beyond_grip, score
from ghostlap.evaluation.verdict import Outcome, is_lost
from ghostlap.geometry.camera import Camera
from ghostlap.geometry.car import GRIP_MPS2
from ghostlap.networks.training_record import FEW_SAMPLES, FULL_EPOCHS, TrainingRecord
from ghostlap.pilot import Model
from ghostlap.sim.course import Course, Examples
from ghostlap.sim.perturbations import Perturbation

# A model that passed gets two extra drives: a short one with the delay of a slow laptop, and a lap among shadows.
_PROBE_M = 300.0
_PROBE_DELAY_S = 0.1
# The share of the ground to shade, by the share of the sky that is hidden. The lake hides a fifth, and the jungle four.
# These and the count of exits were fitted to laps of the reference tracks with shadows.
_HIDDEN_SKY, _SHADED_GROUND = (0.2, 0.8), (0.15, 0.6)
_SKY_ROWS, _LEAST_SKY_BLUE, _SKY_FRAMES = 30, 128, 24
_FAILS_IN_SHADOW_FROM_EXITS = 2
_WEAVING_LIMIT_DEG = 2.5
_FLAT_SHARE = 0.2
_PULL_STEERING = 0.05
_ONE_SIDED_SHARE = 0.8
# A quarter of what it takes to be back on the line within twelve metres.
_WEAK_RECOVERY = 0.02
# Two recordings can share a few frames, and a model that learned these laps has seen most of them.
_LEARNED_SHARE = 0.3
_SLOWER_SHARE = 0.6
_GRIP_TO_USE = 0.9


class Fault(StrEnum):
    """docs/evaluating.md lists them."""

    FLAT = "flat"
    CONDITIONS = "conditions"
    UNDERTRAINED = "undertrained"
    UNLEARNED_ROAD = "unlearned-road"
    PULLS = "pulls"
    NO_RECOVERY = "no-recovery"
    TOO_FAST = "too-fast"
    PLACES = "places"
    WRONG_LANE = "wrong-lane"
    WEAVES = "weaves"
    SHADOW = "shadow"
    GRIP = "grip"


class Cause(NamedTuple):
    """A fault, with those of the figures that apply to it."""

    fault: Fault
    # The flat answer, the pull, or what it steers back by.
    steering: float = 0.0
    # Slower driving that cures it.
    cure: Conditions | None = None
    # The shadows of the extra drive, and the exits that they added.
    shadows: Perturbation | None = None
    exits: int = 0
    samples_seen: int = 0
    stopped_early: bool = False
    # Whether it fails all along the road.
    is_lost: bool = False


class Probe(NamedTuple):
    """An extra drive, which may have begun in another process."""

    conditions: Conditions
    finished: Callable[[], Drive]


@dataclass(frozen=True)
class Trial:
    """One drive, and what is needed to repeat it with a change."""

    model: Model
    course: Course
    conditions: Conditions
    drive: Drive
    open_loop: OpenLoop
    # None if it may not drive again.
    shaded: Probe | None

    def again(self, conditions: Conditions, most_m: float) -> Drive:
        """Where it may not drive again, no change makes a difference."""
        return run(self.model, self.course, conditions, most_m) if self.shaded else self.drive


def find_causes(trial: Trial, outcome: Outcome) -> list[Cause]:
    """The first is the one to cure first."""
    if outcome is Outcome.PASS:
        return _warnings(trial) + _beyond_grip(trial)
    if outcome is Outcome.NEEDS_START_OFFSET:
        return []
    seen = open_loop_causes(trial.open_loop)
    flat = [cause for cause in seen if cause.fault is Fault.FLAT]
    if flat:
        return flat
    if not trial.drive.interventions:
        return [] if trial.drive.exits else _beyond_grip(trial)
    # A model that keeps to a line of its own seems to pull. A true pull leaves the road on one side.
    right_share = np.mean([each.position.offset_m > 0 for each in trial.drive.exits])
    if max(right_share, 1 - right_share) < _ONE_SIDED_SHARE:
        seen = [cause for cause in seen if cause.fault is not Fault.PULLS]
    # A model that does not know the road pulls and fails to recover for that reason alone.
    if root := _harsh_conditions(trial) or _undertrained(trial) or _unlearned_road(trial):
        return [root]
    return seen or [_too_fast(trial) or _hard_places(trial)]


def open_loop_causes(open_loop: OpenLoop) -> list[Cause]:
    road, predicted = open_loop.against_the_road(open_loop.predicted)
    if len(predicted) < LEAST_FRAMES_TO_JUDGE:
        return []
    if predicted.std() <= _FLAT_SHARE * road.std():
        return [Cause(Fault.FLAT, steering=float(predicted.mean()))]
    causes = []
    # Steering too much or too little in every bend is not a pull, so the fit takes that part out.
    intercept = np.linalg.lstsq(np.column_stack([np.ones(len(road)), road]), predicted)[0][0]
    # On one long bend the fit can give any intercept, so the mean error bounds it.
    bias = float(np.median([0, intercept, np.mean(predicted - road)]))
    if abs(bias) >= _PULL_STEERING:
        causes.append(Cause(Fault.PULLS, steering=bias))
    if open_loop.recovery and open_loop.recovery.steering < _WEAK_RECOVERY:
        causes.append(Cause(Fault.NO_RECOVERY, steering=open_loop.recovery.steering))
    return causes


def has_learned(model: Model, course: Course) -> bool:
    if not (course.survey and model.info):
        return False
    return bool(model.info.has_learned(course.survey.recording).mean() >= _LEARNED_SHARE)


def _has_default_options(record: TrainingRecord) -> bool:
    """Whether no option could have weakened it. Those that a finding advises do not count."""
    if record.differing is None:
        return False
    harmless = {"seed", "held_out"}
    if not record.is_mirrored:
        harmless.add("mirror")
    if record.settings.get("epochs") == FULL_EPOCHS:
        harmless.add("epochs")
    return harmless.issuperset(record.differing)


def _has_learned_other_light(model: Model) -> bool:
    """Default training varies the light, unless the user has edited that out of `augment`."""
    record = model.info.training if model.info else None
    return bool(record and _has_default_options(record) and "augment" not in record.edited)


def _is_new_road(trial: Trial) -> bool:
    """Whether its file shows that it did not learn this road."""
    info = trial.model.info
    return bool(info and not info.trained_elsewhere and not has_learned(trial.model, trial.course))


def _harsh_conditions(trial: Trial) -> Cause | None:
    if trial.conditions == Conditions() or not _is_cured_by(trial, Conditions()):
        return None
    is_only_dark = trial.conditions == Conditions(darkness=trial.conditions.darkness)
    return Cause(Fault.SHADOW if is_only_dark and not _has_learned_other_light(trial.model) else Fault.CONDITIONS)


def _undertrained(trial: Trial) -> Cause | None:
    record = trial.model.info.training if trial.model.info else None
    if record is None or record.samples_seen is None or record.parent:
        return None
    if record.stopped_early:
        is_undertrained = has_learned(trial.model, trial.course)
    else:
        is_undertrained = record.samples_seen < FEW_SAMPLES and (record.interrupted or not _has_default_options(record))
    if not is_undertrained:
        return None
    return Cause(Fault.UNDERTRAINED, samples_seen=record.samples_seen, stopped_early=record.stopped_early)


def _unlearned_road(trial: Trial) -> Cause | None:
    return Cause(Fault.UNLEARNED_ROAD, is_lost=True) if _is_new_road(trial) and is_lost(trial.drive) else None


def _ways_to_slow(trial: Trial, conditions: Conditions, share: float) -> list[Conditions]:
    """To about that share of its speed: first only in the bends, which costs less time, and then everywhere."""
    cornering_mps2 = max(1.0, math.floor(2 * conditions.cornering_mps2 * share**2) / 2)
    speed_mph = max(1, round(float(np.percentile(trial.drive.trace.speed_mph, 90)) * share))
    return [replace(conditions, cornering_mps2=cornering_mps2), replace(conditions, speed_mph=speed_mph)]


def _too_fast(trial: Trial) -> Cause | None:
    if is_lost(trial.drive):
        return None
    cures = _ways_to_slow(trial, trial.conditions, _SLOWER_SHARE)
    cure = next((slower for slower in cures if _is_cured_by(trial, slower)), None)
    return Cause(Fault.TOO_FAST, cure=cure) if cure else None


def _beyond_grip(trial: Trial) -> list[Cause]:
    """A model that does not foresee the bends brakes too late for any cornering limit, so the cure is tried."""
    asked_mps2 = score(trial.drive).sideways_mps2
    if not is_beyond_grip(asked_mps2):
        return []
    in_bends, everywhere = _ways_to_slow(trial, trial.conditions, math.sqrt(_GRIP_TO_USE * GRIP_MPS2 / asked_mps2))
    then = trial.again(in_bends, SWEEP_M)
    return [Cause(Fault.GRIP, cure=everywhere if is_beyond_grip(score(then).sideways_mps2) else in_bends)]


def _hard_places(trial: Trial) -> Cause:
    # On a track's painted scenery, a few failures do not show that the road is new to it.
    if trial.course.survey and _is_new_road(trial):
        return Cause(Fault.UNLEARNED_ROAD)
    return Cause(Fault.PLACES, is_lost=is_lost(trial.drive))


def _is_cured_by(trial: Trial, conditions: Conditions) -> bool:
    """Whether it then drives past its last failure, and at least a lap, with no help."""
    last_m = trial.drive.interventions[-1].position.distance_m
    then = trial.again(conditions, max(SWEEP_M, last_m + 100))
    # Exits that have only become unsure are no cure. A good model can have one.
    return not then.interventions and len(then.exits) <= 1


def _warnings(trial: Trial) -> list[Cause]:
    wrong_lane = Cause(Fault.WRONG_LANE) if score(trial.drive).in_lane < 0.5 else None
    return [cause for cause in (wrong_lane, _weaves(trial), _fails_in_shadow(trial)) if cause]


def _fails_in_shadow(trial: Trial) -> Cause | None:
    if not trial.shaded:
        return None
    shaded = trial.shaded.finished()
    # Unsure exits count too, since the same views gave none without the shadows.
    exits = len(shaded.exits) - sum(each.position.distance_m <= shaded.distance_m for each in trial.drive.exits)
    if exits < _FAILS_IN_SHADOW_FROM_EXITS:
        return None
    return Cause(Fault.SHADOW, exits=exits, shadows=trial.shaded.conditions.perturb)


def among_shadows(course: Course, conditions: Conditions) -> Conditions:
    chosen = conditions.perturb or Perturbation()
    if "shadows" in dict(chosen.strengths):
        return conditions
    shadows = ("shadows", _shaded_share(course.examples))
    return replace(conditions, perturb=replace(chosen, strengths=(shadows, *chosen.strengths)))


def _shaded_share(examples: Examples) -> float:
    """The cliffs and trees that hide the sky are what would cast the shadows."""
    rows = np.linspace(0, len(examples.steering) - 1, _SKY_FRAMES).astype(int).tolist()
    frames = np.array([examples.lead_up(row, Camera.CENTRE, np.zeros(1))[0][0] for row in rows])
    hidden_share = np.mean(frames[:, :_SKY_ROWS, :, 2] < _LEAST_SKY_BLUE)
    return round(20 * float(np.interp(hidden_share, _HIDDEN_SKY, _SHADED_GROUND))) / 20


def _weaves(trial: Trial) -> Cause | None:
    def weaving_deg(conditions: Conditions) -> float:
        return score(trial.again(conditions, _PROBE_M)).weaving_deg

    late = replace(trial.conditions, delay_s=max(trial.conditions.delay_s, _PROBE_DELAY_S))
    if (late_deg := weaving_deg(late)) <= _WEAVING_LIMIT_DEG:
        return None
    # Bends swing the car at any speed. Weaving is what comes with speed.
    slowest = _ways_to_slow(trial, late, 0.5)[-1]
    calm_deg = max(_WEAVING_LIMIT_DEG, 1.5 * weaving_deg(slowest))
    if late_deg <= calm_deg:
        return None
    cures = (cure for cure in _ways_to_slow(trial, late, 0.75) if weaving_deg(cure) <= calm_deg)
    return Cause(Fault.WEAVES, cure=next(cures, slowest))
