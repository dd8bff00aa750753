"""The default recipe: views from beside the recorded path, each labelled with the steering that leads back."""

import math
from dataclasses import dataclass

import cv2
import numpy as np

from ghostlap.arrays import Flags, Floats, Image, Indices
from ghostlap.geometry.camera import FRAME_WIDTH_PX
from ghostlap.geometry.views import RoadPlane, Viewpoint, ViewSynthesiser
from ghostlap.recordings.route import Route
from ghostlap.samples.augment import AugmentSettings, relight
from ghostlap.samples.epochs import Epoch
from ghostlap.samples.lanes import keeps_to_a_lane
from ghostlap.samples.look_ahead import look_ahead
from ghostlap.samples.preprocessing import Preprocessing
from ghostlap.samples.windows import SINGLE_FRAME, Window, with_fresh_starts
from ghostlap.settings import Settings, setting

# Covers the two modes' cars, which sit 1.6 degrees apart, and their pitching under the brake.
_PITCH_RANGE_RAD = (math.radians(-1.5), math.radians(3.0))
_WIDEST_DECOY_PX = 50
_MOST_DRAWS_PER_ROW = 8
_VALIDATION_SAMPLES = 800
_HILLY_HORIZON_ROW = 52
_SKY_KEPT_ROWS = 8
# A window's car turns by this much more or less than the person did. Otherwise the motion in it would give the
# steering away, and the model would learn to go on turning however it happens to be turning.
_OWN_TURN_DEVIATION_PER_M = 0.015


@dataclass(frozen=True)
class ViewpointSettings(Settings):
    samples_per_epoch: int = setting(10_000, "at most this many, and eight for each row", (64, 10_000_000))
    offset_m: float = setting(1.8, "the largest sideways move", (0, 4), flag="--offset")
    heading_deg: float | None = setting(
        None,
        "the deviation of the turn away from the path (default: 5, or up to 10 on a winding road)",
        (0, 20),
        flag="--heading",
    )
    look_ahead_m: float | None = setting(
        None, "how far ahead to aim (default: 12, or down to 6 on a winding road)", (3, 25), flag="--look-ahead"
    )
    road_plane: str = setting("fitted", "the ground that views are made on", choices=("fitted", "fixed"))
    mirror: str = setting("auto", "auto leaves a driver who keeps to a lane unmirrored", choices=("auto", "on", "off"))
    decoy_share: float = setting(0.5, "share of the views with false smears at the edges", (0, 1))
    lighting: float = setting(1.0, "strength of the changes of exposure, contrast and tint", (0, 2))
    own_states: float = setting(0.0, "share of the views taken from where the model itself drives", (0, 1))


def crop_for(route: Route) -> Preprocessing:
    """On hills the road climbs above the flat horizon, so more of the picture is kept."""
    highest_row = np.percentile(route.planes[route.driving, 0], 5)
    if highest_row > _HILLY_HORIZON_ROW:
        return Preprocessing()
    return Preprocessing(crop_top_px=max(0, round(highest_row) - _SKY_KEPT_ROWS))


class ViewpointSampler:
    def __init__(
        self,
        route: Route,
        preprocessing: Preprocessing,
        settings: ViewpointSettings,
        augmenting: AugmentSettings,
        window: Window = SINGLE_FRAME,
    ) -> None:
        self._route, self._settings, self._augmenting, self._window = route, settings, augmenting, window
        self._synthesiser = ViewSynthesiser(
            preprocessing.height_px, preprocessing.width_px, preprocessing.input_to_frame
        )
        self.labels = look_ahead(route, settings.look_ahead_m)
        self.mirrors = settings.mirror == "on" or (settings.mirror == "auto" and not keeps_to_a_lane(route))

    def epoch(self, among: Flags, rng: np.random.Generator, reached: Floats | None = None) -> Epoch:
        """`reached` holds the (row, offset, heading) of states that the model drove itself into."""
        rows = np.flatnonzero(among & self._route.driving)
        count = min(self._settings.samples_per_epoch, _MOST_DRAWS_PER_ROW * len(rows)) // self._window.steps
        rows = rng.choice(rows, count, p=self._weights(rows))
        offset_m, heading_rad = self._moves(count, rng)
        if reached is not None:
            own = np.flatnonzero(rng.random(count) < self._settings.own_states)
            rows[own], offset_m[own], heading_rad[own] = rng.choice(reached, len(own)).T
        mirrored = (rng.random(count) < 0.5) & self.mirrors
        leading_up = with_fresh_starts(self._window.rows(self._route.recording, among & self._route.driving, rows), rng)
        return self._epoch(leading_up, *self._approach(leading_up, offset_m, heading_rad, rng), mirrored, True)

    def validation(self, among: Flags) -> Epoch:
        rng = np.random.default_rng(0)
        among = among & self._route.driving
        rows = rng.choice(np.flatnonzero(among), _VALIDATION_SAMPLES // self._window.steps)
        leading_up = self._window.rows(self._route.recording, among, rows)
        moves = self._approach(leading_up, *self._moves(len(rows), rng), rng)
        return self._epoch(leading_up, *moves, np.zeros(len(rows), bool), False)

    def _approach(
        self, rows: Indices, offset_m: Floats, heading_rad: Floats, rng: np.random.Generator
    ) -> tuple[Floats, Floats]:
        """The offset and heading at each row of the windows, for a car that ends with the given ones."""
        offset_m, heading_rad = offset_m[:, None], heading_rad[:, None]
        if rows.shape[1] == 1:
            return offset_m, heading_rad
        behind_m = self._route.distance_m[rows[:, -1:]] - self._route.distance_m[rows]
        turn_rad = np.clip(rng.normal(size=(len(rows), 1)), -2, 2) * _OWN_TURN_DEVIATION_PER_M * behind_m
        return offset_m - (heading_rad - turn_rad / 2) * behind_m, heading_rad - turn_rad

    def _moves(self, count: int, rng: np.random.Generator) -> tuple[Floats, Floats]:
        # By default, the turn that moves the aiming point a metre sideways.
        given_deg = self._settings.heading_deg
        deviation_rad = 1 / self.labels.distance_m if given_deg is None else math.radians(given_deg)
        heading_rad = np.clip(rng.normal(size=count), -2.5, 2.5) * deviation_rad
        return rng.uniform(-1, 1, count) * self._settings.offset_m, heading_rad

    def _weights(self, rows: Indices) -> Floats:
        """Bends count for more, and so does a small recording beside a large one, such as corrections."""
        source, bend = self._route.recording.source[rows], self.labels.bend_ahead[rows]
        weights = (bend + 2 * bend.mean() + 1e-6) / np.sqrt(np.bincount(source)[source])
        return weights / weights.sum()

    def _epoch(self, rows: Indices, offset_m: Floats, heading_rad: Floats, mirrored: Flags, augmented: bool) -> Epoch:
        route, settings, span = self._route, self._settings, rows.shape[1]
        rows, offset_m, heading_rad, mirrored = (
            rows.ravel(),
            offset_m.ravel(),
            heading_rad.ravel(),
            mirrored.repeat(span),
        )

        def draw(index: int, rng: np.random.Generator) -> Image:
            row, pitch_rad, columns = rows[index], 0.0, (0, FRAME_WIDTH_PX)
            if augmented:
                pitch_rad = rng.uniform(*_PITCH_RANGE_RAD)
                # A moved view is smeared where the frame ran out, which would give its label away.
                if rng.random() < settings.decoy_share:
                    left_px, right_px = np.maximum(0, rng.integers(-_WIDEST_DECOY_PX // 2, _WIDEST_DECOY_PX, 2))
                    columns = (left_px, FRAME_WIDTH_PX - right_px)
            camera = route.nearest_camera(row, offset_m[index])
            plane = route.plane(row) if settings.road_plane == "fitted" else RoadPlane()
            viewpoint = Viewpoint(offset_m[index], heading_rad[index], pitch_rad, mirrored[index])
            view = self._synthesiser.draw(route.recording.frame(row, camera), camera, plane, viewpoint, columns)
            return _regrade(relight(view, self._augmenting, rng), settings.lighting, rng) if augmented else view

        def describe(index: int) -> str:
            sign = -1 if mirrored[index] else 1
            moved = f"{sign * offset_m[index]:+.1f} m, {sign * math.degrees(heading_rad[index]):+.0f} deg"
            return moved + (", mirrored" if mirrored[index] else "")

        steering = self.labels.steering(rows, offset_m, heading_rad) * np.where(mirrored, -1, 1)
        labels = {"steering": steering, "bend_ahead": self.labels.bend_ahead[rows]}
        return Epoch(route.recording, rows, labels, draw, describe, span)


_LEVELS = np.linspace(0, 1, 256, dtype=np.float32)[:, None, None]


def _regrade(picture: Image, strength: float, rng: np.random.Generator) -> Image:
    """Another exposure, contrast and colour of light."""
    exposure, contrast, *tint = rng.uniform(-1, 1, 5) * strength
    gains = np.exp(0.45 * exposure - 0.2 * strength + 0.18 * np.array(tint))
    return cv2.LUT(picture, np.minimum(255.5 * gains * _LEVELS ** math.exp(0.3 * contrast), 255).astype(np.uint8))
