"""Each cause in words, with the step and the command that cure it.

`python -m benchmarks.advice` follows each piece of advice, and measures what it gains.
"""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ghostlap.commands import changed_options, command
from ghostlap.evaluation.assessment import Assessment
from ghostlap.evaluation.causes import Cause, Fault, has_learned
from ghostlap.evaluation.closed_loop import Conditions
from ghostlap.evaluation.drive import Drive
from ghostlap.evaluation.scores import is_beyond_grip
from ghostlap.evaluation.verdict import Outcome
from ghostlap.files import free_name
from ghostlap.geometry.car import GRIP_MPS2
from ghostlap.networks.training_record import TrainingRecord
from ghostlap.own_code import OwnFunction
from ghostlap.recordings import Recording
from ghostlap.recordings.data_sets import SIMULATOR
from ghostlap.recordings.driving_log import LOG_NAME
from ghostlap.recordings.find import holds_a_log
from ghostlap.reports.training_commands import USUAL_MODEL, OwnRun
from ghostlap.sim.track import TrackSettings

_BEND_STEERING = 0.06
# The shape of the road at an exit is that of these last steps.
_SHAPE_STEPS = 12
_PLACES_NAMED = 3
_ON_THE_CENTRE_LINE_M = 1.2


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
            sentence += " " + _places(drive, assessment.course.is_exact)
        findings.append(Finding(cause.fault.value, sentence, *_cure(cause, assessment)))
    return findings


def next_command(assessment: Assessment, findings: list[Finding]) -> str | None:
    outcome = assessment.decision.outcome
    # Sliding a little is no reason not to drive, and may be what the user asked for.
    findings = [finding for finding in findings if finding.fault != Fault.GRIP]
    if outcome is Outcome.PASS:
        findings = [finding for finding in findings if finding.fault == Fault.WEAVES]
    if findings:
        return findings[0].command
    if outcome is Outcome.NEEDS_START_OFFSET or assessment.course.examples.data_set != SIMULATOR:
        return None
    # With nothing to cure, driving is the test that is left.
    return _driving_command(assessment, assessment.conditions)


def _sentence(cause: Cause, assessment: Assessment) -> str:
    match cause.fault:
        case Fault.FLAT:
            return f"Its output is flat: about {cause.steering:+.2f} whatever it sees."
        case Fault.PULLS:
            side = "right" if cause.steering > 0 else "left"
            return f"It pulls to the {side}, by {abs(cause.steering):.2f} of full lock."
        case Fault.NO_RECOVERY:
            return f"It does not recover: 0.8 m off the line, it steers back by only {cause.steering:.3f}."
        case Fault.SHADOW if cause.exits:
            drawn = f"In an extra drive with --perturb {cause.shadows}, it left the road {cause.exits} times."
            return f"It may fail with the simulator's better graphics, which cast shadows. {drawn}"
        case Fault.SHADOW | Fault.CONDITIONS:
            chosen = " ".join(changed_options(assessment.conditions))
            return f"It fails under {chosen}, and needs no help under the usual conditions. {_grip(assessment)}".strip()
        case Fault.UNDERTRAINED if cause.stopped_early:
            return f"It is undertrained: it stopped early, after {cause.samples_seen:,} samples."
        case Fault.UNDERTRAINED:
            seen = f"it has seen {cause.samples_seen:,} samples"
            return f"It is undertrained: {seen}, and a full run shows it 30,000 or more."
        case Fault.UNLEARNED_ROAD if cause.is_lost:
            learned = "was not trained on these laps, and " if assessment.course.survey else ""
            return f"It does not know this road: it {learned}fails all along it."
        case Fault.UNLEARNED_ROAD:
            return "It was not trained on these laps, and misreads some places."
        case Fault.PLACES:
            return f"It misreads {'much of this road' if cause.is_lost else 'some places'}."
        case Fault.TOO_FAST:
            slower = _slower_option(cause, assessment)
            return f"It is too fast for this road: with {slower} it needs no help. {_grip(assessment)}".strip()
        case Fault.GRIP:
            return _grip(assessment)
        case Fault.WEAVES:
            assert cause.cure
            delay_ms = cause.cure.delay_s * 1000
            return f"It weaves at this speed, given the {delay_ms:.0f} ms of delay of a slow laptop."
        case Fault.WRONG_LANE:
            assert assessment.drive and assessment.scores
            from_middle_m = np.median(assessment.drive.trace.from_middle_m)
            where = "along the centre line" if abs(from_middle_m) < _ON_THE_CENTRE_LINE_M else "in the other lane"
            return f"It is out of its lane {1 - assessment.scores.in_lane:.0%} of the time: it drives {where}."


def _grip(assessment: Assessment) -> str:
    """Empty if the car has enough."""
    if not (assessment.scores and is_beyond_grip(asked_mps2 := assessment.scores.sideways_mps2)):
        return ""
    return (
        f"Its speed asks for more grip than the car has: {asked_mps2:.1f} m/s^2 in the hardest bends, "
        f"and above {GRIP_MPS2:g} the car slides wide."
    )


def _slower_option(cause: Cause, assessment: Assessment) -> str:
    assert cause.cure
    if cause.cure.speed_mph == assessment.conditions.speed_mph:
        return f"--cornering {cause.cure.cornering_mps2:g}"
    return f"--speed {cause.cure.speed_mph:g}"


def _places(drive: Drive, is_exact: bool) -> str:
    places: list[str] = []
    for number, each in enumerate(drive.exits, start=1):
        if each.is_sure and len(places) < _PLACES_NAMED:
            road = float(drive.trace.road_steering[max(0, each.step - _SHAPE_STEPS) : each.step + 1].mean())
            shape = "straight" if abs(road) < _BEND_STEERING else f"{'right' if road > 0 else 'left'} bend"
            places.append(f"failure {number}, a {shape} ({each.place})")
    if more := len(drive.interventions) - len(places):
        places.append(f"and {more} more")
    if is_exact:
        return f"It leaves the road at {'; '.join(places)}."
    return f"In the replay it leaves the road at {'; '.join(places)}. In the simulator the places may differ."


def _cure(cause: Cause, assessment: Assessment) -> _Cure:
    match cause.fault:
        case Fault.CONDITIONS:
            return _Cure("Do without that if you can.", _evaluating_command(assessment, Conditions()))
        case Fault.TOO_FAST if cause.cure:
            return _Cure("Use that option.", _evaluating_command(assessment, cause.cure))
        case Fault.GRIP if cause.cure:
            step = f"For a safer lap, use {_slower_option(cause, assessment)}."
            return _Cure(step, _driving_command(assessment, cause.cure))
        case Fault.WEAVES if cause.cure:
            return _Cure(
                f"It is calm with {_slower_option(cause, assessment)}.", _driving_command(assessment, cause.cure)
            )
    run = OwnRun.of(assessment.model)
    if cause.fault is Fault.UNDERTRAINED:
        # On new laps too, the options that cut it short would do so again.
        run = run.in_full(can_be_replayed=True)
    if track := assessment.course.settings:
        return _training_on_a_track(run, track)
    assert assessment.course.survey
    return _training_again(cause.fault, run, assessment, assessment.course.survey.recording)


def _training_again(fault: Fault, run: OwnRun, assessment: Assessment, recording: Recording) -> _Cure:
    """The user's own run with one change. No advice leads back to an earlier one."""
    if recording.is_correction.all():
        return _Cure("These are only corrections. Score it on a whole lap.")
    if not has_learned(assessment.model, assessment.course):
        step = "Train on these laps. To keep the tracks that it knows, name its earlier laps in the command too."
        return _training(step, run, _named_as(recording.logs), free_name(USUAL_MODEL))
    if found := _change_of_run(fault, run, can_be_replayed=assessment.drive is not None):
        step, changed = found
        laps, has_all = _laps_of(run.record, recording)
        if not has_all:
            step += " It learned from other laps too, so add them to the command."
        return _training(step, changed, laps, None if has_all else free_name(USUAL_MODEL))
    if fault is Fault.SHADOW:
        return _Cure(
            "Drive with the graphics that you recorded with. Or record a lap with the others, and train on both."
        )
    step = "These laps are not enough. Cut any bad driving from them, record another lap, and train on both."
    [worst] = _named_as([recording.logs[_worst_source(assessment.drive)]])
    return _Cure(step, command("review", worst, *(["--model", run.file] if run.file else [])))


def _training(step: str, run: OwnRun, laps: list[Path], output: Path | None) -> _Cure:
    line = run.command(laps, output)
    if line is None:
        options = " ".join(f"{name} {value}" for name, value in run.options.items()) or "no options"
        step += f" No command here can repeat its run, so run it yourself, with {options}."
    return _Cure(step, line)


def _change_of_run(fault: Fault, run: OwnRun, can_be_replayed: bool) -> tuple[str, OwnRun] | None:
    """The step, and the run that takes it. None if training has nothing more to give."""
    record = run.record
    if fault is Fault.SHADOW and (found := _in_other_light(run, can_be_replayed)):
        return found
    if run.was_cut_short and not record.parent:
        how = "the same network and options" if run.is_known else "the default settings"
        return f"Train again in full, with {how}.", run.in_full(can_be_replayed)
    if fault is Fault.WRONG_LANE and record.is_mirrored:
        step = "A mirror image teaches the other lane, so train with the default recipe and without mirroring."
        return step, run.unmirrored().in_full(can_be_replayed)
    if record.parent or fault in (Fault.WRONG_LANE, Fault.SHADOW) or not run.file:
        return None
    step = "Train it further, with the held-out rows."
    if run.is_known and (record.differing or record.edited):
        step += " If that fails, try without your own options, and undo any changes to model.py and augment.py."
    return step, run.further()


def _in_other_light(run: OwnRun, can_be_replayed: bool) -> tuple[str, OwnRun] | None:
    dropped, added = run.light_change()
    has_own_augment = "augment" in run.record.edited
    augment = run.record.code.get("augment")
    has_todays_augment = augment and augment.file and augment.file.sha256 == OwnFunction("augment").sha256
    if not (dropped or added or has_own_augment) and (has_todays_augment or not augment):
        return None
    changes = [f" with {name} {value}" for name, value in added.items()] + [f" without {name}" for name in dropped]
    step = f"Train again{' and'.join(changes)}."
    if has_own_augment:
        step = f"Make your own augment vary the light and the shadows, as ghostlap's augment.py does. {step}"
    elif not changes:
        step = "It learned with an earlier augment.py, so train again with today's."
    return step, run.changed(without=dropped, adding=added).in_full(can_be_replayed)


def _laps_of(record: TrainingRecord, recording: Recording) -> tuple[list[Path], bool]:
    """The laps that were scored, and the others that it learned from. Also whether all of those were found here."""
    scored = {Path(name).name for name in recording.names}
    others = [Path(each.name) for each in record.recordings if each.name not in scored]
    found = [folder for folder in others if folder.name.strip(".") and holds_a_log(folder)]
    return [*_named_as(recording.logs), *found], found == others


def _worst_source(drive: Drive | None) -> int:
    """The recording in which it left the road most often, or else its lane for longest."""
    if drive is None:
        return 0
    sources = [each.source for each in drive.interventions] or drive.trace.source[drive.trace.in_lane == 0].tolist()
    return int(np.bincount(sources or drive.trace.source).argmax())


def _training_on_a_track(run: OwnRun, track: TrackSettings) -> _Cure:
    """Laps that earlier advice recorded are trained on again, in full, with a new one."""
    name = track.track.replace(":", "-")
    earlier = [log.parent for log in sorted(Path().glob(f"{name}-laps*/{LOG_NAME}"))]
    folder = free_name(Path(f"{name}-laps"))
    other_driving = ["--seed", len(earlier)] if earlier else []
    record = command("record", folder, *_track_options(replace(track, laps=1.0)), *other_driving)
    if earlier:
        run = run.in_full(can_be_replayed=True)
    step = "To drive here, record a lap of this track and train on it. For the real track, score it on real laps."
    step, train = _training(step, run, [*earlier, folder], free_name(Path(f"{name}-model.h5")))
    return _Cure(step, f"{record}\n{train}" if train else record)


def _driving_command(assessment: Assessment, conditions: Conditions) -> str | None:
    if not assessment.model.named_as:
        return None
    track = assessment.course.settings
    demo = ["--demo", *_track_options(replace(track, laps=1.0))] if track else []
    return command("drive", *assessment.model.named_as, *demo, *changed_options(conditions.for_pilot))


def _evaluating_command(assessment: Assessment, conditions: Conditions) -> str | None:
    course = assessment.course
    if not assessment.model.named_as or (conditions.perturb and conditions.perturb.function):
        return None
    file, *importing = assessment.model.named_as
    laps = _named_as(course.survey.recording.logs) if course.survey else []
    track = _track_options(course.settings) if course.settings else []
    return command("evaluate", file, *laps, *track, *importing, *changed_options(conditions))


def _named_as(logs: Iterable[Path]) -> list[Path]:
    """The paths that read these logs again. A log in a zip is named by the zip."""
    places = (next(place for place in (log, *log.parents) if place.exists()) for log in logs)
    return list(dict.fromkeys(place.parent if place.name == LOG_NAME else place for place in places))


def _track_options(track: TrackSettings) -> list[str]:
    """The track is named even if it is the default one."""
    return ["--track", track.track, *changed_options(replace(track, track=TrackSettings.track))]
