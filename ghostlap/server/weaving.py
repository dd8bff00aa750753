"""Telling a car that weaves from one that follows a winding road."""

import itertools
import math
from collections import deque

_SWINGS_IN_A_WEAVE = 5
# No road changes direction this often.
_QUICK_SWING, _QUICK_SWING_S = 0.2, 1.2
# A car that steers too late swings more slowly, and as evenly as a pendulum. Larger swings are S-bends.
_SLOW_SWING, _LARGEST_SLOW_SWING, _SLOW_SWING_S = 0.1, 0.7, 4.0
_MOST_UNEVEN = 1.8
# Where the car's place on the road is known, fewer swings are proof.
_SIDEWAYS_SWING_M, _SIDEWAYS_SWINGS = 1.5, 3


class _Swings:
    """A swing is a change of at least `least`, the other way from the last."""

    def __init__(self, least: float, count: int) -> None:
        self._least = least
        self.times_s: deque[float] = deque(maxlen=count)
        self.turning_points: deque[float] = deque(maxlen=count)
        self._extreme, self._direction = 0.0, 1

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


class WeavingWatch:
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
