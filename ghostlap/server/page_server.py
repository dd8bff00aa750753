"""Serving a page until an interrupt, and telling it how things ended."""

import ipaddress
import math
import secrets
import socket
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from dataclasses import asdict, dataclass, field
from functools import partial
from typing import Any

import flask
from flask.typing import ResponseReturnValue

from ghostlap.server import transport
from ghostlap.server.terminal import stopping_on_close
from ghostlap.server.web import guarded_app, is_from_own_site
from ghostlap.settings import Settings, setting

POLL_S = 0.1
_MOST_UNPRINTED_LINES = 1000
_PRINT_EVERY_S = 0.05
# A page in a background tab asks once a second.
_PAGE_IS_OPEN_S, _GOODBYE_S = 3.0, 1.3
# Enough to brake the car and say goodbye. A model that hangs is not waited for.
_LONGEST_STOP_S = 10.0


@dataclass(frozen=True)
class PageAddress(Settings):
    host: str = setting("127.0.0.1", "the address to listen on; 0.0.0.0 opens it to the network")
    port: int = setting(0, "the port to listen on; 0 picks a free one", (0, 65535))


@dataclass(frozen=True)
class Advice:
    words: str
    commands: tuple[str, ...] = ()

    def lines(self) -> Iterator[str]:
        yield self.words
        yield from (f"  {command}" for command in self.commands)


@dataclass(frozen=True)
class Ending:
    """The last thing that a page shows."""

    title: str
    figures: dict[str, str] = field(default_factory=dict)
    advice: list[Advice] = field(default_factory=list)
    went_well: bool = True


class PageServer:
    """Listens from the moment that it is made, and answers while `run` runs. A subclass adds its routes to `app`."""

    def __init__(self, page: str, address: PageAddress, report: Callable[[str], None]) -> None:
        self._page, self._host, self._report = page, address.host, report
        self._listener = transport.listen(address.host, address.port)
        bound, self.port = self._listener.getsockname()[:2]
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
        self._listener.close()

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
        return transport.WebGateway(self._listener, self.app, self._is_allowed)

    def _serve_until_stopped(self) -> None:
        while not self._stopping.is_set():
            transport.sleep(POLL_S)

    def _tell_if_ended(self) -> ResponseReturnValue | None:
        # Only a page says which run it belongs to.
        if "run" in flask.request.args:
            self._last_asked_s = time.monotonic()
        is_over = self._ended and flask.request.path.startswith("/api/")
        return (asdict(self._ended), 410) if self._ended and is_over else None


class Console:
    """Selecting text in a Windows console blocks printing, which must not block the car. So lines wait here."""

    def __init__(self, report: Callable[[str], Any]) -> None:
        self._report = report
        self._lines: deque[str] = deque(maxlen=_MOST_UNPRINTED_LINES)
        self.say = self._lines.append

    def flush(self) -> None:
        while self._lines:
            self._report(self._lines.popleft())


def serve_page(server: PageServer, console: Console, welcome: str) -> None:
    """Serve until an interrupt, and then print what the page ends with."""
    console.say(f"{welcome} Press Ctrl-C when you have finished.")
    with closing(server):
        run_until_stopped(server, console)
    ending = server.ending()
    for line in [ending.title, *(line for advice in ending.advice for line in advice.lines())]:
        console.say(line)
    console.flush()


def run_until_stopped(server: PageServer, console: Console) -> bool:
    """Returns whether it was interrupted. The server has its own thread, so an interrupt never lands inside it."""
    thread = threading.Thread(target=server.run, daemon=True)
    interrupted = False
    with stopping_on_close(server.stop):
        thread.start()
        try:
            while thread.is_alive():
                time.sleep(_PRINT_EVERY_S)
                console.flush()
        except KeyboardInterrupt:
            interrupted = True
        finally:
            server.stop()
            deadline_s = time.monotonic() + _LONGEST_STOP_S
            while thread.is_alive() and time.monotonic() < deadline_s:
                # A second Ctrl-C must not leave the car at full throttle.
                with suppress(KeyboardInterrupt):
                    time.sleep(_PRINT_EVERY_S)
    return interrupted
