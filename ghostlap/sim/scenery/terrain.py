"""The land round the lake and the jungle. It is shaped, painted and lit once, and each frame only reads the result."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from ghostlap.arrays import Flags, Floats, Image
from ghostlap.geometry.signals import widened
from ghostlap.sim.scene import HeightMap, Props, Scene, Sight, Sun, noise, sampled
from ghostlap.sim.scenery.parts import DULL, ROAD_REACH_M, RoadPicture, Roadway, Stretch, within
from ghostlap.sim.track import Track

# Corners as (x, z).
Outline = tuple[tuple[float, float], ...]

CELL_M = 0.5
# The ground's picture has more pixels than a map has cells.
GROUND_PX_PER_CELL = 2
_MARGIN_M = 80.0
# Close enough that no cell is missed, even on the outside of the tightest bend.
_SAMPLES_PER_POINT, _SAMPLE_ACROSS_M = 6, 0.25
_NO_ROAD_M = 1000.0
_OVERPASS_SHOWN_WITHIN_M = 7.0
_LONGEST_SHADOW_DOUBLINGS = 9
_GLARE_EVERY_PX = 8


class Level(NamedTuple):
    """A road that crosses itself needs two of these."""

    height_m: Floats
    # For each cell, the nearest road as (along_m, across_m, sine, cosine): the place that the map's corner would have
    # if that road were straight, and its heading. So a point's place on the road is exact, even between cells.
    road_frames: Floats


@dataclass
class PaintedGround:
    origin_m: Floats
    lower: Level
    # With the overpass in place, for a camera that is higher than `upper_from_m`.
    upper: Level
    upper_from_m: float
    picture: Image
    road: RoadPicture
    sun: Sun
    cell_m: float = CELL_M
    is_endless: bool = False

    def heights_m(self, eye_height_m: float) -> Floats:
        return self._level(eye_height_m).height_m

    def paint(self, sight: Sight) -> Image:
        px_per_m = GROUND_PX_PER_CELL / CELL_M
        first_px = (GROUND_PX_PER_CELL - 1) / 2
        picture = sampled(self.picture, sight.east_m * px_per_m + first_px, sight.north_m * px_per_m + first_px)
        road = self._road(sight)
        surface = cv2.extractChannel(road, 3)
        shining = cv2.multiply(road, self._glare(sight), scale=1 / 128)
        cv2.copyTo(road, (surface > 0.75 * DULL).view(np.uint8), picture)
        cv2.copyTo(shining, (surface > (DULL + 255) // 2).view(np.uint8), picture)
        return picture

    def _level(self, eye_height_m: float) -> Level:
        return self.upper if eye_height_m > self.upper_from_m else self.lower

    def _road(self, sight: Sight) -> Image:
        east_m, north_m = sight.east_m, sight.north_m
        frames = sampled(self._level(sight.eye[1]).road_frames, east_m / CELL_M, north_m / CELL_M, cv2.INTER_NEAREST)
        along_m, across_m, sin, cos = cv2.split(frames)
        along_m += east_m * sin + north_m * cos
        across_m += east_m * cos - north_m * sin
        whole_m = cv2.convertScaleAbs(sight.depth_m)
        across_px_per_m, middle_px, along_px_per_m, start_px = (cv2.LUT(whole_m, table) for table in self.road.layout)
        column = across_m * across_px_per_m + middle_px
        row = along_m * along_px_per_m + start_px
        return cv2.remap(self.road.picture, column, row, cv2.INTER_LINEAR)

    def _glare(self, sight: Sight) -> Image:
        """Asphalt shines toward the sun, and wherever it is seen at a low angle. 128 leaves it as it is."""
        east, up, north = (part[::_GLARE_EVERY_PX, ::_GLARE_EVERY_PX] for part in sight.ray)
        level = np.hypot(east, north)
        toward_sun = np.exp(7 * ((east * self.sun.toward[0] + north * self.sun.toward[2]) / level - 1))
        grazing = np.clip(1 + 3 * up / level, 0, 1)
        gain = cv2.convertScaleAbs(1 + self.sun.glare * toward_sun + self.sun.sheen * grazing**2, alpha=128)
        return cv2.cvtColor(cv2.resize(gain, sight.depth_m.shape[::-1]), cv2.COLOR_GRAY2RGBA)


class RoadCells:
    """The cells that lie beside those points of the road. Arrays have one entry a cell."""

    def __init__(self, terrain: "Terrain", points: Flags, reach_m: float = ROAD_REACH_M) -> None:
        track = terrain.track
        along_m = np.flatnonzero(np.repeat(points, _SAMPLES_PER_POINT)) * track.step_m / _SAMPLES_PER_POINT
        x_m, z_m, sin, cos = (
            np.interp(along_m, track.along_m, values, period=track.length_m)
            for values in (*track.points[:, ::2].T, np.sin(track.heading_rad), np.cos(track.heading_rad))
        )
        east_m, north_m = x_m - terrain.origin_m[0], z_m - terrain.origin_m[1]
        sample_of = np.full(terrain.shape, -1, np.int32)
        # From the outside in, so that the nearer of two roads keeps a cell.
        for across_m in sorted(np.arange(-reach_m, reach_m + 0.01, _SAMPLE_ACROSS_M), key=abs, reverse=True):
            row, column = np.rint(np.array([north_m - across_m * sin, east_m + across_m * cos]) / CELL_M).astype(int)
            sample_of[row, column] = np.arange(len(along_m))
        self.at = np.nonzero(sample_of >= 0)
        frames = [along_m - east_m * sin - north_m * cos, north_m * sin - east_m * cos, sin, cos]
        self.frames = np.column_stack(frames)[sample_of[self.at]]
        corner_along_m, corner_across_m, sin, cos = self.frames.T
        north_m, east_m = np.array(self.at) * CELL_M
        self.along_m = corner_along_m + east_m * sin + north_m * cos
        self.across_m = corner_across_m + east_m * cos - north_m * sin
        self._track = track
        self.road_height_m = self.by_cell(track.points[:, 1])

    def by_cell(self, by_point: Floats) -> Floats:
        return np.interp(self.along_m, self._track.along_m, by_point, period=self._track.length_m)


class Terrain(HeightMap):
    cell_m = CELL_M

    def __init__(self, track: Track, sun: Sun, rng: np.random.Generator, overpasses: tuple[Stretch, ...] = ()) -> None:
        self.track = track
        self.sun = sun
        self.origin_m = track.points[:, ::2].min(axis=0) - _MARGIN_M
        columns, rows = ((np.ptp(track.points[:, ::2], axis=0) + 2 * _MARGIN_M) / CELL_M).astype(int).tolist()
        self.shape = (rows, columns)
        self._is_overpass = within(track.along_m, overpasses)
        self.road = RoadCells(self, ~self._is_overpass)

        is_away = np.ones(self.shape, np.uint8)
        is_away[self.road.at] = np.abs(self.road.across_m) > CELL_M
        cells, nearest = cv2.distanceTransformWithLabels(is_away, cv2.DIST_L2, 5, labelType=cv2.DIST_LABEL_PIXEL)
        self.from_road_m = cells * CELL_M
        height_of = np.zeros(nearest.max() + 1, np.float32)
        is_middle = is_away[self.road.at] == 0
        height_of[nearest[self.road.at][is_middle]] = self.road.road_height_m[is_middle]
        # To begin with, the land is as high as the nearest road.
        self.height_m = height_of.take(nearest.astype(int))
        self._ragged_column, self._ragged_row = [
            (straight + 2.5 * noise(self.shape, [(30, 30), (9, 9)], rng)).astype(np.float32)
            for straight in (np.arange(columns), np.arange(rows)[:, None])
        ]

    def places(self, columns: np.ndarray, rows: np.ndarray) -> Floats:
        return self.origin_m + CELL_M * np.column_stack([columns, rows])

    def inside(self, *outlines: Outline) -> Flags:
        mask = np.zeros(self.shape, np.uint8)
        for outline in outlines:
            cv2.fillPoly(mask, [np.rint(self.cells(np.array(outline))).astype(np.int32)], 1)
        return mask > 0

    def roughened(self, values: np.ndarray, blur_m: float) -> np.ndarray:
        """With straight edges made ragged, and then soft."""
        ragged = sampled(values.astype(np.float32), self._ragged_column, self._ragged_row)
        return cv2.GaussianBlur(ragged, (0, 0), blur_m / CELL_M)

    def level_for_road(self, level_within_m: float) -> None:
        """Cut and fill, so that the land meets the road."""
        share = np.interp(np.abs(self.road.across_m), (level_within_m, ROAD_REACH_M), (1, 0))
        self.height_m[self.road.at] += share * (self.road.road_height_m - self.height_m[self.road.at])

    def scene(self, ground: Image, road: Roadway, sky: Image, props: Props, has_shadows: bool) -> Scene:
        """Light the paints, and put everything together."""
        shade_top_m = self.shade_top_m(self.sun, _LONGEST_SHADOW_DOUBLINGS) if has_shadows else self.height_m - 1
        open_sky = self._open_sky(props) if has_shadows else np.ones(ground.shape[:2], np.float32)
        sunlight = self.sun.caught_by(*self.slopes()) * _above(self.height_m, shade_top_m)
        ground = self.sun.shine_on(ground, cv2.resize(sunlight, open_sky.shape[::-1]) * open_sky)
        is_sunlit = props.foot[:, 1] + props.size_m[:, 1] / 2 > self.read(shade_top_m, props.foot[:, ::2])
        lit_props = props._replace(pictures=[self.sun.shine_on(each) for each in props.pictures], is_sunlit=is_sunlit)
        lit_road = road.lit(self.sun, self._road_sunlight(shade_top_m, open_sky))
        lit_ground = PaintedGround(self.origin_m, *self._levels(), ground, lit_road, self.sun)
        return Scene(lit_ground, sky, lit_props, self.sun)

    def _levels(self) -> tuple[Level, Level, float]:
        frames = np.zeros((*self.shape, 4), np.float32)
        frames[..., 1] = _NO_ROAD_M
        frames[self.road.at] = self.road.frames
        lower = Level(self.height_m, frames)
        if not self._is_overpass.any():
            return lower, lower, math.inf
        deck = RoadCells(self, self._is_overpass, self.track.theme.half_width_m + CELL_M)
        upper = Level(self.height_m.copy(), frames.copy())
        upper.height_m[deck.at], upper.road_frames[deck.at] = deck.road_height_m, deck.frames
        return lower, upper, float(deck.road_height_m.max()) - _OVERPASS_SHOWN_WITHIN_M

    def _open_sky(self, props: Props) -> Floats:
        """0 in the shadow of a prop or an overpass, at the size of the ground's picture."""
        shadow = np.zeros(np.multiply(self.shape, GROUND_PX_PER_CELL), np.uint8)
        px_per_m = GROUND_PX_PER_CELL / CELL_M
        fall = -self.sun.toward[::2] / self.sun.slope
        sideways = self.sun.toward[::-2] * (1, -1)
        for kind, foot, (width_m, height_m) in zip(props.kind, props.foot, props.size_m, strict=True):
            solid = props.pictures[kind][..., 3]
            reach_px = int((width_m + height_m / self.sun.slope) * px_per_m)
            left, top = (self.cells(foot[::2]) * GROUND_PX_PER_CELL).astype(int) - reach_px
            box = shadow[max(top, 0) : top + 2 * reach_px, max(left, 0) : left + 2 * reach_px]
            across, down = sideways * width_m * px_per_m, -fall * height_m * px_per_m
            corner = reach_px + np.minimum((left, top), 0) - down - across / 2
            place = np.array([across / solid.shape[1], down / solid.shape[0], corner]).T
            np.maximum(box, cv2.warpAffine(solid, place, box.shape[::-1]), out=box)
        if self._is_overpass.any():
            deck = self.track.points[self._is_overpass]
            drop_m = np.median(deck[:, 1] - self.read(self.height_m, deck[:, ::2]))
            line = np.rint(self.cells(deck[:, ::2] + drop_m * fall) * GROUND_PX_PER_CELL).astype(np.int32)
            cv2.polylines(shadow, [line], False, 255, round(2 * self.track.theme.half_width_m * px_per_m))
        return 1 - shadow / np.float32(255)

    def _road_sunlight(self, shade_top_m: Floats, open_sky: Floats) -> Floats:
        """The road is lit apart from the land, since it may pass over it."""
        track = self.track
        rows = 4 * len(self.track)
        along_m = (np.arange(rows) + 0.5) * track.length_m / rows
        climb = (np.roll(track.points[:, 1], -1) - np.roll(track.points[:, 1], 1)) / (2 * track.step_m)
        x_m, height_m, z_m, cos, _, minus_sin, climb = (
            np.interp(along_m, track.along_m, values, period=track.length_m).astype(np.float32)[:, None]
            for values in (*track.points.T, *track.right.T, climb)
        )
        across_m = np.arange(_SAMPLE_ACROSS_M / 2 - ROAD_REACH_M, ROAD_REACH_M, _SAMPLE_ACROSS_M)
        cells = self.cells(np.dstack([x_m + across_m * cos, z_m + across_m * minus_sin])).astype(np.float32)
        column, row = cv2.split(cells)
        top_m = cv2.remap(shade_top_m, column, row, cv2.INTER_LINEAR)
        is_open = cv2.remap(open_sky, column * GROUND_PX_PER_CELL, row * GROUND_PX_PER_CELL, cv2.INTER_LINEAR)
        # The props and their shadows are down on the land.
        is_open[np.repeat(widened(self._is_overpass, 3), 4)] = 1
        return self.sun.caught_by(-climb * minus_sin, climb * cos) * _above(height_m, top_m) * is_open


def _above(height_m: Floats, shade_top_m: np.ndarray) -> Floats:
    """1 in the sun and 0 in the shade, with a soft edge."""
    return np.clip(1.5 - 2.5 * (shade_top_m - height_m), 0, 1)


def at_ground_size(values: np.ndarray) -> np.ndarray:
    return cv2.resize(values.astype(np.float32), None, fx=GROUND_PX_PER_CELL, fy=GROUND_PX_PER_CELL)


def oval(x_m: float, z_m: float, east_m: float, north_m: float) -> Outline:
    """The last two are its radii."""
    angles = np.linspace(0, math.tau, 14, endpoint=False)
    return tuple((x_m + east_m * math.cos(angle), z_m + north_m * math.sin(angle)) for angle in angles)
