"""The simulator's car on a track: its drive, drag, brake and reverse. Tyres never slide here."""

import math

from ghostlap.geometry.car import (
    BRAKE_EQUAL_TO_FULL_THROTTLE,
    CENTRE_AHEAD_OF_REAR_AXLE_M,
    FULL_THROTTLE_MPS2,
    MPS_PER_MPH,
    REVERSE_BELOW_MPH,
    TOP_SPEED_MPH,
    WHEELBASE_M,
    curvature_per_m,
)
from ghostlap.pilot import Command
from ghostlap.sim.track import Track

PHYSICS_STEP_S = 0.02
_DRAG_PER_S = 0.1
_GRAVITY_MPS2 = 9.81
# 150 N·m at each wheel, against 500 going forward.
_FULL_REVERSE_MPS2 = 0.3 * FULL_THROTTLE_MPS2
_TORQUE_BUILD_UP_S = 1.0
_MOST_BRAKING_MPS2 = _GRAVITY_MPS2


class Vehicle:
    def __init__(self, track: Track, along_m: float = 0.0) -> None:
        self.track = track
        # Negative in reverse.
        self.velocity_mps = 0.0
        self._brake = 0.0
        self._torque_share = 0.0
        self.place(along_m, track.theme.lane_offset_m)

    @property
    def speed_mph(self) -> float:
        return abs(self.velocity_mps) / MPS_PER_MPH

    def place(self, along_m: float, offset_m: float, turned_right_rad: float = 0.0) -> None:
        self.pose = self.track.pose(along_m, offset_m)
        self.pose.heading_rad += turned_right_rad
        self.pose.x_m, self.pose.z_m = self.pose.point(ahead_m=-CENTRE_AHEAD_OF_REAR_AXLE_M)
        self.along_m = along_m
        self._locate()

    def advance(self, command: Command, seconds: float) -> None:
        steering, throttle = (min(max(value, -1.0), 1.0) for value in command)
        curvature = float(curvature_per_m(steering))
        steps = math.ceil(seconds / PHYSICS_STEP_S - 1e-9)
        for step in range(1, steps + 1):
            self._accelerate(throttle, seconds / steps)
            self.pose.roll(curvature, self.velocity_mps * seconds / steps * math.cos(self.pitch_rad), seconds / steps)
            if step % 5 == 0 or step == steps:
                self._locate()

    def _accelerate(self, throttle: float, seconds: float) -> None:
        self._torque_share = min(1.0, self._torque_share + seconds / _TORQUE_BUILD_UP_S)
        push_mps2 = max(throttle, 0) * FULL_THROTTLE_MPS2 * self._torque_share
        if self.velocity_mps > REVERSE_BELOW_MPH * MPS_PER_MPH:
            self._brake = max(-throttle, 0)
        elif throttle < 0:
            # Throttle alone leaves the brake as it was at these speeds, which is how it sticks.
            self._brake, push_mps2 = 0.0, throttle * _FULL_REVERSE_MPS2
        drag_mps2 = _DRAG_PER_S * self.velocity_mps + _GRAVITY_MPS2 * math.sin(self.pitch_rad)
        velocity_mps = self.velocity_mps + (push_mps2 - drag_mps2) * seconds
        braking_mps2 = min(self._brake / BRAKE_EQUAL_TO_FULL_THROTTLE * FULL_THROTTLE_MPS2, _MOST_BRAKING_MPS2)
        speed_mps = min(max(abs(velocity_mps) - braking_mps2 * seconds, 0), TOP_SPEED_MPH * MPS_PER_MPH)
        self.velocity_mps = math.copysign(speed_mps, velocity_mps)

    def _locate(self) -> None:
        track = self.track
        self.along_m, self.offset_m = track.locate(*self.pose.point(0, CENTRE_AHEAD_OF_REAR_AXLE_M), self.along_m)
        rear_m, front_m = (
            float(track.point(track.locate(*self.pose.point(0, ahead_m), self.along_m)[0])[1])
            for ahead_m in (0, WHEELBASE_M)
        )
        self.rear_height_m = rear_m
        # Nose-up is positive.
        self.pitch_rad = math.atan2(front_m - rear_m, WHEELBASE_M)
