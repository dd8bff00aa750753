"""How far round the track a car is, from its frames and its speed alone.

The first lap is remembered as a row of views. Each new view adds to the evidence for every place that it is like, and
the evidence moves on with the car, as in Smith and Waterman's alignment (1981). So a lap may take another line, and
be a little longer or shorter. Following the best evidence backward tells where the car was at each time.
"""

import math
from collections import deque
from typing import NamedTuple

import cv2
import numpy as np

from ghostlap.arrays import Floats, Image
from ghostlap.geometry.camera import BONNET_ROW
from ghostlap.geometry.car import MPS_PER_MPH, TOP_SPEED_MPH, curvature_per_m
from ghostlap.recordings.recording import STANDING_BELOW_MPH
from ghostlap.road import places

# The road is sampled at this spacing, and the lengths below count those steps.
_STEP_M = places.STEP_M / 2
# A shorter way back to a place is a detour. The simulator's shorter track is 1,130 m round.
_SHORTEST_LAP_STEPS = 400
_LONGEST_LAP_STEPS = 5000
# The road just behind the car looks like the road here.
_NEAREST_STEPS = 30
_TRACED_STEPS = 250
# A place is much surer once the road after it has been seen too.
_HINDSIGHT_STEPS = 15
# Where the car went in a longer silence is not known.
LONGEST_SILENCE_S = 1.5
# A car changes between forward and reverse only through a crawl.
_CRAWL_MPH = 6.0
_DIRECTION_EVERY_M = 0.5

# The road itself looks alike everywhere, and changes with the car's line. The rows above it are kept.
_SCENERY_ROWS = 80
_SCENERY_SIZE_PX = (40, 10)
# The car may point another way than last time. A column is about 3 degrees.
_FIRST_COLUMNS = (4, 0, 2, 6, 8)
_VIEW_COLUMNS = 32
# What stays the same over this many steps, such as the sky, tells no two places apart.
_USUAL_STEPS = 10

# Evidence is counted in standard deviations of a view's likeness to all places. These were fitted to four drives of
# the reference tracks. There, and on eight people's real laps, no wrong place got more than 33.
_CHANCE = 1.3
_SLIP_COST = 3.0
_SURE = 60.0
_SUREST = 75.0
# From one step to the next, the car has passed so many of the remembered places.
_MOVES = np.array([1, 0, 2])


class Passage(NamedTuple):
    """The car was that many laps past the start line at that time."""

    laps: float
    time_s: float
    # False if its way from the last passage was not seen.
    is_joined: bool = True


class _Step(NamedTuple):
    time_s: float
    curvature_per_m: float
    is_joined: bool


class LapFinder:
    """The line is where the car first moves. It is recognised some 50 m after the car has passed it again."""

    def __init__(self) -> None:
        self._odometer = _Odometer()
        self._lap: list[_Step] = []
        self._views: Floats = np.zeros(0)
        self._is_closed = False
        self._usual: Floats | None = None
        self._evidence: Floats = np.zeros(0)
        # The steps that have no place yet, each with the best move into every place.
        self._unplaced: deque[tuple[_Step, np.ndarray]] = deque(maxlen=_TRACED_STEPS)
        self._laps = 0.0
        # The farthest that the car can have gone since its last known place, or unseen in the first lap.
        self._lost_m = 0.0

    def observe(self, frame: Image, speed_mph: float, steering: float, time_s: float) -> list[Passage]:
        """Returns the passages that have become known with this frame."""
        odometer = self._odometer
        silence_s = odometer.advance(frame, speed_mph, time_s)
        curvature = float(curvature_per_m(steering))
        if len(self._lap) <= 1 and (not self._lap or silence_s or speed_mph < STANDING_BELOW_MPH):
            odometer.restart()
            self._lap.clear()
            self._forget_the_way()
            self._usual = None
            self._remember(_Step(time_s, curvature, True), self._views_of(frame)[0])
            return [Passage(0.0, time_s)]
        passages = []
        if silence_s:
            passages += self.finish()
            self._forget_the_way()
            self._lost_m += silence_s * TOP_SPEED_MPH * MPS_PER_MPH
        for step_s, is_joined in odometer.new_steps():
            if not self.is_lost:
                passages += self._take(_Step(step_s, curvature, is_joined), self._views_of(frame))
        return passages

    def finish(self) -> list[Passage]:
        """The passages that were waiting for hindsight."""
        return self._place(self._trace(), 0) if self._is_closed and self._is_sure else []

    @property
    def is_lost(self) -> bool:
        """For good: the car may have gone either way round since its last known place, or has never come back."""
        lap_steps = len(self._lap) if self._is_closed else _SHORTEST_LAP_STEPS
        return self._lost_m > _STEP_M * lap_steps / 2 or len(self._lap) == _LONGEST_LAP_STEPS

    @property
    def _is_sure(self) -> bool:
        return bool(self._evidence.max(initial=0) >= _SURE)

    def _views_of(self, frame: Image) -> Floats:
        """The edges in the scenery, for each way that the car may point. The first is straight ahead."""
        small = cv2.resize(frame[:_SCENERY_ROWS], _SCENERY_SIZE_PX, interpolation=cv2.INTER_AREA)
        log = np.log(small.astype(np.float32) + 12)
        edges = log - cv2.blur(log, (7, 5))
        pairs = edges[:, :-1] + edges[:, 1:]
        views = np.array([pairs[:, first : first + _VIEW_COLUMNS : 2].ravel() for first in _FIRST_COLUMNS])
        usual = views if self._usual is None else self._usual
        self._usual = usual + (views - usual) / _USUAL_STEPS
        # The root keeps one sharp edge, such as a post's, from outweighing the rest.
        changes = np.sign(views - usual) * np.sqrt(np.abs(views - usual))
        return changes / (np.linalg.norm(changes, axis=1, keepdims=True) + 1e-6)

    def _take(self, step: _Step, views: Floats) -> list[Passage]:
        if self._is_closed:
            self._lost_m += _STEP_M
        else:
            self._remember(step, views[0])
        self._unplaced.append((step, self._weigh(views)))
        if not self._is_sure:
            return []
        return self._place(self._trace(), _HINDSIGHT_STEPS) if self._is_closed else self._close()

    def _remember(self, step: _Step, view: Floats) -> None:
        if not len(self._views):
            # The system gives memory only to the rows that are written.
            self._views = np.empty((_LONGEST_LAP_STEPS, len(view)), np.float32)
        self._views[len(self._lap)] = view
        self._lap.append(step)
        self._evidence = np.append(self._evidence, 0)

    def _weigh(self, views: Floats) -> np.ndarray:
        """Move the evidence on by a step, and add this view's. Returns the best move into each place."""
        likeness = (self._views[: len(self._lap)] @ views.T).max(axis=1)
        gain = (likeness - likeness.mean()) / (likeness.std() + 1e-6) - _CHANCE
        ways = np.array([np.roll(self._evidence, move) - _SLIP_COST * abs(move - 1) for move in _MOVES])
        evidence = ways.max(axis=0) + gain
        if not self._is_closed:
            evidence[-_NEAREST_STEPS:] = 0
        # Without a ceiling, a car that has lost its way would be believed for as long as it had kept it.
        self._evidence = np.maximum(evidence - max(evidence.max() - _SUREST, 0), 0)
        return _MOVES[ways.argmax(axis=0)].astype(np.int8)

    def _trace(self) -> list[int]:
        """The places of the newest unplaced steps, oldest first."""
        place = int(self._evidence.argmax())
        path = []
        for _, moves in reversed(self._unplaced):
            path.append(place)
            if self._is_closed:
                place = (place - int(moves[place])) % len(self._lap)
            elif place == 0 or place >= len(moves) or not self._lap[place].is_joined:
                break
            else:
                # At the first places it was not yet known what is usual, so the distance is surer than their views.
                place -= int(moves[place]) if place > _USUAL_STEPS else 1
        return path[::-1]

    def _close(self) -> list[Passage]:
        """The car is on road that it has driven before. The line is the first place of that."""
        path = self._trace()
        line, again = path[0], len(self._lap) - len(path)
        lap = self._lap[line:again]
        if len(lap) < _SHORTEST_LAP_STEPS <= len(lap) + self._lost_m / _STEP_M:
            # With the part that was not seen, it may have been a lap or a detour.
            self._lost_m = math.inf
            return []
        if len(lap) < _SHORTEST_LAP_STEPS or _is_there_and_back(lap):
            del self._lap[path[-1] + 1 :]
            self._forget_the_way()
            return []
        since = self._lap[again:]
        passages = [Passage(place / len(lap), step.time_s, step.is_joined) for place, step in enumerate(lap)]
        passages += [
            Passage(1 + (place - line) / len(lap), step.time_s) for place, step in zip(path, since, strict=True)
        ]
        self._is_closed = True
        self._lap = lap
        self._views = self._views[line:again].copy()
        self._evidence = self._evidence[line:again]
        self._unplaced.clear()
        self._laps = passages[-1].laps
        self._lost_m = 0.0
        return passages

    def _place(self, path: list[int], waiting: int) -> list[Passage]:
        """All but the newest `waiting` steps get their places."""
        passages = []
        for place in path[: max(len(path) - waiting, 0)]:
            step, _ = self._unplaced.popleft()
            unseen_m = self._lost_m - _STEP_M * (len(self._unplaced) + 1)
            self._laps += math.remainder(place / len(self._lap) - self._laps, 1)
            passages.append(Passage(self._laps, step.time_s, is_joined=unseen_m < _STEP_M))
            self._lost_m = _STEP_M * len(self._unplaced)
        return passages

    def _forget_the_way(self) -> None:
        self._evidence = np.zeros(len(self._lap))
        self._unplaced.clear()


def _is_there_and_back(lap: list[_Step]) -> bool:
    curvatures = np.array([step.curvature_per_m for step in lap])
    return places.is_there_and_back((curvatures[:-1:2] + curvatures[1::2]) / 2)


class _Odometer:
    """Counts the steps of new road. The simulator's speed has no sign, so the frames tell forward from reverse."""

    def __init__(self) -> None:
        self._time_s = -math.inf
        self._speed_mph = 0.0
        self._direction = 1
        self._grey: Image | None = None
        self._since_grey_m = 0.0
        self.restart()

    def restart(self) -> None:
        self._past_step_m = 0.0
        self._pace_mps = 0.0
        self._is_joined = True

    def advance(self, frame: Image, speed_mph: float, time_s: float) -> float:
        """Returns the time since the last frame if that is too long to bridge, and otherwise 0."""
        elapsed_s = time_s - self._time_s
        self._pace_mps = (self._speed_mph + speed_mph) / 2 * MPS_PER_MPH
        self._time_s = time_s
        self._speed_mph = speed_mph
        if elapsed_s > LONGEST_SILENCE_S:
            self._is_joined = False
            self._grey = _grey(frame)
            self._since_grey_m = 0.0
            return elapsed_s
        self._follow_direction(frame, self._pace_mps * elapsed_s)
        self._past_step_m += self._direction * self._pace_mps * elapsed_s
        return 0.0

    def new_steps(self) -> list[tuple[float, bool]]:
        """When each was reached, and whether the way to it was seen."""
        steps = []
        while self._past_step_m >= _STEP_M:
            self._past_step_m -= _STEP_M
            steps.append((self._time_s - self._past_step_m / self._pace_mps, self._is_joined))
            self._is_joined = True
        return steps

    def _follow_direction(self, frame: Image, moved_m: float) -> None:
        self._since_grey_m += moved_m
        if self._grey is not None and self._since_grey_m >= _DIRECTION_EVERY_M:
            self._direction = 1 if _spreads_out(self._grey, _grey(frame)) else -1
            self._grey = None
        if self._grey is None and (self._speed_mph < _CRAWL_MPH or self._direction < 0):
            self._grey = _grey(frame)
            self._since_grey_m = 0.0


def _grey(frame: Image) -> Image:
    grey = cv2.cvtColor(frame[:BONNET_ROW], cv2.COLOR_RGB2GRAY)
    return np.asarray(cv2.resize(grey, None, fx=0.2, fy=0.2, interpolation=cv2.INTER_AREA))


def _spreads_out(before: Image, after: Image) -> bool:
    """Going forward, the two sides of the picture move apart. A turn moves both the same way."""
    rightward_px = cv2.calcOpticalFlowFarneback(
        before, after, np.zeros((*after.shape, 2), np.float32), 0.5, 2, 9, 2, 5, 1.1, 0
    )[..., 0]
    left, right = np.array_split(rightward_px, 2, axis=1)
    return bool(right.mean() >= left.mean())
