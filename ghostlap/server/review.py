"""A recording under review: what training would do with each row, and the person's cuts.

It opens from the logs alone. Whatever needs the images is worked out afterwards, by `examine`.
"""

import os
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ghostlap.arrays import Flags, Floats, Indices
from ghostlap.errors import GhostlapError
from ghostlap.geometry.car import MPS_PER_MPH, curvature_per_m
from ghostlap.parallel import progress
from ghostlap.pilot import Model
from ghostlap.recordings.cuts import (
    Mark,
    change_cuts,
    changing_cuts,
    cuts_files,
    cuts_path,
    image_names,
    marks_in_log,
    marks_of,
)
from ghostlap.recordings.data_sets import SIMULATOR
from ghostlap.recordings.find import Log, find_logs
from ghostlap.recordings.leaving_out import REASONS, UNCONNECTED, rows_to_leave_out
from ghostlap.recordings.load import check_rows, joined, list_logs, with_times
from ghostlap.recordings.recording import Listing, Recording
from ghostlap.road.route import CONTRADICTED, trace
from ghostlap.road.survey import LONG_LAP_M, SHORT_LAP_M
from ghostlap.samples.windows import frame_time_s

_LEARNED = "learned"
_CUT = "cut"
_KEPT = "kept"
_BAD_IMAGE = "has a missing or damaged image"
# What becomes of a row. To keep it overrules the reasons up to `UNCONNECTED`.
FATES = (_LEARNED, _CUT, _KEPT, *REASONS, UNCONNECTED, CONTRADICTED, _BAD_IMAGE)
MOST_UNDOS = 100
_ROWS_IN_A_REVISION = 2000
_MOST_DIFFERENCES = 10
# A key is pressed in pulses, so the two steerings are compared over this long.
_DIFFERENCE_S = 1.0
_DIFFERENCES_APART_S = 3.0


class Difference(NamedTuple):
    """A second in which the model steers unlike the person."""

    first: int
    last: int
    # The row that shows it best.
    row: int
    # Their mean steering.
    person: float
    model: float


class _Part(NamedTuple):
    log: Log
    listing: Listing
    rows: slice
    names: list[str]
    # Why its cuts cannot be changed. Empty if they can.
    obstacle: str


class Review:
    def __init__(self, paths: Sequence[str | Path], model: Model | None = None) -> None:
        self.named_as = list(map(Path, paths))
        logs = find_logs(paths)
        listings = list_logs(logs)
        self.recording = joined([with_times(listing.recording) for listing in listings])
        self.model = model
        self.parts: list[_Part] = []
        for log, listing in zip(logs, listings, strict=True):
            start = self.parts[-1].rows.stop if self.parts else 0
            rows = slice(start, start + len(listing.places))
            self.parts.append(_Part(log, listing, rows, image_names(listing.recording), _obstacle_to_cutting(log)))
        self.marks = np.zeros(len(self.recording), int)
        self._stamps = self._stamps_of_cuts()
        self._read_marks()
        # Why the cuts cannot be read any more. Empty if they can.
        self.cuts_problem = ""
        self.was_changed_elsewhere = False
        self._reasons = np.zeros(len(self.recording), int)
        self._yaw_scales = np.ones(len(self.recording))
        self.predicted = np.full(len(self.recording), np.nan)
        self.rows_trained_on = 0
        self.notes = [note for part in self.parts for note in _notes_on(part.log, part.listing.recording)]
        self._undos: deque[tuple[slice, Indices]] = deque(maxlen=MOST_UNDOS)
        # Goes up whenever the page has something new to fetch.
        self.revision = 0
        for part in self.parts:
            if has_path(listed := self.recording.select(part.rows)):
                self._reasons[part.rows] = _numbered(rows_to_leave_out(listed, look_at_images=False))

    @property
    def fates(self) -> Indices:
        """For each row, an index into `FATES`."""
        is_kept = (self.marks == Mark.KEPT) & self._can_be_kept
        return np.select([self.marks == Mark.CUT, is_kept], [FATES.index(_CUT), FATES.index(_KEPT)], self._reasons)

    @property
    def _can_be_kept(self) -> Flags:
        lacks_speed = np.isnan(self.recording.speed_mph) & (self._reasons > 0)
        return (self._reasons <= FATES.index(UNCONNECTED)) & ~lacks_speed

    @property
    def can_undo(self) -> bool:
        return bool(self._undos)

    def mark(self, rows: slice, mark: Mark) -> str:
        """Returns a sentence on the rows that had to be passed over, if there are any."""
        with changing_cuts():
            self.catch_up()
            before = self.marks[rows].copy()
            is_refused = ~self._can_be_kept[rows] & (mark == Mark.KEPT)
            after = np.where(is_refused, before, mark)
            self._set_marks(rows, after)
            if (after != before).any():
                self._undos.append((rows, before))
        if not is_refused.any():
            return ""
        first = rows.start + int(is_refused.argmax())
        causes = {_BAD_IMAGE: "its image is missing or damaged", CONTRADICTED: "its images contradict its steering"}
        cause = causes.get(FATES[self._reasons[first]], "the log gives no speed for it")
        others = f" Nor can {is_refused.sum() - 1:,} more." if is_refused.sum() > 1 else ""
        rest = "" if is_refused.all() else " The rest are kept."
        return f"Row {first + 1:,} cannot be kept, because {cause}.{others}{rest}"

    def undo(self) -> None:
        with changing_cuts():
            if self.catch_up():
                raise GhostlapError(
                    "Nothing is undone, because another program has changed these cuts since. Use Reset instead."
                )
            if not self._undos:
                raise GhostlapError("There is nothing to undo.")
            self._set_marks(*self._undos[-1])
            self._undos.pop()

    def catch_up(self) -> bool:
        """Whether the cuts were changed elsewhere. If so, to undo an older step could erase that change."""
        stamps = self._stamps_of_cuts()
        has_changed = stamps != self._stamps
        if has_changed or self.cuts_problem:
            try:
                self._read_marks()
                self.cuts_problem = ""
            except GhostlapError as error:
                self.cuts_problem = str(error)
        if has_changed:
            self.was_changed_elsewhere = True
            self._undos.clear()
            self._stamps = stamps
            self.revision += 1
        return has_changed

    def _read_marks(self) -> None:
        for part in self.parts:
            with part.log.naming_the_zip():
                self.marks[part.rows] = marks_in_log(part.log.path, part.names)

    def _stamps_of_cuts(self) -> list[tuple[Path, int, int, int]]:
        """They change at each writing, even if rows that were already cut are cut again."""
        stamps = []
        for path in (path for part in self.parts for path in cuts_files(part.log.path)):
            with suppress(OSError):
                status = path.stat()
                stamps.append((path, status.st_ino, status.st_mtime_ns, status.st_size))
        return stamps

    def _set_marks(self, rows: slice, marks: Indices) -> None:
        parts = [part for part in self.parts if part.rows.start < rows.stop and rows.start < part.rows.stop]
        if obstacle := next((part.obstacle for part in parts if part.obstacle), self.cuts_problem):
            raise GhostlapError(obstacle)
        for part in parts:
            own = range(max(rows.start, part.rows.start), min(rows.stop, part.rows.stop))
            changes = {part.names[row - part.rows.start]: Mark(marks[row - rows.start]) for row in own}
            self.marks[part.rows] = marks_of(part.names, change_cuts(part.log.path, changes))
            self._stamps = self._stamps_of_cuts()
            self.was_changed_elsewhere = False
            self.revision += 1

    def path_m(self) -> Floats:
        """Each row's x and z, from the steering and the speed. It drifts, so a lap does not quite close."""
        step_m = self._step_m()
        heading_rad = np.cumsum(curvature_per_m(np.nan_to_num(self.recording.steering)) * self._yaw_scales * step_m)
        return np.cumsum(step_m * np.array([np.sin(heading_rad), np.cos(heading_rad)]), axis=1).T

    def map_starts(self) -> list[int]:
        """The path drifts, so it is shown a lap or two at a time. A new map starts at a break if it can."""
        along_m = np.cumsum(self._step_m())
        breaks = {run.start for run in self.recording.runs()}
        starts = []
        for part in self.parts:
            starts.append(part.rows.start)
            for row in range(part.rows.start, part.rows.stop):
                least_m = min(along_m[row] - along_m[starts[-1]], along_m[part.rows.stop - 1] - along_m[row])
                if least_m >= (SHORT_LAP_M if row in breaks else LONG_LAP_M):
                    starts.append(row)
        return starts

    def _step_m(self) -> Floats:
        recording = self.recording
        step_m = np.zeros(len(recording))
        for run in recording.runs():
            step_m[run][1:] = np.diff(recording.time_s[run]) * recording.speed_mph[run][1:] * MPS_PER_MPH
        return np.nan_to_num(step_m)

    def largest_differences(self) -> list[Difference]:
        """Among the rows that are learned, the largest first."""
        steering = self.recording.steering
        difference = self.predicted - steering
        frame_s = frame_time_s(self.recording)
        length = max(1, round(_DIFFERENCE_S / frame_s))
        apart = round(_DIFFERENCES_APART_S / frame_s)
        counts = np.isfinite(difference) & np.isin(self.fates, [FATES.index(_LEARNED), FATES.index(_KEPT)])
        # Of the second that starts at each row.
        means = np.zeros(len(difference))
        for rows in self.recording.pieces(counts):
            if rows.stop - rows.start >= length:
                means[rows.start : rows.stop - length + 1] = sliding_window_view(difference[rows], length).mean(axis=1)
        found: list[Difference] = []
        while len(found) < _MOST_DIFFERENCES and means.any():
            first = int(np.abs(means).argmax())
            rows = slice(first, first + length)
            # The row that is nearest to the mean, among those that differ to the same side.
            shares = difference[rows] / means[first]
            row = first + int(np.where(shares > 0, np.abs(shares - 1), np.inf).argmin())
            person, model = (float(each[rows].mean()) for each in (steering, self.predicted))
            found.append(Difference(first, rows.stop - 1, row, person, model))
            means[max(0, first - apart) : first + apart + 1] = 0
        return found

    def examine(self) -> None:
        """Look at the images, as training would, and then ask the model. This takes long, and is for a thread."""
        usable = [self._check(part) for part in self.parts]
        if self.model:
            for recording, rows in filter(None, usable):
                self._predict(self.model, recording, rows)

    def _check(self, part: _Part) -> tuple[Recording, Indices] | None:
        """Returns the rows that can be used, and their numbers."""
        reasons = np.full(len(part.names), FATES.index(_BAD_IMAGE))
        try:
            recording, is_usable = check_rows(part.listing)
        except GhostlapError as error:
            self._learn(part, reasons, [part.log.as_shown(error)])
            return None
        rows = np.flatnonzero(is_usable) + part.rows.start
        notes = []
        reasons[is_usable] = 0
        if has_path(recording):
            survey = trace(recording)
            reasons[is_usable] = _numbered(survey.left_out)
            self._yaw_scales[part.rows] = survey.yaw_scales[0] or 1.0
            notes = [f"No path can be made: {doubt}" for doubt in survey.doubts]
        self._learn(part, reasons, [*map(part.log.as_shown, recording.notes), *notes])
        return recording, rows

    def _learn(self, part: _Part, reasons: Indices, notes: list[str]) -> None:
        self._reasons[part.rows] = reasons
        self.notes = list(dict.fromkeys([*self.notes, *notes]))
        self.revision += 1

    def _predict(self, model: Model, recording: Recording, rows: Indices) -> None:
        if model.info:
            self.rows_trained_on += int(model.info.has_learned(recording).sum())
        starts = {run.start for run in recording.runs()}
        predict = model.follow()
        for number in progress(range(len(recording)), "Asking the model", "rows"):
            predict = model.follow() if number in starts else predict
            shown = (recording.frame(number), recording.time_s[number], recording.speed_mph[number])
            self.predicted[rows[number]] = predict(*shown).steering
            if number % _ROWS_IN_A_REVISION == 0:
                self.revision += 1
        self.revision += 1


def has_path(recording: Recording) -> bool:
    """Without the simulator's speeds there is no path, and training learns from every row."""
    return recording.data_set == SIMULATOR and not np.isnan(recording.speed_mph).all()


def _numbered(left_out: dict[str, Flags]) -> Indices:
    return np.select(list(left_out.values()), [FATES.index(reason) for reason in left_out], 0)


def _obstacle_to_cutting(log: Log) -> str:
    if log.path != log.shown_as:
        return "Cuts cannot be saved inside a zip. Unpack it, and review its folder."
    if not os.access(log.path.parent, os.W_OK):
        return f"{cuts_path(log.path)} cannot be written. Copy the recording to a folder of your own, and review that."
    return ""


def _notes_on(log: Log, listed: Recording) -> Iterator[str]:
    yield from map(log.as_shown, listed.notes)
    if listed.problems:
        yield log.as_shown(f"{len(listed.problems):,} rows are skipped, and not shown. The first: {listed.problems[0]}")
