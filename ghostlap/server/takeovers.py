"""A person's steering from the cockpit, and which of it is saved to learn from."""

import math
from dataclasses import dataclass, field

from ghostlap.pilot import Command
from ghostlap.server.recorders import CorrectionRecorder
from ghostlap.server.telemetry import Telemetry

# The page repeats itself twenty times a second, so this much silence means that it has gone.
WHEEL_EXPIRES_S = 0.3
# Presses this close together are one takeover. It is also to blame if the car leaves the road this soon after it.
_SAME_TAKEOVER_S = 2.0
_RUN_UP_MS = 5000


class Wheel:
    """It is held only while the page keeps saying so."""

    def __init__(self) -> None:
        self._steering: float | None = None
        self._heard_s = -math.inf
        self._page = ""
        self._order = -1.0

    def steering(self, now_s: float) -> float | None:
        return self._steering if now_s - self._heard_s < WHEEL_EXPIRES_S else None

    def hear(self, page: str, order: float, steering: float | None, now_s: float) -> None:
        """None lets go."""
        # Requests can overtake each other, and a late one must not undo a release.
        if page == self._page and order <= self._order:
            return
        if page == self._page or self.steering(now_s) is None:
            self._page = page
            self._order = order
            self._steering = steering
            self._heard_s = now_s


@dataclass
class Takeover:
    recorder: CorrectionRecorder
    steered_s: float
    # The times by which its saved frames are named.
    frames_ms: list[int] = field(default_factory=list)
    # "discarded" or "left the road". After either, nothing more is saved until the wheel has been let go.
    fate: str | None = None
    # The simulator sends each picture twice.
    last_jpeg: bytes = b""


class Takeovers:
    def __init__(self) -> None:
        self.count = 0
        self.last: Takeover | None = None
        self._has_let_go = True

    def teach(self, recorder: CorrectionRecorder, telemetry: Telemetry, command: Command, now_s: float) -> None:
        """A person has steered the moving car on this frame."""
        last = self._recent(now_s)
        if last is None or last.recorder is not recorder or (last.fate and self._has_let_go):
            last = self.last = Takeover(recorder, now_s)
            self.count += 1
        last.steered_s = now_s
        self._has_let_go = False
        if last.fate or telemetry.jpeg == last.last_jpeg:
            return
        if (time_ms := recorder.add(telemetry, command)) is not None:
            last.frames_ms.append(time_ms)
            last.last_jpeg = telemetry.jpeg

    def let_go(self) -> None:
        self._has_let_go = True
        if self.last:
            self.last.recorder.interrupt()

    def note_leaving_the_road(self, now_s: float) -> None:
        if (last := self._recent(now_s)) and not last.fate:
            self._erase(last, "left the road", max(last.frames_ms, default=0) - _RUN_UP_MS)

    def discard_last(self) -> None:
        if self.last:
            self._erase(self.last, "discarded", -math.inf)

    def _recent(self, now_s: float) -> Takeover | None:
        return self.last if self.last and now_s - self.last.steered_s <= _SAME_TAKEOVER_S else None

    @staticmethod
    def _erase(takeover: Takeover, fate: str, after_ms: float) -> None:
        takeover.recorder.erase([time_ms for time_ms in takeover.frames_ms if time_ms > after_ms])
        takeover.frames_ms = [time_ms for time_ms in takeover.frames_ms if time_ms <= after_ms]
        takeover.fate = fate
