"""One listening server, for the simulator and the cockpit."""

import time
from dataclasses import dataclass

from ghostlap.networks.road_edge import edge_network
from ghostlap.reports.driving import Ending, Trouble, status_line
from ghostlap.server import transport
from ghostlap.server.cockpit import add_cockpit
from ghostlap.server.connection import Connection
from ghostlap.server.page_server import POLL_S, PageAddress, PageServer
from ghostlap.server.session import Session
from ghostlap.settings import setting
from ghostlap.sim.wire import SIMULATOR_PORT

STATUS_INTERVAL_S = 5.0
_WHAT_TO_CLICK = "Open the simulator, choose a track and click AUTONOMOUS MODE."
_SEVERAL_FRAMES_S = 0.2
_LONGEST_PARKING_S = 2.5


@dataclass(frozen=True)
class Address(PageAddress):
    port: int = setting(SIMULATOR_PORT, "the port to listen on; 0 picks a free one", (0, 65535))


class DriveServer(PageServer):
    def __init__(self, session: Session, address: Address | None = None) -> None:
        super().__init__("cockpit", address or Address(), session.report)
        self.session = session
        self._hint = "" if session.demo else _WHAT_TO_CLICK
        self._connections: list[Connection] = []
        add_cockpit(self.app, session)

    def ending(self) -> Ending:
        return self.session.ending()

    def _open_gateway(self) -> transport.Gateway:
        # Now, and on the server's own thread, so that no frame waits for it.
        edge_network().load()
        return transport.Gateway(self.listener, self.app, self._is_allowed, self._connect)

    def _serve_until_stopped(self) -> None:
        self.session.report(f"Waiting for the simulator on {self._host}:{self.port}. {self._hint}".rstrip())
        self._report_status_until_stopped()
        self._park()
        # So that the counts of saved frames are final.
        self.session.close()

    def _connect(self, reply: transport.Reply) -> Connection:
        session = self.session
        self._connections.append(Connection(reply, session, self._disconnect))
        session.connections = len(self._connections)
        session.report(f"Simulator connected. Driving at up to {session.settings.cruise_mph(session.model):.0f} mph.")
        return self._connections[-1]

    def _disconnect(self, connection: Connection) -> None:
        self._connections.remove(connection)
        self.session.connections = len(self._connections)
        if not (self.session.demo or self._connections or self._stopping.is_set()):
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
        session, monitor = self.session, self.session.monitor
        since_s = time.perf_counter()
        frames_before = 0
        was_driving = False
        reported: list[Trouble] = []
        while not self._stopping.is_set():
            transport.sleep(POLL_S)
            now_s = time.perf_counter()
            frames = monitor.totals.frames - frames_before
            if not frames and not was_driving:
                since_s = now_s
            if now_s - since_s < STATUS_INTERVAL_S:
                continue
            if frames:
                lap = session.lap_timer.running_lap(now_s)
                session.report(status_line(frames / (now_s - since_s), monitor.speed_mph, monitor.latency_ms(), lap))
            elif not session.manual:
                session.report(f"No frames are arriving. {self._hint}")
            troubles = monitor.troubles(now_s, session.settings.smoothing_s)
            for trouble in troubles:
                if trouble not in reported:
                    session.report(trouble.value)
            reported = troubles
            since_s = now_s
            frames_before = monitor.totals.frames
            was_driving = frames > 0
