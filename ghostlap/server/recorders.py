"""Saving frames while the car drives."""

import csv
import math
import queue
import threading
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from ghostlap.errors import GhostlapError
from ghostlap.files import PREVIOUS_FOLDER, cannot_write, check_output
from ghostlap.pilot import Command
from ghostlap.recordings.driving_log import LOG_NAME, MODEL_STEERING_COLUMN
from ghostlap.recordings.frame_names import stamp_for, time_in_name
from ghostlap.recordings.recording import MAX_FRAME_GAP_S
from ghostlap.recordings.writer import append_row, remove_rows
from ghostlap.reports.driving import Saved, saved_line
from ghostlap.server.telemetry import Telemetry

MAX_WAITING_FRAMES = 512
# The simulator has no limit on its own rate. This is a film's.
MAX_SAVED_FRAMES_PER_S = 60
# About the simulator's own rate, so that a takeover weighs what as much recorded driving would.
_CORRECTION_EVERY_S = 0.06
_CLOSE_TIMEOUT_S = 10
_COLUMNS = (
    "image",
    "speed_mph",
    "wheel_angle_deg",
    "throttle",
    MODEL_STEERING_COLUMN,
    "commanded_throttle",
    "steered_by",
)


class DiskQueue:
    """Saves frames on a thread of its own, so that no disk can hold up the car."""

    def __init__(self, folder: Path, report: Callable[[str], None]) -> None:
        self.folder = folder
        self.saved_frames = 0
        self._saving_problem = ""
        self._refused_frames = self._failed_frames = self._abandoned_frames = 0
        self._report = report
        self._has_complained = False
        self._jobs: queue.Queue[Callable[[], None] | None] = queue.Queue()
        self._thread = threading.Thread(target=self._work, daemon=True)
        self._thread.start()

    @property
    def problem(self) -> str:
        """Why frames are being lost. Empty once one has been saved again."""
        return self._saving_problem

    @property
    def lost_frames(self) -> int:
        return self._refused_frames + self._failed_frames + self._abandoned_frames

    @property
    def waiting_frames(self) -> int:
        return self._jobs.qsize()

    @property
    def saved(self) -> Saved:
        return Saved(self.folder, self.saved_frames, self.lost_frames)

    def finish(self) -> None:
        """Take no more frames. Those that wait are still saved."""
        self._jobs.put(None)

    def close(self) -> None:
        self.finish()
        self._thread.join(_CLOSE_TIMEOUT_S)
        self._abandoned_frames = self.waiting_frames if self._thread.is_alive() else 0

    def _later(self, write_frame: Callable[[], None]) -> None:
        if self.waiting_frames < MAX_WAITING_FRAMES:
            self._jobs.put(partial(self._save, write_frame))
        else:
            self._refused_frames += 1
            self._complain(f"The disk is too slow for {self.folder}.")

    def _save(self, write_frame: Callable[[], None]) -> None:
        try:
            write_frame()
        except (OSError, GhostlapError) as error:
            self._failed_frames += 1
            self._complain(cannot_write(self.folder, error) if isinstance(error, OSError) else error)
        else:
            self.saved_frames += 1
            self._saving_problem = ""

    def _work(self) -> None:
        while job := self._jobs.get():
            job()

    def _complain(self, cause: object) -> None:
        self._saving_problem = f"Frames are not being saved, but the car drives on. {cause}"
        if not self._has_complained:
            self._has_complained = True
            self._report(self._saving_problem)


class RowQueue(DiskQueue):
    """Saves the rows of a recording, and can take them back."""

    def __init__(self, folder: Path, report: Callable[[str], None]) -> None:
        super().__init__(folder, report)
        # Why erased rows are still on the disk. Empty once they have gone.
        self.erase_problem = ""
        self._erases_asked = self._erases_tried = 0
        self._unerased_ms: list[int] = []

    @property
    def problem(self) -> str:
        return self.erase_problem or super().problem

    @property
    def saved(self) -> Saved:
        return super().saved._replace(erase_problem=self.erase_problem)

    @property
    def is_erasing(self) -> bool:
        return self._erases_tried < self._erases_asked

    def erase(self, times_ms: list[int]) -> None:
        """Remove the rows of those times, after they have been saved, and any that could not be removed before."""
        if times_ms or self.erase_problem:
            self._erases_asked += 1
            self._jobs.put(partial(self._try_to_erase, times_ms))

    def retry_erasing(self) -> None:
        self.erase([])

    def finish(self) -> None:
        self.retry_erasing()
        super().finish()

    def _try_to_erase(self, times_ms: list[int]) -> None:
        self._unerased_ms += times_ms
        try:
            self._remove(self._unerased_ms)
        except (OSError, GhostlapError) as error:
            cause = f"{error.strerror}." if isinstance(error, OSError) else error
            problem = (
                f"Some frames could not be erased from {self.folder}: {cause} Close any program that has its files "
                "open, or free some space. If they stay, cut them with the review command."
            )
            if not self.erase_problem:
                self._report(problem)
            self.erase_problem = problem
        else:
            self._unerased_ms = []
            self.erase_problem = ""
        self._erases_tried += 1

    def _remove(self, times_ms: list[int]) -> None:
        if rows_before := self._rows_in_log():
            try:
                remove_rows(self.folder, times_ms)
            finally:
                # The log may have lost the rows even if an image could not be removed.
                self.saved_frames -= rows_before - self._rows_in_log()
        elif self.saved_frames:
            self._report(f"The log has gone from {self.folder}. Cut the erased frames from it with the review command.")
        if self.erase_problem or self.lost_frames:
            # After a failure there may be images with no row, whose names a stretch driven again would need.
            endings = tuple(f"_{stamp_for(time_ms)}.jpg" for time_ms in times_ms)
            for image in self.folder.glob("IMG/*.jpg"):
                if image.name.endswith(endings):
                    image.unlink()

    def _rows_in_log(self) -> int:
        log = self.folder / LOG_NAME
        return len(log.read_bytes().splitlines()) if log.exists() else 0


class RunRecorder(DiskQueue):
    """A run's frames under Udacity's names, with a log of telemetry and commands."""

    def __init__(self, folder: Path, report: Callable[[str], None], clock_s: Callable[[], float] = time.time) -> None:
        self._log = folder / f"run_{stamp_for(int(clock_s() * 1000))}.csv"
        check_output(self._log, ".csv")
        super().__init__(folder, report)
        self._clock_s = clock_s
        self._last_name_ms = self._last_tick = 0
        self._last_jpeg = b""

    def end_take(self) -> None:
        """Finish, and tell the count once it is final."""
        self._jobs.put(lambda: self._report(saved_line(self.saved)))
        self.finish()

    def put_earlier_runs_aside(self) -> None:
        """As with every output, the earlier one is kept in `previous`. Only files that a run's log lists are moved."""
        for log in sorted(self.folder.glob("run_????_??_??_??_??_??_???.csv")):
            kept = self.folder / PREVIOUS_FOLDER / log.stem
            try:
                lines = log.read_text(encoding="utf-8", errors="replace").splitlines()
                listed = {line.partition(",")[0] for line in lines}
                kept.mkdir(parents=True, exist_ok=True)
                for path in [*(frame for frame in self.folder.glob("*.jpg") if frame.name in listed), log]:
                    if not (kept / path.name).exists():
                        path.rename(kept / path.name)
            except OSError as error:
                raise cannot_write(kept, error) from error
            self._report(f"The earlier run is kept in {kept}")

    def add(self, telemetry: Telemetry, command: Command, by_person: bool = False) -> None:
        time_ms = int(self._clock_s() * 1000)
        tick = time_ms * MAX_SAVED_FRAMES_PER_S // 1000
        # The simulator keeps two messages in flight, and puts the same picture in both.
        if tick == self._last_tick or telemetry.jpeg == self._last_jpeg:
            return
        self._last_tick, self._last_jpeg = tick, telemetry.jpeg
        numbers = (telemetry.speed_mph, telemetry.steering_deg, telemetry.throttle, *command)
        self._later(lambda: self._write_row(self._write_image(time_ms, telemetry.jpeg), numbers, by_person))

    def _write_image(self, time_ms: int, jpeg: bytes) -> str:
        # The user may have moved the folder away.
        self.folder.mkdir(parents=True, exist_ok=True)
        # If the clock is set back or a name is taken, the next free one keeps the names in order.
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


class CorrectionRecorder(RowQueue):
    """The frames that a person steered from the cockpit, as a recording whose rows are marked as corrections.

    The folder is made at the first takeover, and later ones are added to it.
    """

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
            self._ahead_s += pause_s
            time_s += pause_s
            self._interrupted = False
        if time_s - self._last_s < _CORRECTION_EVERY_S:
            return None
        self._last_s = time_s
        time_ms = int(time_s * 1000)
        row = time_ms, [telemetry.jpeg], *command, telemetry.speed_mph
        self._later(partial(append_row, self.folder, *row, correction=True))
        return time_ms
