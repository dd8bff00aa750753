"""The path that the person drove, rebuilt from the log and calibrated from the images."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from ghostlap.arrays import Flags, Floats
from ghostlap.geometry.camera import CAMERA_OFFSETS_M, Camera
from ghostlap.geometry.car import MPS_PER_MPH, Pose, curvature_per_m
from ghostlap.geometry.views import RoadPlane
from ghostlap.recordings.calibration import road_planes, yaw_scale
from ghostlap.recordings.conduct import rows_to_leave_out
from ghostlap.recordings.data_sets import SIMULATOR
from ghostlap.recordings.recording import Recording

# A shorter piece ends before a bad model could stray from it.
MIN_STRETCH_M = 30.0
MIN_REPLAY_M = 60.0


@dataclass(frozen=True)
class Route:
    """Arrays have one entry for each row of the recording."""

    recording: Recording
    # The fields of `Pose`. The path drifts over a lap, but is good over the few metres that matter.
    poses: Floats
    distance_m: Floats
    # The fields of `RoadPlane`.
    planes: Floats
    # For each log. None where the images did not show it, and 1 is used.
    yaw_scales: tuple[float | None, ...]
    left_out: dict[str, Flags]
    # Rows of ordinary forward driving.
    driving: Flags

    @property
    def stretches(self) -> list[slice]:
        """The unbroken pieces of driving that are long enough to replay."""
        return [rows for rows in self.recording.pieces(self.driving) if self.length_m(rows) >= MIN_STRETCH_M]

    @property
    def left_out_text(self) -> str:
        """Completes "where the person ...". Empty if no row was left out."""
        return ", ".join(f"{reason} ({rows.sum():,} rows)" for reason, rows in self.left_out.items() if rows.any())

    def why_no_replay(self) -> str | None:
        """Completes "It cannot be replayed: ...". None if it can be."""
        if self.recording.data_set != SIMULATOR:
            return f"only the simulator's recordings can be replayed, not {self.recording.data_set.title}."
        if np.isnan(self.recording.speed_mph).all():
            return "the log has no speeds, so the car's path cannot be rebuilt. Use the log that the simulator wrote."
        length_m = sum(map(self.length_m, self.stretches))
        if length_m >= MIN_REPLAY_M:
            return None
        return (
            f"there is too little continuous driving to replay ({length_m:.0f} m in pieces of {MIN_STRETCH_M:.0f} m "
            f"or more; it takes {MIN_REPLAY_M:.0f} m). Record a lap without stopping."
        )

    def length_m(self, rows: slice) -> float:
        return float(self.distance_m[rows.stop - 1] - self.distance_m[rows.start])

    def within(self, rows: Flags) -> Self:
        left_out = {reason: flags & rows for reason, flags in self.left_out.items()}
        return replace(self, driving=self.driving & rows, left_out=left_out)

    def pose(self, row: int) -> Pose:
        return Pose(*self.poses[row].tolist())

    def plane(self, row: int) -> RoadPlane:
        return RoadPlane(*self.planes[row].tolist())

    def yaw_scale(self, row: int) -> float:
        return self.yaw_scales[self.recording.source[row]] or 1.0

    def nearest_camera(self, row: int, offset_m: float) -> Camera:
        cameras = [camera for camera in Camera if self.recording.image_paths[row, camera]]
        return min(cameras, key=lambda camera: abs(offset_m - CAMERA_OFFSETS_M[camera]))


def survey(recording: Recording) -> Route:
    if recording.data_set != SIMULATOR:
        # The geometry is that of the simulator's car and cameras, so no row counts as driving.
        nothing, unknown = np.zeros((len(recording), 4)), (None,) * len(recording.logs)
        return Route(recording, nothing, nothing[:, 0], nothing, unknown, {}, np.zeros(len(recording), bool))
    left_out = rows_to_leave_out(recording)
    driving = ~np.any(list(left_out.values()), axis=0)
    step_s = np.zeros(len(recording))
    for run in recording.runs():
        step_s[run][:-1] = np.diff(recording.time_s[run])
    speed_mps = np.nan_to_num(recording.speed_mph) * MPS_PER_MPH
    step_m = step_s * (speed_mps + np.roll(speed_mps, -1)) / 2
    curvature = curvature_per_m(recording.steering)

    unscaled = _integrate(curvature, step_m, step_s)
    turn_rad = np.diff(unscaled[:, 2], append=0)
    pieces = recording.pieces(driving)
    scales = tuple(
        yaw_scale(recording, [rows for rows in pieces if recording.source[rows.start] == source], turn_rad, step_m)
        for source in range(len(recording.logs))
    )
    scaled = curvature * np.array([scale or 1.0 for scale in scales])[recording.source]
    poses = _integrate(scaled, step_m, step_s)
    return Route(recording, poses, np.cumsum(step_m) - step_m, road_planes(recording), scales, left_out, driving)


def _integrate(curvature_per_m: Floats, step_m: Floats, step_s: Floats) -> Floats:
    pose, poses = Pose(), []
    for step in zip(curvature_per_m.tolist(), step_m.tolist(), step_s.tolist(), strict=True):
        poses.append((pose.x_m, pose.z_m, pose.heading_rad, pose.curvature_per_m))
        pose.roll(*step)
        if step[2] == 0 and len(poses) < len(step_s):
            # The next run starts with the turn of its own steering, not with the last run's.
            pose.curvature_per_m = float(curvature_per_m[len(poses)])
    return np.array(poses)
