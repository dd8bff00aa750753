"""Grading one submission. This is the child process, and the only one that opens what a student made."""

import os
import pickle
import signal
import sys
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ghostlap.api.evaluating import evaluate_one_drive
from ghostlap.errors import BrokenInstall, GhostlapError, explaining_broken_install, first_line
from ghostlap.evaluation.closed_loop import Conditions
from ghostlap.geometry.camera import FRAME_SHAPE
from ghostlap.geometry.car import MPS_PER_MPH
from ghostlap.grading.contents import DISK_IS_FULL, STATEMENT_NAME, Contents, copy_out, stated_steps
from ghostlap.grading.limits import end_with
from ghostlap.grading.results import Drive, Result, save_result
from ghostlap.grading.settings import Exam
from ghostlap.importing.submissions import model_candidates, model_files, prepare_model, weights_digest
from ghostlap.networks.litert import Parts
from ghostlap.pilot import BadOutput, Model
from ghostlap.pilot.history import History
from ghostlap.pilot.runtimes import Follower, Prediction, Runtime
from ghostlap.recordings import Recording
from ghostlap.sim.track import TrackSettings, load_track
from ghostlap.sim.track_world import FRAMES_PER_S, TrackCourse

# The result cannot be written then, so this exit code tells the parent.
EXIT_DISK_FULL = 28
# The messages about other people's models name these options, which a student cannot give here.
_OPTIONS = ("--preprocess", "--lambda")
_TIMED_FRAMES = 3
_MOST_NOTES = 5


class Job(NamedTuple):
    name: str
    contents: Contents
    exam: Exam
    recording: Recording | None
    with_films: bool
    processor_s: float
    # Empty folders: for the copy of the submission, and for the results.
    copy: Path
    output: Path


class _SteeringOnly(Runtime):
    """The exam takes a model's steering and nothing else. One that claimed a bend everywhere would crawl round."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self.kind = runtime.kind

    @property
    def parts(self) -> Parts:
        return self._runtime.parts

    def follow(self) -> Follower:
        predict = self._runtime.follow()
        return lambda frame, time_s: Prediction(predict(frame, time_s).steering)

    def new_history(self) -> History:
        return self._runtime.new_history()


def grade_submission(job: Job) -> Result:
    """Raises only if the disk is full, which is no fault of the student's."""
    result, notes = Result(), list[str]()
    try:
        with explaining_broken_install():
            skipped = copy_out(job.contents, job.copy)
            source, likeliest = _find_model(job, skipped)
            notes += _notes_on(skipped) + _passed_over(likeliest, job)
            # A copy is worth pointing out even if it cannot drive.
            with suppress(GhostlapError):
                result = replace(result, weights_digest=weights_digest(likeliest))
            prepared = prepare_model(source, job.output, stated_steps(job.copy, likeliest), job.recording, notes.append)
            result = replace(
                result,
                model_file=prepared.source.relative_to(job.copy).as_posix(),
                preprocessing_from=prepared.decided_by,
                preprocessing=prepared.statement,
            )
            assert prepared.model.path
            runtime = _SteeringOnly(prepared.model.runtime)
            model = replace(prepared.model, name=job.name, runtime=runtime, named_as=(Path(prepared.model.path.name),))
            _refuse_if_too_slow(model, job)
            result = replace(result, drives=[_drive(model, track, job) for track in job.exam.tracks])
    except Exception as error:  # Whatever else goes wrong belongs in this student's row.
        if _is_from_a_full_disk(error):
            raise
        result = replace(result, problem=_as_submitted(_explained(error, job), job))
    return replace(result, notes=[_as_submitted(note, job) for note in notes])


def _is_from_a_full_disk(error: BaseException | None) -> bool:
    while error:
        if isinstance(error, OSError) and error.errno in DISK_IS_FULL:
            return True
        # An error from TensorFlow's process has lost its cause, and keeps only its words.
        if str(error).startswith("Cannot write") and any(os.strerror(code) in str(error) for code in DISK_IS_FULL):
            return True
        error = error.__cause__
    return False


def _find_model(job: Job, skipped: list[str]) -> tuple[Path, Path]:
    """What to open, and the file that this will most likely come to."""
    if candidates := model_candidates(job.copy):
        return job.copy, candidates[0]
    if skipped:
        raise GhostlapError(skipped[0])
    # A lone file of any name is tried, so that the message says what it is.
    files = [path for path in job.copy.iterdir() if path.is_file() and path.name != STATEMENT_NAME]
    if len(files) != 1:
        raise GhostlapError("It holds no model file. Hand in a .h5, .keras or .onnx file, such as model.h5.")
    return files[0], files[0]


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


def _refuse_if_too_slow(model: Model, job: Job) -> None:
    """The time limit would stop it too, but only after the whole class had waited for that."""
    predict, frame, times_s = model.follow(), np.full(FRAME_SHAPE, 128, np.uint8), []
    for number in range(_TIMED_FRAMES):
        started_s = time.process_time()
        predict(frame, number / FRAMES_PER_S)
        times_s.append(time.process_time() - started_s)
    length_m = job.exam.laps * sum(load_track(name).length_m for name in job.exam.tracks)
    frames = length_m / (job.exam.speed_mph * MPS_PER_MPH) * FRAMES_PER_S * (2 if job.with_films else 1)
    if min(times_s) * frames > job.processor_s:
        raise GhostlapError(
            f"Its model takes {min(times_s):.2g} s for one frame, so it cannot finish within the limit of "
            f"{job.processor_s / 60:g} minutes. Hand in a smaller model, or raise --time-limit."
        )


def _drive(model: Model, track: str, job: Job) -> Drive:
    exam, stem = job.exam, track.replace(":", "-")
    course = TrackCourse(TrackSettings(track, exam.laps, exam.light))
    conditions = Conditions(speed_mph=exam.speed_mph, delay_s=exam.delay_s)
    evaluation = evaluate_one_drive(model, course, conditions)
    scores, verdict = evaluation.scores, evaluation.verdict
    assert scores
    return Drive(
        track,
        scores.interventions,
        scores.km,
        scores.seconds,
        scores.mean_offset_m,
        verdict.will_drive,
        verdict.headline,
        evaluation.save_report(job.output / f"{stem}.html").name,
        evaluation.film(job.output / f"{stem}.mp4").path.name if job.with_films else None,
    )


def _explained(error: Exception, job: Job) -> str:
    if isinstance(error, BrokenInstall):
        return f"This may be a fault of the computer that grades, and not of the submission. {error}"
    if isinstance(error, BadOutput):
        return f"It cannot be scored: on some frame, {error}. Train it again."
    if not isinstance(error, GhostlapError):
        return f"Grading it failed ({type(error).__name__}: {first_line(error)}). Try again, or get a new copy of it."
    if any(option in str(error) for option in _OPTIONS):
        searching = "" if job.recording else ", or grade with --recording"
        return f"{error} (Here, write the steps in a file {STATEMENT_NAME} in the submission{searching}.)"
    return str(error)


def _as_submitted(text: str, job: Job) -> str:
    """Paths in the scratch folders mean nothing to the teacher."""
    for folder in (job.copy, job.output):
        text = text.replace(f"{folder}{os.sep}", "")
    return text.replace(str(job.copy), "The submission")


def main(job_file: str, parent_pid: str, program: str) -> None:
    # Ctrl-C reaches every process of the terminal. The parent then stops this one, and takes no crash for a result.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    end_with(int(parent_pid))
    # The commands in the report are written in the way that the teacher starts them.
    sys.argv[0] = program
    job = pickle.loads(Path(job_file).read_bytes())
    try:
        save_result(grade_submission(job), job.output)
    except Exception as error:
        if _is_from_a_full_disk(error):
            sys.exit(EXIT_DISK_FULL)
        raise


if __name__ == "__main__":
    main(*sys.argv[1:])
