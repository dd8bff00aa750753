"""Saving the frames that a person steered from the cockpit, as a recording whose rows are marked as corrections."""

import math
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from ghostlap.pilot import Command
from ghostlap.recordings.frame_names import time_in_name
from ghostlap.recordings.recording import MAX_FRAME_GAP_S
from ghostlap.recordings.writer import append_row
from ghostlap.server.disk_queue import RowQueue
from ghostlap.server.telemetry import Telemetry

# About the simulator's own rate, so that a takeover weighs what as much recorded driving would.
_EVERY_S = 0.06


class CorrectionRecorder(RowQueue):
    """The folder is made at the first takeover, and later ones are added to it."""

    def __init__(self, folder: Path, report: Callable[[str], None], clock_s: Callable[[], float] = time.time) -> None:
        super().__init__(folder, report)
        self._clock_s = clock_s
        # Names can run ahead of the clock, so an earlier run's last may still lie in the future.
        self._last_s = max((time_in_name(path.name) or 0 for path in folder.glob("IMG/*.jpg")), default=-math.inf)
        self._ahead_s = 0.0
        self._interrupted = True

    def interrupt(self) -> None:
        """The model has steered, so the next frame does not follow on from the last."""
        self._interrupted = True

    def add(self, telemetry: Telemetry, command: Command) -> int | None:
        """Returns the time by which the frame is named, or None if it came too soon after the last."""
        time_s = self._clock_s() + self._ahead_s
        if self._interrupted:
            # A pause in the names is how a recording shows a break.
            pause_s = max(0.0, self._last_s + 1.2 * MAX_FRAME_GAP_S - time_s)
            self._ahead_s, time_s, self._interrupted = self._ahead_s + pause_s, time_s + pause_s, False
        if time_s - self._last_s < _EVERY_S:
            return None
        self._last_s, time_ms = time_s, int(time_s * 1000)
        row = time_ms, [telemetry.jpeg], *command, telemetry.speed_mph
        self._later(partial(append_row, self.folder, *row, correction=True))
        return time_ms
