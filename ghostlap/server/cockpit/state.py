"""What the page is told."""

import base64
import math
import time
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import cv2

from ghostlap.errors import GhostlapError
from ghostlap.geometry.camera import AUTONOMOUS_PITCH_DEG
from ghostlap.geometry.path import wheel_paths_px
from ghostlap.pilot import CompiledModel, SteeringModel
from ghostlap.pilot.attention import Attention
from ghostlap.recordings.images import decode_frame
from ghostlap.server.session import Session

_SILENT_AFTER_S = 1.0
# However many pages ask, these are worked out no more often.
_HEALTH_EVERY_S = 0.5
_ATTENTION_EVERY_S = 0.12


class StateReader:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._health: dict[str, Any] = {}
        self._health_s = -math.inf
        self._attention = _AttentionFeed()

    def read(self, since_s: float, with_attention: bool) -> dict[str, Any]:
        """Samples and the frame are sent only if they are newer than `since_s`."""
        session, now_s = self._session, time.perf_counter()
        if now_s - self._health_s > _HEALTH_EVERY_S:
            self._health_s = now_s
            self._health = {
                "frames_per_s": session.stats.frames_per_s(now_s),
                "latency_ms": session.stats.latency_ms(),
                "warnings": list(session.stats.warnings(now_s).values()),
            }
        state = self._health | {
            "now_s": now_s,
            "link": self._link(now_s),
            "model": session.model.path.name if isinstance(session.model, CompiledModel) else "",
            "speed_mph": session.settings.cruise_mph(session.model),
            "smoothing_s": session.settings.smoothing_s,
            "halted": session.halted,
            "recording": session.is_recording,
            "corrections": session.corrections.saved_frames,
            "takeovers": session.stats.takeovers,
            "notices": list(session.notices),
            "samples": [sample for sample in session.stats.samples if sample.time_s > since_s],
        }
        if session.latest and session.latest.sample.time_s > since_s:
            telemetry, sample = session.latest
            state["frame"] = sample._asdict() | {
                "jpeg": base64.b64encode(telemetry.jpeg).decode(),
                "wheel_paths": wheel_paths_px(sample.steering, AUTONOMOUS_PITCH_DEG).round(1).tolist(),
                "track": telemetry.track and telemetry.track._asdict(),
            }
        if with_attention and session.latest:
            state["attention"] = self._attention.newest(session.model, session.latest.telemetry.jpeg, now_s)
        return state

    def _link(self, now_s: float) -> str:
        session = self._session
        if not session.connections:
            return "waiting"
        if session.manual:
            return "manual"
        if session.latest is None or now_s - session.latest.sample.time_s > _SILENT_AFTER_S:
            return "silent"
        return "takeover" if session.latest.sample.by_person else "stopped" if session.halted else "driving"


class _AttentionFeed:
    """Works on its own thread, and only while a page is asking."""

    def __init__(self) -> None:
        self._worker = ThreadPoolExecutor(1)
        self._job: Future[dict[str, str]] | None = None
        self._started_s = -math.inf
        self._result: dict[str, str] = {}
        self._of_model: tuple[SteeringModel, Attention] | None = None

    def newest(self, model: SteeringModel, jpeg: bytes, now_s: float) -> dict[str, str]:
        if self._job and self._job.done():
            job, self._job = self._job, None
            self._result = job.result()
        if self._job is None and now_s - self._started_s > _ATTENTION_EVERY_S:
            self._job, self._started_s = self._worker.submit(self._draw, model, jpeg), now_s
        return self._result

    def _draw(self, model: SteeringModel, jpeg: bytes) -> dict[str, str]:
        if not isinstance(model, CompiledModel):
            return {"problem": "This model is not a network."}
        try:
            if self._of_model is None or self._of_model[0] is not model:
                self._of_model = (model, Attention(model))
        except GhostlapError as error:
            return {"problem": str(error)}
        _, encoded = cv2.imencode(".jpg", self._of_model[1](decode_frame(jpeg)), (cv2.IMWRITE_JPEG_QUALITY, 70))
        return {"jpeg": base64.b64encode(encoded.tobytes()).decode()}
