"""A model with a window, live: each frame is encoded once, and its features are kept for the windows that follow."""

from bisect import bisect_left
from collections.abc import Callable

import numpy as np

from ghostlap.arrays import Floats, Image
from ghostlap.networks.litert import HEAD
from ghostlap.recordings.recording import MAX_FRAME_GAP_S
from ghostlap.samples.preprocessing import Preprocessing
from ghostlap.samples.streams import Moment, stream_input
from ghostlap.samples.windows import Window

# Frames that come faster are answered, but not kept. This bounds the memory.
_MOST_KEPT_PER_INTERVAL = 64


class History:
    """One car's recent past. Windows are spaced in time as in training, whatever the rate of the frames."""

    def __init__(self, run: Callable[[str, np.ndarray], Floats], window: Window, preprocessing: Preprocessing) -> None:
        self._run = run
        self._window = window
        self._preprocessing = preprocessing
        self._reach_s = max(window.steps - 1, window.lags) * window.interval_s
        self._times_s: list[float] = []
        self._past: list[tuple[Moment, Floats]] = []

    def step(self, frame: Image, time_s: float, state: Floats) -> Floats:
        """The window's outputs, followed by the attention of a network that has any."""
        window = self._window
        times_s = self._times_s
        if times_s and not 0 <= time_s - times_s[-1] <= MAX_FRAME_GAP_S:
            del times_s[:], self._past[:]
        now = Moment(time_s, self._preprocessing.crop_and_resize(frame), state)
        # Until there is a past, the oldest frame stands in for it, as it does in training.
        lagging = [moment for moment, _ in self._earlier(time_s, window.lags, distinct=True)] or [now] * window.lags
        moments = [*lagging, now]
        encoded = [
            self._run(name, stream_input(name, moments, self._preprocessing, window.interval_s))
            for name in window.streams
        ]
        features = encoded[0] if len(encoded) == 1 else np.concatenate(encoded)
        before = [kept for _, kept in self._earlier(time_s, window.steps - 1)] or [features] * (window.steps - 1)
        if not times_s or time_s - times_s[-1] > window.interval_s / _MOST_KEPT_PER_INTERVAL:
            times_s.append(time_s)
            self._past.append((now, features))
            too_old = max(0, min(bisect_left(times_s, time_s - self._reach_s) - 1, len(times_s) - window.lags))
            del times_s[:too_old], self._past[:too_old]
        return self._run(HEAD, np.array([*before, features]))

    def _earlier(self, time_s: float, count: int, distinct: bool = False) -> list[tuple[Moment, Floats]]:
        """What is nearest to each of that many intervals ago, oldest first. Nothing, if there is no past.

        Motion needs `distinct` frames, even when they come more slowly than in training.
        """
        times_s = self._times_s
        if not times_s:
            return []
        earlier: list[tuple[Moment, Floats]] = []
        place = len(times_s)
        for back in range(1, count + 1):
            wanted_s = time_s - back * self._window.interval_s
            nearest = min(bisect_left(times_s, wanted_s), len(times_s) - 1)
            if nearest > 0 and wanted_s - times_s[nearest - 1] < times_s[nearest] - wanted_s:
                nearest -= 1
            place = max(0, min(nearest, place - 1 if distinct else place))
            earlier.insert(0, self._past[place])
        return earlier
