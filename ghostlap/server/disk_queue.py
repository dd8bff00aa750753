import queue
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

MAX_WAITING_FRAMES = 512
_CLOSE_TIMEOUT_S = 10


class DiskQueue:
    """Saves frames on a thread of its own, so that no disk can hold up the car."""

    def __init__(self, folder: Path, report: Callable[[str], None]) -> None:
        self.folder = folder
        self.saved_frames = 0
        self._offered_frames = 0
        self._report = report
        self._has_complained = False
        self._waiting: queue.Queue[Callable[[], None] | None] = queue.Queue(MAX_WAITING_FRAMES)
        self._thread = threading.Thread(target=self._write_all, daemon=True)
        self._thread.start()

    @property
    def lost_frames(self) -> int:
        """Exact once the queue is closed."""
        return self._offered_frames - self.saved_frames

    def close(self) -> None:
        with suppress(queue.Full):
            self._waiting.put(None, timeout=_CLOSE_TIMEOUT_S)
        self._thread.join(_CLOSE_TIMEOUT_S)

    def _later(self, write_frame: Callable[[], None]) -> None:
        self._offered_frames += 1
        try:
            self._waiting.put_nowait(write_frame)
        except queue.Full:
            self._complain("the disk is too slow")

    def _write_all(self) -> None:
        while write_frame := self._waiting.get():
            try:
                write_frame()
                self.saved_frames += 1
            except OSError as error:
                self._complain(str(error.strerror))

    def _complain(self, cause: str) -> None:
        if not self._has_complained:
            self._has_complained = True
            self._report(f"Frames are not being saved to {self.folder}: {cause}. The car drives on.")
