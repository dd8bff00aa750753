"""The page's routes. No request can name a file."""

import secrets
import time
from dataclasses import replace
from functools import lru_cache
from typing import Any

import flask
from flask.typing import ResponseReturnValue

from ghostlap.errors import GhostlapError
from ghostlap.server.cockpit.state import StateReader
from ghostlap.server.session import Session
from ghostlap.sim.track import load_track

_MAX_REQUEST_BYTES = 1024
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
    app, reader, request = flask.Flask(__name__), StateReader(session), flask.request
    app.config["MAX_CONTENT_LENGTH"] = _MAX_REQUEST_BYTES

    @app.before_request
    def admit() -> ResponseReturnValue | None:
        # Whether it is the right origin has been checked for the whole server.
        if request.method == "POST" and "Origin" not in request.headers:
            return "Only the cockpit's own page can do that.", 403
        offered = request.args.get("token", "").encode()
        if token and not request.path.startswith("/static/") and not secrets.compare_digest(offered, token.encode()):
            return "Open the whole address that drive.py printed, with its token.", 403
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
    fields = flask.request.get_json()
    if not isinstance(fields, dict) or any(type(value) not in kinds.get(name, ()) for name, value in fields.items()):
        raise GhostlapError(f"Send only these, each of its own type: {', '.join(kinds)}.")
    return fields


@lru_cache(maxsize=2)
def _outline(track_name: str) -> list[list[float]]:
    return load_track(track_name).points[::4, ::2].round(1).tolist()
