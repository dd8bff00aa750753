"""How a drive is going, in constant memory: its totals, its latency, and the signs of trouble."""

import itertools
import math
from collections import deque
from typing import NamedTuple

import numpy as np

from ghostlap.arrays import Image
from ghostlap.geometry.car import MPS_PER_MPH
from ghostlap.networks.road_edge import nose_past_edge_m
from ghostlap.pilot.speed import BRAKING_MPH_PER_S
from ghostlap.recordings.leaving_out import CRASH_MPH
from ghostlap.recordings.recording import MAX_FRAME_GAP_S, STANDING_BELOW_MPH
from ghostlap.reports.driving import DriveTotals, Trouble

_LATENCIES_KEPT = 2000
_SAMPLE_EVERY_S = 0.05
_SAMPLES_KEPT = 600
_WATCHED_S = 4.0
_OFF_ROAD_SHOWN_S = 6.0
_SLOW_MS = 33.0

_SWINGS_IN_A_WEAVE = 5
# No road changes direction this often.
_QUICK_SWING, _QUICK_SWING_S = 0.2, 1.2
# A car that steers too late swings more slowly, and as evenly as a pendulum. Larger swings are S-bends.
_SLOW_SWING = 0.1
_LARGEST_SLOW_SWING = 0.7
_SLOW_SWING_S = 4.0
_MOST_UNEVEN = 1.8
# Where the car's place on the road is known, fewer swings are proof.
_SIDEWAYS_SWING_M, _SIDEWAYS_SWINGS = 1.5, 3

# Every frame of a simulator that sends ten a second is looked at.
_LOOK_EVERY_S = 0.08
# So far inside the edge, the car is back on the road.
_BACK_ON_ROAD_M = 1.0
# A shadow or a crest can look like the edge, but not for this long.
_OFF_ROAD_FOR_S = 0.6


class Sample(NamedTuple):
    time_s: float
    steering: float
    throttle: float
    speed_mph: float
    target_mph: float
    by_person: bool


class DriveMonitor:
    def __init__(self) -> None:
        self.totals = DriveTotals()
        self.samples: deque[Sample] = deque(maxlen=_SAMPLES_KEPT)
        # When each frame came, and how long its reply took.
        self._replies: deque[tuple[float, float]] = deque(maxlen=_LATENCIES_KEPT)
        self._weaving = _WeavingWatch()
        self._left_road_s = -math.inf
        self._left_road = Trouble.LEFT_ROAD

    @property
    def speed_mph(self) -> float:
        return self.samples[-1].speed_mph if self.samples else 0.0

    def count_frame(self, time_s: float, latency_s: float) -> None:
        self.totals.frames += 1
        self._replies.append((time_s, latency_s))

    def note_leaving_the_road(self, time_s: float, trouble: Trouble) -> None:
        self._left_road_s = time_s
        self._left_road = trouble

    def observe(self, sample: Sample, offset_m: float | None = None) -> None:
        """Only the built-in simulator tells the offset."""
        elapsed_s = sample.time_s - self.samples[-1].time_s if self.samples else math.inf
        if elapsed_s < _SAMPLE_EVERY_S:
            return
        self.samples.append(sample)
        if not sample.by_person:
            self._weaving.observe(sample.time_s, sample.steering, offset_m)
        stands_as_told = sample.target_mph == 0 and sample.speed_mph < STANDING_BELOW_MPH
        if elapsed_s > MAX_FRAME_GAP_S or stands_as_told:
            return
        self.totals.driven_s += elapsed_s
        self.totals.distance_m += sample.speed_mph * MPS_PER_MPH * elapsed_s
        if sample.by_person:
            self.totals.person_s += elapsed_s
        if self._weaving.is_weaving(sample.time_s):
            self.totals.weaving_s += elapsed_s

    def frames_per_s(self, now_s: float) -> float:
        return sum(1 for _ in itertools.takewhile(lambda reply: reply[0] > now_s - 1, reversed(self._replies)))

    def latency_ms(self) -> dict[str, float]:
        """From a frame's arrival to its reply, over the latest frames."""
        ordered = sorted(latency_s for _, latency_s in self._replies) or [0.0]
        return {f"p{rank}": 1000 * ordered[len(ordered) * rank // 100] for rank in (50, 95, 99)}

    def troubles(self, now_s: float, smoothing_s: float = 0.0) -> list[Trouble]:
        """What is wrong just now."""
        found = [self._left_road] if now_s - self._left_road_s < _OFF_ROAD_SHOWN_S else []
        recent = [sample for sample in self.samples if sample.time_s > now_s - _WATCHED_S]
        if not recent or recent[-1].time_s - recent[0].time_s < 0.8 * _WATCHED_S:
            return found
        _, steering, throttle, speed_mph, _, by_person = np.array(recent).T
        latencies_s = [latency_s for _, latency_s in itertools.islice(reversed(self._replies), 20)]
        if self._weaving.is_weaving(now_s):
            found.append(Trouble.WEAVING_WITH_SMOOTHING if smoothing_s else Trouble.WEAVING)
        if speed_mph.max() < 1 and throttle.mean() > 0.05:
            found.append(Trouble.STUCK)
        if speed_mph.min() > 3 and np.ptp(steering) < 0.002 and not by_person.any():
            found.append(Trouble.CONSTANT_STEERING)
        if latencies_s and np.median(latencies_s) * 1000 > _SLOW_MS:
            found.append(Trouble.SLOW_MODEL)
        return found


class RoadWatch:
    """The real simulator does not say that the car has left the road. The frames show it, or a crash does."""

    def __init__(self) -> None:
        self._looked_s = -math.inf
        self._speed_mph = 0.0
        self._has_been_on_road = False
        self._not_off_road_s = -math.inf
        # Sure enough for a warning. A takeover is dropped at the first sign, since a bad one would be learned.
        self.is_off_road = False

    def has_just_left(self, frame: Image, speed_mph: float, time_s: float) -> bool:
        if (elapsed_s := time_s - self._looked_s) < _LOOK_EVERY_S:
            return False
        has_crashed = self._speed_mph - speed_mph > CRASH_MPH + BRAKING_MPH_PER_S * elapsed_s
        self._looked_s = time_s
        self._speed_mph = speed_mph
        past_edge_m = nose_past_edge_m(frame)
        if past_edge_m <= 0 or elapsed_s > MAX_FRAME_GAP_S:
            self._not_off_road_s = time_s
        self.is_off_road = has_crashed or time_s - self._not_off_road_s > _OFF_ROAD_FOR_S
        if past_edge_m > 0 and self._has_been_on_road:
            self._has_been_on_road = False
            return True
        self._has_been_on_road |= past_edge_m < -_BACK_ON_ROAD_M
        return has_crashed


class _Swings:
    """A swing is a change of at least `least`, the other way from the last."""

    def __init__(self, least: float, count: int) -> None:
        self._least = least
        self.times_s: deque[float] = deque(maxlen=count)
        self.turning_points: deque[float] = deque(maxlen=count)
        self._extreme = 0.0
        self._direction = 1

    def observe(self, time_s: float, value: float) -> None:
        moved = (value - self._extreme) * self._direction
        if moved < -self._least:
            self._direction *= -1
            self.times_s.append(time_s)
            self.turning_points.append(self._extreme)
        if not -self._least <= moved <= 0:
            self._extreme = value

    @property
    def gaps_s(self) -> list[float]:
        return [later - earlier for earlier, later in itertools.pairwise(self.times_s)]

    def longest_gap_s(self, now_s: float) -> float:
        return max(*self.gaps_s, now_s - self.times_s[-1]) if len(self.times_s) == self.times_s.maxlen else math.inf


class _WeavingWatch:
    """Tells a car that weaves from one that follows a winding road."""

    def __init__(self) -> None:
        self._quick = _Swings(_QUICK_SWING, _SWINGS_IN_A_WEAVE)
        self._slow = _Swings(_SLOW_SWING, _SWINGS_IN_A_WEAVE)
        self._sideways = _Swings(_SIDEWAYS_SWING_M, _SIDEWAYS_SWINGS)
        self._knows_offset = False

    def observe(self, time_s: float, steering: float, offset_m: float | None) -> None:
        self._quick.observe(time_s, steering)
        self._slow.observe(time_s, steering)
        self._knows_offset = offset_m is not None
        if offset_m is not None:
            self._sideways.observe(time_s, offset_m)

    def is_weaving(self, now_s: float) -> bool:
        if self._quick.longest_gap_s(now_s) < _QUICK_SWING_S:
            return True
        if self._knows_offset:
            return self._sideways.longest_gap_s(now_s) < _SLOW_SWING_S
        slow = self._slow
        return (
            slow.longest_gap_s(now_s) < _SLOW_SWING_S
            and max(slow.gaps_s) < _MOST_UNEVEN * min(slow.gaps_s)
            and min(slow.gaps_s) > _QUICK_SWING_S
            and max(slow.turning_points) - min(slow.turning_points) < _LARGEST_SLOW_SWING
        )
