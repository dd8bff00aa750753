"""The built-in simulator on the socket, in real time. Like the real one, it never waits for the server."""

import math
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from ghostlap.errors import GhostlapError
from ghostlap.geometry.car import FULL_LOCK_DEG
from ghostlap.pilot import Command
from ghostlap.settings import Settings, setting
from ghostlap.sim.track_world import TrackWorld
from ghostlap.sim.wire import CULTURES, FRAMES_IN_FLIGHT, SIMULATOR_PORT, SimulatorWire, TrackPlace

# A pause of this process itself, such as a closed laptop lid, is not driven through.
_LONGEST_FRAME_S = 0.1
# Enough for the steepest hill.
_PARKING_BRAKE_MPS2 = 4.0


@dataclass(frozen=True)
class LinkSettings(Settings):
    port: int = setting(SIMULATOR_PORT, "the server's port on this machine", (1, 65535))
    fps: float = setting(30.0, "frames drawn each second", (1, 240))
    culture: str = setting("en-US", "how numbers are written and read", choices=tuple(CULTURES))
    patience_s: float = setting(30.0, "give up after this long with no valid reply", (0.1, 3600), flag="--patience")


class LiveResult(NamedTuple):
    distance_m: float
    seconds: float
    interventions: int


class LiveSimulator:
    def __init__(self, world: TrackWorld, link: LinkSettings, report: Callable[[str], None]) -> None:
        self._world = world
        self._link = link
        self._report = report
        self._command = Command(0.0, 0.0)
        self._is_parked = False
        self._interventions = 0
        self._wire: SimulatorWire | None = None
        self._frames_owed = 0
        self._last_reply_s = time.monotonic()
        self._has_started = False
        self._trouble = ""

    def run(self) -> LiveResult:
        driven_s = 0.0
        last_frame_s = time.monotonic()
        try:
            while not self._world.finished:
                self._exchange()
                time.sleep(max(0.0, last_frame_s + 1 / self._link.fps - time.monotonic()))
                now_s = time.monotonic()
                elapsed_s = min(now_s - last_frame_s, _LONGEST_FRAME_S)
                last_frame_s = now_s
                if now_s - self._last_reply_s > self._link.patience_s:
                    raise GhostlapError(self._trouble)
                if self._is_parked:
                    self._pull_parking_brake(elapsed_s)
                # No time passes for a parked car, so it neither rolls downhill nor counts as stalled.
                if self._has_started and not (self._is_parked and self._world.car.velocity_mps == 0):
                    self._drive(elapsed_s)
                    driven_s += elapsed_s
        finally:
            if self._wire:
                self._wire.close()
        return LiveResult(self._world.position.distance_m, driven_s, self._interventions)

    def _pull_parking_brake(self, elapsed_s: float) -> None:
        car = self._world.car
        speed_mps = max(0.0, abs(car.velocity_mps) - _PARKING_BRAKE_MPS2 * elapsed_s)
        car.velocity_mps = math.copysign(speed_mps, car.velocity_mps)

    def _drive(self, elapsed_s: float) -> None:
        self._world.advance([(self._command, elapsed_s)])
        if self._world.needs_intervention:
            self._interventions += 1
            fault = "left the road" if self._world.car.is_off_road else "stalled"
            self._report(f"The car {fault} {self._world.place}, and was put back.")
            self._world.put_back()

    def _exchange(self) -> None:
        try:
            if self._wire is None:
                self._trouble = f"No server answers on port {self._link.port}. Start the drive command first."
                self._wire = SimulatorWire(self._link.port, CULTURES[self._link.culture])
                self._trouble = "The server stopped answering, which freezes the simulator. Answer every telemetry."
                self._frames_owed = FRAMES_IN_FLIGHT
            self._send_frames(self._wire)
            self._read_answers(self._wire)
        except OSError:
            if self._wire:
                with suppress(OSError):
                    self._wire.close()
            self._wire = None

    def _send_frames(self, wire: SimulatorWire) -> None:
        if not self._frames_owed:
            return
        wheel_deg = self._command.steering * FULL_LOCK_DEG
        throttle = max(self._command.throttle, 0)
        at = self._world.position
        track = self._world.track
        place = TrackPlace(track.name, at.x_m, at.z_m, at.offset_m, at.distance_m / track.length_m, self._interventions)
        message = wire.telemetry(self._world.jpeg(), at.speed_mph, wheel_deg, throttle, place)
        for _ in range(self._frames_owed):
            wire.send(message)
        self._frames_owed = 0

    def _read_answers(self, wire: SimulatorWire) -> None:
        while self._frames_owed < FRAMES_IN_FLIGHT * 8 and (answer := wire.receive(0.004)):
            if answer.steering is not None:
                throttle = self._command.throttle if answer.throttle is None else answer.throttle
                self._command = Command(min(max(answer.steering, -1), 1), min(max(throttle, -1), 1))
            self._is_parked = answer.parked
            if answer.is_valid:
                self._frames_owed += 1
                self._last_reply_s = time.monotonic()
                self._has_started = True
            else:
                self._trouble = f"The server's numbers cannot be read in {self._link.culture}. Send them as '25e-2'."
