"""Each cause in words, with the step and the command that cure it.

`python -m benchmarks.advice` follows each piece of advice, and measures what it gains.
"""

from dataclasses import fields, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ghostlap.commands import command
from ghostlap.evaluation.assessment import Assessment
from ghostlap.evaluation.causes import FULL_EPOCHS, PROBE_M, Cause, Fault, has_default_training, has_learned
from ghostlap.evaluation.closed_loop import Conditions
from ghostlap.evaluation.drive import Drive
from ghostlap.evaluation.verdict import Outcome
from ghostlap.files import free_name, shipped_models_folder
from ghostlap.networks.training_record import TrainingRecord
from ghostlap.recordings import Recording
from ghostlap.recordings.data_sets import SIMULATOR
from ghostlap.recordings.driving_log import LOG_NAME
from ghostlap.settings import Settings, option_name
from ghostlap.sim.track import TrackSettings

_BEND_STEERING = 0.06
# The shape of the road at an exit is that of these last steps.
_SHAPE_STEPS = 12
_PLACES_NAMED = 3
_ON_THE_CENTRE_LINE_M = 1.2
_USUAL_MODEL = Path("model.h5")


class Finding(NamedTuple):
    # A `Fault`'s short name, for programs.
    fault: str
    cause: str
    next_step: str
    # What to paste for that step, one command a line. None where no command does it, as for a Python function.
    command: str | None = None


class _Cure(NamedTuple):
    step: str
    command: str | None = None


def findings_of(assessment: Assessment) -> list[Finding]:
    """The first also names the places."""
    findings: list[Finding] = []
    drive = assessment.drive
    for cause in assessment.causes:
        sentence = _sentence(cause, assessment)
        if drive and drive.interventions and not findings and cause.fault is not Fault.FLAT:
            sentence += " " + _places(drive)
        findings.append(Finding(cause.fault.value, sentence, *_cure(cause, assessment)))
    return findings


def next_command(assessment: Assessment, findings: list[Finding]) -> str | None:
    outcome = assessment.decision.outcome
    if outcome is Outcome.PASS:
        findings = [finding for finding in findings if finding.fault == Fault.WEAVES]
    if findings:
        return findings[0].command
    if outcome is Outcome.NEEDS_START_OFFSET or assessment.course.examples.data_set != SIMULATOR:
        return None
    # With nothing to cure, driving is the test that is left.
    return _driving_command(assessment, assessment.conditions.speed_mph)


def _sentence(cause: Cause, assessment: Assessment) -> str:
    match cause.fault:
        case Fault.FLAT:
            return f"Its output is flat: about {cause.steering:+.2f} whatever it sees."
        case Fault.PULLS:
            side = "right" if cause.steering > 0 else "left"
            return f"It pulls to the {side}, by {abs(cause.steering):.2f} of full lock."
        case Fault.NO_RECOVERY:
            return f"It does not recover: 0.8 m off the line, it steers back by only {cause.steering:.3f}."
        case Fault.SHADOW if cause.interventions:
            return f"It may fail in shadow: in dim light it needs help {cause.interventions} times in {PROBE_M:.0f} m."
        case Fault.SHADOW | Fault.CONDITIONS:
            chosen = " ".join(_as_options(assessment.conditions))
            return f"It fails under {chosen}, and needs no help under the usual conditions."
        case Fault.UNDERTRAINED if cause.is_first_try:
            return f"It is undertrained: it stopped after a short first try, of {cause.samples_seen:,} samples."
        case Fault.UNDERTRAINED:
            seen = f"it has seen {cause.samples_seen:,} samples"
            return f"It is undertrained: {seen}, and full training shows it 30,000 or more."
        case Fault.UNLEARNED_ROAD if cause.is_lost:
            learned = "was not trained on these laps, and " if assessment.course.survey else ""
            return f"It does not know this road: it {learned}fails all along it."
        case Fault.UNLEARNED_ROAD:
            return "It was not trained on these laps, and misreads some places."
        case Fault.PLACES:
            return f"It misreads {'much of this road' if cause.is_lost else 'some places'}."
        case Fault.TOO_FAST:
            return f"It is too fast for this road: at {cause.speed_mph} mph it needs no help."
        case Fault.WEAVES:
            delay_ms = cause.delay_s * 1000
            return f"It weaves above {cause.speed_mph} mph, given the {delay_ms:.0f} ms of delay of a slow laptop."
        case Fault.WRONG_LANE:
            assert assessment.drive and assessment.scores
            from_middle_m = np.median(assessment.drive.trace.from_middle_m)
            where = "along the centre line" if abs(from_middle_m) < _ON_THE_CENTRE_LINE_M else "in the other lane"
            return f"It is out of its lane {1 - assessment.scores.in_lane:.0%} of the time: it drives {where}."


def _places(drive: Drive) -> str:
    places: list[str] = []
    for number, each in enumerate(drive.exits, start=1):
        if each.is_sure and len(places) < _PLACES_NAMED:
            road = float(drive.trace.road_steering[max(0, each.step - _SHAPE_STEPS) : each.step + 1].mean())
            shape = "straight" if abs(road) < _BEND_STEERING else f"{'right' if road > 0 else 'left'} bend"
            places.append(f"failure {number}, a {shape} ({each.place})")
    if more := len(drive.interventions) - len(places):
        places.append(f"and {more} more")
    return f"It leaves the road at {'; '.join(places)}."


def _cure(cause: Cause, assessment: Assessment) -> _Cure:
    match cause.fault:
        case Fault.CONDITIONS:
            return _Cure("Do without that if you can.", _evaluating_command(assessment, Conditions()))
        case Fault.TOO_FAST:
            slower = replace(assessment.conditions, speed_mph=cause.speed_mph)
            return _Cure("Use that speed.", _evaluating_command(assessment, slower))
        case Fault.WEAVES:
            return _Cure("Drive no faster than that.", _driving_command(assessment, cause.speed_mph))
    if track := assessment.course.settings:
        return _training_on_a_track(track)
    return _training_again(cause.fault, assessment)


def _training_again(fault: Fault, assessment: Assessment) -> _Cure:
    """Default training on this road, unless the model has had just that. No advice leads back to an earlier one."""
    model, course = assessment.model, assessment.course
    assert course.survey
    recording = course.survey.recording
    if recording.is_correction.all():
        return _Cure("These are only corrections. Score it on a whole lap.")
    laps, training = _named_as(recording), (model.info.training if model.info else None) or TrainingRecord("")
    parent = training.parent
    # A model that is retrained keeps its name. Any other keeps its file, since it may know another track.
    own = [name for name in model.named_as[:1] if Path(str(name)).suffix in (".h5", ".keras")]
    same_file = ["-o", *own] if own and Path(str(own[0])) != _USUAL_MODEL else []
    if own and Path(str(own[0])).resolve().parent == shipped_models_folder().resolve():
        same_file = ["-o", free_name(_USUAL_MODEL)]
    if not has_learned(model, course):
        step = "Train on these laps. To keep the tracks that it knows, name its earlier laps in the command too."
        return _Cure(step, command("train", *laps, "-o", free_name(_USUAL_MODEL)))
    is_usual, is_first_try = has_default_training(model), training.is_first_try
    if not parent and (not is_usual or is_first_try or training.interrupted):
        step = "Train again in full, with the default settings."
        if is_first_try and not is_usual:
            step += f" To keep your network and options, add --epochs {FULL_EPOCHS} to your own command instead."
        # Laps that cannot be replayed get the classic recipe, which has a length of its own.
        in_full = ["--epochs", FULL_EPOCHS] if assessment.drive else []
        return _Cure(step, command("train", *laps, *in_full, *same_file))
    if fault is Fault.WRONG_LANE and training.is_mirrored:
        step = "A mirror image teaches the other lane, so train without mirroring."
        return _Cure(step, command("train", *laps, "--epochs", FULL_EPOCHS, "--mirror", "off", *same_file))
    if parent or fault is Fault.WRONG_LANE or not own:
        step = "These laps are not enough. Cut any bad driving from them, record another lap, and train on both."
        return _Cure(step, command("review", laps[0], *(["--model", *own] if own else [])))
    further = command("train", *laps, "--from", *own, "--held-out", "0.02", "--epochs", "4", *same_file)
    step = "Train it further, with the held-out rows. If that fails, undo any changes to model.py and augment.py."
    return _Cure(step, further)


def _training_on_a_track(track: TrackSettings) -> _Cure:
    """Laps that earlier advice recorded are trained on again, in full, with a new one."""
    name = track.track.replace(":", "-")
    earlier = [log.parent for log in sorted(Path().glob(f"{name}-laps*/{LOG_NAME}"))]
    folder = free_name(Path(f"{name}-laps"))
    other_driving = ["--seed", len(earlier)] if earlier else []
    in_full = ["--epochs", FULL_EPOCHS] if earlier else []
    record = command("record", folder, *_one_lap_of(track), *other_driving)
    train = command("train", *earlier, folder, *in_full, "-o", free_name(Path(f"{name}-model.h5")))
    step = "To drive here, record a lap of this track and train on it. For the real track, score it on real laps."
    return _Cure(step, f"{record}\n{train}")


def _driving_command(assessment: Assessment, speed_mph: float | None) -> str | None:
    if not assessment.model.named_as:
        return None
    track = assessment.course.settings
    demo = ["--demo", *_one_lap_of(track)] if track else []
    pace = _as_options(Conditions(speed_mph, smoothing_s=assessment.conditions.smoothing_s))
    return command("drive", *assessment.model.named_as, *demo, *pace)


def _evaluating_command(assessment: Assessment, conditions: Conditions) -> str | None:
    course = assessment.course
    if not assessment.model.named_as or (conditions.perturb and conditions.perturb.function):
        return None
    file, *importing = assessment.model.named_as
    laps = _named_as(course.survey.recording) if course.survey else []
    track = _as_options(course.settings, always="track") if course.settings else []
    return command("evaluate", file, *laps, *track, *importing, *_as_options(conditions))


def _named_as(laps: Recording) -> list[Path]:
    """The paths that read these laps again. A log in a zip is named by the zip."""
    places = (next(place for place in (log, *log.parents) if place.exists()) for log in laps.logs)
    return list(dict.fromkeys(place.parent if place.name == LOG_NAME else place for place in places))


def _one_lap_of(track: TrackSettings) -> list[str]:
    return _as_options(replace(track, laps=1.0), always="track")


def _as_options(settings: Settings, always: str = "") -> list[str]:
    """Those that are not the default."""
    words = []
    for spec in fields(settings):
        if (value := getattr(settings, spec.name)) != spec.default or spec.name == always:
            text = f"{value:g}" if isinstance(value, int | float) else str(value)
            words += [option_name(spec.name, spec.metadata.get("flag")), text]
    return words
