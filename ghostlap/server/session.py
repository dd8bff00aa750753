"""What the connections and the cockpit share."""

import math
import time
from collections import deque
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from ghostlap.pilot import AnyModel, CompiledModel, PilotSettings, load_model
from ghostlap.recordings.frame_names import stamp_for
from ghostlap.server.corrections import CorrectionRecorder
from ghostlap.server.disk_queue import DiskQueue, RunRecorder
from ghostlap.server.stats import DriveStats, Sample
from ghostlap.server.telemetry import Telemetry

DEFAULT_CORRECTIONS = Path("corrections")
# The built-in tracks look different, so their frames would mislead a model of the real ones.
DEMO_CORRECTIONS = Path("demo-corrections")
_NOTICES_KEPT = 5
# The page repeats itself twenty times a second, so this much silence means that it has gone.
TAKEOVER_EXPIRES_S = 0.3
# Presses this close together are one takeover.
_SAME_TAKEOVER_S = 2.0


class Takeover:
    """A person's steering from the page. It lasts only while the page keeps saying so."""

    def __init__(self) -> None:
        self._steering: float | None = None
        self._heard_s = self._last_steered_s = -math.inf
        self._page, self._order = "", -1.0

    def steering(self, now_s: float) -> float | None:
        return self._steering if now_s - self._heard_s < TAKEOVER_EXPIRES_S else None

    def hear(self, page: str, order: float, steering: float | None, now_s: float) -> bool:
        """None lets go. Returns whether this began a new takeover."""
        # Requests can overtake each other, and a late one must not undo a release.
        if page == self._page and order <= self._order:
            return False
        if page != self._page and self.steering(now_s) is not None:
            return False
        self._page, self._order, self._steering, self._heard_s = page, order, steering, now_s
        if steering is None:
            return False
        is_new, self._last_steered_s = now_s - self._last_steered_s > _SAME_TAKEOVER_S, now_s
        return is_new


class Moment(NamedTuple):
    telemetry: Telemetry
    sample: Sample


class Session:
    def __init__(
        self,
        model: AnyModel,
        settings: PilotSettings | None = None,
        report: Callable[[str], None] = lambda _: None,
        image_folder: Path | None = None,
        corrections_folder: Path | None = None,
        throttle_model: CompiledModel | None = None,
    ) -> None:
        """With an image folder, recording is on from the start."""
        self.model = load_model(model)
        self.throttle_model = throttle_model
        self.settings = settings or PilotSettings()
        self.report = report
        self.halted = False
        self.stats = DriveStats()
        self.takeover = Takeover()
        self.notices: deque[str] = deque(maxlen=_NOTICES_KEPT)
        self.connections = 0
        self.manual = False
        # The last frame that was driven on.
        self.latest: Moment | None = None
        self.is_recording = image_folder is not None
        self.recorder = None if image_folder is None else RunRecorder(image_folder, self.notify)
        self.corrections = CorrectionRecorder(corrections_folder or DEFAULT_CORRECTIONS, self.notify)
        self.demo_corrections = (
            self.corrections if corrections_folder else CorrectionRecorder(DEMO_CORRECTIONS, self.notify)
        )

    def notify(self, line: str) -> None:
        """Tell the terminal and the page."""
        self.notices.append(line)
        self.report(line)

    def set_recording(self, wanted: bool) -> None:
        if wanted and self.recorder is None:
            self.recorder = RunRecorder(Path("runs", stamp_for(int(time.time() * 1000))), self.notify)
            self.notify(f"Recording to {self.recorder.folder}")
        self.is_recording = wanted

    def close(self) -> None:
        for saver in self.savers():
            saver.close()

    def savers(self) -> list[DiskQueue]:
        return list(dict.fromkeys(filter(None, (self.recorder, self.corrections, self.demo_corrections))))
