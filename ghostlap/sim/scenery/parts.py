"""The paints that the lake and the jungle use, and their road and sky."""

from typing import NamedTuple

import cv2
import numpy as np

from ghostlap.arrays import Flags, Floats, Image
from ghostlap.sim.scene import SKY_SLOPE, Sun, noise
from ghostlap.sim.track import Track

Colour = tuple[int, int, int]
Stretch = tuple[float, float]

ROAD_REACH_M = 8.0
DULL = 200
_ACROSS_PX_PER_M = 20
_ROWS_PER_POINT = 12
# The road's copies: from which distance each is used, how much it is shrunk across and along, and its share of grain.
_ROAD_COPIES = ((0, 1, 1, 1.0), (5, 1, 2, 0.65), (8, 1, 6, 0.4), (12, 2, 12, 0.2), (22, 4, 24, 0.0))
# Each copy runs on past the start line by this many points, both ways.
_OVERLAP_POINTS = 4
_TILE_PX = 512
_SKY_SHAPE = (320, 1200)


def mottled(
    shape: tuple[int, ...], dark: Colour, light: Colour, grains_px: list[tuple[float, float]], rng: np.random.Generator
) -> Image:
    """A large picture repeats, which is quicker."""
    height, width = min(shape[0], _TILE_PX), min(shape[1], _TILE_PX)
    mix = np.clip(128 + 56 * noise((height, width), grains_px, rng), 0, 255).astype(np.uint8)
    tile = cv2.cvtColor(
        cv2.applyColorMap(mix, np.linspace(dark, light, 256).astype(np.uint8)[:, None]), cv2.COLOR_RGB2RGBA
    )
    return cv2.copyMakeBorder(tile, 0, shape[0] - height, 0, shape[1] - width, cv2.BORDER_REFLECT)


def blend(stops: dict[float, Colour], values: Floats) -> Image:
    """The colour of each value, between those of the stops around it."""
    channels = [np.interp(values, list(stops), channel) for channel in zip(*stops.values(), strict=True)]
    return np.stack([*channels, np.full(values.shape, 255)], axis=-1).astype(np.uint8)


def paint(picture: Image, where: Flags, colour: Colour | Image) -> None:
    """A picture of colours is stretched to fit."""
    colours = colour if isinstance(colour, np.ndarray) else np.array([[(*colour, 255)]], np.uint8)
    rows = np.flatnonzero(np.broadcast_to(where, picture.shape[:2]).any(axis=1))
    if len(rows):
        # Most paints cover a short part of a long road.
        part = slice(rows[0], rows[-1] + 1)
        colours = cv2.resize(colours, picture.shape[1::-1], interpolation=cv2.INTER_NEAREST)
        mask = np.ascontiguousarray(np.broadcast_to(where, picture.shape[:2])[part])
        cv2.copyTo(colours[part], mask.view(np.uint8), picture[part])


def within(along_m: Floats, stretches: tuple[Stretch, ...]) -> Flags:
    inside = np.zeros(along_m.shape, bool)
    for start_m, stop_m in stretches:
        inside |= (start_m <= along_m) & (along_m < stop_m)
    return inside


class RoadPicture(NamedTuple):
    """The road as one long picture, with smaller copies below it for the distance.

    Its fourth channel is 255 on asphalt, which shines, `DULL` on other paving, and 0 where the land shows through.
    """

    picture: Image
    # Columns by whole metres of distance. Rows are: pixels a metre across, the column of the road's middle, pixels a
    # metre along, and the row of the start line.
    layout: Floats


class Roadway:
    """The road as one long picture: a row for each step along, a column for each step across. It starts out clear."""

    def __init__(self, track: Track) -> None:
        self.track = track
        self.shape = (len(track) * _ROWS_PER_POINT, round(2 * ROAD_REACH_M * _ACROSS_PX_PER_M))
        self.grain_shape = (_TILE_PX, self.shape[1])
        self.picture = np.zeros((*self.shape, 4), np.uint8)
        # Multiplies the picture. 128 leaves it as it is.
        self.grain = np.full((*self.shape, 4), 128, np.uint8)
        self.across_m = (np.arange(self.shape[1], dtype=np.float32) + 0.5) / _ACROSS_PX_PER_M - ROAD_REACH_M
        self.along_m = (np.arange(self.shape[0])[:, None] + 0.5) * track.step_m / _ROWS_PER_POINT

    def by_row(self, by_point: Floats) -> Floats:
        return np.interp(self.along_m, self.track.along_m, by_point, period=self.track.length_m).astype(np.float32)

    def band(self, inner_m: Floats | float, outer_m: Floats | float) -> Flags:
        """What lies that far from the middle, on both sides."""
        return (inner_m <= np.abs(self.across_m)) & (np.abs(self.across_m) < outer_m)

    def paint(self, where: Flags, colour: Colour | Image) -> None:
        paint(self.picture, where, colour)

    def roughen(self, where: Flags, grain: Floats) -> None:
        """Add a pattern that fades with distance. It is the share by which the paint is brighter, and repeats along."""
        tile = cv2.cvtColor(cv2.convertScaleAbs(np.maximum(1 + grain, 0), alpha=128), cv2.COLOR_GRAY2RGBA)
        tile[..., 3] = 128
        paint(self.grain, where, cv2.copyMakeBorder(tile, 0, self.shape[0] - len(tile), 0, 0, cv2.BORDER_WRAP))

    def dull(self, where: Flags) -> None:
        np.minimum(self.picture[..., 3], DULL, out=self.picture[..., 3], where=where)

    def lit(self, sun: Sun, sunlight: Floats) -> RoadPicture:
        overlap_px = _OVERLAP_POINTS * _ROWS_PER_POINT
        plain, grain = (
            cv2.copyMakeBorder(layer, overlap_px, overlap_px, 0, 0, cv2.BORDER_WRAP)
            for layer in (sun.shine_on(self.picture, sunlight), self.grain)
        )
        copies: list[Image] = []
        layout = np.zeros((4, 256), np.float32)
        for from_m, across, along, grain_left in _ROAD_COPIES:
            across_px_per_m, along_px_per_m = _ACROSS_PX_PER_M / across, _ROWS_PER_POINT / self.track.step_m / along
            start_px = sum(map(len, copies)) + overlap_px / along - 0.5
            layout.T[from_m:] = across_px_per_m, ROAD_REACH_M * across_px_per_m - 0.5, along_px_per_m, start_px
            small, pattern = (
                cv2.resize(layer, None, fx=1 / across, fy=1 / along, interpolation=cv2.INTER_AREA)
                for layer in (plain, grain)
            )
            pattern = cv2.convertScaleAbs(pattern, alpha=grain_left, beta=128 * (1 - grain_left))
            small = cv2.multiply(small, pattern, scale=1 / 128)
            copies.append(np.pad(small, ((0, 0), (0, self.shape[1] - small.shape[1]), (0, 0))))
        return RoadPicture(np.vstack(copies), layout)


def painted_sky(
    blues: dict[float, Colour], ridges: list[tuple[float, Colour, Colour]], sun: Sun, rng: np.random.Generator
) -> Image:
    """`blues` go by slope. Ranges of far hills come from the farthest, each as (slope up to it, dark, light)."""
    height, width = _SKY_SHAPE
    slope = np.linspace(SKY_SLOPE, -SKY_SLOPE, height)[:, None]
    toward_sun = np.cos(np.linspace(0, 2 * np.pi, width) - np.radians(sun.bearing_deg))[None]
    picture = sun.shine_on(np.repeat(blend(blues, slope), width, axis=1), 1 + 0.35 * np.maximum(toward_sun, 0) ** 3)
    sunlight = 0.7 - 0.5 * toward_sun
    for rise, dark, light in ridges:
        skyline = rise * (1 + 0.35 * noise((1, width), [(150, 1), (60, 1), (25, 1), (5, 1)], rng))
        paint(picture, slope < skyline, sun.shine_on(mottled(_SKY_SHAPE, dark, light, [(2, 4), (9, 6)], rng), sunlight))
    return picture
