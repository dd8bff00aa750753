"""Keeping other web pages out. Any page that the user visits may open a WebSocket to this machine."""

import ipaddress
from collections.abc import Callable, Iterable
from typing import Any
from urllib.parse import urlsplit

WsgiApp = Callable[[dict[str, Any], Any], Iterable[bytes]]


def refusing_other_origins(app: WsgiApp, own_names: set[str]) -> WsgiApp:
    def guarded(environ: dict[str, Any], start_response: Any) -> Iterable[bytes]:
        if _is_allowed(environ, own_names):
            return app(environ, start_response)
        start_response("403 Forbidden", [("Content-Type", "text/plain")])
        return [b"ghostlap does not take requests from other sites. Use the address that it printed.\n"]

    return guarded


def _is_allowed(environ: dict[str, Any], own_names: set[str]) -> bool:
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
