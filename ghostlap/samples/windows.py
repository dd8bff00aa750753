"""Which moments a network is shown for one answer."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from ghostlap.arrays import Flags, Floats, Indices
from ghostlap.recordings import Recording
from ghostlap.recordings.recording import MAX_FRAME_GAP_S
from ghostlap.samples.preprocessing import Preprocessing
from ghostlap.samples.streams import STREAMS, Moment, stream_input

NOMINAL_INTERVAL_S = 0.1
MAX_STEPS = 64
# A network needs one of the first two outputs. The last two only help it to learn.
TARGETS = ("steering", "acceleration")
OUTPUTS = (*TARGETS, "throttle", "speed", "torque")


@dataclass(frozen=True)
class Window:
    """What a network takes and gives. It is read from the Keras model, and stored in the model file."""

    streams: tuple[str, ...] = ("picture",)
    steps: int = 1
    # The first is the one that training is judged by.
    outputs: tuple[str, ...] = ("steering",)
    interval_s: float = NOMINAL_INTERVAL_S
    # These streams have an axis for time, oldest first. Of the others, it gets only the newest step.
    timed_streams: tuple[str, ...] = ()
    answers_each_step: bool = False

    def __post_init__(self) -> None:
        known = self.streams and set(self.streams) <= set(STREAMS) and self.outputs and self.target in TARGETS
        if not (known and 1 <= self.steps <= MAX_STEPS and 0 < self.interval_s <= MAX_FRAME_GAP_S):
            raise ValueError("its window is not one that ghostlap writes")

    @classmethod
    def from_saved(cls, saved: dict[str, Any]) -> Self:
        window = cls(tuple(saved["streams"]), int(saved["steps"]), tuple(saved["outputs"]), saved["interval_s"])
        # Up to format 3, only a steering model of one picture had no axis for time.
        was_timed = window.steps > 1 or not window.is_single_frame
        return replace(
            window,
            timed_streams=tuple(saved.get("timed_streams", window.streams if was_timed else ())),
            answers_each_step=bool(saved.get("answers_each_step", was_timed)),
        )

    @property
    def target(self) -> str:
        return self.outputs[0]

    @property
    def steers(self) -> bool:
        return self.target == "steering"

    @property
    def works_the_pedals(self) -> bool:
        return "throttle" in self.outputs or "acceleration" in self.outputs

    @property
    def has_pictures(self) -> bool:
        return any(STREAMS[name].is_picture for name in self.streams)

    @property
    def needs_speed(self) -> bool:
        return not all(STREAMS[name].is_picture for name in self.streams)

    @property
    def is_single_frame(self) -> bool:
        """Such a network steers by one picture and nothing else, so its model file takes the raw frame."""
        return self.streams == ("picture",) and not self.timed_streams and self.steers

    @property
    def in_words(self) -> str:
        last = dict.fromkeys(self.timed_streams, f" of the last {self.steps} steps")
        return " and ".join(STREAMS[name].words + last.get(name, "") for name in self.streams)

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

    def inputs(self, moments: list[Moment], preprocessing: Preprocessing) -> list[Floats]:
        """The value of each of the network's inputs, from `span` moments."""

        def step(name: str, end: int) -> Floats:
            return stream_input(name, moments[:end], preprocessing, self.interval_s)

        ends = range(self.lags + 1, self.span + 1)
        return [
            np.array([step(name, end) for end in ends]) if name in self.timed_streams else step(name, self.span)
            for name in self.streams
        ]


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
