"""Labels from where the person went next, and not from what their hands were doing."""

from dataclasses import dataclass

import numpy as np

from ghostlap.arrays import Flags, Floats, Indices
from ghostlap.geometry.camera import AHEAD_OF_REAR_AXLE_M
from ghostlap.geometry.car import MPS_PER_MPH, TURN_SHARE, curvature_per_m, pursuit_curvature, relative_to, steering_for
from ghostlap.geometry.signals import smoothed
from ghostlap.pilot.speed import FORESIGHT_M, bend_speed_mph, bends_ahead
from ghostlap.road.survey import Survey

_BEND_SMOOTHING_M = 3.0
# Looking far evens out key presses, and keeps a fast car from weaving. In a tight bend it would cut the corner.
# Fitted on the built-in jungle, with noisy steering that came 0.1 s late.
_LOOK_AHEAD_S = 0.9
_LOOK_AHEAD_RANGE_M = (6.0, 12.0)


@dataclass(frozen=True)
class LookAhead:
    """Arrays have one entry a row."""

    # The point to aim for, from the recorded rear axle.
    right_m: Floats
    ahead_m: Floats
    # How far along the road that point is.
    distance_m: Floats
    # Whether it lies past the end of the drive, where the road can only be guessed.
    is_guessed: Flags
    # The steering of a bend that must be taken at the speed that is safe here, given what is coming.
    bend_ahead: Floats
    yaw_scale: Floats

    def steering(self, rows: Indices, offset_m: Floats, heading_rad: Floats) -> Floats:
        """Pure pursuit, for a camera at that offset and heading."""
        axle_m = offset_m - AHEAD_OF_REAR_AXLE_M * np.sin(heading_rad)
        target = relative_to(self.right_m[rows] - axle_m, self.ahead_m[rows], heading_rad)
        return steering_for(pursuit_curvature(*target) / self.yaw_scale[rows])


def look_ahead_for(bend_ahead: Floats) -> Floats:
    """How far ahead of the rear axle to aim, in metres, at the speed that is planned for that bend."""
    return np.asarray(np.clip(_LOOK_AHEAD_S * bend_speed_mph(bend_ahead) * MPS_PER_MPH, *_LOOK_AHEAD_RANGE_M))


def look_ahead(survey: Survey, line_m: Floats, given_m: float | None = None) -> LookAhead:
    """Aim along a line which lies `line_m` to the right of the car. `given_m` is the user's choice of how far."""
    right_m, bend_ahead = np.zeros((2, len(line_m)))
    distance_m, ahead_m = np.full((2, len(line_m)), given_m or _LOOK_AHEAD_RANGE_M[1], float)
    is_guessed = np.zeros(len(line_m), bool)
    for run in survey.forward_runs:
        along_m, x_m, z_m, curvature = _path_by_the_metre(survey, run, line_m)
        here_m, (car_x_m, car_z_m, heading_rad, _) = survey.distance_m[run], survey.poses[run].T
        bend_ahead[run] = np.interp(here_m, along_m[:-FORESIGHT_M], bends_ahead(steering_for(curvature / TURN_SHARE)))
        distance_m[run] = given_m or look_ahead_for(bend_ahead[run])
        is_guessed[run] = here_m + distance_m[run] > here_m[-1]
        aim_x_m, aim_z_m = (np.interp(here_m + distance_m[run], along_m, axis) for axis in (x_m, z_m))
        right_m[run], ahead_m[run] = relative_to(aim_x_m - car_x_m, aim_z_m - car_z_m, heading_rad)
    yaw_scale = np.array([scale or 1.0 for scale in survey.yaw_scales])[survey.recording.source]
    return LookAhead(right_m, ahead_m, distance_m, is_guessed, bend_ahead, yaw_scale)


def _path_by_the_metre(survey: Survey, run: slice, line_m: Floats) -> tuple[Floats, Floats, Floats, Floats]:
    """Distance, x, z and smoothed curvature. The path goes on past the run's end, turning as it last did."""
    recorded_m = survey.distance_m[run]
    along_m = np.arange(recorded_m[0], recorded_m[-1] + 1e-6)
    x_m, z_m, heading_rad = (np.interp(along_m, recorded_m, survey.poses[run, axis]) for axis in range(3))
    # From the steering, because the turn lags the wheel, and a short takeover may end before it has caught up.
    asked_per_m = curvature_per_m(survey.recording.steering[run]) * survey.yaw_scale(run.start)
    right_m = np.interp(along_m, recorded_m, line_m[run])
    x_m, z_m = x_m + right_m * np.cos(heading_rad), z_m - right_m * np.sin(heading_rad)
    aside_rad = np.arctan(np.diff(right_m, prepend=right_m[0]))
    heading_rad, own_per_m = heading_rad + aside_rad, np.diff(aside_rad, append=aside_rad[-1])
    curvature = smoothed(np.interp(along_m, recorded_m, asked_per_m) + own_per_m, _BEND_SMOOTHING_M)
    beyond = np.arange(1, FORESIGHT_M + 1)
    heading_beyond = heading_rad[-1] + curvature[-1] * (beyond - 0.5)
    return (
        np.concatenate([along_m, along_m[-1] + beyond]),
        np.concatenate([x_m, x_m[-1] + np.cumsum(np.sin(heading_beyond))]),
        np.concatenate([z_m, z_m[-1] + np.cumsum(np.cos(heading_beyond))]),
        np.pad(curvature, (0, len(beyond)), mode="edge"),
    )
