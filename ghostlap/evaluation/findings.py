"""Why a model fails, or may: each cause is tested, and comes with the command that cures it.

`python -m benchmarks.advice` follows each piece of advice, and measures what it gains.
"""

from dataclasses import dataclass, fields, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ghostlap.commands import command
from ghostlap.evaluation.closed_loop import Conditions, Course, Trace, run
from ghostlap.evaluation.open_loop import LEAST_FRAMES_TO_JUDGE, OpenLoop
from ghostlap.evaluation.scores import SWEEP_M, Scores, score
from ghostlap.files import free_name, shipped_models_folder
from ghostlap.parallel import map_in_threads
from ghostlap.pilot import Model
from ghostlap.recordings import Recording
from ghostlap.recordings.driving_log import LOG_NAME
from ghostlap.settings import Settings, option_name
from ghostlap.sim.replay import ReplayCourse
from ghostlap.sim.track_world import TrackCourse

WEAVING_LIMIT_DEG = 2.5
_PROBE_M = 300.0
_PROBE_DELAY_S = 0.1
_PROBE_DARKNESS = 0.6
_FLAT_SHARE = 0.2
_PULL_STEERING = 0.05
_ONE_SIDED_SHARE = 0.8
# A quarter of what it takes to be back on the line within twelve metres.
_WEAK_RECOVERY = 0.02
# The default recipe has this many when it trains in full, and then shows the network 30,000 samples or more.
_FULL_EPOCHS = 6
_FEW_SAMPLES = 20_000
# Two recordings can share a few frames, and a model that learned these laps has seen most of them.
_LEARNED_SHARE = 0.3
_SLOWER_SHARE = 0.6
_BEND_STEERING = 0.06
_PLACES_NAMED = 3
_USUAL_MODEL = Path("model.h5")


class Finding(NamedTuple):
    # A short name for programs. docs/evaluating.md lists them.
    fault: str
    cause: str
    next_step: str
    # What to paste for that step, one command a line. None where no command does it, as for a Python function.
    command: str | None = None


@dataclass(frozen=True)
class Trial:
    """One drive, and what is needed to repeat it with a change."""

    model: Model
    course: Course
    conditions: Conditions
    trace: Trace
    open_loop: OpenLoop

    @cached_property
    def scores(self) -> Scores:
        return score(self.trace)

    @property
    def top_mph(self) -> float:
        return float(np.percentile(self.trace.track["speed_mph"], 90))

    def again(self, changes: list[dict[str, Any]], most_m: float) -> list[Scores]:
        each = [replace(self.conditions, **change) for change in changes]
        return map_in_threads(lambda conditions: score(run(self.model, self.course, conditions, most_m)), each, chunk=1)


def why_it_fails(trial: Trial) -> list[Finding]:
    """The first names the cause to cure first, and the places. Any others are what else was seen."""
    seen = open_loop_findings(trial.model, trial.course, trial.open_loop)
    sides = [stop.position.offset_m > 0 for stop in trial.trace.interventions]
    # A model that keeps to a line of its own seems to pull. A true pull leaves the road on one side.
    if max(np.mean(sides), 1 - np.mean(sides)) < _ONE_SIDED_SHARE:
        seen = [finding for finding in seen if finding.fault != "pulls"]
    if seen and seen[0].fault == "flat":
        return seen
    # A model that does not know the road pulls and fails to recover for that reason alone.
    root = _harsh_conditions(trial) or _undertrained(trial) or _unlearned_road(trial)
    first, *others = [root] if root else seen or [_too_fast(trial) or _hard_places(trial)]
    return [first._replace(cause=f"{first.cause} {_places(trial.trace)}"), *others]


def warnings(trial: Trial) -> list[Finding]:
    """For a model that passed. Short extra runs have the delay of a slow laptop, and dim light."""
    late = {"delay_s": max(trial.conditions.delay_s, _PROBE_DELAY_S)}
    delayed, dimmed = trial.again([late, {"darkness": max(trial.conditions.darkness, _PROBE_DARKNESS)}], _PROBE_M)
    return list(filter(None, [_wrong_lane(trial), _weaves(trial, late, delayed), _shadow(trial, dimmed)]))


def open_loop_findings(model: Model, where: Course | Recording, open_loop: OpenLoop) -> list[Finding]:
    road, predicted, recovery = open_loop.road, open_loop.predicted, open_loop.recovery
    if len(predicted) < LEAST_FRAMES_TO_JUDGE:
        return []
    if predicted.std() <= _FLAT_SHARE * road.std():
        return [_retrain("flat", f"Its output is flat: about {predicted.mean():+.2f} whatever it sees.", model, where)]
    findings = []
    # Steering too much or too little in every bend is not a pull, so the fit takes that part out.
    intercept = np.linalg.lstsq(np.column_stack([np.ones(len(road)), road]), predicted)[0][0]
    # On one long bend the fit can give any intercept, so the mean error bounds it.
    bias = np.median([0, intercept, np.mean(predicted - road)])
    if abs(bias) >= _PULL_STEERING:
        cause = f"It pulls to the {'right' if bias > 0 else 'left'}, by {abs(bias):.2f} of full lock."
        findings.append(_retrain("pulls", cause, model, where))
    if recovery and recovery.steering < _WEAK_RECOVERY:
        cause = f"It does not recover: 0.8 m off the line, it steers back by only {recovery.steering:.3f}."
        findings.append(_retrain("no-recovery", cause, model, where))
    return findings


def driving_command(trial: Trial, speed_mph: float | None = None) -> str | None:
    course, conditions = trial.course, trial.conditions
    words = (
        ["--demo", *_as_options(replace(course.settings, laps=1.0), "track")] if isinstance(course, TrackCourse) else []
    )
    words += _as_options(Conditions(speed_mph or conditions.speed_mph, smoothing_s=conditions.smoothing_s))
    return command("drive", *trial.model.named_as, *words) if trial.model.named_as else None


def _harsh_conditions(trial: Trial) -> Finding | None:
    if trial.conditions == Conditions() or not _is_cured_by(trial, vars(Conditions())):
        return None
    chosen = " ".join(_as_options(trial.conditions))
    cause = f"It fails under {chosen}, and needs no help under the usual conditions."
    if trial.conditions == Conditions(darkness=trial.conditions.darkness) and not _has_default_training(trial.model):
        return _retrain("shadow", cause, trial.model, trial.course)
    return Finding("conditions", cause, "Do without that if you can.", _evaluating_command(trial, Conditions()))


def _undertrained(trial: Trial) -> Finding | None:
    training = _training(trial.model)
    samples = training.get("samples_seen")
    if not isinstance(samples, int) or training.get("parent"):
        return None
    if training.get("is_first_try") is True and not training.get("interrupted"):
        if not _has_learned(trial.model, trial.course):
            return None
        cause = f"It is undertrained: it stopped after a short first try, of {samples:,} samples."
    elif samples < _FEW_SAMPLES and (training.get("interrupted") or not _has_default_training(trial.model)):
        cause = f"It is undertrained: it has seen {samples:,} samples, and full training shows it 30,000 or more."
    else:
        return None
    return _retrain("undertrained", cause, trial.model, trial.course)


def _unlearned_road(trial: Trial) -> Finding | None:
    model, course = trial.model, trial.course
    if not _lists_its_frames(model) or _has_learned(model, course) or not trial.scores.is_lost:
        return None
    learned = "was not trained on these laps, and " if isinstance(course, ReplayCourse) else ""
    cause = f"It does not know this road: it {learned}fails all along it."
    return _retrain("unlearned-road", cause, model, course)


def _too_fast(trial: Trial) -> Finding | None:
    slower_mph = max(1, round(trial.top_mph * _SLOWER_SHARE))
    if trial.scores.is_lost or not _is_cured_by(trial, {"speed_mph": slower_mph}):
        return None
    cause = f"It is too fast for this road: at {slower_mph} mph it needs no help."
    check = _evaluating_command(trial, replace(trial.conditions, speed_mph=slower_mph))
    return Finding("too-fast", cause, "Use that speed.", check)


def _hard_places(trial: Trial) -> Finding:
    model, course = trial.model, trial.course
    if isinstance(course, ReplayCourse) and _lists_its_frames(model) and not _has_learned(model, course):
        return _retrain("unlearned-road", "It was not trained on these laps, and misreads some places.", model, course)
    how_much = "much of this road" if trial.scores.is_lost else "some places"
    return _retrain("places", f"It misreads {how_much}.", model, course)


def _is_cured_by(trial: Trial, change: dict[str, Any]) -> bool:
    """Whether it then drives past its last failure, and at least a lap, with no help."""
    last_m = trial.trace.clear_interventions[-1].position.distance_m
    [then] = trial.again([change], max(SWEEP_M, last_m + 100))
    # Exits that have only become unsure are no cure. A good model can have one.
    return not then.interventions and then.unsure_exits <= 1


def _wrong_lane(trial: Trial) -> Finding | None:
    if trial.scores.in_lane >= 0.5:
        return None
    from_middle_m = float(np.median(trial.trace.from_middle_m))
    where = "along the centre line" if abs(from_middle_m) < 1.2 else "in the other lane"
    cause = f"It is out of its lane {1 - trial.scores.in_lane:.0%} of the time: it drives {where}."
    return _retrain("wrong-lane", cause, trial.model, trial.course)


def _weaves(trial: Trial, late: dict[str, Any], delayed: Scores) -> Finding | None:
    if delayed.weaving_deg <= WEAVING_LIMIT_DEG:
        return None
    speeds_mph = [max(1, round(trial.top_mph * share)) for share in (0.5, 0.75)]
    slower = trial.again([late | {"speed_mph": mph} for mph in speeds_mph], _PROBE_M)
    # A winding road swings the car at any speed. Weaving is what comes with speed.
    calm_deg = max(WEAVING_LIMIT_DEG, 1.5 * slower[0].weaving_deg)
    if delayed.weaving_deg <= calm_deg:
        return None
    calm_mph = max(mph for mph, slow in zip(speeds_mph, slower, strict=True) if slow.weaving_deg <= calm_deg)
    cause = f"It weaves above {calm_mph} mph, given the {late['delay_s'] * 1000:.0f} ms of delay of a slow laptop."
    return Finding("weaves", cause, "Drive no faster than that.", driving_command(trial, calm_mph))


def _shadow(trial: Trial, dimmed: Scores) -> Finding | None:
    # Default training varies the light already, so there would be nothing to advise.
    if dimmed.interventions < 2 or _has_default_training(trial.model):
        return None
    cause = f"It may fail in shadow: in dim light it needs help {dimmed.interventions} times in {_PROBE_M:.0f} m."
    return _retrain("shadow", cause, trial.model, trial.course)


def _places(trace: Trace) -> str:
    places: list[str] = []
    for number, stop in enumerate(trace.interventions, start=1):
        if stop.is_clear and len(places) < _PLACES_NAMED:
            road = float(trace.track["road_steering"][max(0, stop.step - 12) : stop.step + 1].mean())
            shape = "straight" if abs(road) < _BEND_STEERING else f"{'right' if road > 0 else 'left'} bend"
            places.append(f"failure {number}, a {shape} ({stop.place})")
    more = len(trace.clear_interventions) - len(places)
    return "It leaves the road at " + "; ".join(places) + (f"; and {more} more." if more else ".")


def _retrain(fault: str, cause: str, model: Model, where: Course | Recording) -> Finding:
    """Default training on this road, unless the model has had just that. No advice leads back to an earlier one."""
    if isinstance(where, TrackCourse):
        return Finding(fault, cause, *_training_on_a_track(where))
    recording = where.survey.recording if isinstance(where, ReplayCourse) else where
    if recording.is_correction.all():
        return Finding(fault, cause, "These are only corrections. Score it on a whole lap.")
    laps, training = _named_as(recording), _training(model)
    parent = training.get("parent")
    # A model that is retrained keeps its name. Any other keeps its file, since it may know another track.
    own = [name for name in model.named_as[:1] if Path(str(name)).suffix in (".h5", ".keras")]
    same_file = ["-o", *own] if own and Path(str(own[0])) != _USUAL_MODEL else []
    if own and Path(str(own[0])).resolve().parent == shipped_models_folder().resolve():
        same_file = ["-o", free_name(_USUAL_MODEL)]
    if not _has_learned(model, where):
        step = "Train on these laps. To keep the tracks that it knows, name its earlier laps in the command too."
        return Finding(fault, cause, step, command("train", *laps, "-o", free_name(_USUAL_MODEL)))
    is_usual, is_first_try = _has_default_training(model), training.get("is_first_try") is True
    if not parent and (not is_usual or is_first_try or training.get("interrupted")):
        step = "Train again in full, with the default settings."
        if is_first_try and not is_usual:
            step += f" To keep your network and options, add --epochs {_FULL_EPOCHS} to your own command instead."
        # Laps that cannot be replayed get the classic recipe, which has a length of its own.
        in_full = ["--epochs", _FULL_EPOCHS] if isinstance(where, ReplayCourse) else []
        return Finding(fault, cause, step, command("train", *laps, *in_full, *same_file))
    if fault == "wrong-lane" and training.get("is_mirrored"):
        step = "A mirror image teaches the other lane, so train without mirroring."
        return Finding(
            fault, cause, step, command("train", *laps, "--epochs", _FULL_EPOCHS, "--mirror", "off", *same_file)
        )
    if parent or fault == "wrong-lane" or not own:
        step = "These laps are not enough. Cut any bad driving from them, record another lap, and train on both."
        return Finding(fault, cause, step, command("review", laps[0], *(["--model", *own] if own else [])))
    further = command("train", *laps, "--from", *own, "--held-out", "0.02", "--epochs", "4", *same_file)
    step = "Train it further, with the held-out rows. If that fails, undo any changes to model.py and augment.py."
    return Finding(fault, cause, step, further)


def _training_on_a_track(course: TrackCourse) -> tuple[str, str]:
    """The step and its commands. Laps that earlier advice recorded are trained on again, in full, with a new one."""
    name = course.settings.track.replace(":", "-")
    earlier, folder = sorted(Path().glob(f"{name}-laps*/{LOG_NAME}")), free_name(Path(f"{name}-laps"))
    how = ["--seed", len(earlier)] if earlier else []
    record = command("record", folder, *_as_options(replace(course.settings, laps=1.0), always="track"), *how)
    laps, in_full = [*(log.parent for log in earlier), folder], ["--epochs", _FULL_EPOCHS] if earlier else []
    train = command("train", *laps, *in_full, "-o", free_name(Path(f"{name}-model.h5")))
    step = "To drive here, record a lap of this track and train on it. For the real track, score it on real laps."
    return step, f"{record}\n{train}"


def _training(model: Model) -> dict[str, Any]:
    return model.info.training if model.info else {}


def _has_default_training(model: Model) -> bool:
    """Whether it was trained with no option that could have weakened it, but for those that a finding advises."""
    training = _training(model)
    harmless: tuple[str, ...] = ("seed", "held_out", *(() if training.get("is_mirrored") else ("mirror",)))
    if isinstance(settings := training.get("settings"), dict) and settings.get("epochs") == _FULL_EPOCHS:
        harmless += ("epochs",)
    return isinstance(chosen := training.get("chosen"), list) and all(name in harmless for name in chosen)


def _lists_its_frames(model: Model) -> bool:
    return bool(model.info and not model.info.trained_elsewhere)


def _has_learned(model: Model, where: Course | Recording) -> bool:
    if isinstance(where, TrackCourse) or not model.info:
        return False
    laps = where.survey.recording if isinstance(where, ReplayCourse) else where
    return bool(np.isin(laps.fingerprint, model.info.trained_frames).mean() >= _LEARNED_SHARE)


def _named_as(laps: Recording) -> list[Path]:
    """The paths that read these laps again. A log in a zip is named by the zip."""
    places = (next(place for place in (log, *log.parents) if place.exists()) for log in laps.logs)
    return list(dict.fromkeys(place.parent if place.name == LOG_NAME else place for place in places))


def _evaluating_command(trial: Trial, conditions: Conditions) -> str | None:
    is_code = conditions.perturb and conditions.perturb.function
    course, (file, *importing) = trial.course, trial.model.named_as or (None,)
    where = (
        _named_as(course.survey.recording)
        if isinstance(course, ReplayCourse)
        else _as_options(course.settings, "track")
    )
    return command("evaluate", file, *where, *importing, *_as_options(conditions)) if file and not is_code else None


def _as_options(settings: Settings, always: str = "") -> list[str]:
    """Those that are not the default."""
    words = []
    for spec in fields(settings):
        if (value := getattr(settings, spec.name)) != spec.default or spec.name == always:
            text = f"{value:g}" if isinstance(value, int | float) else str(value)
            words += [option_name(spec.name, spec.metadata.get("flag")), text]
    return words
