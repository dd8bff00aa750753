"""From the paths that a user gives to a checked `Recording`."""

import hashlib
import logging
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import numpy as np

from ghostlap.arrays import Flags, Image, Indices
from ghostlap.cache import Cache
from ghostlap.commands import command
from ghostlap.errors import GhostlapError
from ghostlap.geometry.camera import Camera
from ghostlap.parallel import Item, map_in_threads, progress
from ghostlap.recordings import continuity
from ghostlap.recordings.cuts import apply_cuts, cuts_files, image_names, marks_in_log
from ghostlap.recordings.data_sets import SIMULATOR, DataSet
from ghostlap.recordings.driving_log import LOG_NAME, MAX_ROWS, read_driving_log
from ghostlap.recordings.find import Log, Paths, find_logs
from ghostlap.recordings.formats.rows import nothing_usable
from ghostlap.recordings.frame_names import (
    CORRECTION_VERSION,
    correction_version,
    file_name,
    is_mirrored,
    name_pattern,
    time_in_name,
)
from ghostlap.recordings.images import THUMBNAIL_PIXELS, BadImage, ImageFinder, check_image, check_side_image, stamp_of
from ghostlap.recordings.recording import Listing, Problem, Recording, RowFlag

# Stands in for the clock when image names carry no time.
ASSUMED_FRAME_INTERVAL_S = 0.075
_PAUSE_S = 60.0
_LONGEST_CORRECTION_S = 30.0
# The simulator sends speeds with this many decimals. In the laps that it records, nine in ten have more.
_TELEMETRY_DECIMALS = 4
# Raise the number in the name when the same images would give another result.
_CHECKED = Cache("checked-1", most_entries=100)
_CHECKED_ROW = np.dtype([("fingerprint", "<u8"), ("thumbnail", "u1", THUMBNAIL_PIXELS), ("is_whole", "?")])
_log = logging.getLogger(__name__)


def load_recordings(paths: Paths, warn: bool = True) -> Recording:
    """Read one path or several. Each is a log, a folder or a zip, and a folder or a zip may hold several recordings.

    Every image is checked; none is kept in memory. Rows that were cut in the review page are left out. With `warn`,
    whatever was left out or is in doubt is logged.
    """
    logs = find_logs(paths)
    parts = [_checked_and_cut(*each) for each in _counted(list(zip(logs, list_logs(logs), strict=True)), "Checking")]
    if not any(map(len, parts)):
        raise GhostlapError(
            f"Every row is cut, as {logs[0].as_shown(cuts_files(logs[0].path)[0])} says. "
            f"Delete that file, or take some cuts back: {command('review', logs[0].shown_as)}"
        )
    wholly_cut = [note for part in parts if not len(part) for note in part.notes]
    recording = joined([part for part in parts if len(part)])
    recording = replace(recording, notes=(*recording.notes, *wholly_cut))
    if warn and (recording.problems or recording.notes):
        _log.warning("%s", recording.account(problems_listed=3))
    return recording


def data_set_of(paths: Paths) -> DataSet:
    """Quick, since it reads no rows."""
    reader = find_logs(paths)[0].reader
    return reader.DATA_SET if reader else SIMULATOR


def list_logs(logs: list[Log]) -> list[Listing]:
    """Every row that can be read, cut or not. No image is opened."""
    listings = []
    for log in _counted(logs, "Reading"):
        with log.naming_the_zip():
            listed, places = log.reader.read(log.path) if log.reader else _list_simulator_log(log.path)
        notes = [f"{other} is not read. If it holds other laps, name it as well." for other in log.passed_over]
        listings.append(Listing(replace(listed, notes=(*listed.notes, *notes)), places))
        if sum(len(listing.places) for listing in listings) > MAX_ROWS:
            raise GhostlapError(f"These recordings have over {MAX_ROWS:,} rows together. Name fewer of them.")
    return listings


def _counted(logs: list[Item], label: str) -> Iterable[Item]:
    return progress(logs, label if len(logs) > 1 else None, "recordings")


def check_rows(listing: Listing) -> tuple[Recording, Flags]:
    """The rows whose images can be used, and which of the listed rows those are."""
    listed = listing.recording
    recording = replace(listed, image_paths=listed.image_paths.copy(), fingerprint=listed.fingerprint.copy())
    thumbnails, image_problems = _check_images(recording, listing.places)
    problems = sorted([*listed.problems, *image_problems], key=lambda problem: (problem.log, problem.line))
    log, usable = listed.logs[0], recording.has_camera(Camera.CENTRE)
    if not usable.any():
        if listed.data_set != SIMULATOR:
            raise nothing_usable(log, problems, listed.data_set)
        raise GhostlapError(_why_nothing_is_usable(log, [problem for problem in image_problems if problem.row_skipped]))
    recording = replace(recording.select(usable), problems=tuple(problems))
    return _with_continuity(recording, thumbnails[usable]) if listed.data_set == SIMULATOR else recording, usable


def with_times(recording: Recording) -> Recording:
    """Rows whose images' names hold no time come after the others, at the usual rate."""
    time_s, untimed = recording.time_s.copy(), np.isnan(recording.time_s)
    time_s[untimed] = time_s[~untimed].max(initial=0) + _PAUSE_S + np.arange(untimed.sum()) * ASSUMED_FRAME_INTERVAL_S
    return replace(recording, time_s=time_s)


def _checked_and_cut(log: Log, listing: Listing) -> Recording:
    with log.naming_the_zip():
        marks = marks_in_log(log.path, image_names(listing.recording))
        part, usable = check_rows(listing)
        if marks.any():
            part = apply_cuts(part, marks[usable])
    if log.path == log.shown_as:
        return part
    problems = tuple(replace(problem, log=Path(log.as_shown(problem.log))) for problem in part.problems)
    return replace(part, logs=(log.shown_as,), problems=problems, notes=tuple(map(log.as_shown, part.notes)))


def joined(parts: list[Recording]) -> Recording:
    if len(parts) == 1:
        return parts[0]
    arrays = {name: np.concatenate([part.arrays[name] for part in parts]) for name in parts[0].arrays}
    arrays["source"] = np.repeat(np.arange(len(parts)), [len(part) for part in parts])
    return Recording(
        **arrays,
        logs=tuple(log for part in parts for log in part.logs),
        problems=tuple(problem for part in parts for problem in part.problems),
        data_set=parts[0].data_set,
        signals={
            name: np.concatenate([part.signals.get(name, np.full(len(part), np.nan)) for part in parts])
            for name in sorted({name for part in parts for name in part.signals})
        },
        notes=tuple(note for part in parts for note in part.notes),
    )


def _list_simulator_log(path: Path) -> Listing:
    recording, lines, has_old_form = _rows_as_written(path)
    problems, notes = list(recording.problems), []
    try:
        is_copy = continuity.copies(recording.image_paths[:, Camera.CENTRE], recording.time_s, recording.steering)
    except GhostlapError as error:
        raise GhostlapError(f"{path}: {error}") from error
    if is_copy.any():
        problems += [Problem(path, line, "it is a copy, not a recorded frame") for line in lines[is_copy].tolist()]
        notes.append(
            f"{path}: {is_copy.sum():,} rows are mirrored, edited or repeated copies, and are left out. "
            "Training makes its own."
        )
    # Rows without a time come last, in the log's order.
    order = np.flatnonzero(~is_copy)[np.argsort(recording.time_s[~is_copy], kind="stable")]
    recording = recording.select(order)
    flags = recording.flags | RowFlag.CORRECTION * _unmarked_corrections(recording, has_old_form[order])
    recording = replace(recording, flags=flags, problems=tuple(problems), notes=tuple(notes))
    return Listing(recording, [(path, line) for line in lines[order].tolist()])


def _unmarked_corrections(recording: Recording, has_old_form: Flags) -> Flags:
    """Those of version 0.2.0. They are known by their folder, or as short drives whose speeds came from telemetry."""
    if "correction" in recording.logs[0].resolve().parent.name.lower():
        return has_old_form
    found = np.zeros(len(recording), bool)
    for rows in recording.pieces(has_old_form) if has_old_form.any() else ():
        speed_mph = recording.speed_mph[rows]
        is_short = np.ptp(recording.time_s[rows]) < _LONGEST_CORRECTION_S
        found[rows] = is_short and np.array_equal(speed_mph, speed_mph.round(_TELEMETRY_DECIMALS))
    return found


def _rows_as_written(path: Path) -> tuple[Recording, Indices, Flags]:
    """With the line of each, and whether it has the form of an unmarked correction.

    The images are not checked yet, and the time is NaN where a name has none.
    """
    finder = ImageFinder(path.parent)
    log = read_driving_log(path, finder.find_or_expect)
    if not log.rows:
        raise GhostlapError(_why_nothing_is_usable(path, log.problems, "Mend it or record again."))
    image_paths = np.array([row.images for row in log.rows], dtype=object)
    versions = np.array([correction_version(image) for image in image_paths[:, Camera.CENTRE]])
    if versions.max() > CORRECTION_VERSION:
        raise GhostlapError(f"{path} holds corrections that a newer ghostlap saved. Upgrade ghostlap to read them.")
    steering, throttle, brake, speed_mph = np.array([row.controls for row in log.rows]).T
    recording = Recording(
        image_paths=image_paths,
        steering=steering,
        throttle=throttle,
        brake=brake,
        speed_mph=speed_mph,
        time_s=np.array([time_in_name(image) for image in image_paths[:, Camera.CENTRE]], dtype=float),
        source=np.zeros(len(log.rows), dtype=int),
        fingerprint=np.zeros(len(log.rows), dtype=np.uint64),
        flags=np.where(versions > 0, RowFlag.CORRECTION, 0),
        logs=(path,),
        problems=tuple(log.problems),
    )
    has_old_form = np.array([row.may_be_correction for row in log.rows]) & (versions == 0)
    return recording, np.array([row.line for row in log.rows]), has_old_form


def _check_images(recording: Recording, places: list[tuple[Path, int]]) -> tuple[Image, list[Problem]]:
    """Fills in the fingerprints, and blanks the path of each bad image. Returns the centre images' thumbnails."""
    key = hashlib.sha256(stamp_of(recording.image_paths) + recording.data_set.name.encode()).hexdigest()
    stored = _CHECKED.read(key)
    checked = np.frombuffer(stored, _CHECKED_ROW).copy() if stored else np.zeros(len(recording), _CHECKED_ROW)
    problems = []

    def check(row: int) -> None:
        for camera, image in enumerate(recording.image_paths[row]):
            try:
                if camera == Camera.CENTRE:
                    checked[row] = (*check_image(image, recording.data_set), True)
                elif image:
                    check_side_image(image)
            except BadImage as error:
                recording.image_paths[row, camera] = ""
                checked["is_whole"][row] = False
                cause = f"{file_name(image)} {error}"
                problems.append(Problem(*places[row], cause, row_skipped=camera == Camera.CENTRE))
                if camera == Camera.CENTRE:
                    return

    # A row with a fault is checked every time, since a file that was locked may be free now.
    map_in_threads(check, np.flatnonzero(~checked["is_whole"]).tolist(), label="Checking images")
    if checked.tobytes() != stored:
        _CHECKED.write(key, checked.tobytes())
    recording.fingerprint[:] = checked["fingerprint"]
    return checked["thumbnail"], sorted(problems, key=lambda problem: problem.line)


def _with_continuity(recording: Recording, thumbnails: Image) -> Recording:
    """Gives a time to the rows that have none, and marks and reports those that are not part of a drive."""
    log, untimed, notes = recording.logs[0], np.isnan(recording.time_s), []
    recording = with_times(recording)
    # Takeovers are short, with many pauses between them.
    timed = ~untimed & ~recording.is_correction
    unconnected = np.zeros(len(recording), bool)
    unconnected[timed] = continuity.unconnected_by_clock(recording.time_s[timed], thumbnails[timed])
    unconnected[untimed] = continuity.unconnected_by_sight(recording.image_paths[untimed, 0], thumbnails[untimed])
    if untimed.any():
        notes.append(f"{log}: {untimed.sum():,} image names hold no time, so those rows are taken in the log's order.")
    if unconnected.any():
        notes.append(
            f"{log}: {unconnected.sum():,} of {len(recording):,} rows are not a continuous drive, so no path is made "
            "from them. Rows seem to have been sorted, deleted or mixed. Use the log as the simulator wrote it."
        )
    if all(is_mirrored(pattern) for pattern in map(name_pattern, recording.image_paths[:, Camera.CENTRE])):
        # Nothing says whether the side cameras were swapped too.
        unconnected[:] = True
        notes.append(f"{log}: these are mirror images, so no path is made from them. Name the original recording.")
    flags = recording.flags | RowFlag.UNTIMED * untimed | RowFlag.UNCONNECTED * unconnected
    return replace(recording, flags=flags, notes=(*recording.notes, *notes))


def _why_nothing_is_usable(path: Path, problems: list[Problem], advice: str | None = None) -> str:
    if not problems:
        return (
            f"{path} has no usable rows: no line names an image. "
            f"Give the simulator's {LOG_NAME}, saved as UTF-8 CSV, or record again."
        )
    first = problems[0]
    if first.cause.endswith("is missing"):
        advice = "Put the recording's IMG folder beside the log."
    elif "not the simulator's" in first.cause:
        advice = (
            "If the simulator saved them, use its own images: training crops and resizes them itself. If they are "
            "from another camera, lay them out as Udacity Challenge 2 (640x480), Sully Chen's data set or a "
            "Donkeycar tub, which take any size. docs/networks.md shows how."
        )
    return (
        f"{path} has no usable rows: {len(problems):,} were skipped. "
        f"The first is line {first.line}: {first.cause}. {advice or 'Copy the images again, or record again.'}"
    )
