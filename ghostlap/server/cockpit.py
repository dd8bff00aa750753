"""The page for watching and steering. It asks for what it shows, so a stalled page simply stops asking."""

import math
import time
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import asdict, replace
from functools import lru_cache
from typing import Any

import cv2
import flask
from flask.typing import ResponseReturnValue

from ghostlap.errors import GhostlapError
from ghostlap.geometry.camera import AUTONOMOUS_PITCH_DEG
from ghostlap.pilot import Model
from ghostlap.pilot.attention import Attention
from ghostlap.recordings.images import decode_frame
from ghostlap.recordings.recording import STANDING_BELOW_MPH
from ghostlap.server import web
from ghostlap.server.session import Session
from ghostlap.sim.track import load_track

_SILENT_AFTER_S = 1.0
# However many pages ask, these are worked out no more often.
_HEALTH_EVERY_S = 0.5
_ATTENTION_EVERY_S = 0.12
# The settings check their own ranges.
_SETTINGS = dict.fromkeys(("speed_mph", "smoothing_s"), web.number(-math.inf, math.inf))
_SWITCHES = dict.fromkeys(("halted", "recording", "attention"), web.is_flag)
_WHEEL = {"page": web.is_text, "order": web.whole_number(0, 2**63), "steering": web.number(-1, 1, or_null=True)}


def add_cockpit(app: flask.Flask, session: Session) -> None:
    reader = _StateReader(session)

    @app.get("/api/state")
    def state() -> ResponseReturnValue:
        return reader.read(flask.request.args.get("since", 0.0, float))

    @app.get("/api/track")
    def track() -> ResponseReturnValue:
        place = session.latest and session.latest.telemetry.track
        return {"outline": _outline(place.name) if place else []}

    @app.post("/api/controls")
    def controls() -> ResponseReturnValue:
        changes = web.posted(_SETTINGS | _SWITCHES, needs_all=False)
        session.settings = replace(session.settings, **{name: changes[name] for name in _SETTINGS if name in changes})
        session.halted = changes.get("halted", session.halted)
        session.shows_attention = changes.get("attention", session.shows_attention)
        session.set_recording(changes.get("recording", session.is_recording))
        return _controls(session)

    @app.post("/api/wheel")
    def wheel() -> ResponseReturnValue:
        session.wheel.hear(**web.posted(_WHEEL), now_s=time.perf_counter())
        return {}

    @app.post("/api/discard")
    def discard() -> ResponseReturnValue:
        web.posted({})
        session.takeovers.discard_last()
        return {}


def _controls(session: Session) -> dict[str, Any]:
    return {
        "speed_mph": session.settings.cruise_mph(session.model),
        "smoothing_s": session.settings.smoothing_s,
        "halted": session.halted,
        "recording": session.is_recording,
        "attention": session.shows_attention,
    }


@lru_cache(maxsize=2)
def _outline(track_name: str) -> list[list[float]]:
    return load_track(track_name).points[::4, ::2].round(1).tolist()


class _StateReader:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._health: dict[str, Any] = {}
        self._health_s = -math.inf
        self._attention = _AttentionFeed()

    def read(self, since_s: float) -> dict[str, Any]:
        """Samples and the frame are sent only if they are newer than `since_s`."""
        session = self._session
        now_s = time.perf_counter()
        if now_s - self._health_s > _HEALTH_EVERY_S:
            self._health_s = now_s
            self._health = self._read_health(now_s)
        take = session.takes[-1] if session.takes else None
        last = session.takeovers.last
        state = self._health | {
            "now_s": now_s,
            "link": self._link(now_s),
            "is_demo": session.demo is not None,
            "model": {
                "name": session.model.name,
                "since_s": session.model_since_s,
                "is_loading": session.is_loading,
                "refusal": session.refusal,
            },
            "controls": _controls(session),
            "take": take and {"folder": str(take.folder), "frames": take.saved_frames},
            "put_back": session.monitor.totals.put_back,
            "laps": self._laps(now_s),
            "takeovers": session.takeovers.count,
            "last_takeover": last
            and {
                "folder": str(last.recorder.folder),
                "frames": min(len(last.frames_ms), last.recorder.saved_frames),
                "fate": last.fate,
                "is_erased": not last.recorder.erase_problem,
            },
            "notices": list(session.notices),
            "samples": [sample for sample in session.monitor.samples if sample.time_s > since_s],
        }
        if session.latest and session.latest.sample.time_s > since_s:
            telemetry, sample = session.latest
            state["frame"] = sample._asdict() | {
                "jpeg": web.as_base64(telemetry.jpeg),
                "wheel_paths": web.wheel_paths(sample.steering, AUTONOMOUS_PITCH_DEG),
                "track": telemetry.track and telemetry.track._asdict(),
            }
        if session.shows_attention and session.latest:
            state["attention"] = self._attention.newest(session.model, session.latest.telemetry.jpeg, now_s)
        return state

    def _laps(self, now_s: float) -> dict[str, Any]:
        timer = self._session.lap_timer
        running = timer.running_lap(now_s)
        return {
            "running": running and {"words": str(running), "behind_s": running.behind_s},
            "count": timer.times.count,
            "best_s": timer.times.best_s,
            "latest_s": list(timer.times.latest_s),
        }

    def _read_health(self, now_s: float) -> dict[str, Any]:
        session = self._session
        advice = session.retraining_advice()
        recorders = {*session.takes[-1:], session.corrections, session.demo_corrections}
        return {
            "frames_per_s": session.monitor.frames_per_s(now_s),
            "latency_ms": session.monitor.latency_ms(),
            "warnings": [
                *session.monitor.troubles(now_s, session.settings.smoothing_s),
                *(recorder.problem for recorder in recorders if recorder.problem),
            ],
            "retraining": advice and asdict(advice),
        }

    def _link(self, now_s: float) -> str:
        session = self._session
        if not session.connections:
            return "waiting"
        if now_s - session.heard_s > _SILENT_AFTER_S:
            return "silent"
        if session.manual:
            return "manual"
        if session.latest is None or session.heard_s - session.latest.sample.time_s > _SILENT_AFTER_S:
            return "failing"
        sample = session.latest.sample
        if session.halted:
            return "stopped" if sample.speed_mph < STANDING_BELOW_MPH else "stopping"
        return "takeover" if sample.by_person else "driving"


class _AttentionFeed:
    """Works on its own thread, and only while a page is asking."""

    def __init__(self) -> None:
        self._worker = ThreadPoolExecutor(1)
        self._job: Future[dict[str, str]] | None = None
        self._started_s = -math.inf
        self._result: dict[str, str] = {}
        self._of_model: tuple[Model, Attention] | None = None

    def newest(self, model: Model, jpeg: bytes, now_s: float) -> dict[str, str]:
        if self._job and self._job.done():
            job = self._job
            self._job = None
            self._result = job.result()
        if self._job is None and now_s - self._started_s > _ATTENTION_EVERY_S:
            self._job = self._worker.submit(self._draw, model, jpeg)
            self._started_s = now_s
        return self._result

    def _draw(self, model: Model, jpeg: bytes) -> dict[str, str]:
        try:
            if self._of_model is None or self._of_model[0] is not model:
                self._of_model = (model, Attention(model))
        except GhostlapError as error:
            return {"problem": str(error)}
        _, encoded = cv2.imencode(".jpg", self._of_model[1](decode_frame(jpeg)), (cv2.IMWRITE_JPEG_QUALITY, 70))
        return {"jpeg": web.as_base64(encoded.tobytes())}
