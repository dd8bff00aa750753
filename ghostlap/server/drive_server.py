"""One listening server, for the simulator and the cockpit."""

import ipaddress
import secrets
import socket
import threading
import time
from dataclasses import dataclass
from functools import partial
from typing import Any
from urllib.parse import urlsplit

from ghostlap.server import transport
from ghostlap.server.cockpit import cockpit_app
from ghostlap.server.connection import Connection
from ghostlap.server.session import Session
from ghostlap.settings import Settings, setting
from ghostlap.sim.wire import SIMULATOR_PORT

STATUS_INTERVAL_S = 5.0
_WHAT_TO_CLICK = "Open the simulator, choose a track and click AUTONOMOUS MODE."
_POLL_S = 0.1
_SEVERAL_FRAMES_S = 0.2
_LONGEST_PARKING_S = 2.5


@dataclass(frozen=True)
class Address(Settings):
    host: str = setting("127.0.0.1", "the address to listen on; 0.0.0.0 opens it to the network")
    port: int = setting(SIMULATOR_PORT, "the port to listen on; 0 picks a free one", (0, 65535))


class DriveServer:
    """Listens from the moment that it is made, and answers while `run` runs."""

    def __init__(self, session: Session, address: Address | None = None, expects_person: bool = True) -> None:
        address = address or Address()
        self.session = session
        self._host = address.host
        self._hint = _WHAT_TO_CLICK if expects_person else ""
        self._listener = transport.listen(address.host, address.port)
        bound, self.port = self._listener.getsockname()[:2]
        self._bound = ipaddress.ip_address(bound)
        self.token = None if self._bound.is_loopback else secrets.token_urlsafe(16)
        self._connections: list[Connection] = []
        self._stopping = threading.Event()

    @property
    def cockpit_url(self) -> str:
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
        is_allowed = partial(_is_from_own_site, own_names={self._host, socket.gethostname()})
        gateway = transport.Gateway(self._listener, cockpit_app(self.session, self.token), is_allowed, self._connect)
        elsewhere = " (from another device, put in this machine's address)" if self._bound.is_unspecified else ""
        self.session.report(f"Cockpit: {self.cockpit_url}{elsewhere}")
        self.session.report(f"Waiting for the simulator on {self._host}:{self.port}. {self._hint}".rstrip())
        try:
            self._report_status_until_stopped()
            self._park()
        finally:
            gateway.close()

    def _connect(self, reply: transport.Reply) -> Connection:
        session = self.session
        self._connections.append(Connection(reply, session, self._disconnect))
        session.connections = len(self._connections)
        session.report(f"Simulator connected. Driving at up to {session.settings.cruise_mph(session.model):.0f} mph.")
        return self._connections[-1]

    def _disconnect(self, connection: Connection) -> None:
        self._connections.remove(connection)
        self.session.connections = len(self._connections)
        if self._hint and not self._connections and not self._stopping.is_set():
            self.session.report("Simulator disconnected. Waiting for it to come back.")

    def _park(self) -> None:
        """Brake the cars that are still driving, then leave their pedals and wheels at rest."""
        self.session.halted = True
        deadline_s = time.perf_counter() + _LONGEST_PARKING_S
        while self._connections and time.perf_counter() < deadline_s:
            since_s = time.perf_counter()
            transport.sleep(_SEVERAL_FRAMES_S)
            if all(connection.last_braked_s < since_s for connection in self._connections):
                break
        for connection in self._connections:
            connection.letting_go = True
        transport.sleep(_SEVERAL_FRAMES_S if self._connections else 0)

    def _report_status_until_stopped(self) -> None:
        stats, report = self.session.stats, self.session.report
        since_s, frames_before, was_driving = time.perf_counter(), 0, False
        warned: dict[str, str] = {}
        while not self._stopping.is_set():
            transport.sleep(_POLL_S)
            now_s, frames = time.perf_counter(), stats.frames - frames_before
            if not frames and not was_driving:
                since_s = now_s
            if now_s - since_s < STATUS_INTERVAL_S:
                continue
            if frames:
                report(f"{frames / (now_s - since_s):.0f} frames/s, {stats.speed_mph:.1f} mph, {stats.latency_text()}")
            elif not self.session.manual:
                report(f"No frames are arriving. {self._hint}")
            warnings = stats.warnings(now_s)
            for kind in warnings.keys() - warned.keys():
                report(warnings[kind])
            since_s, frames_before, was_driving, warned = now_s, stats.frames, frames > 0, warnings


def _is_from_own_site(environ: dict[str, Any], own_names: set[str]) -> bool:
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
