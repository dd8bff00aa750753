"""How the run is going, in constant memory."""

import itertools
import math
from collections import deque
from typing import NamedTuple

import numpy as np

from ghostlap.geometry.car import MPS_PER_MPH
from ghostlap.recordings.recording import MAX_FRAME_GAP_S, STANDING_BELOW_MPH
from ghostlap.server.weaving import WeavingWatch
from ghostlap.sim import autonomy

_LATENCIES_KEPT = 2000
_SAMPLE_EVERY_S = 0.05
_SAMPLES_KEPT = 600
_WATCHED_S = 4.0
_OFF_ROAD_SHOWN_S = 6.0
_SLOW_MS = 33.0


class Sample(NamedTuple):
    time_s: float
    steering: float
    throttle: float
    speed_mph: float
    target_mph: float
    by_person: bool


class DriveStats:
    def __init__(self) -> None:
        self.frames = self.bad_frames = 0
        # Times that the built-in simulator put the car back.
        self.put_back = 0
        self.driven_s = self.distance_m = self.weaving_s = self.person_s = 0.0
        self.samples: deque[Sample] = deque(maxlen=_SAMPLES_KEPT)
        self._replies: deque[tuple[float, float]] = deque(maxlen=_LATENCIES_KEPT)
        self._weaving = WeavingWatch()
        self._left_road_s, self._left_road_words = -math.inf, ""

    @property
    def speed_mph(self) -> float:
        return self.samples[-1].speed_mph if self.samples else 0.0

    def count_frame(self, time_s: float, latency_s: float) -> None:
        self.frames += 1
        self._replies.append((time_s, latency_s))

    def note_leaving_the_road(self, time_s: float, is_certain: bool) -> None:
        self._left_road_s = time_s
        self._left_road_words = "The car left the road." if is_certain else "The car seems to have left the road."

    def observe(self, sample: Sample, offset_m: float | None = None) -> None:
        """Only the built-in simulator tells the offset."""
        elapsed_s = sample.time_s - self.samples[-1].time_s if self.samples else np.inf
        if elapsed_s < _SAMPLE_EVERY_S:
            return
        self.samples.append(sample)
        if not sample.by_person:
            self._weaving.observe(sample.time_s, sample.steering, offset_m)
        stands_as_told = sample.target_mph == 0 and sample.speed_mph < STANDING_BELOW_MPH
        if elapsed_s <= MAX_FRAME_GAP_S and not stands_as_told:
            self.driven_s += elapsed_s
            self.person_s += elapsed_s * sample.by_person
            self.distance_m += sample.speed_mph * MPS_PER_MPH * elapsed_s
            self.weaving_s += elapsed_s * self._weaving.is_weaving(sample.time_s)

    def frames_per_s(self, now_s: float) -> float:
        return sum(1 for _ in itertools.takewhile(lambda reply: reply[0] > now_s - 1, reversed(self._replies)))

    def latency_ms(self) -> dict[str, float]:
        """From a frame's arrival to its reply, over the latest frames."""
        ordered = sorted(latency_s for _, latency_s in self._replies) or [0.0]
        return {f"p{rank}": 1000 * ordered[len(ordered) * rank // 100] for rank in (50, 95, 99)}

    def latency_text(self) -> str:
        return "latency " + ", ".join(f"{name} {ms:.1f} ms" for name, ms in self.latency_ms().items())

    def warnings(self, now_s: float, smoothing_s: float = 0.0) -> dict[str, str]:
        """What is wrong just now, by kind."""
        found = {"off the road": self._left_road_words} if now_s - self._left_road_s < _OFF_ROAD_SHOWN_S else {}
        recent = [sample for sample in self.samples if sample.time_s > now_s - _WATCHED_S]
        if not recent or recent[-1].time_s - recent[0].time_s < 0.8 * _WATCHED_S:
            return found
        _, steering, throttle, speed_mph, _, by_person = np.array(recent).T
        latencies_s = [latency_s for _, latency_s in itertools.islice(reversed(self._replies), 20)]
        if self._weaving.is_weaving(now_s):
            cure = "the smoothing, or the speed" if smoothing_s else "the speed, or the simulator's graphics"
            found["weaving"] = f"The car is weaving. Lower {cure}."
        if speed_mph.max() < 1 and throttle.mean() > 0.05:
            found["stuck"] = "The car is stuck. Hold S in the simulator to back out, or press Esc to start again."
        if speed_mph.min() > 3 and np.ptp(steering) < 0.002 and not by_person.any():
            found["flat"] = "The steering does not change with the road. Evaluate the model to find out why."
        if latencies_s and np.median(latencies_s) * 1000 > _SLOW_MS:
            found["slow"] = "The model is too slow for 30 frames a second. Lower the speed, or use a smaller one."
        return found

    def summary(self, takeovers: int) -> dict[str, str]:
        if not self.driven_s:
            return {}
        unaided = min(autonomy(takeovers + self.put_back, self.driven_s), 1 - self.person_s / self.driven_s)
        return {
            "Time": f"{self.driven_s:.0f} s",
            "Distance": f"{self.distance_m / 1000:.2f} km",
            "Speed": f"{self.distance_m / self.driven_s / MPS_PER_MPH:.1f} mph on average",
            "Weaving": f"{self.weaving_s / self.driven_s:.0%} of the time",
            "Takeovers": str(takeovers),
            **({"Put back": str(self.put_back)} if self.put_back else {}),
            "Autonomy": f"{unaided:.0%}",
            "Latency": self.latency_text().removeprefix("latency "),
        }
