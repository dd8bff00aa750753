"""The default recipe: views from beside the recorded path, each labelled with the steering that leads back."""

import copy
import math
from dataclasses import replace

import numpy as np

from ghostlap.arrays import Flags, Floats, Indices
from ghostlap.geometry.camera import FOCAL_LENGTH_PX
from ghostlap.road.survey import Survey
from ghostlap.samples.preprocessing import Preprocessing
from ghostlap.training.driving_line import DrivingLine
from ghostlap.training.look_ahead import look_ahead
from ghostlap.training.recipe import Recipe, Samples
from ghostlap.training.settings import VIEWPOINTS, TrainSettings
from ghostlap.training.split import Split

# Covers the two modes' cars, which sit 1.6 degrees apart, and their pitching under the brake.
_PITCH_RANGE_RAD = (math.radians(-1.5), math.radians(3.0))
_SAMPLES_PER_EPOCH, _MOST_DRAWS_PER_ROW = 10_000, 8
_VALIDATION_SAMPLES = 640
# Views are scattered round a point this share of the way from the car to the line. Far views are distorted.
_TOWARD_THE_LINE = (0.4, 1.0)
_OFFSET_M = 1.8
# Some views come from anywhere across the road, because a fast car can run wide into the other lane.
_FAR_SHARE = 0.2
_FAR_INSIDE_THE_EDGE_M = 0.5
_FARTHEST_M = 5.0
# Of the views of a person who keeps to a lane. A near one then shows the wrong lane, with little distortion.
_MIRRORED_NEAR_SHARE, _MIRRORED_FAR_SHARE = 0.25, 0.6
# A window's car turns by this much more or less than the person did. Otherwise the motion in it would give the
# steering away, and the model would learn to go on turning however it happens to be turning.
_OWN_TURN_DEVIATION_PER_M = 0.015


def why_no_viewpoints(survey: Survey, split: Split) -> str | None:
    if reason := survey.within(split.training).why_no_replay():
        return reason
    if not any(survey.yaw_scales):
        return "the images do not confirm the turns in the log. Record a whole lap."
    if not (survey.driving & split.validation).any():
        return "the car is not driving in the held-out rows. Record a lap without stopping."
    return None


class Viewpoints(Recipe):
    table_name = "moved views"
    balances_validation = False
    # The speed is planned from the bends that the model foresees.
    pace_mph = None

    def __init__(self, survey: Survey, settings: TrainSettings) -> None:
        self.survey, self._settings = survey, settings
        self.line = line = DrivingLine(survey, settings)
        self.mirrors_any = bool(line.is_mirrored.any())
        self.one_sided = (survey.road.lane != 0) & ~line.is_mirrored
        self._line_rad = survey.slant_rad(line.right_m)
        self.aim = look_ahead(survey, line.right_m, settings.look_ahead_m)
        self._other_lane = look_ahead(survey, survey.road.middle_m - survey.road.usual_m, settings.look_ahead_m)
        self.bend_ahead = self.aim.bend_ahead
        # A drive that ends where a bend begins would teach too little steering. A short clip has no rows to spare.
        self.usable = survey.driving & ~(self.aim.is_guessed & line.follows_the_road)
        # A picture that is shifted by a pixel looks as if the car had turned by this much.
        rows, zeros = np.arange(len(survey.recording)), np.zeros(len(survey.recording))
        turned = self.aim.steering(rows, zeros, zeros - 1 / FOCAL_LENGTH_PX)
        self._steering_per_px = turned - self.aim.steering(rows, zeros, zeros)
        self._epoch_samples = settings.samples_per_epoch or _SAMPLES_PER_EPOCH
        # A slow clip has many rows, whose aim is only guessed. They count by the metre, or they would drown the laps.
        by_the_metre = np.minimum(survey.driven_m / np.median(survey.driven_m[survey.driving]), 1)
        self._row_weights = np.where(self.aim.is_guessed & ~survey.recording.is_correction, by_the_metre + 0.01, 1.0)
        self.summary = self._summary()

    def _summary(self) -> str:
        lines = [f"Recipe: {VIEWPOINTS}.", *(f"  {line}" for line in self.line.summary())]
        if self.survey.left_out_text:
            lines.append(f"Not learned from: where the person {self.survey.left_out_text}.")
        return "\n".join(lines)

    def table(self, among: Flags, rng: np.random.Generator) -> Samples:
        rows = np.flatnonzero(among & self.usable)
        count = min(self._epoch_samples, _MOST_DRAWS_PER_ROW * len(rows))
        rows = rng.choice(rows, count, p=self._weights(rows))
        pitch_rad = rng.uniform(*_PITCH_RANGE_RAD, count)
        is_far = (rng.random(count) < _FAR_SHARE) & self.line.follows_the_road[rows]
        is_far &= self._settings.offset_m is None
        samples = self._scattered(rows, pitch_rad, is_far, rng)
        share = np.where(is_far, _MIRRORED_FAR_SHARE, _MIRRORED_NEAR_SHARE)
        return self._mirrored(samples, self.line.teaches_the_way_back[rows] & (rng.random(count) < share))

    def validation_table(self, among: Flags) -> Samples:
        rng = np.random.default_rng(0)
        driving = among & self.survey.driving
        # Where the point to aim for is a guess, a miss says nothing of the model.
        known = driving & ~self.aim.is_guessed
        rows = np.sort(rng.choice(np.flatnonzero(known if known.any() else driving), _VALIDATION_SAMPLES))
        return self._scattered(rows, np.zeros(len(rows)), np.zeros(len(rows), bool), rng)

    def _scattered(self, rows: Indices, pitch_rad: Floats, is_far: Flags, rng: np.random.Generator) -> Samples:
        # By default, the turn that moves the aiming point a metre sideways.
        given_deg = self._settings.heading_deg
        deviation_rad = 1 / self.aim.distance_m[rows] if given_deg is None else math.radians(given_deg)
        heading_rad = np.clip(rng.normal(size=len(rows)), -2.5, 2.5) * deviation_rad
        toward_line = rng.uniform(*_TOWARD_THE_LINE, len(rows))
        road, aside = self.survey.road, rng.uniform(-1, 1, len(rows))
        reach_m = _OFFSET_M if self._settings.offset_m is None else self._settings.offset_m
        near_m = toward_line * self.line.right_m[rows] + aside * reach_m
        anywhere_m = road.middle_m[rows] + aside * (road.half_width_m[rows] - _FAR_INSIDE_THE_EDGE_M)
        offset_m = np.where(is_far, np.clip(anywhere_m, -_FARTHEST_M, _FARTHEST_M), near_m)
        heading_rad += toward_line * self._line_rad[rows]
        return self.views(rows, offset_m, heading_rad, pitch_rad)

    def views(self, rows: Indices, offset_m: Floats, heading_rad: Floats, pitch_rad: Floats) -> Samples:
        camera = self.survey.nearest_camera(rows, offset_m)
        steering = self.aim.steering(rows, offset_m, heading_rad)
        return Samples(rows, camera, offset_m, heading_rad, pitch_rad, np.zeros(len(rows), bool), steering)

    def _mirrored(self, samples: Samples, which: Flags) -> Samples:
        """In a mirror the lanes change places, so the lane to aim for is the one that was not driven."""
        steering = -self._other_lane.steering(samples.row, samples.offset_m, samples.heading_rad)
        return replace(samples, is_mirrored=which, steering=np.where(which, steering, samples.steering))

    def leading_up_to(self, last: Samples, rows: Indices, rng: np.random.Generator) -> Samples:
        """The poses of a car that ends at the last one."""
        behind_m = self.survey.distance_m[rows[:, -1:]] - self.survey.distance_m[rows]
        turn_rad = np.clip(rng.normal(size=(len(rows), 1)), -2, 2) * _OWN_TURN_DEVIATION_PER_M * behind_m
        offset_m = last.offset_m[:, None] - (last.heading_rad[:, None] - turn_rad / 2) * behind_m
        heading_rad = last.heading_rad[:, None] - turn_rad
        views = self.views(rows.ravel(), offset_m.ravel(), heading_rad.ravel(), last.pitch_rad.repeat(rows.shape[1]))
        return self._mirrored(views, last.is_mirrored.repeat(rows.shape[1]))

    def labels(self, among: Flags) -> Floats:
        rows = np.flatnonzero(among)
        return np.where(self.usable[rows], self.aim.steering(rows, *np.zeros((2, len(rows)))), np.nan)

    def pictures(self, usual: Preprocessing) -> Preprocessing:
        return replace(usual, crop_top_px=self.line.crop_top_px, stretched=True)

    def favouring(self, rows: Flags, samples: int) -> Recipe:
        recipe = copy.copy(self)
        recipe._epoch_samples = min(self._epoch_samples, samples)
        favour = max(1.0, np.sum(self.usable & ~rows) / np.sum(self.usable & rows))
        recipe._row_weights = self._row_weights * np.where(rows, favour, 1.0)
        return recipe

    def for_augment(self, row: int) -> dict[str, float]:
        unmirrored = {} if self.line.is_mirrored[row] else {"flip_chance": 0.0}
        return {"shift_steering_per_px": float(self._steering_per_px[row])} | unmirrored

    def _weights(self, rows: Indices) -> Floats:
        """Bends count for more, and so does a small recording beside a large one, such as corrections."""
        part, bend = self.survey.parts[rows], self.aim.bend_ahead[rows]
        weights = self._row_weights[rows] * (bend + 2 * bend.mean() + 1e-6) / np.sqrt(np.bincount(part)[part])
        return weights / weights.sum()
