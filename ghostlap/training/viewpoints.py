"""The default recipe: views from beside the recorded path, each labelled with the steering that leads back."""

import math
from typing import Any, NamedTuple

import numpy as np

from ghostlap.arrays import Flags, Floats, Indices
from ghostlap.geometry.camera import FOCAL_LENGTH_PX, FRAME_SHAPE, RAY_TO_PIXEL
from ghostlap.recordings.data_sets import SIMULATOR
from ghostlap.recordings.route import Route
from ghostlap.training.look_ahead import look_ahead, look_ahead_m_for
from ghostlap.training.samples import Samples
from ghostlap.training.settings import VIEWPOINTS, TrainSettings

# Covers the two modes' cars, which sit 1.6 degrees apart, and their pitching under the brake.
_PITCH_RANGE_RAD = (math.radians(-1.5), math.radians(3.0))
_MOST_DRAWS_PER_ROW = 8
_VALIDATION_SAMPLES = 800
_HILLY_HORIZON_ROW = 52
_SKY_KEPT_ROWS = 8

_LANE_FRAMES = 200
_LANE_AHEAD_M = 6.0
# A car in one of two lanes has road this far to one side, and verge as far to the other.
_BESIDE_M = np.linspace(3.0, 5.5, 6)
_ROAD_COLOUR_WITHIN = 0.12
_KEEPS_LANE_ABOVE = 0.25


class Habits(NamedTuple):
    """What one recording's road and driver call for."""

    look_ahead_m: float
    crop_top_px: int
    mirrors: bool


class Viewpoints:
    def __init__(self, route: Route, settings: TrainSettings) -> None:
        self.route, self._settings, self.usable = route, settings, route.driving
        self.habits = _habits_of_each(route, settings)
        # One network has one crop, and it must show the road of every recording.
        self.crop_top_px = min(each.crop_top_px for each in self.habits)
        self._look_ahead_m = np.array([each.look_ahead_m for each in self.habits])[route.recording.source]
        self.aim = look_ahead(route, self._look_ahead_m)
        self.bend_ahead = self.aim.bend_ahead
        # A picture that is shifted by a pixel looks as if the car had turned by this much.
        rows, zeros = np.arange(len(route.recording)), np.zeros(len(route.recording))
        turned = self.aim.steering(rows, zeros, zeros - 1 / FOCAL_LENGTH_PX)
        self._steering_per_px = turned - self.aim.steering(rows, zeros, zeros)

    @property
    def summary(self) -> str:
        lines = [f"Recipe: {VIEWPOINTS}."]
        for number, (name, habits) in enumerate(zip(self.route.recording.names, self.habits, strict=True)):
            mirroring = "mirrored" if habits.mirrors else "not mirrored"
            why = ", to keep to the lane" if self._settings.mirror == "auto" and not habits.mirrors else ""
            if self.usable[self.route.recording.source == number].any():
                lines.append(f"  {name}: aiming {habits.look_ahead_m:.0f} m ahead, {mirroring}{why}.")
            else:
                lines.append(f"  {name}: not learned from, because it holds no continuous driving.")
        if self.route.left_out_text:
            lines.append(f"Not learned from: where the person {self.route.left_out_text}.")
        return "\n".join(lines)

    def table(self, among: Flags, rng: np.random.Generator | None) -> Samples:
        """With no `rng`, the table for validation, which is the same every time."""
        rows = np.flatnonzero(among & self.usable)
        if rng is None:
            rng = np.random.default_rng(0)
            rows, pitch_rad = rng.choice(rows, _VALIDATION_SAMPLES), np.zeros(_VALIDATION_SAMPLES)
        else:
            count = min(self._settings.samples_per_epoch, _MOST_DRAWS_PER_ROW * len(rows))
            rows, pitch_rad = rng.choice(rows, count, p=self._weights(rows)), rng.uniform(*_PITCH_RANGE_RAD, count)
        # By default, the turn that moves the aiming point a metre sideways.
        given_deg = self._settings.heading_deg
        deviation_rad = 1 / self._look_ahead_m[rows] if given_deg is None else math.radians(given_deg)
        heading_rad = np.clip(rng.normal(size=len(rows)), -2.5, 2.5) * deviation_rad
        return self.views(rows, rng.uniform(-1, 1, len(rows)) * self._settings.offset_m, heading_rad, pitch_rad)

    def views(self, rows: Indices, offset_m: Floats, heading_rad: Floats, pitch_rad: Floats) -> Samples:
        camera = np.array([self.route.nearest_camera(*place) for place in zip(rows, offset_m, strict=True)], int)
        return Samples(rows, camera, offset_m, heading_rad, pitch_rad, self.aim.steering(rows, offset_m, heading_rad))

    def for_balance(self, samples: Samples, among: Flags) -> dict[str, Any]:
        return {}

    def for_augment(self, row: int) -> dict[str, Any]:
        unmirrored = {} if self.habits[self.route.recording.source[row]].mirrors else {"flip_chance": 0.0}
        return {"shift_steering_per_px": float(self._steering_per_px[row])} | unmirrored

    def _weights(self, rows: Indices) -> Floats:
        """Bends count for more, and so does a small recording beside a large one, such as corrections."""
        source, bend = self.route.recording.source[rows], self.bend_ahead[rows]
        weights = (bend + 2 * bend.mean() + 1e-6) / np.sqrt(np.bincount(source)[source])
        return weights / weights.sum()


def _habits_of_each(route: Route, settings: TrainSettings) -> list[Habits]:
    recording, found = route.recording, {}
    laps = ~recording.is_correction
    for number in range(len(recording.names)):
        own = route.within((recording.source == number) & laps)
        if not own.why_no_replay():
            found[number] = _habits_in(own, settings)
    # Corrections and scraps are too short to tell, and take the most careful habits of the others.
    careful = Habits(*map(min, zip(*found.values(), strict=True))) if found else _habits_in(route, settings)
    return [found.get(number, careful) for number in range(len(recording.names))]


def _habits_in(route: Route, settings: TrainSettings) -> Habits:
    # On hills the road climbs above the flat horizon, so more of the picture is kept.
    highest_row = np.percentile(route.planes[route.driving, 0], 5)
    crop_top_px = SIMULATOR.crop_px[0] if highest_row > _HILLY_HORIZON_ROW else round(highest_row) - _SKY_KEPT_ROWS
    mirrors = settings.mirror == "on" or (settings.mirror == "auto" and abs(_lane_bias(route)) <= _KEEPS_LANE_ABOVE)
    return Habits(settings.look_ahead_m or look_ahead_m_for(route), max(0, crop_top_px), mirrors)


def _lane_bias(route: Route) -> float:
    """The share of the ground to the left that is the colour of the road ahead, less that to the right.

    It is far from 0 for a person who keeps to one side. A mirror image would then teach the other side.
    """
    rows, differences = np.flatnonzero(route.driving), []
    right_m = np.concatenate([-_BESIDE_M, _BESIDE_M, np.linspace(-0.8, 0.8, 5)])
    for row in rows[:: len(rows) // _LANE_FRAMES + 1].tolist():
        frame, (tilt, down, forward) = route.recording.frame(row), route.plane(row).normal
        ground = [right_m, (1 - tilt * right_m - forward * _LANE_AHEAD_M) / down, np.full(len(right_m), _LANE_AHEAD_M)]
        column, line, depth = RAY_TO_PIXEL @ ground
        pixels = np.clip(np.rint([line / depth, column / depth]).T, 1, np.array(FRAME_SHAPE[:2]) - 2).astype(int)
        colours = np.array([frame[y - 1 : y + 2, x - 1 : x + 2].mean(axis=(0, 1)) for y, x in pixels]) + 10
        # Hue alone, so that shade counts as road.
        beside, ahead = np.split(colours / colours.mean(axis=1, keepdims=True), [2 * len(_BESIDE_M)])
        left, right = np.split(np.linalg.norm(beside - np.median(ahead, axis=0), axis=1) < _ROAD_COLOUR_WITHIN, 2)
        differences.append(left.mean() - right.mean())
    return float(np.mean(differences))
