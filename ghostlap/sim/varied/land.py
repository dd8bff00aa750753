"""The land round a varied road, as maps seen from above: its heights, what stands on it, and the shadows."""

import math

import cv2
import numpy as np
from numpy.random import Generator

from ghostlap.arrays import Flags, Floats, Image, Indices
from ghostlap.geometry.car import relative_to
from ghostlap.geometry.signals import smoothed, spans, widened
from ghostlap.sim.scene import HeightMap, Light, Sight, Sun, noise, sampled
from ghostlap.sim.track import Track

CELL_M = 0.75
SHADOW_CELLS = 4
EDGE_STYLES = 4
# Barrier 0 is none.
BARRIER_STYLES = 4
TREE, OTHER_TREE, BUSH, POST, BOX, OVERPASS = PROP_KINDS = range(6)
_MARGIN_M = 36.0
# A tree's crown lets some light through, which the renderer turns into spots.
_CROWN_SHADOW = 150
_LONGEST_SHADOW_DOUBLINGS = 7
# A look has its own colours for sun and shade, so the renderer adds none.
_FLAT_LIGHT = Light(0, 1.0, (1.0, 1.0, 1.0), contrast=0.0)
_SIDES = np.array([-1, 1])


class Land(HeightMap):
    """Arrays with two rows give each point's left side, then its right."""

    cell_m = CELL_M

    def __init__(self, track: Track, rng: Generator) -> None:
        self.track = track
        self.origin_m = track.points[:, ::2].min(axis=0) - _MARGIN_M
        self.along_m, self.across_m = self._road_coordinates()

        self.surface = (self._sections(3, rng) == 0).astype(int) * (rng.random() < 0.5)
        self.edge_style = self._both_sides(EDGE_STYLES, rng)
        self.barrier = self._both_sides(BARRIER_STYLES, rng) * (self._both_sides(10, rng) < rng.uniform(-1, 9))
        self.barrier_heights_m = np.exp(rng.uniform(math.log(0.45), np.log([1, 1.3, 1.6, 3.8])))
        self.barrier_offset_m = track.theme.half_width_m + min(0.1 + rng.exponential(0.7), 3)
        self._bridge = (self._sections(10, rng) == 0) & (rng.random() < 0.7)
        self.surface[self._bridge] = rng.choice(3, p=(0.25, 0.15, 0.6))
        self.barrier[:, self._bridge] = 1

        self.height_m = self._heights_m(rng)
        self.water_level_m = track.points[:, 1].min() - rng.uniform(0.5, 6)
        self.height_m = np.maximum(self.height_m, np.float32(self.water_level_m))
        # Each row is x, height, z, the prop's own height and width, and its kind.
        self.props = self._place_props(rng)

        shadow_bearing_deg = rng.uniform(0, 360)
        self.sun = Sun(shadow_bearing_deg + 180, rng.uniform(18, 70), light=_FLAT_LIGHT)
        self.steepness = np.hypot(*self.slopes())
        self.sunlight = self.sun.caught_by(*self.slopes())
        self.shadow = self._shadows(rng)

    def along_at(self, column: Floats, row: Floats) -> Floats:
        """The map jumps at the start line and between neighbouring roads, and must not be blended there."""
        blended = sampled(self.along_m, column, row)
        nearest = sampled(self.along_m, column, row, cv2.INTER_NEAREST)
        return np.where(np.abs(blended - nearest) < 3, blended, nearest)

    def road_in(self, sight: Sight) -> tuple[Floats, Flags]:
        """For each pixel, how far along the lap its road is, or -1 for none, and whether it is right of the middle."""
        column, row = sight.east_m / CELL_M, sight.north_m / CELL_M
        across_m = sampled(self.across_m, column, row)
        is_road = (np.abs(across_m) < self.track.theme.half_width_m) & ~sight.is_sky
        return np.where(is_road, self.along_at(column, row), np.float32(-1)), across_m > 0

    def _road_coordinates(self) -> tuple[Floats, Floats]:
        """For each cell, how far along the nearest stretch of road it lies, and how far right of its middle."""
        track = self.track
        places = self.cells(self.track.points[:, ::2]).astype(np.float32)
        columns, rows = np.rint(places).astype(int).T
        empty = np.ones((rows.max() + rows.min(), columns.max() + columns.min()), np.uint8)
        empty[rows, columns] = 0
        _, found = cv2.distanceTransformWithLabels(empty, cv2.DIST_L2, 5, labelType=cv2.DIST_LABEL_PIXEL)
        labels = np.asarray(found, int)
        point_of_label = np.zeros(labels.max() + 1, int)
        point_of_label[labels[rows, columns]] = np.arange(len(track))
        north, east = np.indices(empty.shape, np.float32)
        table = np.vstack([places.T, track.heading_rad, track.curvature_per_m]).astype(np.float32)
        along = point_of_label[labels].astype(np.float32)
        # OpenCV's nearest point is only roughly so, and the second round corrects it.
        for _ in range(2):
            nearest = np.rint(along)
            column, row, heading_rad, curvature = table.take(nearest.astype(int), axis=1, mode="wrap")
            right_m, ahead_m = relative_to((east - column) * CELL_M, (north - row) * CELL_M, heading_rad)
            along = nearest + np.clip(ahead_m / np.maximum(0.4, 1 - right_m * curvature), -4, 4) / track.step_m
        return along % len(track) * track.step_m, right_m

    def _sections(self, kinds: int, rng: Generator) -> Indices:
        """A kind for each point, which stays the same for some tens of metres."""
        starts = rng.random(len(self.track)) < 1 / rng.uniform(20, 70)
        return rng.integers(kinds, size=len(self.track) + 1)[np.cumsum(starts)]

    def _both_sides(self, kinds: int, rng: Generator) -> Indices:
        left, right = self._sections(kinds, rng), self._sections(kinds, rng)
        return np.array([left, np.where(self._sections(10, rng) < rng.uniform(0, 12), left, right)])

    def _heights_m(self, rng: Generator) -> Floats:
        """The road and its verges are level from side to side. Beyond them the land rises or falls."""
        track = self.track
        shape = self.along_m.shape
        relief_m = rng.choice([0.5, 2, 6, 14], p=(0.2, 0.25, 0.2, 0.35))
        rises_m = relief_m * rng.normal(0.35, 1, 12)[np.array([self._sections(12, rng) for _ in _SIDES])]
        verges_m = 0.6 + rng.exponential(rng.uniform(0.3, 3), 6)[self._both_sides(6, rng)]
        rises_m[:, self._bridge] = -8
        verges_m[:, self._bridge] = self.barrier_offset_m - track.theme.half_width_m + 0.7
        place = (self.along_m / track.step_m).astype(int) % len(track) + len(track) * (self.across_m > 0)
        rise_m, verge_m = (smoothed(each.ravel(), 3).astype(np.float32)[place] for each in (rises_m, verges_m))
        beyond_m = np.maximum(np.abs(self.across_m) - track.theme.half_width_m - verge_m, 0)
        rise_m += float(relief_m) * (0.3 * noise(shape, [(18, 18), (45, 45)], rng) + 0.06 * noise(shape, [(3, 3)], rng))
        road_m = np.interp(self.along_m, track.along_m, track.points[:, 1], period=track.length_m).astype(np.float32)
        height_m = road_m + rise_m * (1 - np.exp(-beyond_m / rng.uniform(2, 9)))
        # Where the land of two stretches meets, there would be a step.
        return np.asarray(height_m + (cv2.blur(height_m, (7, 7)) - height_m) * np.minimum(beyond_m / 5, 1))

    def _place_props(self, rng: Generator) -> Floats:
        track = self.track
        edge_m = self.track.theme.half_width_m
        rows = []

        def add(kind: int, index: Indices, offset_m: Floats, height_m: Floats, aspect: float) -> None:
            place = track.points[index] + offset_m[:, None] * track.right[index]
            rows.append(np.column_stack([place, height_m, aspect * height_m, np.full(len(index), kind)]))

        scattered = ((TREE, 0.25, 9, 0.7), (OTHER_TREE, 0.12, 7, 0.6), (BUSH, 0.3, 1.1, 1.7), (BOX, 0.03, 2.5, 1.2))
        for kind, per_m, usual_m, aspect in scattered:
            count = int(2 * per_m * len(track) * rng.random() ** 2)
            height_m = usual_m * rng.lognormal(0, 0.35, count)
            clear_m = edge_m + 0.7 + (kind in (BUSH, BOX)) * aspect * height_m / 2
            offset_m = rng.choice(_SIDES, count) * (clear_m + rng.exponential(rng.uniform(2, 12), count))
            add(kind, rng.integers(len(track), size=count), offset_m, height_m, aspect)
        spacing = rng.integers(2, 9)
        post_m = rng.uniform(0.7, 3)
        share = rng.uniform(-2, 8)
        for side in _SIDES:
            outside_of_bend = widened(side * track.curvature_per_m < -0.04, 6) & (share > 2)
            index = np.flatnonzero((self._sections(10, rng) < share) | outside_of_bend)[::spacing]
            offset_m = np.full(len(index), side * (edge_m + rng.uniform(0.3, 1.3)))
            add(POST, index, offset_m, np.full(len(index), post_m), rng.uniform(0.2, 0.6) / post_m)
        add(OVERPASS, rng.integers(len(track), size=1), np.zeros(1), rng.uniform(6, 9, 1), 3.5)

        props = np.vstack(rows)
        places = props[:, [0, 2]]
        props[:, 1] = self.read(self.height_m, places)
        is_off_every_road = np.abs(self.read(self.across_m, places)) > edge_m + np.where(props[:, 5] == POST, -0.2, 1)
        return props[(is_off_every_road | (props[:, 5] == OVERPASS)) & (props[:, 1] > self.water_level_m + 0.01)]

    def _shadows(self, rng: Generator) -> Image:
        """255 in the shade, on a map that is `SHADOW_CELLS` times finer than the others."""
        fall = -self.sun.toward[::2] / self.sun.slope
        shadow = cv2.convertScaleAbs(self.shade_top_m(self.sun, _LONGEST_SHADOW_DOUBLINGS) - self.height_m, alpha=400)
        shadow = cv2.resize(shadow, None, fx=SHADOW_CELLS, fy=SHADOW_CELLS)

        def fill(places_m: Floats, darkness: int) -> None:
            cv2.fillPoly(shadow, [((self.cells(places_m) + 0.5) * SHADOW_CELLS).astype(np.int32)], darkness)

        axes = np.array([np.array([-fall[1], fall[0]]) / np.linalg.norm(fall), fall])
        turn_rad = np.linspace(0, 2 * np.pi, 14, endpoint=False)
        circle = np.column_stack([np.cos(turn_rad), np.sin(turn_rad)])
        box = np.array([[-1, 0], [-1, 1], [1, 1], [1, 0]])
        for x_m, _, z_m, height_m, width_m, kind in self.props.tolist():
            is_tree = kind in (TREE, OTHER_TREE)
            if is_tree:
                crown = circle * rng.uniform(0.4, 1.1, (len(circle), 1)) * (width_m / 2, height_m / 3)
                fill((crown + np.array([0, 0.7 * height_m])) @ axes + (x_m, z_m), _CROWN_SHADOW)
            fill(box * ((0.2, height_m / 2) if is_tree else (width_m / 2, height_m)) @ axes + (x_m, z_m), 255)
        for side, barrier in zip(_SIDES, self.barrier, strict=True):
            foot = (self.track.points + side * self.barrier_offset_m * self.track.right)[:, ::2]
            for style in range(1, BARRIER_STYLES):
                top = fall * self.barrier_heights_m[style]
                gap = rng.choice([0, 0.6])
                for span in spans(barrier == style):
                    fill(np.vstack([foot[span] + gap * top, foot[span][::-1] + top]), 255)
        return shadow


def varied_land(track: Track) -> tuple[Land, Generator]:
    """The track's own land, and the random numbers that go on to choose its look."""
    rng = np.random.default_rng([track.seed, 1])
    return Land(track, rng), rng
