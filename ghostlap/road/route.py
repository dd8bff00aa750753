"""The path that the person drove, rebuilt from the log."""

import logging
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from ghostlap.arrays import Flags, Floats, Indices
from ghostlap.geometry.camera import AHEAD_OF_REAR_AXLE_M, CAMERA_OFFSETS_M, FOCAL_LENGTH_PX
from ghostlap.geometry.car import MPS_PER_MPH, Pose, curvature_per_m, relative_to
from ghostlap.geometry.views import RoadPlane, Viewpoint
from ghostlap.recordings.data_sets import SIMULATOR
from ghostlap.recordings.leaving_out import rows_to_leave_out
from ghostlap.recordings.recording import Recording, RowFlag
from ghostlap.road.calibration import check_turns

# A shorter piece ends before a bad model could stray from it.
MIN_STRETCH_M = 30.0
_EARLIER_M = 4.0
MIN_REPLAY_M = 60.0
# These complete "where the person ...".
CONTRADICTED = "did not steer as the log says"
SPARE = "drove road that an earlier and a later lap also show"
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Route:
    """Arrays have one entry for each row of the recording."""

    recording: Recording
    # The fields of `Pose`. The path drifts over a lap, but is good over the few metres that matter.
    poses: Floats
    distance_m: Floats
    # The fields of `RoadPlane`.
    planes: Floats
    # For each recording. None where the images did not confirm its path, and 1 is used.
    yaw_scales: tuple[float | None, ...]
    left_out: dict[str, Flags]
    # Rows of ordinary forward driving.
    driving: Flags
    # For each recording whose images contradict its log, a sentence that says so.
    doubts: tuple[str, ...]

    @property
    def stretches(self) -> list[slice]:
        """The unbroken pieces of driving that are long enough to replay."""
        return [rows for rows in self.recording.pieces(self.driving) if self.length_m(rows) >= MIN_STRETCH_M]

    @cached_property
    def driven_m(self) -> Floats:
        """The metres of ordinary driving that led to each row."""
        return np.diff(self.distance_m, prepend=0) * self.driving

    @property
    def left_out_text(self) -> str:
        """Completes "where the person ...". Empty if no row was left out."""
        return ", ".join(f"{reason} ({rows.sum():,} rows)" for reason, rows in self.left_out.items() if rows.any())

    def without(self, rows: Flags, reason: str) -> Self:
        left_out = {other: flags & ~rows for other, flags in self.left_out.items()}
        return replace(self, driving=self.driving & ~rows, left_out=left_out | {reason: rows}) if rows.any() else self

    def why_no_replay(self) -> str | None:
        """Completes "It cannot be replayed: ...". None if it can be."""
        if self.recording.data_set != SIMULATOR:
            return f"only the simulator's recordings can be replayed, not {self.recording.data_set.title}."
        if np.isnan(self.recording.speed_mph).all():
            return "the log has no speeds, so the car's path cannot be rebuilt. Use the log that the simulator wrote."
        length_m = sum(map(self.length_m, self.stretches))
        if length_m >= MIN_REPLAY_M:
            return None
        if self.doubts:
            return self.doubts[0]
        if self.recording.flagged(RowFlag.UNCONNECTED).mean() > 0.5:
            return (
                "the rows are not a continuous drive: they seem to have been sorted, deleted or mixed. "
                "Use the log as the simulator wrote it."
            )
        return (
            f"there is too little continuous driving to replay ({length_m:.0f} m in pieces of {MIN_STRETCH_M:.0f} m "
            f"or more; it takes {MIN_REPLAY_M:.0f} m). Record a lap without stopping."
        )

    def length_m(self, rows: slice) -> float:
        return float(self.distance_m[rows.stop - 1] - self.distance_m[rows.start])

    def each_metre(self, rows: slice) -> Floats:
        return np.arange(self.distance_m[rows.start], self.distance_m[rows.stop - 1])

    def slant_rad(self, right_m: Floats) -> Floats:
        """How far a line that lies so far to the right of the car points to the right of it."""
        slant_rad = np.zeros(len(right_m))
        for rows in self.stretches:
            slant_rad[rows] = np.arctan(
                np.gradient(right_m[rows]) / np.maximum(np.gradient(self.distance_m[rows]), 0.05)
            )
        return slant_rad

    def from_earlier(self, row: int, viewpoint: Viewpoint) -> tuple[int, Viewpoint] | None:
        """A row from a little way back, which shows more to each side, and the same viewpoint as measured from it."""
        earlier = int(np.searchsorted(self.distance_m, self.distance_m[row] - _EARLIER_M))
        if not (self._run_starts[row] <= earlier < row and self.driving[earlier]):
            return None
        now, then = self.pose(row), self.pose(earlier)
        step_m = np.subtract(now.point(viewpoint.offset_m, AHEAD_OF_REAR_AXLE_M), then.point(0, AHEAD_OF_REAR_AXLE_M))
        right_m, ahead_m = relative_to(step_m[0], step_m[1], then.heading_rad)
        pitch_rad = viewpoint.pitch_rad + (self.planes[earlier, 0] - self.planes[row, 0]) / FOCAL_LENGTH_PX
        return earlier, Viewpoint(
            right_m, viewpoint.heading_rad + now.heading_rad - then.heading_rad, pitch_rad, ahead_m
        )

    @cached_property
    def forward_runs(self) -> list[slice]:
        """The spans whose path is of use and can be trusted. Speed has no sign, so reversing looks like driving on."""
        return self.recording.pieces(~(self.left_out["reversed"] | self.is_spare))

    @property
    def is_spare(self) -> Flags:
        return self.left_out.get(SPARE, np.zeros(len(self.recording), bool))

    @cached_property
    def _run_starts(self) -> Indices:
        """For each row, the first row of its unbroken drive."""
        return np.concatenate([np.full(run.stop - run.start, run.start) for run in self.recording.runs()])

    def pose(self, row: int) -> Pose:
        return Pose(*self.poses[row].tolist())

    def plane(self, row: int) -> RoadPlane:
        return RoadPlane(*self.planes[row].tolist())

    def yaw_scale(self, row: int) -> float:
        return self.yaw_scales[self.recording.source[row]] or 1.0

    def nearest_camera(self, rows: Indices | slice | int, offset_m: Floats | float) -> Indices:
        """The `Camera` for each of those rows, among those whose image is there."""
        return np.abs(self._camera_offsets_m[rows] - np.asarray(offset_m)[..., None]).argmin(axis=-1)

    @cached_property
    def _camera_offsets_m(self) -> Floats:
        return np.where(self.recording.image_paths != "", CAMERA_OFFSETS_M, np.inf)


def trace(recording: Recording) -> Route:
    """The quick part of a survey: the path, and the rows to leave out. The road is not measured."""
    if recording.data_set != SIMULATOR:
        # The geometry is that of the simulator's car and cameras, so no row counts as driving.
        nothing, unknown = np.zeros((len(recording), 4)), (None,) * len(recording.logs)
        return Route(recording, nothing, nothing[:, 0], nothing, unknown, {}, np.zeros(len(recording), bool), ())
    left_out = rows_to_leave_out(recording)
    driving = ~np.any(list(left_out.values()), axis=0)
    step_s = np.zeros(len(recording))
    for run in recording.runs():
        step_s[run][:-1] = np.diff(recording.time_s[run])
    speed_mps = np.nan_to_num(recording.speed_mph) * MPS_PER_MPH
    step_m = step_s * (speed_mps + np.roll(speed_mps, -1)) / 2
    curvature = curvature_per_m(recording.steering)

    turn_rad = np.diff(_integrate(curvature, step_m, step_s)[:, 2], append=0)
    contradicted, scales, doubts = np.zeros(len(recording), bool), [], []
    is_correction = recording.is_correction
    for source, name in enumerate(recording.names):
        rows = recording.source == source
        untimed = recording.flagged(RowFlag.UNTIMED)[rows].sum() > rows.sum() / 2
        scale, wrong, cause = check_turns(recording, driving & rows, turn_rad, step_m, untimed)
        if scale and untimed:
            # With no clock, it is the time between frames that the images measure.
            step_s[rows], step_m[rows], scale = step_s[rows] * scale, step_m[rows] * scale, 1.0
        scales.append(scale)
        # A rescue may be a slide over grass, where the car does not turn as it is steered.
        wrong = wrong & ~is_correction
        contradicted |= wrong
        if wrong.any():
            doubts.append(f"in {wrong.sum():,} rows of {name}, {cause}. Use the log as the simulator wrote it.")
            _log.warning("No path can be made: %s", doubts[-1])
    if contradicted.any():
        left_out[CONTRADICTED] = contradicted
    poses = _integrate(curvature * np.array([scale or 1.0 for scale in scales])[recording.source], step_m, step_s)
    distance_m, flat = np.cumsum(step_m) - step_m, np.tile(RoadPlane(), (len(recording), 1))
    driving &= ~contradicted
    return Route(recording, poses, distance_m, flat, tuple(scales), left_out, driving, tuple(doubts))


def _integrate(curvature_per_m: Floats, step_m: Floats, step_s: Floats) -> Floats:
    pose, poses = Pose(), []
    for step in zip(curvature_per_m.tolist(), step_m.tolist(), step_s.tolist(), strict=True):
        poses.append((pose.x_m, pose.z_m, pose.heading_rad, pose.curvature_per_m))
        pose.roll(*step)
        if step[2] == 0 and len(poses) < len(step_s):
            # The next run starts with the turn of its own steering, not with the last run's.
            pose.curvature_per_m = float(curvature_per_m[len(poses)])
    return np.array(poses)
