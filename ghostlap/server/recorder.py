"""Saving a run's frames and log on a thread of its own, so that no disk can hold up the car."""

import csv
import queue
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from ghostlap.files import check_output
from ghostlap.pilot import Command
from ghostlap.recordings.driving_log import MODEL_STEERING_COLUMN
from ghostlap.recordings.frame_names import stamp_for
from ghostlap.server.telemetry import Telemetry

MAX_WAITING_FRAMES = 512
_CLOSE_TIMEOUT_S = 10
_COLUMNS = ("image", "speed_mph", "wheel_angle_deg", "throttle", MODEL_STEERING_COLUMN, "commanded_throttle")


class RunRecorder:
    def __init__(self, folder: Path, report: Callable[[str], None], clock_s: Callable[[], float] = time.time) -> None:
        self.folder = folder
        self.saved_frames = 0
        self._offered_frames = 0
        self._report = report
        self._clock_s = clock_s
        self._last_name_ms = 0
        self._has_complained = False
        self._log = folder / f"run_{stamp_for(int(clock_s() * 1000))}.csv"
        check_output(self._log, ".csv")
        self._waiting: queue.Queue[tuple[float, Telemetry, Command] | None] = queue.Queue(MAX_WAITING_FRAMES)
        self._thread = threading.Thread(target=self._write_all, daemon=True)
        self._thread.start()

    @property
    def lost_frames(self) -> int:
        """Exact once the recorder is closed."""
        return self._offered_frames - self.saved_frames

    def add(self, telemetry: Telemetry, command: Command) -> None:
        self._offered_frames += 1
        try:
            self._waiting.put_nowait((self._clock_s(), telemetry, command))
        except queue.Full:
            self._complain("the disk is too slow")

    def close(self) -> None:
        with suppress(queue.Full):
            self._waiting.put(None, timeout=_CLOSE_TIMEOUT_S)
        self._thread.join(_CLOSE_TIMEOUT_S)

    def _write_all(self) -> None:
        while item := self._waiting.get():
            time_s, telemetry, command = item
            try:
                name = self._write_image(int(time_s * 1000), telemetry.jpeg)
                self._write_row(name, (telemetry.speed_mph, telemetry.steering_deg, telemetry.throttle, *command))
                self.saved_frames += 1
            except OSError as error:
                self._complain(str(error.strerror))

    def _write_image(self, time_ms: int, jpeg: bytes) -> str:
        # Frames that share a millisecond take the next free one, so the names still sort in order.
        self._last_name_ms = max(time_ms, self._last_name_ms + 1)
        while True:
            path = self.folder / f"{stamp_for(self._last_name_ms)}.jpg"
            try:
                file = path.open("xb")
                break
            except FileExistsError:
                self._last_name_ms += 1
        try:
            with file:
                file.write(jpeg)
        except OSError:
            path.unlink(missing_ok=True)
            raise
        return path.name

    def _write_row(self, image_name: str, numbers: tuple[float, ...]) -> None:
        # Opened for each row: the log is then whole if the process is killed, and recovers if space is freed.
        with self._log.open("a", newline="", encoding="utf-8") as file:
            writer = csv.writer(file)
            if file.tell() == 0:
                writer.writerow(_COLUMNS)
            writer.writerow([image_name, *(f"{number:.4f}" for number in numbers)])

    def _complain(self, cause: str) -> None:
        if not self._has_complained:
            self._has_complained = True
            self._report(f"Frames are not being saved to {self.folder}: {cause}. The car drives on.")
