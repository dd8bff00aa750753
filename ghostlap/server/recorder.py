"""Saving a run's frames under Udacity's names, with a log of telemetry and commands."""

import csv
import time
from collections.abc import Callable
from pathlib import Path

from ghostlap.files import check_output
from ghostlap.pilot import Command
from ghostlap.recordings.driving_log import MODEL_STEERING_COLUMN
from ghostlap.recordings.frame_names import stamp_for
from ghostlap.server.disk_queue import DiskQueue
from ghostlap.server.telemetry import Telemetry

_COLUMNS = (
    "image",
    "speed_mph",
    "wheel_angle_deg",
    "throttle",
    MODEL_STEERING_COLUMN,
    "commanded_throttle",
    "steered_by",
)


class RunRecorder(DiskQueue):
    def __init__(self, folder: Path, report: Callable[[str], None], clock_s: Callable[[], float] = time.time) -> None:
        self._log = folder / f"run_{stamp_for(int(clock_s() * 1000))}.csv"
        check_output(self._log, ".csv")
        super().__init__(folder, report)
        self._clock_s = clock_s
        self._last_name_ms = 0

    def add(self, telemetry: Telemetry, command: Command, by_person: bool = False) -> None:
        time_ms = int(self._clock_s() * 1000)
        numbers = (telemetry.speed_mph, telemetry.steering_deg, telemetry.throttle, *command)
        self._later(lambda: self._write_row(self._write_image(time_ms, telemetry.jpeg), numbers, by_person))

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

    def _write_row(self, image_name: str, numbers: tuple[float, ...], by_person: bool) -> None:
        # Opened for each row: the log is then whole if the process is killed, and recovers if space is freed.
        with self._log.open("a", newline="", encoding="utf-8") as file:
            writer = csv.writer(file)
            if file.tell() == 0:
                writer.writerow(_COLUMNS)
            writer.writerow([image_name, *(f"{number:.4f}" for number in numbers), "person" if by_person else "model"])
