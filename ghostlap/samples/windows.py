"""Which moments a network is shown for one answer."""

from dataclasses import dataclass

import numpy as np

from ghostlap.arrays import Flags, Floats, Indices
from ghostlap.recordings import Recording
from ghostlap.recordings.recording import MAX_FRAME_GAP_S
from ghostlap.samples.streams import STREAMS

NOMINAL_INTERVAL_S = 0.1
MAX_STEPS = 64
TARGETS = ("steering", "acceleration")


@dataclass(frozen=True)
class Window:
    """A network takes each stream at each step, and gives each output at each step."""

    streams: tuple[str, ...] = ("picture",)
    steps: int = 1
    # The first is the one that drives. The others only help it to learn, but for "bend_ahead".
    outputs: tuple[str, ...] = ("steering",)
    interval_s: float = NOMINAL_INTERVAL_S

    def __post_init__(self) -> None:
        known = self.streams and set(self.streams) <= set(STREAMS) and self.outputs and self.target in TARGETS
        if not (known and 1 <= self.steps <= MAX_STEPS and 0 < self.interval_s <= MAX_FRAME_GAP_S):
            raise ValueError("its window is not one that ghostlap writes")

    @property
    def target(self) -> str:
        return self.outputs[0]

    @property
    def steers(self) -> bool:
        return self.target == "steering"

    @property
    def has_pictures(self) -> bool:
        return self.streams != ("state",)

    @property
    def is_single_frame(self) -> bool:
        """Such a network takes one picture, with no axis for time, and gives the steering."""
        return (self.streams, self.steps, self.target) == (("picture",), 1, "steering")

    @property
    def lags(self) -> int:
        """How many earlier moments one step's inputs are made from."""
        return max(STREAMS[name].lags for name in self.streams)

    @property
    def span(self) -> int:
        return self.steps + self.lags

    @property
    def offsets_s(self) -> Floats:
        return np.arange(1 - self.span, 1) * self.interval_s

    def rows(self, recording: Recording, among: Flags, last_rows: Indices) -> Indices:
        """For each of `last_rows`, the `span` rows that lead up to it."""
        return rows_at(recording, among, last_rows, self.offsets_s)


SINGLE_FRAME = Window()


def frame_time_s(recording: Recording) -> float:
    steps_s = np.diff(recording.time_s)
    steps_s = steps_s[(steps_s > 0) & (steps_s <= MAX_FRAME_GAP_S)]
    return float(np.median(steps_s)) if len(steps_s) else NOMINAL_INTERVAL_S


def interval_for(recording: Recording) -> float:
    """The whole number of the recording's frame times that is nearest a tenth of a second."""
    step_s = frame_time_s(recording)
    return round(max(1, round(NOMINAL_INTERVAL_S / step_s)) * step_s, 4)


def rows_at(recording: Recording, among: Flags, rows: Indices, offsets_s: Floats) -> Indices:
    """For each row and offset, the nearest other row in time. It stops short of a pause, and of rows not `among`."""
    clock_s = np.zeros(len(recording))
    first, last = np.zeros((2, len(recording)), int)
    for piece in recording.pieces(among):
        clock_s[piece][1:] = np.diff(recording.time_s[piece])
        first[piece], last[piece] = piece.start, piece.stop - 1
    clock_s = np.cumsum(clock_s)
    rows = rows[:, None]
    wanted_s = clock_s[rows] + offsets_s
    after = np.minimum(np.searchsorted(clock_s, wanted_s), len(clock_s) - 1)
    nearest = after - (wanted_s - clock_s[after - 1] < clock_s[after] - wanted_s)
    other = np.where(offsets_s < 0, np.minimum(nearest, rows - 1), np.maximum(nearest, rows + 1))
    return np.clip(np.where(offsets_s == 0, rows, other), first[rows], last[rows])
