"""What a network can be shown of one step. Training and driving make it with this same code."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import cv2
import numpy as np

from ghostlap.arrays import Floats, Image
from ghostlap.geometry.car import MPS_PER_MPH, TOP_SPEED_MPH
from ghostlap.recordings.recording import STATE_SIZE
from ghostlap.samples.preprocessing import Preprocessing

# A flow of this share of the picture's width in one interval is shown at full brightness.
_BRIGHTEST_FLOW = 0.06
# Oldest first.
_FLOW_WEIGHTS = np.array([1, 2, 3], np.float32) / 6
_DIFFERENCE_PER_LEVEL = 1 / 32


@dataclass
class Moment:
    time_s: float
    # Cropped and resized RGB.
    picture: Image
    state: Floats
    # From the moment before. It is kept, so that it is computed once.
    flow: Image | None = None

    @cached_property
    def grey(self) -> Image:
        return cv2.cvtColor(self.picture, cv2.COLOR_RGB2GRAY)


def flow_picture(before: Image, now: Image, scale: float = 1.0) -> Image:
    """Dense optical flow between grey pictures, with its direction as hue and its size as value, in RGB."""
    flow = cv2.calcOpticalFlowFarneback(before, now, np.zeros((*now.shape, 2), np.float32), 0.5, 2, 9, 2, 5, 1.1, 0)
    size_px, angle_deg = cv2.cartToPolar(flow[..., 0], flow[..., 1], angleInDegrees=True)
    value = np.minimum(size_px * np.float32(scale / (_BRIGHTEST_FLOW * now.shape[1])), 1)
    return cv2.convertScaleAbs(
        cv2.cvtColor(cv2.merge([angle_deg, np.ones_like(value), value]), cv2.COLOR_HSV2RGB), alpha=255
    )


def _per_interval(before: Moment, now: Moment, interval_s: float) -> float:
    """Frames seldom come exactly an interval apart, and their motion is scaled as if they had."""
    apart_s = now.time_s - before.time_s
    return interval_s / apart_s if apart_s > 0 else 0.0


def _flow_to(before: Moment, now: Moment, interval_s: float) -> Image:
    if now.flow is None:
        now.flow = flow_picture(before.grey, now.grey, _per_interval(before, now, interval_s))
    return now.flow


def _picture(moments: Sequence[Moment], preprocessing: Preprocessing, _: float) -> Floats:
    return preprocessing.to_channels(moments[-1].picture)


def _clip(moments: Sequence[Moment], preprocessing: Preprocessing, _: float) -> Floats:
    return np.stack([preprocessing.to_channels(moment.picture) for moment in moments])


def _flow(moments: Sequence[Moment], preprocessing: Preprocessing, interval_s: float) -> Floats:
    return preprocessing.to_channels(_flow_to(moments[0], moments[1], interval_s))


def _mean_flow(moments: Sequence[Moment], preprocessing: Preprocessing, interval_s: float) -> Floats:
    flows = [_flow_to(before, now, interval_s) for before, now in pairwise(moments)]
    return preprocessing.to_channels(np.tensordot(_FLOW_WEIGHTS, flows, 1))


def _differences(moments: Sequence[Moment], _: Preprocessing, interval_s: float) -> Floats:
    changes = [
        (now.grey.astype(np.float32) - before.grey) * _DIFFERENCE_PER_LEVEL * _per_interval(before, now, interval_s)
        for before, now in pairwise(moments)
    ]
    return np.stack(changes, axis=2).astype(np.float32)


def _speed(moments: Sequence[Moment], *_: object) -> Floats:
    """As a share of the car's top speed."""
    return moments[-1].state[:1] / (TOP_SPEED_MPH * MPS_PER_MPH)


class Stream(NamedTuple):
    words: str
    # How many earlier moments it needs.
    lags: int
    # From a picture's shape.
    shape: Callable[[tuple[int, int, int]], tuple[int, ...]]
    make: Callable[[Sequence[Moment], Preprocessing, float], Floats]
    # The others tell of the car's motion.
    is_picture: bool = True


STREAMS = {
    "picture": Stream("picture", 0, lambda picture: picture, _picture),
    "clip": Stream("3-frame clip", 2, lambda picture: (3, *picture), _clip),
    "flow": Stream("flow", 1, lambda picture: picture, _flow),
    "mean_flow": Stream("mean of 3 flows", len(_FLOW_WEIGHTS), lambda picture: picture, _mean_flow),
    "differences": Stream("2 frame differences", 2, lambda picture: (*picture[:2], 2), _differences),
    "state": Stream(f"{STATE_SIZE} features", 0, lambda _: (STATE_SIZE,), lambda moments, *_: moments[-1].state, False),
    "speed": Stream("speed", 0, lambda _: (1,), _speed, False),
}


def stream_input(name: str, moments: Sequence[Moment], preprocessing: Preprocessing, interval_s: float) -> Floats:
    """For the last of the moments, which are an interval apart, oldest first."""
    stream = STREAMS[name]
    return stream.make(moments[-1 - stream.lags :], preprocessing, interval_s)
