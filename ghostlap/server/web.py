"""What the three pages share on the server: the guards, and reading what a page sends. No request can name a file."""

import base64
import ipaddress
import secrets
import time
from collections.abc import Callable
from typing import Any
from urllib.parse import urlsplit
from wsgiref.types import WSGIEnvironment

import flask
import simplejpeg
from flask.typing import ResponseReturnValue

from ghostlap.arrays import Image
from ghostlap.errors import GhostlapError
from ghostlap.geometry.path import wheel_paths_px

MAX_REQUEST_BYTES = 1024
# Of all pages together. One that drives by hand makes 60.
MAX_REQUESTS_PER_S = 600
_PICTURE_QUALITY = 90
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}
# Of a value from JSON.
Check = Callable[[Any], bool]


def guarded_app(page: str, token: str | None) -> flask.Flask:
    """An application that serves templates/PAGE.html. A `GhostlapError` in a route becomes the page's problem."""
    app = flask.Flask(__name__)
    request = flask.request
    limit = _RateLimit()
    app.config["MAX_CONTENT_LENGTH"] = MAX_REQUEST_BYTES
    app.json.sort_keys = False  # type: ignore[attr-defined]
    # By this, a page that outlives its server knows the next one.
    run = secrets.token_hex(8)

    @app.before_request
    def admit() -> ResponseReturnValue | None:
        # Whether it is the right origin has been checked for the whole server.
        if request.method == "POST" and "Origin" not in request.headers:
            return "Only ghostlap's own page can do that.", 403
        if request.path.startswith("/static/"):
            return None
        if token and not secrets.compare_digest(request.args.get("token", "").encode(), token.encode()):
            return "Open the whole address that ghostlap printed, with its token.", 403
        if limit.is_exceeded():
            return {"problem": f"There are over {MAX_REQUESTS_PER_S} requests a second. Close some pages."}, 429
        if request.args.get("run", run) != run:
            return {"problem": "This page belongs to an earlier run. Load it again."}, 409
        return None

    @app.after_request
    def protect(response: flask.Response) -> flask.Response:
        response.headers.update(_HEADERS)
        # Windows' registry may call scripts plain text, which a browser will not run.
        if request.path.endswith(".js") and response.status_code == 200:
            response.mimetype = "text/javascript"
        return response

    @app.errorhandler(GhostlapError)
    def refuse(error: GhostlapError) -> ResponseReturnValue:
        return {"problem": str(error)}, 400

    @app.get("/")
    def index() -> ResponseReturnValue:
        return flask.render_template(f"{page}.html", page=page, run=run)

    return app


class _RateLimit:
    def __init__(self) -> None:
        self._second, self._requests = 0, 0

    def is_exceeded(self) -> bool:
        if (second := int(time.monotonic())) != self._second:
            self._second, self._requests = second, 0
        self._requests += 1
        return self._requests > MAX_REQUESTS_PER_S


def is_from_own_site(environ: WSGIEnvironment, own_names: set[str]) -> bool:
    """Any page that the user visits may open a WebSocket to this machine, so other sites are kept out."""
    host, origin = environ.get("HTTP_HOST", ""), environ.get("HTTP_ORIGIN")
    if origin is not None and origin != f"http://{host}":
        return False
    # An <img> or <script> on another site sends no Origin.
    is_link_to_page = environ.get("PATH_INFO") == "/" and environ.get("HTTP_SEC_FETCH_DEST") == "document"
    if environ.get("HTTP_SEC_FETCH_SITE", "none") not in ("none", "same-origin") and not is_link_to_page:
        return False
    # A site can point its own name at this machine, and would then count as the same origin.
    try:
        name = urlsplit(f"//{host}").hostname or ""
        if name not in {"localhost", *map(str.lower, own_names)}:
            ipaddress.ip_address(name)
    except ValueError:
        return False
    return True


def posted(checks: dict[str, Check], needs_all: bool = True) -> dict[str, Any]:
    """The request's JSON object. Each field has passed the check of its name."""
    try:
        fields: Any = flask.request.get_json(silent=True)
    except RecursionError:
        fields = None
    is_valid = isinstance(fields, dict) and all(name in checks and checks[name](fields[name]) for name in fields)
    if not is_valid or (needs_all and len(fields) < len(checks)):
        raise GhostlapError(f"Send {'' if needs_all else 'only '}these, each within its range: {', '.join(checks)}.")
    return fields


def number(low: float, high: float, or_null: bool = False) -> Check:
    return lambda value: or_null if value is None else type(value) in (int, float) and low <= value <= high


def whole_number(low: int, high: int) -> Check:
    return lambda value: type(value) is int and low <= value <= high


def one_of(*choices: str) -> Check:
    return lambda value: value in choices


def is_flag(value: object) -> bool:
    return isinstance(value, bool)


def is_text(value: object) -> bool:
    return isinstance(value, str)


def as_base64(content: bytes) -> str:
    return base64.b64encode(content).decode()


def picture_text(picture: Image) -> str:
    """A page enlarges it, so it is compressed less than the simulator's frames are."""
    return as_base64(simplejpeg.encode_jpeg(picture, quality=_PICTURE_QUALITY))


def wheel_paths(steering: float, pitch_deg: float) -> list[list[list[float]]]:
    return wheel_paths_px(steering, pitch_deg).round(1).tolist()
