"""The simulator's car, with figures that were fitted to real laps (docs/simulator.md)."""

import math

from ghostlap.geometry.car import (
    BRAKE_EQUAL_TO_FULL_THROTTLE,
    CENTRE_AHEAD_OF_REAR_AXLE_M,
    DRAG_PER_S,
    FULL_THROTTLE_MPS2,
    HALF_BODY_M,
    HALF_TRACK_M,
    MPS_PER_MPH,
    REVERSE_BELOW_MPH,
    TURN_SHARE,
    WHEELBASE_M,
    Pose,
    curvature_per_m,
    made_share,
)
from ghostlap.pilot import Command
from ghostlap.sim.track import Track

PHYSICS_STEP_S = 0.02
_GRAVITY_MPS2 = 9.81
# 150 N·m at each wheel, against 500 going forward.
_FULL_REVERSE_MPS2 = 0.3 * FULL_THROTTLE_MPS2
_MOST_BRAKING_MPS2 = 9.0
# The simulator limits the speed before each step and not after, so the car does a little over its 30 mph.
_FASTEST_MPS = 13.49
# The turn follows the wheel later at speed: by the speed over this.
_TURN_LAG_MPS2 = 120.0
# The tyres creep outward in a bend, so the point that moves straight ahead lies the speed squared over this ahead of
# the rear axle.
_CREEP_MPS2 = 235.0


class Drivetrain:
    """From the pedal to the speed: drive, drag, slope, brake and reverse."""

    def __init__(self, velocity_mps: float = 0.0) -> None:
        # Negative in reverse.
        self.velocity_mps = velocity_mps
        self._brake = 0.0

    @property
    def speed_mph(self) -> float:
        return abs(self.velocity_mps) / MPS_PER_MPH

    def advance(self, throttle: float, seconds: float, pitch_rad: float = 0.0) -> None:
        """Nose-up is a positive pitch."""
        for step_s in _physics_steps(seconds):
            self._step(min(max(throttle, -1.0), 1.0), step_s, pitch_rad)

    def free_brake(self) -> None:
        self._brake = 0.0

    def _step(self, throttle: float, seconds: float, pitch_rad: float) -> None:
        push_mps2 = max(throttle, 0) * FULL_THROTTLE_MPS2
        if self.velocity_mps > REVERSE_BELOW_MPH * MPS_PER_MPH:
            self._brake = max(-throttle, 0)
        elif throttle < 0:
            # Throttle alone leaves the brake as it was at these speeds, which is how it sticks.
            self._brake = 0.0
            push_mps2 = throttle * _FULL_REVERSE_MPS2
        drag_mps2 = DRAG_PER_S * self.velocity_mps + _GRAVITY_MPS2 * math.sin(pitch_rad)
        velocity_mps = self.velocity_mps + (push_mps2 - drag_mps2) * seconds
        braking_mps2 = min(self._brake / BRAKE_EQUAL_TO_FULL_THROTTLE * FULL_THROTTLE_MPS2, _MOST_BRAKING_MPS2)
        speed_mps = min(max(abs(velocity_mps) - braking_mps2 * seconds, 0), _FASTEST_MPS)
        self.velocity_mps = math.copysign(speed_mps, velocity_mps)


def steer(pose: Pose, steering: float, velocity_mps: float, seconds: float, pitch_rad: float = 0.0) -> None:
    """Move `pose` as the real car moves. `Pose.roll` is the ideal bicycle, which turns sooner and more tightly."""
    steering = min(max(steering, -1.0), 1.0)
    asked_per_m = TURN_SHARE * float(curvature_per_m(steering)) * made_share(steering, velocity_mps)
    lag_s = max(abs(velocity_mps) / _TURN_LAG_MPS2, 1e-3)
    centre_ahead_of_pivot_m = CENTRE_AHEAD_OF_REAR_AXLE_M - velocity_mps**2 / _CREEP_MPS2
    x_m, z_m = pose.point(ahead_m=CENTRE_AHEAD_OF_REAR_AXLE_M)
    for step_s in _physics_steps(seconds):
        pose.curvature_per_m -= (asked_per_m - pose.curvature_per_m) * math.expm1(-step_s / lag_s)
        pose.heading_rad += pose.curvature_per_m * velocity_mps * step_s
        course_rad = pose.heading_rad + math.atan(centre_ahead_of_pivot_m * pose.curvature_per_m)
        level_m = velocity_mps * step_s * math.cos(pitch_rad)
        x_m, z_m = x_m + level_m * math.sin(course_rad), z_m + level_m * math.cos(course_rad)
    pose.x_m, pose.z_m = Pose(x_m, z_m, pose.heading_rad).point(ahead_m=-CENTRE_AHEAD_OF_REAR_AXLE_M)


def _physics_steps(seconds: float) -> list[float]:
    count = math.ceil(seconds / PHYSICS_STEP_S - 1e-9)
    return [seconds / count for _ in range(count)]


class Vehicle:
    """The car on a track. `along_m` and `offset_m` are those of its centre, and `pose` is its rear axle."""

    def __init__(self, track: Track, along_m: float = 0.0) -> None:
        self.track = track
        self.drivetrain = Drivetrain()
        self.place(along_m, track.theme.lane_offset_m)

    @property
    def velocity_mps(self) -> float:
        return self.drivetrain.velocity_mps

    @velocity_mps.setter
    def velocity_mps(self, velocity_mps: float) -> None:
        self.drivetrain.velocity_mps = velocity_mps

    @property
    def speed_mph(self) -> float:
        return self.drivetrain.speed_mph

    @property
    def centre(self) -> tuple[float, float]:
        """Its x and z."""
        return self.pose.point(ahead_m=CENTRE_AHEAD_OF_REAR_AXLE_M)

    @property
    def half_width_m(self) -> float:
        """Of the road here."""
        return float(self.track.half_width_m[self.track.index(self.along_m)])

    @property
    def is_off_road(self) -> bool:
        """Whether its centre has left the road. Kerbs and dirt are not road."""
        return abs(self.offset_m) > self.half_width_m

    @property
    def has_wheel_off_road(self) -> bool:
        return abs(self.offset_m) + HALF_TRACK_M > self.half_width_m

    @property
    def is_in_lane(self) -> bool:
        """Whether all of it is in the right-hand lane. A road with no lanes only asks for every wheel on it."""
        if not self.track.theme.lane_offset_m:
            return not self.has_wheel_off_road
        return HALF_BODY_M <= self.offset_m <= self.half_width_m - HALF_BODY_M

    def place(self, along_m: float, offset_m: float, turned_right_rad: float = 0.0) -> None:
        self.pose = self.track.pose(along_m, offset_m)
        self.pose.heading_rad += turned_right_rad
        self.pose.x_m, self.pose.z_m = self.pose.point(ahead_m=-CENTRE_AHEAD_OF_REAR_AXLE_M)
        self.along_m = along_m
        self._locate()

    def advance(self, command: Command, seconds: float) -> None:
        steps_s = _physics_steps(seconds)
        for number, step_s in enumerate(steps_s, 1):
            self.drivetrain.advance(command.throttle, step_s, self.pitch_rad)
            steer(self.pose, command.steering, self.velocity_mps, step_s, self.pitch_rad)
            if number % 5 == 0 or number == len(steps_s):
                self._locate()

    def _locate(self) -> None:
        track = self.track
        self.along_m, self.offset_m = track.locate(*self.centre, self.along_m)
        rear_m, front_m = (
            float(track.point(track.locate(*self.pose.point(0, ahead_m), self.along_m)[0])[1])
            for ahead_m in (0, WHEELBASE_M)
        )
        self.rear_height_m = rear_m
        # Nose-up is positive.
        self.pitch_rad = math.atan2(front_m - rear_m, WHEELBASE_M)
