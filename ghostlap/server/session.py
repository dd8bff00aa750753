"""What the connections and the cockpit share."""

import math
import time
from collections import deque
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from ghostlap.files import free_name
from ghostlap.pilot import AnyModel, Model, PilotSettings, load_model
from ghostlap.recordings.frame_names import stamp_for
from ghostlap.reports.driving import Advice, Demo, Ending, advise_retraining, drive_ending, drive_figures
from ghostlap.server.lap_timer import LapTimer
from ghostlap.server.monitoring import DriveMonitor, Sample
from ghostlap.server.recorders import CorrectionRecorder, DiskQueue, RunRecorder
from ghostlap.server.takeovers import Takeovers, Wheel
from ghostlap.server.telemetry import Telemetry

DEFAULT_CORRECTIONS = Path("corrections")
# The built-in tracks look different, so their frames would mislead a model of the real ones.
DEMO_CORRECTIONS = Path("demo-corrections")
_NOTICES_KEPT = 5


class DrivenFrame(NamedTuple):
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
        throttle_model: Model | None = None,
        demo: Demo | None = None,
    ) -> None:
        """With an image folder, recording is on from the start."""
        self.use(load_model(model))
        self.throttle_model = throttle_model
        self.settings = settings or PilotSettings()
        self.report = report
        self.demo = demo
        # The cockpit's switches.
        self.halted = False
        self.shows_attention = False
        self.monitor = DriveMonitor()
        # That of the simulator that drove last.
        self.lap_timer = self.new_lap_timer()
        # A person takes over with the cockpit's wheel, or else in the simulator's own window, which is `manual`.
        self.wheel = Wheel()
        self.manual = False
        self.takeovers = Takeovers()
        self.notices: deque[str] = deque(maxlen=_NOTICES_KEPT)
        self.connections = 0
        # When a simulator last sent anything.
        self.heard_s = -math.inf
        self.latest: DrivenFrame | None = None
        self._image_folder = image_folder
        # One for each time that recording was switched on.
        self.takes: list[RunRecorder] = []
        self.is_recording = False
        self.set_recording(image_folder is not None)
        self.corrections = CorrectionRecorder(corrections_folder or DEFAULT_CORRECTIONS, self.notify)
        self.demo_corrections = (
            self.corrections if corrections_folder else CorrectionRecorder(DEMO_CORRECTIONS, self.notify)
        )

    def use(self, model: Model) -> None:
        self.model = model
        # The same model, with the names of the files that hold it now. Printed commands use these.
        self.stored_model = model
        self.model_since_s = time.time()
        # About a newer file than the model's: that it is being loaded, or why it was refused.
        self.is_loading = False
        self.refusal = ""

    def new_lap_timer(self) -> LapTimer:
        return LapTimer(self.monitor.totals, self.report)

    def notify(self, line: str) -> None:
        """Tell the terminal and the page."""
        self.notices.append(line)
        self.report(line)

    def set_recording(self, wanted: bool) -> None:
        """Each take has a folder of its own."""
        if wanted and not self.is_recording:
            self.takes.append(RunRecorder(self._next_folder(), self.notify))
            self.report(f"Recording to {self.takes[-1].folder}")
        elif self.is_recording and not wanted:
            self.takes[-1].end_take()
        self.is_recording = wanted

    def _next_folder(self) -> Path:
        if self._image_folder is None:
            return free_name(Path("runs", stamp_for(int(time.time() * 1000))))
        if not self.takes:
            return self._image_folder
        first = self._image_folder if self._image_folder.stem.strip(".") else self._image_folder / "take"
        return free_name(first.with_name(f"{first.name}-{len(self.takes) + 1}"))

    def retraining_advice(self) -> Advice | None:
        """None until a correction has been saved."""
        for recorder in (self.corrections, self.demo_corrections):
            if recorder.saved_frames:
                return advise_retraining(self.stored_model, recorder.folder, self.demo)
        return None

    def ending(self) -> Ending:
        figures = drive_figures(self.monitor.totals, self.takeovers.count, self.monitor.latency_ms())
        saved = [recorder.saved for recorder in self._recorders()]
        return drive_ending(self.stored_model, figures, saved, self.demo, self.retraining_advice())

    def close(self) -> None:
        self.is_recording = False
        for recorder in self._recorders():
            recorder.close()

    def _recorders(self) -> list[DiskQueue]:
        return list(dict.fromkeys((*self.takes, self.corrections, self.demo_corrections)))
