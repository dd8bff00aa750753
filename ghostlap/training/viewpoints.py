"""The default recipe: views from beside the recorded path, each labelled with the steering that leads back."""

import copy
import math
from dataclasses import replace

import numpy as np

from ghostlap.arrays import Flags, Floats, Indices
from ghostlap.geometry.camera import FOCAL_LENGTH_PX
from ghostlap.geometry.car import pursuit_curvature, steering_for
from ghostlap.road.survey import Survey
from ghostlap.samples.preprocessing import Preprocessing
from ghostlap.training.driving_line import DrivingLine
from ghostlap.training.look_ahead import look_ahead
from ghostlap.training.recipe import FirstTry, Recipe, Samples
from ghostlap.training.settings import VIEWPOINTS, TrainSettings
from ghostlap.training.split import Split

# Covers the two modes' cars, which sit 1.6 degrees apart, and their pitching under the brake.
_PITCH_RANGE_RAD = (math.radians(-1.5), math.radians(3.0))
_SAMPLES_PER_EPOCH, _MOST_DRAWS_PER_ROW = 10_000, 8
_VALIDATION_SAMPLES = 640
# So a fifth of the rows give half of the samples.
_FAVOURED_WEIGHT = 4
# A person who strays more than this from their line needs views from far away, which take twice as long to learn.
_WANDERS_FROM_M = 1.3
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

# Its good loss is that of missing a point 12 m ahead by 0.8 m. Models that did better drove the reference lake cleanly.
_FIRST_TRY = FirstTry(epochs=3, samples_per_epoch=2000, good_loss=float(steering_for(pursuit_curvature(0.8, 12))) ** 2)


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
        self._row_weights = np.ones(len(rows))
        self.summary = self._summary()

    def _summary(self) -> str:
        lines = [f"Recipe: {VIEWPOINTS}.", *(f"  {line}" for line in self.line.summary())]
        if self.survey.left_out_text:
            lines.append(f"Not learned from: where the person {self.survey.left_out_text}.")
        return "\n".join(lines)

    def wanders(self, among: Flags) -> bool:
        return self.line.wander_m(among) > _WANDERS_FROM_M

    def table(self, among: Flags, rng: np.random.Generator) -> Samples:
        rows = np.flatnonzero(among & self.usable)
        effort = 2 if self.wanders(among) else 1
        most = self._settings.samples_per_epoch or effort * _SAMPLES_PER_EPOCH
        count = min(most, effort * _MOST_DRAWS_PER_ROW * len(rows))
        rows = rng.choice(rows, count, p=self._weights(rows))
        pitch_rad = rng.uniform(*_PITCH_RANGE_RAD, count)
        is_far = (rng.random(count) < _FAR_SHARE) & self.line.follows_the_road[rows]
        is_far &= self._settings.offset_m is None
        samples = self._scattered(rows, pitch_rad, is_far, rng)
        share = np.where(is_far, _MIRRORED_FAR_SHARE, _MIRRORED_NEAR_SHARE)
        return self._mirrored(samples, self.line.teaches_the_way_back[rows] & (rng.random(count) < share))

    def validation_table(self, among: Flags) -> Samples:
        rng = np.random.default_rng(0)
        rows = rng.choice(np.flatnonzero(among & self.survey.driving), _VALIDATION_SAMPLES)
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
        camera = np.array([self.survey.nearest_camera(*place) for place in zip(rows, offset_m, strict=True)], int)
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

    def first_try(self, among: Flags) -> FirstTry | None:
        return _FIRST_TRY

    def favouring(self, rows: Flags) -> Recipe:
        recipe = copy.copy(self)
        recipe._row_weights = np.where(rows, _FAVOURED_WEIGHT, 1.0)
        return recipe

    def for_augment(self, row: int) -> dict[str, float]:
        unmirrored = {} if self.line.is_mirrored[row] else {"flip_chance": 0.0}
        return {"shift_steering_per_px": float(self._steering_per_px[row])} | unmirrored

    def _weights(self, rows: Indices) -> Floats:
        """Bends count for more, and so does a small recording beside a large one, such as corrections."""
        part, bend = self.survey.parts[rows], self.aim.bend_ahead[rows]
        weights = self._row_weights[rows] * (bend + 2 * bend.mean() + 1e-6) / np.sqrt(np.bincount(part)[part])
        return weights / weights.sum()
