"""The page for watching and steering. It asks for what it shows, so a stalled page simply stops asking.

No request can name a file.
"""

import base64
import math
import secrets
import time
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from functools import lru_cache
from typing import Any

import cv2
import flask
from flask.typing import ResponseReturnValue

from ghostlap.errors import GhostlapError
from ghostlap.geometry.camera import AUTONOMOUS_PITCH_DEG
from ghostlap.geometry.path import wheel_paths_px
from ghostlap.pilot import CompiledModel, SteeringModel
from ghostlap.pilot.attention import Attention
from ghostlap.recordings.images import decode_frame
from ghostlap.server.session import Session
from ghostlap.sim.track import load_track

_MAX_REQUEST_BYTES = 1024
_SILENT_AFTER_S = 1.0
# However many pages ask, these are worked out no more often.
_HEALTH_EVERY_S = 0.5
_ATTENTION_EVERY_S = 0.12
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}
_CONTROLS: dict[str, tuple[type, ...]] = {
    "speed_mph": (int, float),
    "smoothing_s": (int, float),
    "halted": (bool,),
    "recording": (bool,),
}


def cockpit_app(session: Session, token: str | None) -> flask.Flask:
    app, reader, request = flask.Flask(__name__), _StateReader(session), flask.request
    app.config["MAX_CONTENT_LENGTH"] = _MAX_REQUEST_BYTES

    @app.before_request
    def admit() -> ResponseReturnValue | None:
        # Whether it is the right origin has been checked for the whole server.
        if request.method == "POST" and "Origin" not in request.headers:
            return "Only the cockpit's own page can do that.", 403
        offered = request.args.get("token", "").encode()
        if token and not request.path.startswith("/static/") and not secrets.compare_digest(offered, token.encode()):
            return "Open the whole address that ghostlap printed, with its token.", 403
        return None

    @app.after_request
    def protect(response: flask.Response) -> flask.Response:
        response.headers.update(_HEADERS)
        return response

    @app.errorhandler(GhostlapError)
    def refuse(error: GhostlapError) -> ResponseReturnValue:
        return {"problem": str(error)}, 400

    @app.get("/")
    def page() -> ResponseReturnValue:
        return app.send_static_file("index.html")

    @app.get("/static/<any('cockpit.js', 'draw.js', 'wheel.js'):name>", endpoint="script")
    def script(name: str) -> ResponseReturnValue:
        # Windows' registry may call these plain text, which a browser will not run.
        return flask.send_from_directory(str(app.static_folder), name, mimetype="text/javascript")

    @app.get("/api/state")
    def state() -> ResponseReturnValue:
        return reader.read(request.args.get("since", 0.0, float), "attention" in request.args)

    @app.get("/api/track")
    def track() -> ResponseReturnValue:
        place = session.latest and session.latest.telemetry.track
        return {"outline": _outline(place.name) if place else []}

    @app.post("/api/controls")
    def controls() -> ResponseReturnValue:
        changes = _fields(_CONTROLS)
        session.settings = replace(session.settings, **{k: v for k, v in changes.items() if not isinstance(v, bool)})
        session.halted = changes.get("halted", session.halted)
        session.set_recording(changes.get("recording", session.is_recording))
        return {}

    @app.post("/api/wheel")
    def wheel() -> ResponseReturnValue:
        fields = _fields({"page": (str,), "order": (int,), "steering": (int, float, type(None))})
        steering = fields.get("steering")
        if len(fields) < 3 or not (steering is None or -1 <= steering <= 1):
            raise GhostlapError("Send page, order, and a steering from -1 to 1 or null.")
        session.stats.takeovers += session.takeover.hear(fields["page"], fields["order"], steering, time.perf_counter())
        return {}

    return app


def _fields(kinds: dict[str, tuple[type, ...]]) -> dict[str, Any]:
    try:
        fields = flask.request.get_json(silent=True)
    except RecursionError:
        fields = None
    if not isinstance(fields, dict) or any(type(value) not in kinds.get(name, ()) for name, value in fields.items()):
        raise GhostlapError(f"Send only these, each of its own type: {', '.join(kinds)}.")
    return fields


@lru_cache(maxsize=2)
def _outline(track_name: str) -> list[list[float]]:
    return load_track(track_name).points[::4, ::2].round(1).tolist()


class _StateReader:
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
            "model": session.model.name,
            "speed_mph": session.settings.cruise_mph(session.model),
            "smoothing_s": session.settings.smoothing_s,
            "halted": session.halted,
            "recording": session.is_recording,
            "corrections": sum(each.saved_frames for each in {session.corrections, session.demo_corrections}),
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
