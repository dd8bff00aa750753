from collections import Counter
from dataclasses import dataclass, field, fields, replace
from itertools import pairwise
from pathlib import Path
from typing import Any, Self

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
_LONGEST_CORRECTION_S = 30.0
# The car's velocity (3), then the place (2), velocity (3) and acceleration (3) of the vehicle ahead, or zeros.
# The axes are the car's: forward, right, up. The units are metres and seconds.
STATE_SIZE = 11


def state_at(speed_mph: Any) -> Floats:
    """The state of a car with no vehicle ahead. Takes a number or an array."""
    state = np.zeros((*np.shape(speed_mph), STATE_SIZE), np.float32)
    state[..., 0] = speed_mph * MPS_PER_MPH
    return state


@dataclass(frozen=True)
class Problem:
    log: Path
    line: int
    cause: str
    # False when only a side image was lost.
    row_skipped: bool = True

    def __str__(self) -> str:
        return f"{self.log}, line {self.line}: {self.cause}"


@dataclass(frozen=True)
class Recording:
    """The usable rows of one or more logs, each log in the order of time. Arrays have one entry a row."""

    # Rows x cameras. An empty string stands for no image.
    image_paths: NDArray[Any]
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
    logs: tuple[Path, ...] = ()
    problems: tuple[Problem, ...] = field(default=(), repr=False)
    data_set: DataSet = SIMULATOR
    # What only some data sets have: "torque" (Nm, positive right), "public" (1 or 0) and "state". NaN where unknown.
    signals: dict[str, Floats] = field(default_factory=dict, repr=False)

    def __len__(self) -> int:
        return len(self.steering)

    @property
    def names(self) -> tuple[str, ...]:
        """One for each recording: its folder's name, with as much more of its path as tells it from the others."""
        logs = [log.resolve() for log in self.logs]
        folders = Counter(log.parent for log in logs)
        places = [(log.parent if folders[log.parent] == 1 else log).parts for log in logs]
        tails = Counter(parts[-count:] for parts in places for count in range(1, len(parts) + 1))
        return tuple(
            "/".join(next((parts[-n:] for n in range(1, len(parts)) if tails[parts[-n:]] == 1), parts))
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
        """The rows of short runs with no side images, which is what a takeover in the cockpit leaves."""
        flags = np.zeros(len(self), bool)
        for run in self.runs() if self.data_set == SIMULATOR else ():
            is_short = self.time_s[run.stop - 1] - self.time_s[run.start] < _LONGEST_CORRECTION_S
            flags[run] = is_short and not any(self.image_paths[run.start, Camera.LEFT :])
        return flags

    def frame(self, row: int, camera: int = Camera.CENTRE) -> Image:
        return read_frame(self.image_paths[row, camera], self.data_set)

    def lead_up(self, row: int, camera: int, offsets_s: Floats) -> list[tuple[Image, float]]:
        """That row's frame and time, after those of the rows back to the first offset or to a pause."""
        first, time_s = row, self.time_s
        while first and time_s[first] > time_s[row] + offsets_s[0] and self.image_paths[first - 1, camera]:
            if not 0 < time_s[first] - time_s[first - 1] <= MAX_FRAME_GAP_S:
                break
            first -= 1
        return [(self.frame(each, camera), time_s[each]) for each in range(first, row + 1)]

    def states(self, rows: Indices | int) -> Floats:
        return self.signals["state"][rows] if "state" in self.signals else state_at(self.speed_mph[rows])

    def has_camera(self, camera: int) -> Flags:
        return np.asarray(self.image_paths[:, camera] != "")

    def select(self, rows: Indices | Flags | slice) -> Self:
        arrays = {
            spec.name: getattr(self, spec.name)[rows]
            for spec in fields(self)
            if isinstance(getattr(self, spec.name), np.ndarray)
        }
        return replace(self, **arrays, signals={name: values[rows] for name, values in self.signals.items()})

    def runs(self) -> list[slice]:
        """The spans of rows that were recorded without a pause."""
        step_s = np.diff(self.time_s)
        breaks = (np.diff(self.source) != 0) | (step_s > MAX_FRAME_GAP_S) | (step_s < 0)
        edges = [0, *(np.flatnonzero(breaks) + 1).tolist(), len(self)]
        return [slice(start, stop) for start, stop in pairwise(edges) if stop > start]

    def pieces(self, rows: Flags) -> list[slice]:
        """The spans of those rows that have neither a pause nor another row in them."""
        return [slice(run.start + s.start, run.start + s.stop) for run in self.runs() for s in spans(rows[run])]
