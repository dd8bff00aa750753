"""What the connections and the cockpit share."""

import time
from collections import deque
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from ghostlap.pilot import AnyModel, CompiledModel, PilotSettings, load_model
from ghostlap.recordings.frame_names import stamp_for
from ghostlap.server.corrections import CorrectionRecorder
from ghostlap.server.recorder import RunRecorder
from ghostlap.server.stats import DriveStats, Sample
from ghostlap.server.takeover import Takeover
from ghostlap.server.telemetry import Telemetry

DEFAULT_CORRECTIONS = Path("corrections")
_NOTICES_KEPT = 5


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
        corrections_folder: Path = DEFAULT_CORRECTIONS,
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
        self.corrections = CorrectionRecorder(corrections_folder, self.notify)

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
        self.corrections.close()
        if self.recorder:
            self.recorder.close()
