"""Grading one submission. This is the child process, and the only one that opens what a student made."""

import os
import pickle
import re
import shutil
import signal
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ghostlap.api.evaluating import evaluate_one_drive
from ghostlap.errors import BrokenInstall, GhostlapError, explaining_broken_install, first_line
from ghostlap.evaluation.open_loop import frames_trained_on
from ghostlap.evaluation.verdict import failures
from ghostlap.files import DISK_IS_FULL
from ghostlap.geometry.camera import FRAME_SHAPE
from ghostlap.geometry.car import MPS_PER_MPH
from ghostlap.grading.contents import STATEMENT_NAME, Contents, copy_out, stated_steps
from ghostlap.grading.limits import end_with
from ghostlap.grading.results import Result, TrackResult, save_result
from ghostlap.grading.roster import Submission
from ghostlap.grading.settings import Grading
from ghostlap.grading.student_report import save_student_report
from ghostlap.importing.importer import import_model
from ghostlap.importing.projects import model_candidates, model_files, the_model_in, weights_digest
from ghostlap.importing.reading import checked_file, import_suffixes, read_stored
from ghostlap.importing.scripts import HEADING
from ghostlap.networks.model_file import ONNX_SUFFIX
from ghostlap.pilot import BadOutput, Model, load_model, require_steering
from ghostlap.sim.track_world import FRAMES_PER_S

# The result cannot be written then, so this exit code tells the parent.
EXIT_DISK_FULL = 28
# The messages about other people's models name these options, which a student cannot give here.
_OPTIONS = ("--preprocess", "--lambda")
_LAYER_LINE = re.compile(r"layer\s+(\S+?)\s*=(.*)")
_IN_WORDS = {
    "stated": "stated: {}",
    "script": "read from the drive script: {}",
    "searched": "searched, and clear: {}",
    "raw frame": "it takes the raw frame",
}
# The student gets the model back under this name, with its preprocessing inside.
_GRADED_STEM = "graded"
_TIMED_FRAMES = 3
_MOST_NOTES = 5


class Job(NamedTuple):
    submission: Submission
    contents: Contents
    grading: Grading
    # A folder of its own, which is removed afterwards.
    scratch: Path

    @property
    def copy(self) -> Path:
        """For the copy of the submission."""
        return self.scratch / "copy"

    @property
    def output(self) -> Path:
        """For the results."""
        return self.scratch / "output"


class _Origin(NamedTuple):
    """Of a model's preprocessing."""

    decided_by: str
    in_words: str


def grade_submission(job: Job) -> Result:
    """Raises only if the disk is full, which is no fault of the student's."""
    result = Result()
    notes: list[str] = []

    def note(line: str) -> None:
        notes.append(_as_submitted(line, job))

    try:
        with explaining_broken_install():
            skipped = copy_out(job.contents, job.copy)
            likeliest = _likeliest_model(job, skipped)
            for line in _notes_on(skipped) + _passed_over(likeliest, job):
                note(line)
            # A copy is worth pointing out even if it cannot drive.
            with suppress(GhostlapError):
                result = replace(result, weights_digest=weights_digest(likeliest))
            steps = stated_steps(job.copy, likeliest)
            source = the_model_in(job.copy) if model_candidates(job.copy) else likeliest
            path, origin = _drivable(source, steps, job, note)
            model = load_model(path, check=require_steering)
            result = replace(
                result,
                model_file=source.relative_to(job.copy).as_posix(),
                preprocessing_from=origin.decided_by,
                preprocessing=origin.in_words,
            )
            # A model that claimed a bend everywhere would crawl round, so only its steering counts.
            model = replace(model, name=job.submission.name, steering_only=True, named_as=(Path(path.name),))
            _refuse_if_too_slow(model, job.grading)
            for line in _learned_the_exam(model, job):
                note(line)
            result = replace(result, notes=notes)
            drives = [_drive(model, name, result, job) for name in job.grading.exam.course_names]
            result = replace(result, drives=drives)
    except Exception as error:  # Whatever else goes wrong belongs in this student's row.
        if _is_from_a_full_disk(error):
            raise
        result = replace(result, problem=_as_submitted(_explained(error, job), job))
    return replace(result, notes=notes)


def _is_from_a_full_disk(error: BaseException | None) -> bool:
    while error:
        if isinstance(error, OSError) and error.errno in DISK_IS_FULL:
            return True
        # An error from TensorFlow's process has lost its cause, and keeps only its words.
        if str(error).startswith("Cannot write") and any(os.strerror(code) in str(error) for code in DISK_IS_FULL):
            return True
        error = error.__cause__
    return False


def _likeliest_model(job: Job, skipped: list[str]) -> Path:
    if candidates := model_candidates(job.copy):
        # If several are as likely, that is said later.
        with suppress(GhostlapError):
            return the_model_in(job.copy)
        return candidates[0]
    if skipped:
        raise GhostlapError(skipped[0])
    # A lone file of any name is tried, so that the message says what it is.
    files = [path for path in job.copy.iterdir() if path.is_file() and path.name != STATEMENT_NAME]
    if len(files) != 1 or files[0].suffix == ".py":
        raise GhostlapError("It holds no model file. Hand in a .h5, .keras or .onnx file, such as model.h5.")
    return files[0]


def _drivable(source: Path, steps: str | None, job: Job, note: Callable[[str], None]) -> tuple[Path, _Origin]:
    """A copy of the file, or its import. It is refused unless its preprocessing is known, or clear.

    `steps` holds the words of --preprocess, on one or more lines. A line `layer NAME = STEPS` stands for --lambda.
    """
    stored = read_stored(source)
    if stored.info or (stored.suffix == ONNX_SUFFIX and checked_file(stored, {}).info):
        copy = shutil.copyfile(source, job.output / f"{_GRADED_STEM}{stored.suffix}")
        return copy, _Origin("own file", "the model file holds its preprocessing")
    lines = [text for line in (steps or "").splitlines() if (text := line.partition("#")[0].strip(" \t,"))]
    output = job.output / f"{_GRADED_STEM}{import_suffixes(stored)[0]}"

    def note_all_but_the_steps(line: str) -> None:
        # They have a column of their own.
        if not line.startswith((" ", HEADING)):
            note(line)

    info = import_model(
        source,
        output,
        project=job.copy,
        recording=job.grading.recording,
        preprocess=", ".join(line for line in lines if not _LAYER_LINE.fullmatch(line)),
        lambdas={found[1]: found[2] for line in lines if (found := _LAYER_LINE.fullmatch(line))},
        report=note_all_but_the_steps,
    )
    origin = info.imported_from
    assert origin
    if job.grading.recording and origin.decided_by == "raw frame":
        unclear = f"searched, with no clear winner, so it keeps the raw frame: {origin.preprocess}"
        return output, _Origin("searched", unclear)
    return output, _Origin(origin.decided_by, _IN_WORDS[origin.decided_by].format(origin.preprocess))


def _notes_on(skipped: list[str]) -> list[str]:
    more = [f"{len(skipped) - _MOST_NOTES:,} more."] if len(skipped) > _MOST_NOTES else []
    return [f"Not opened: {line}" for line in skipped[:_MOST_NOTES] + more]


def _passed_over(chosen: Path, job: Job) -> list[str]:
    """The choice goes by names alone, so the teacher must be able to see a wrong one."""
    # A SavedModel and a checkpoint are each several files.
    is_in_parts = chosen.suffix in (".pb", ".ckpt", ".meta")
    others = [it for it in model_files(job.copy) if it != chosen and not (is_in_parts and it.parent == chosen.parent)]
    more = f" and {len(others) - _MOST_NOTES:,} more" if len(others) > _MOST_NOTES else ""
    return [f"Passed over for {chosen}: {', '.join(map(str, others[:_MOST_NOTES]))}{more}."] if others else []


def _learned_the_exam(model: Model, job: Job) -> list[str]:
    replay = job.grading.exam.replay
    count = replay and frames_trained_on(model, replay.driven)
    return [f"It was trained on {count:,} of the replay's own frames, which is an advantage."] if count else []


def _refuse_if_too_slow(model: Model, grading: Grading) -> None:
    """The time limit would stop it too, but only after the whole class had waited for that."""
    predict = model.follow()
    frame = np.full(FRAME_SHAPE, 128, np.uint8)
    times_s = []
    for number in range(_TIMED_FRAMES):
        started_s = time.process_time()
        predict(frame, number / FRAMES_PER_S, grading.exam.speed_mph)
        times_s.append(time.process_time() - started_s)
    exam = grading.exam
    frames = exam.length_m / (exam.speed_mph * MPS_PER_MPH) * FRAMES_PER_S * (2 if grading.with_films else 1)
    if min(times_s) * frames > grading.limits.processor_s:
        raise GhostlapError(
            f"Its model takes {min(times_s):.2g} s for one frame, so it cannot finish within the limit of "
            f"{grading.limits.processor_s / 60:g} minutes. Hand in a smaller model, or raise --time-limit."
        )


def _drive(model: Model, name: str, so_far: Result, job: Job) -> TrackResult:
    exam = job.grading.exam
    evaluation = evaluate_one_drive(model, exam.course(name), exam.conditions)
    scores = evaluation.scores
    assert scores and evaluation.drive
    report = job.output / f"{name.replace(':', '-')}.html"
    save_student_report(evaluation, so_far, exam, str(model.named_as[0]), report)
    return TrackResult(
        name,
        failures(evaluation.drive),
        scores.km,
        scores.seconds,
        scores.mean_offset_m,
        evaluation.verdict.will_drive,
        evaluation.verdict.headline,
        report.name,
        evaluation.film(report.with_suffix(".mp4")).path.name if job.grading.with_films else None,
        scores.mean_speed_mph,
    )


def _explained(error: Exception, job: Job) -> str:
    if isinstance(error, BrokenInstall):
        return f"This may be a fault of the computer that grades, and not of the submission. {error}"
    if isinstance(error, BadOutput):
        return f"It cannot be scored: on some frame, {error}. Train it again."
    if not isinstance(error, GhostlapError):
        return f"Grading it failed ({type(error).__name__}: {first_line(error)}). Try again, or get a new copy of it."
    if any(option in str(error) for option in _OPTIONS):
        searching = ", or grade with --recording" if "--recording" in str(error) and not job.grading.recording else ""
        return f"{error} (Here, write the steps in a file {STATEMENT_NAME} in the submission{searching}.)"
    return str(error)


def _as_submitted(text: str, job: Job) -> str:
    """Paths in the scratch folders mean nothing to the teacher."""
    for folder in (job.copy, job.output):
        text = text.replace(f"{folder}{os.sep}", "")
    return text.replace(str(job.copy), "The submission")


def main(job_file: str, parent_pid: str) -> None:
    # Ctrl-C reaches every process of the terminal. The parent then stops this one, and takes no crash for a result.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    end_with(int(parent_pid))
    job = pickle.loads(Path(job_file).read_bytes())
    try:
        save_result(grade_submission(job), job.output)
    except Exception as error:
        if _is_from_a_full_disk(error):
            sys.exit(EXIT_DISK_FULL)
        raise


if __name__ == "__main__":
    main(*sys.argv[1:])
