"""A whole class, in order: who handed in what, what is graded already, the rest in child processes, the gradebook."""

import hashlib
import os
import pickle
import shutil
import sys
import tempfile
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from pathlib import Path

import filelock
from tqdm import tqdm

from ghostlap.commands import child_command, child_environment
from ghostlap.errors import GhostlapError
from ghostlap.files import DISK_IS_FULL, PREVIOUS_FOLDER, check_output
from ghostlap.grading import worker
from ghostlap.grading.contents import look_through
from ghostlap.grading.gradebook import PAGE_NAME, STUDENTS_FOLDER, TABLE_NAME, Row, in_one_line, ranked, save_gradebook
from ghostlap.grading.limits import Ending, Launch, run_limited
from ghostlap.grading.results import RESULT_NAME, Circumstances, Result, load_result, save_result
from ghostlap.grading.roster import Submission, printable, read_roster
from ghostlap.grading.settings import Grading
from ghostlap.networks.probes import RoadTest
from ghostlap.parallel import progress
from ghostlap.recordings import Recording

_LOCK_NAME = ".grading.lock"
_SCRATCH_NAME = ".unfinished"
_PACKAGE = Path(__file__).parent.parent
# Each child has one core. More threads would only spin, and use up its time.
_THREAD_VARIABLES = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "OPENCV_FOR_THREADS_NUM",
    "TF_NUM_INTEROP_THREADS",
    "TF_NUM_INTRAOP_THREADS",
)


def grade_class(folder: Path, grading: Grading, report: Callable[[str], None] = lambda _: None) -> list[Row]:
    """Returns the rows of the gradebook, best first."""
    roster = read_roster(folder, lambda entry: _holds_results(entry, grading.output))
    if grading.recording:
        _check_recording(grading.recording)
    _check_output(folder, grading.output)
    report(f"Submissions: {len(roster.submissions)}. Each drives {grading.exam.in_words}.")
    if roster.left_out:
        report(f"Left out, as nobody's submission: {', '.join(roster.left_out)}")
    with _claiming(grading.output) as scratch:
        results: dict[str, Result] = {}
        shared = _shared_circumstances(grading)
        jobs = []
        for submission in progress(roster.submissions, "Looking through", "submissions"):
            theirs = _folder_of(submission, grading)
            try:
                contents = look_through(submission)
            except (GhostlapError, OSError) as error:
                results[submission.name] = Result(problem=_in_words(error))
                _retire(theirs, grading.output)
                report(f"{submission.name}: {results[submission.name].problem}")
                continue
            circumstances = shared | {"submission": contents.sha256}
            if earlier := _still_valid(theirs, circumstances, grading.with_films):
                results[submission.name] = earlier
            else:
                jobs.append(worker.Job(submission, contents, grading, Path(tempfile.mkdtemp(dir=scratch))))
        if kept := sum(bool(result.depends_on) for result in results.values()):
            report(f"{kept} of them have not changed since they were graded, and keep their results.")
        with closing(_grade_each(jobs, grading, shared)) as graded:
            for name, result in graded:
                results[name] = result
                with tqdm.external_write_mode():
                    report(f"[{len(results)}/{len(roster.submissions)}] {name}: {_summary(result)}")
        rows = ranked([(submission, results[submission.name]) for submission in roster.submissions])
        save_gradebook(rows, roster.left_out, grading.exam, printable(folder.resolve().name), grading.output)
    return rows


def _folder_of(submission: Submission, grading: Grading) -> Path:
    return grading.output / STUDENTS_FOLDER / submission.folder_name


def _holds_results(entry: Path, output: Path) -> bool:
    """Those of this run or an earlier one may lie among the submissions."""
    with suppress(OSError, RuntimeError):
        is_earlier = (entry / PAGE_NAME).exists() and (entry / STUDENTS_FOLDER).exists()
        return is_earlier or entry.resolve() == output.resolve()
    return False


def _check_output(folder: Path, output: Path) -> None:
    theirs, ours = folder.resolve(), output.resolve()
    if (ours.is_relative_to(theirs) and ours.parent != theirs) or theirs.is_relative_to(ours / STUDENTS_FOLDER):
        raise GhostlapError(f"{output} would mix the results with the submissions. Choose another folder with -o.")
    check_output(output / TABLE_NAME, ".csv")
    check_output(output / PAGE_NAME, ".html")


def _check_recording(recording: Recording) -> None:
    """Each search would fail in the same way, and the rows would blame the students."""
    try:
        RoadTest.of_recording(recording)
    except GhostlapError as error:
        raise GhostlapError(f"Nobody was graded, because the search cannot use --recording. {error}") from error


@contextmanager
def _claiming(output: Path) -> Iterator[Path]:
    """Yields an empty scratch folder. The system frees the lock of a run that is killed."""
    scratch = output.absolute() / _SCRATCH_NAME
    try:
        lock = filelock.FileLock(output / _LOCK_NAME).acquire(blocking=False)
    except filelock.Timeout as error:
        raise GhostlapError(f"Another run is grading into {output}. Wait for it, or choose another -o.") from error
    with lock:
        shutil.rmtree(scratch, ignore_errors=True)
        scratch.mkdir(exist_ok=True)
        try:
            yield scratch
        except OSError as error:
            if error.errno in DISK_IS_FULL:
                raise _disk_is_full(output) from error
            raise
        finally:
            shutil.rmtree(scratch, ignore_errors=True)


def _disk_is_full(output: Path) -> GhostlapError:
    return GhostlapError(
        f"Grading has stopped, because there is no more space for {output}. Free some space, and run the same command "
        "again. The finished submissions are kept."
    )


def _shared_circumstances(grading: Grading) -> Circumstances:
    # Any change to the car, the tracks or the scoring would make old and new results unequal.
    source = hashlib.sha256()
    for path in sorted([*_PACKAGE.rglob("*.py"), *_PACKAGE.rglob("*.csv")]):
        source.update(path.read_bytes())
    exam = grading.exam
    return {
        "ghostlap": source.hexdigest(),
        "exam": vars(exam) | {"tracks": list(exam.tracks), "replay": exam.replay and _digest(exam.replay.driven)},
        "recording": grading.recording and _digest(grading.recording),
        "limits": [*grading.limits, grading.with_films],
    }


def _digest(laps: Recording) -> str:
    return hashlib.sha256(laps.fingerprint.tobytes() + laps.steering.tobytes() + laps.speed_mph.tobytes()).hexdigest()


def _still_valid(folder: Path, circumstances: Circumstances, with_films: bool) -> Result | None:
    result = load_result(folder)
    if not (result and result.depends_on):
        return None
    files = [name for drive in result.drives for name in (drive.report, drive.film) if name or with_films]
    is_whole = all(name and (folder / name).is_file() for name in files)
    return result if is_whole and all(circumstances.get(k) == v for k, v in result.depends_on.items()) else None


def _grade_each(jobs: list[worker.Job], grading: Grading, shared: Circumstances) -> Generator[tuple[str, Result]]:
    launches = ((job, _launch(job)) for job in jobs)
    with (
        tqdm(desc="Grading", total=len(jobs), unit=" submissions", leave=False, disable=None) as bar,
        closing(run_limited(launches, grading.limits, grading.resources.at_once, bar.refresh)) as endings,
    ):
        for job, ending in endings:
            result = _result_of(job, ending)
            circumstances = shared | {"submission": job.contents.sha256}
            result = replace(result, depends_on={key: circumstances[key] for key in _deciding(result, ending)})
            folder = _folder_of(job.submission, grading)
            _retire(folder, grading.output)
            if result.depends_on:
                _keep(result, job.output, folder)
            shutil.rmtree(job.scratch, ignore_errors=True)
            bar.update()
            yield job.submission.name, result


def _launch(job: worker.Job) -> Launch:
    folder = job.scratch
    job.copy.mkdir()
    job.output.mkdir()
    (folder / "job").write_bytes(pickle.dumps(job))
    environment = child_environment(
        KERAS_BACKEND="tensorflow",
        CUDA_VISIBLE_DEVICES="-1",
        # A child that is stopped cannot remove its temporary files, so they go where the parent will.
        TMPDIR=str(folder),
        **dict.fromkeys(_THREAD_VARIABLES, "1"),
    )
    return Launch(child_command(worker.__name__, folder / "job", os.getpid()), environment, folder / "log")


def _result_of(job: worker.Job, ending: Ending) -> Result:
    grading = job.grading
    if ending.exit_code == worker.EXIT_DISK_FULL:
        raise _disk_is_full(grading.output)
    if not ending.excess and (result := load_result(job.output)):
        return result
    limits = grading.limits
    problems = {
        "time": f"It was stopped after {limits.processor_s / 60:g} minutes of processor time, which is the limit. "
        "Hand in a smaller model, or raise --time-limit.",
        "memory": f"It was stopped because it took over {grading.resources.memory_gb:g} GB of memory, which is the "
        "limit. Hand in a smaller model, or raise --memory-limit.",
        "idle": f"It was stopped because it hung: it did nothing for {limits.idle_s:g} seconds. Try again.",
    }
    if ending.excess:
        return Result(problem=problems[ending.excess])
    said = (job.scratch / "log").read_bytes()[-200:].decode(errors="replace").strip().rpartition("\n")[2]
    return Result(
        problem=f"The process that graded it crashed with exit code {ending.exit_code}{f' ({said})' if said else ''}. "
        "The model file may be damaged, or this computer may have run out of memory."
    )


def _deciding(result: Result, ending: Ending) -> list[str]:
    """The circumstances that the result depends on. With none, it is not kept.

    Most problems are found quickly and some are the computer's, so those are tried again in the next run.
    """
    always = ["ghostlap", "exam", "submission"]
    if ending.excess in ("time", "memory"):
        return [*always, "recording", "limits"]
    if result.problem:
        return []
    return always if result.preprocessing_from in ("own file", "stated") else [*always, "recording"]


def _keep(result: Result, made: Path, folder: Path) -> None:
    """In one step, so that a student's folder never holds half a result."""
    if result.problem:
        made = made.with_name("problem")
        made.mkdir()
    save_result(result, made)
    folder.parent.mkdir(exist_ok=True)
    shutil.move(made, folder)


def _retire(folder: Path, output: Path) -> None:
    """An outdated report must not be handed out, and the teacher may have put notes beside it."""
    if not folder.exists():
        return
    if [path.name for path in folder.iterdir()] == [RESULT_NAME]:
        shutil.rmtree(folder)
        return
    names = (output / PREVIOUS_FOLDER / f"{folder.name}.{number}" for number in range(1, sys.maxsize))
    (output / PREVIOUS_FOLDER).mkdir(exist_ok=True)
    shutil.move(folder, next(name for name in names if not name.exists()))


def _in_words(error: Exception) -> str:
    if isinstance(error, OSError):
        name = Path(error.filename or "it").name
        return f"Cannot read {printable(name)}: {error.strerror}. Check its permissions, or copy it again."
    return str(error)


def _summary(result: Result) -> str:
    count = result.interventions
    return in_one_line(result.problem) or f"{count} intervention{'' if count == 1 else 's'}"
