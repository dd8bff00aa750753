"""The rows of one or more recordings, as arrays."""

import html
from collections import Counter
from dataclasses import dataclass, field, replace
from enum import IntFlag, auto
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from ghostlap.arrays import Flags, Floats, Image, Indices
from ghostlap.geometry.camera import Camera
from ghostlap.geometry.car import MPS_PER_MPH
from ghostlap.geometry.signals import spans
from ghostlap.recordings.data_sets import SIMULATOR, DataSet
from ghostlap.recordings.images import read_frame

# The simulator samples at 8 to 15 Hz, so a longer pause means that recording stopped.
MAX_FRAME_GAP_S = 0.5
STANDING_BELOW_MPH = 1.0
# The car's velocity (3), then the place (2), velocity (3) and acceleration (3) of the vehicle ahead, or zeros.
# The axes are the car's: forward, right, up. The units are metres and seconds.
STATE_SIZE = 11


def state_at(speed_mph: float | Floats) -> Floats:
    """The state of a car with no vehicle ahead."""
    state = np.zeros((*np.shape(speed_mph), STATE_SIZE), np.float32)
    state[..., 0] = speed_mph * MPS_PER_MPH
    return state


class RowFlag(IntFlag):
    # A person steered it during a takeover in the cockpit.
    CORRECTION = auto()
    # Its image's name holds no time.
    UNTIMED = auto()
    # It does not follow on from the row before, because the log was edited or the rows between were cut.
    UNCONNECTED = auto()
    AFTER_CUT = auto()
    # Its log has cuts, so the next four were settled while the drive was whole.
    REVIEWED = auto()
    STOOD = auto()
    REVERSED = auto()
    LEFT_THE_ROAD = auto()
    CRASHED = auto()
    # The user has marked it to keep.
    KEPT = auto()


@dataclass(frozen=True)
class Problem:
    log: Path
    line: int
    cause: str
    # False when only a side image was lost.
    row_skipped: bool = True

    def __str__(self) -> str:
        return f"{self.log}, line {self.line}: {self.cause}"


@dataclass(frozen=True, repr=False)
class Recording:
    """The usable rows of one or more logs, each log in the order of time. Arrays have one entry a row."""

    # Rows x cameras. An empty string stands for no image.
    image_paths: NDArray[np.object_]
    steering: Floats
    # Throttle, brake and speed are NaN where the log has none.
    throttle: Floats
    brake: Floats
    speed_mph: Floats
    time_s: Floats
    # Which recording the row came from: an index into `names` and `logs`.
    source: Indices
    # A hash of the centre image, by which a model knows the frames that it was trained on.
    fingerprint: NDArray[np.uint64]
    # Of `RowFlag`.
    flags: Indices
    logs: tuple[Path, ...] = ()
    problems: tuple[Problem, ...] = ()
    data_set: DataSet = SIMULATOR
    # What only some data sets have: "torque" (Nm, positive right), "public" (1 or 0) and "state". NaN where unknown.
    signals: dict[str, Floats] = field(default_factory=dict)
    # Sentences about whole logs: what was left out, and what is not a continuous drive.
    notes: tuple[str, ...] = ()

    def __len__(self) -> int:
        return len(self.steering)

    def __repr__(self) -> str:
        names = ", ".join(self.names[:3]) + (f" and {len(self.logs) - 3} more" if len(self.logs) > 3 else "")
        return f"<Recording of {len(self):,} rows: {names}>"

    def _repr_html_(self) -> str:
        table = ["<tr><th>Recording<th>Rows<th>Minutes<th>Usual speed<th>Steering is zero<th>Corrections"]
        for number, name in enumerate(self.names):
            if len(part := self.select(self.source == number)):
                minutes = sum(part.time_s[run.stop - 1] - part.time_s[run.start] for run in part.runs()) / 60
                pace = f"{part.pace_mph:.0f} mph" if part.pace_mph else "unknown"
                table.append(
                    f"<tr><td>{html.escape(name)}<td>{len(part):,}<td>{minutes:.1f}<td>{pace}"
                    f"<td>{np.mean(part.steering == 0):.0%}<td>{part.is_correction.sum():,}"
                )
        account = html.escape(self.account(problems_listed=5))
        return f'<table>{"".join(table)}</table><pre style="white-space: pre-wrap">{account}</pre>'

    def account(self, problems_listed: int = 20) -> str:
        """What was read, what was left out and why."""
        lost_images = len(self.problems) - self.skipped_rows
        kind = "" if self.data_set == SIMULATOR else f" of {self.data_set.title}"
        lines = [
            f"Read {len(self):,} usable rows{kind}; skipped {self.skipped_rows:,}"
            + (f"; side images left out: {lost_images:,}." if lost_images else ".")
        ]
        rows, corrections = (np.bincount(self.source, each, len(self.logs)) for each in (None, self.is_correction))
        for name, count, corrected in zip(self.names, rows, corrections, strict=False):
            lines.append(f"  {name}: {count:,} rows" + (f" ({corrected:,.0f} are corrections)" if corrected else ""))
        # Lost rows matter more than lost side images, so they are listed first. A cause is listed once.
        causes: dict[str, Problem] = {}
        for problem in sorted(self.problems, key=lambda problem: not problem.row_skipped):
            if len(causes) < problems_listed:
                causes.setdefault(problem.cause, problem)
        lines += [f"  {problem}" for problem in causes.values()]
        if len(self.problems) > len(causes):
            lines.append(f"  ... and {len(self.problems) - len(causes):,} more.")
        return "\n".join(map(_printable, [*lines, *self.notes]))

    @property
    def arrays(self) -> dict[str, Any]:
        """The fields that have one entry a row."""
        return {name: value for name, value in vars(self).items() if isinstance(value, np.ndarray)}

    @property
    def names(self) -> tuple[str, ...]:
        """One for each recording: its folder's name, with as much more of its path as tells it from the others."""
        logs = [log.resolve() for log in self.logs]
        folders = Counter(log.parent for log in logs)
        places = [(log.parent if folders[log.parent] == 1 else log).parts for log in logs]
        tails = Counter(parts[-count:] for parts in places for count in range(1, len(parts) + 1))
        return tuple(
            _printable("/".join(next((parts[-n:] for n in range(1, len(parts)) if tails[parts[-n:]] == 1), parts)))
            for parts in places
        )

    @property
    def skipped_rows(self) -> int:
        return sum(problem.row_skipped for problem in self.problems)

    @property
    def pace_mph(self) -> float | None:
        """The speed that the person usually drove at."""
        moving = self.speed_mph[self.speed_mph > STANDING_BELOW_MPH]
        return float(np.median(moving)) if len(moving) else None

    @property
    def is_correction(self) -> Flags:
        return self.flagged(RowFlag.CORRECTION) & ~self.flagged(RowFlag.UNCONNECTED)

    def flagged(self, flags: RowFlag, rows: int | slice = slice(None)) -> Flags:
        """Where any of those is set."""
        return np.asarray(self.flags[rows] & flags != 0)

    def frame(self, row: int, camera: int = Camera.CENTRE) -> Image:
        return read_frame(self.image_paths[row, camera], self.data_set)

    def lead_up(self, row: int, camera: int, offsets_s: Floats) -> list[tuple[Image, float, float]]:
        """That row's frame, time and speed, after those of the rows back to the first offset or to a pause."""
        first, time_s = row, self.time_s
        while first and time_s[first] > time_s[row] + offsets_s[0] and self.image_paths[first - 1, camera]:
            if not 0 < time_s[first] - time_s[first - 1] <= MAX_FRAME_GAP_S or self._starts_afresh(first):
                break
            first -= 1
        return [(self.frame(each, camera), time_s[each], self.speed_mph[each]) for each in range(first, row + 1)]

    def states(self, rows: Indices | int) -> Floats:
        return self.signals["state"][rows] if "state" in self.signals else state_at(self.speed_mph[rows])

    def has_camera(self, camera: int) -> Flags:
        return np.asarray(self.image_paths[:, camera] != "")

    def select(self, rows: Indices | Flags | slice) -> Self:
        arrays = {name: values[rows] for name, values in self.arrays.items()}
        return replace(self, **arrays, signals={name: values[rows] for name, values in self.signals.items()})

    def runs(self) -> list[slice]:
        """The recorded drives: spans of rows with no pause, in which each follows on from the last."""
        step_s = np.diff(self.time_s)
        breaks = (np.diff(self.source) != 0) | (step_s > MAX_FRAME_GAP_S) | (step_s < 0)
        breaks |= self._starts_afresh(slice(1, None))
        edges = [0, *(np.flatnonzero(breaks) + 1).tolist(), len(self)]
        return [slice(start, stop) for start, stop in pairwise(edges) if stop > start]

    def pieces(self, rows: Flags) -> list[slice]:
        """The spans of those rows that have neither a pause nor another row in them."""
        return [slice(run.start + s.start, run.start + s.stop) for run in self.runs() for s in spans(rows[run])]

    def _starts_afresh(self, rows: int | slice) -> Flags:
        return self.flagged(RowFlag.UNCONNECTED | RowFlag.AFTER_CUT, rows)


class Listing(NamedTuple):
    """One log's rows, in the order of time, before their images are opened."""

    recording: Recording
    # The file and the line of each row.
    places: list[tuple[Path, int]]


def _printable(text: str) -> str:
    """A file's name may hold codes that a terminal would obey."""
    return "".join(char if char.isprintable() else "?" for char in text)
