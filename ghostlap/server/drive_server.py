import threading
import time
from collections.abc import Callable
from dataclasses import dataclass

import flask

from ghostlap.pilot import Pilot, PilotSettings, SteeringModel
from ghostlap.server import transport
from ghostlap.server.connection import Connection
from ghostlap.server.origins import refusing_other_origins
from ghostlap.server.recorder import RunRecorder
from ghostlap.server.stats import DriveStats
from ghostlap.settings import Settings, setting
from ghostlap.sim.wire import SIMULATOR_PORT

STATUS_INTERVAL_S = 5.0
_WHAT_TO_CLICK = "Open the simulator, choose a track and click AUTONOMOUS MODE."
_POLL_S = 0.1
_SEVERAL_FRAMES_S = 0.2
_LONGEST_PARKING_S = 2.5


@dataclass(frozen=True)
class Address(Settings):
    host: str = setting("127.0.0.1", "the address to listen on; others on the network can reach any but this")
    port: int = setting(SIMULATOR_PORT, "the port to listen on; 0 picks a free one", (0, 65535))


class DriveServer:
    """Listens from the moment that it is made, and answers while `run` runs."""

    def __init__(
        self,
        address: Address | None = None,
        report: Callable[[str], None] = lambda _: None,
        expects_person: bool = True,
    ) -> None:
        self._hint = _WHAT_TO_CLICK if expects_person else ""
        address = address or Address()
        self.stats = DriveStats()
        self._report = report
        self._host = address.host
        self._listener = transport.listen(address.host, address.port)
        self.port: int = self._listener.getsockname()[1]
        self._connections: list[Connection] = []
        self._stopping = threading.Event()
        self._status = "Waiting for the simulator."

    def stop(self) -> None:
        """Make `run` return. Safe from a signal handler or another thread."""
        self._stopping.set()

    def run(
        self, model: SteeringModel, settings: PilotSettings | None = None, recorder: RunRecorder | None = None
    ) -> None:
        def connect(reply: transport.Reply) -> Connection:
            pilot = Pilot(model, settings)
            connection = Connection(reply, pilot, self.stats, recorder, self._report, self._disconnect)
            self._connections.append(connection)
            self._report(f"Simulator connected. Driving at up to {pilot.settings.cruise_mph(model):.0f} mph.")
            return connection

        gateway = transport.SimulatorGateway(connect)
        transport.serve(self._listener, refusing_other_origins(gateway.wrap(self._web_app()), self._host))
        self._report(f"Waiting for the simulator on {self._host}:{self.port}. {self._hint}")
        try:
            self._report_status_until_stopped()
            self._park()
            gateway.close()
            transport.sleep(0.01)
        finally:
            self._listener.close()

    def _park(self) -> None:
        """Brake the cars that are still driving, then leave their pedals and wheels at rest."""
        for connection in self._connections:
            connection.pilot.halted = True
        deadline_s = time.perf_counter() + _LONGEST_PARKING_S
        while self._connections and time.perf_counter() < deadline_s:
            since_s = time.perf_counter()
            transport.sleep(_SEVERAL_FRAMES_S)
            if all(connection.last_braked_s < since_s for connection in self._connections):
                break
        for connection in self._connections:
            connection.letting_go = True
        transport.sleep(_SEVERAL_FRAMES_S if self._connections else 0)

    def _disconnect(self, connection: Connection) -> None:
        self._connections.remove(connection)
        if self._hint and not self._connections and not self._stopping.is_set():
            self._report("Simulator disconnected. Waiting for it to come back.")

    def _report_status_until_stopped(self) -> None:
        since_s, frames_before, was_driving = time.monotonic(), 0, False
        while not self._stopping.is_set():
            transport.sleep(_POLL_S)
            now_s, frames = time.monotonic(), self.stats.frames - frames_before
            if not frames and not was_driving:
                since_s = now_s
            if now_s - since_s < STATUS_INTERVAL_S:
                continue
            if frames:
                rate = f"{frames / (now_s - since_s):.0f} frames/s"
                self._status = f"{rate}, {self.stats.speed_mph:.1f} mph, {self.stats.latency_text()}"
            else:
                self._status = f"No frames are arriving. {self._hint}"
            self._report(self._status)
            since_s, frames_before, was_driving = now_s, self.stats.frames, frames > 0

    def _web_app(self) -> flask.Flask:
        app = flask.Flask(__name__, static_folder=None)
        app.add_url_rule("/", "status", lambda: flask.Response(f"ghostlap: {self._status}\n", mimetype="text/plain"))
        return app
