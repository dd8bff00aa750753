"""Noticing that the car has left the road. The built-in simulator says so. With the real one, it has to be seen."""

import math
import statistics
from collections import deque

import cv2

from ghostlap.arrays import Image
from ghostlap.geometry.car import FULL_THROTTLE_MPS2, MPS_PER_MPH
from ghostlap.recordings.leaving_out import CRASH_MPH, MOVING_MPH, OFF_ROAD_WARMTH, warmth_ahead
from ghostlap.recordings.recording import MAX_FRAME_GAP_S
from ghostlap.server.telemetry import Telemetry

_LOOK_EVERY_S = 0.1
_LOOKS_KEPT = 300
# A rescue may cross a kerb, and is over sooner than this.
_OFF_ROAD_FOR_S = 1.0
# The pilot never brakes harder than full throttle drives.
_BRAKING_MPH_PER_S = FULL_THROTTLE_MPS2 / MPS_PER_MPH


class RoadWatch:
    def __init__(self) -> None:
        self._interventions = math.inf
        self._looked_s, self._speed_mph = -math.inf, 0.0
        self._road_warmths: deque[float] = deque(maxlen=_LOOKS_KEPT)
        self._off_road_s = 0.0

    def has_just_left(self, telemetry: Telemetry, frame: Image, time_s: float) -> bool:
        if telemetry.track:
            before, self._interventions = self._interventions, telemetry.track.interventions
            # A car that has stalled is put back as well.
            return self._interventions > before and telemetry.speed_mph >= MOVING_MPH
        if (elapsed_s := time_s - self._looked_s) < _LOOK_EVERY_S:
            return False
        lost_mph, self._looked_s, self._speed_mph = self._speed_mph - telemetry.speed_mph, time_s, telemetry.speed_mph
        if elapsed_s > MAX_FRAME_GAP_S:
            return False
        was_off_road = self._off_road_s >= _OFF_ROAD_FOR_S
        self._off_road_s = self._off_road_s + elapsed_s if self._looks_off_road(frame) else 0.0
        has_crashed = lost_mph > CRASH_MPH + _BRAKING_MPH_PER_S * elapsed_s
        return not was_off_road and (has_crashed or self._off_road_s >= _OFF_ROAD_FOR_S)

    def _looks_off_road(self, frame: Image) -> bool:
        usual, _ = warmth_ahead(cv2.resize(frame, None, fx=0.25, fy=0.25, interpolation=cv2.INTER_AREA)).tolist()
        if self._road_warmths and usual > statistics.median(self._road_warmths) + OFF_ROAD_WARMTH:
            return True
        self._road_warmths.append(usual)
        return False
