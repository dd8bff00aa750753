"""Serving a page until an interrupt, and telling it how things ended."""

import ipaddress
import math
import secrets
import socket
import threading
import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import asdict, dataclass
from functools import partial

import flask
from flask.typing import ResponseReturnValue

from ghostlap.reports.driving import Ending
from ghostlap.server import transport
from ghostlap.server.terminal import Console, run_until_stopped
from ghostlap.server.web import guarded_app, is_from_own_site
from ghostlap.settings import Settings, setting

POLL_S = 0.1
# A page in a background tab asks once a second.
_PAGE_IS_OPEN_S = 3.0
_GOODBYE_S = 1.3


@dataclass(frozen=True)
class PageAddress(Settings):
    host: str = setting("127.0.0.1", "the address to listen on; 0.0.0.0 opens it to the network")
    port: int = setting(0, "the port to listen on; 0 picks a free one", (0, 65535))


class PageServer:
    """Listens from the moment that it is made, and answers while `run` runs. A subclass adds its routes to `app`."""

    def __init__(self, page: str, address: PageAddress, report: Callable[[str], None]) -> None:
        self._page = page
        self._host = address.host
        self._report = report
        self.listener = transport.listen(address.host, address.port)
        bound, self.port = self.listener.getsockname()[:2]
        self._bound = ipaddress.ip_address(bound)
        self.token = None if self._bound.is_loopback else secrets.token_urlsafe(16)
        self._is_allowed = partial(is_from_own_site, own_names={self._host, socket.gethostname()})
        self._stopping = threading.Event()
        self._last_asked_s = -math.inf
        self._ended: Ending | None = None
        self.app = guarded_app(page, self.token)
        self.app.before_request(self._tell_if_ended)

    @property
    def url(self) -> str:
        host = "127.0.0.1" if self._bound.is_unspecified else str(self._bound)
        url = f"http://[{host}]:{self.port}/" if ":" in host else f"http://{host}:{self.port}/"
        return f"{url}?token={self.token}" if self.token else url

    def close(self) -> None:
        """Free the port, whether or not the server has run."""
        self.listener.close()

    def stop(self) -> None:
        """Make `run` return. Safe from a signal handler or another thread."""
        self._stopping.set()

    def run(self) -> None:
        gateway = self._open_gateway()
        elsewhere = " (from another device, put in this machine's address)" if self._bound.is_unspecified else ""
        self._report(f"{self._page.capitalize()}: {self.url}{elsewhere}")
        try:
            self._serve_until_stopped()
            if time.monotonic() - self._last_asked_s < _PAGE_IS_OPEN_S:
                self._ended = self.ending()
                transport.sleep(_GOODBYE_S)
        finally:
            gateway.close()

    def ending(self) -> Ending:
        raise NotImplementedError

    def _open_gateway(self) -> transport.WebGateway:
        return transport.WebGateway(self.listener, self.app, self._is_allowed)

    def _serve_until_stopped(self) -> None:
        while not self._stopping.is_set():
            transport.sleep(POLL_S)

    def _tell_if_ended(self) -> ResponseReturnValue | None:
        # Only a page says which run it belongs to.
        if "run" in flask.request.args:
            self._last_asked_s = time.monotonic()
        if self._ended and flask.request.path.startswith("/api/"):
            return asdict(self._ended), 410
        return None


def serve_page(server: PageServer, console: Console, welcome: str) -> None:
    """Serve until an interrupt, and then print what the page ends with."""
    console.say(f"{welcome} Press Ctrl-C when you have finished.")
    with closing(server):
        run_until_stopped(server.run, server.stop, console)
    ending = server.ending()
    for line in [ending.title, *ending.details()]:
        console.say(line)
    console.flush()
