"""The paints and the parts that both landscapes are made of."""

import cv2
import numpy as np

from ghostlap.arrays import Flags, Floats, Image
from ghostlap.sim.scene import UP, Light, SceneBuilder, Texture
from ghostlap.sim.track import Track

_ACROSS_PX_PER_M = 16
_ROWS_PER_POINT = 10
_SHADOW_PX_PER_M = 4
_FINE_ROAD_WITHIN_M = 36.0
_SKY_RADIUS_M = 6000.0
_SKY_SIDES = 16
_SKY_SLOPE = 1.5

_PINE = np.array([(0.02, 0), (0.02, 0.25), (0.2, 0.28), (0.1, 0.5), (0.17, 0.52), (0.06, 0.76), (0.1, 0.77), (0.01, 1)])
_PALM = np.array([(0.02, 0), (0.02, 0.72), (0.3, 0.52), (0.16, 0.78), (0.42, 0.76), (0.14, 0.88), (0.26, 1), (0, 0.92)])
_BUSH = np.array([(0.9, 0), (1.0, 0.4), (0.7, 0.55), (0.65, 0.9), (0.3, 0.75), (0.1, 1)])
_POST = np.array([(0.025, 0), (0.025, 0.86), (0.11, 0.86), (0.11, 1)])
# The right half of each outline, for a height of 1.
OUTLINES = {"pine": _PINE, "palm": _PALM, "bush": _BUSH, "post": _POST}


Colour = tuple[int, int, int]


def noise(shape: tuple[int, ...], grains_px: list[tuple[float, float]], rng: np.random.Generator) -> Floats:
    """Smooth noise with a deviation near 1, summed over grains of these (width, height)."""
    total = np.zeros(shape[:2], np.float32)
    for width_px, height_px in grains_px:
        coarse = rng.standard_normal((int(shape[0] / height_px) + 2, int(shape[1] / width_px) + 2), np.float32)
        total += cv2.resize(coarse, shape[1::-1], interpolation=cv2.INTER_LINEAR)
    return total * (1.4 / np.sqrt(len(grains_px), dtype=np.float32))


def mottled(
    shape: tuple[int, ...], dark: Colour, light: Colour, grains_px: list[tuple[float, float]], rng: np.random.Generator
) -> Image:
    mix = np.clip(128 + 56 * noise(shape, grains_px, rng), 0, 255).astype(np.uint8)
    return cv2.applyColorMap(mix, np.linspace(dark, light, 256).astype(np.uint8)[:, None])


class Roadway:
    """The road and its verges as one long picture: a row for each step along, a column for each step across."""

    def __init__(self, track: Track, half_width_m: float, light: Light) -> None:
        self.track, self.half_width_m, self._light = track, half_width_m, light
        self.shape = (len(track) * _ROWS_PER_POINT, round(2 * half_width_m * _ACROSS_PX_PER_M))
        self.picture = np.zeros((*self.shape, 3), np.uint8)
        self.across_m = (np.arange(self.shape[1]) + 0.5) / _ACROSS_PX_PER_M - half_width_m
        self.along_m = np.arange(self.shape[0]) * track.step_m / _ROWS_PER_POINT
        self._shadow = np.zeros((len(track) * _SHADOW_PX_PER_M, round(2 * half_width_m * _SHADOW_PX_PER_M)), np.uint8)

    def rows_of(self, points: Flags) -> Flags:
        return np.repeat(points, _ROWS_PER_POINT)

    def paint(self, columns: Flags, colour: Colour | Image, rows: Flags | None = None) -> None:
        rows = np.ones(self.shape[0], bool) if rows is None else rows
        paint = colour if isinstance(colour, np.ndarray) else np.full_like(self.picture, colour)
        cv2.copyTo(paint, np.outer(rows, columns).view(np.uint8), self.picture)

    def band(self, inner_m: float, outer_m: float) -> Flags:
        """The columns that lie that far from the centre, on both sides."""
        return (inner_m <= np.abs(self.across_m)) & (np.abs(self.across_m) < outer_m)

    def cast_shadow(self, index: int, offset_m: float, outline_m: Floats) -> None:
        """Of a cutout that stands beside that point of the road."""
        fall, right = self._light.shadow_per_m, self.track.right[index]
        step = np.array([fall @ right, fall @ np.cross(right, UP)])
        sideways = np.array([-step[1], step[0]]) / np.linalg.norm(step)
        ground_m = outline_m[:, :1] * sideways + outline_m[:, 1:] * step + (offset_m + self.half_width_m, index)
        cv2.fillPoly(self._shadow, [np.rint(ground_m * _SHADOW_PX_PER_M).astype(np.int32)], 255)

    def cast_wall_shadow(self, offset_m: Floats, height_m: Floats) -> None:
        """Of a wall that runs beside the road. Both arrays have a value for each point."""
        reach_m = offset_m + np.maximum(height_m, 0) * (self.track.right @ self._light.shadow_per_m)
        rows = np.arange(len(self._shadow)) / _SHADOW_PX_PER_M
        foot_m, tip_m = (np.interp(rows, np.arange(len(offset_m)), edge)[:, None] for edge in (offset_m, reach_m))
        across_m = (np.arange(self._shadow.shape[1]) + 0.5) / _SHADOW_PX_PER_M - self.half_width_m
        self._shadow[(across_m - foot_m) * (across_m - tip_m) < 0] = 255

    def add_to(self, builder: SceneBuilder, left_m: Floats, right_m: Floats, reach_m: float) -> None:
        """Lay it between those offsets: in pieces of two points nearby, and of six farther off."""
        track = self.track
        lit = self._light.shine_on(self.picture, cv2.GaussianBlur(self._shadow, (3, 3), 0))
        texture = builder.texture(lit, (2 * self.half_width_m, track.length_m))
        edges = [track.points + side[:, None] * track.right for side in (left_m, right_m)]
        for points, range_m in ((2, (0.0, _FINE_ROAD_WITHIN_M)), (6, (_FINE_ROAD_WITHIN_M, reach_m))):
            for start in range(0, len(track), points):
                stop, across = (start + points) % len(track), track.right[start + points // 2]
                along = (track.points[stop] - track.points[start]) / (points * track.step_m)
                builder.face(
                    np.array([edges[0][start], edges[1][start], edges[1][stop], edges[0][stop]]),
                    texture,
                    track.points[start] - self.half_width_m * across - track.along_m[start] * along,
                    across,
                    along,
                    # Shared by a long piece and its three short ones, so that they swap with no gap.
                    anchor=track.points[start // 6 * 6 + 3],
                    range_m=range_m,
                    shrink_at_m=(11, 24),
                )


def add_wall(builder: SceneBuilder, track: Track, foot: Floats, top: Floats, texture: Texture, where: Flags) -> None:
    """An upright or leaning wall between two lines that have a place for each point of the track."""
    for start in range(0, len(track), 4):
        stop = (start + 4) % len(track)
        if where[start] or where[stop]:
            along = (foot[stop] - foot[start]) / (4 * track.step_m)
            rise = top[start] + top[stop] - foot[start] - foot[stop]
            rise /= np.linalg.norm(rise) + 1e-9
            builder.face(
                np.array([foot[start], foot[stop], top[stop], top[start]]),
                texture,
                foot[start] - track.along_m[start] * along,
                rise,
                along,
                anchor=(foot[start] + foot[stop]) / 2,
                range_m=(0, 130),
                behind_m=3.0 if rise[1] > 0 else 6.0,
                shrink_at_m=(35, np.inf),
            )


def cutout_texture(builder: SceneBuilder, kind: str, light: Light, rng: np.random.Generator) -> Texture:
    if kind == "post":
        picture = np.full((28, 4, 3), 228, np.uint8)
        picture[[0, 1, 3]] = (225, 90, 90)
        return builder.texture(light.shine_on(picture), (1, 2.6))
    return builder.texture(
        light.shine_on(mottled((96, 96), (14, 24, 8), (92, 108, 44), [(2, 2), (7, 5)], rng)), (16, 16)
    )


def outline_m(kind: str, height_m: float, rng: np.random.Generator) -> Floats:
    both_halves = np.vstack([OUTLINES[kind], OUTLINES[kind][::-1] * (-1, 1)])
    if kind != "post":
        both_halves[:, 0] *= rng.uniform(0.7, 1.3, len(both_halves))
    return both_halves * height_m


def clearance_m(track: Track, places: Floats) -> Floats:
    """How far each place is from the nearest point of the road's centre, seen from above."""
    return np.array([np.hypot(*(track.points[:, ::2] - place[::2]).T).min() for place in places])


def add_sky(
    builder: SceneBuilder, ridges: list[tuple[float, Colour, Colour]], light: Light, rng: np.random.Generator
) -> None:
    """The sky, and ranges of hills from the farthest to the nearest, each as (slope up to it, dark, light)."""
    height, width = 600, 100 * _SKY_SIDES
    slope = np.linspace(_SKY_SLOPE, -_SKY_SLOPE, height)[:, None]
    blues = [np.interp(slope, (0, 0.2, 0.7), stops) for stops in ((205, 140, 76), (224, 172, 108), (240, 214, 165))]
    picture = np.repeat(np.stack(blues, axis=2).astype(np.uint8), width, axis=1)
    for rise, dark, bright in ridges:
        skyline = rise * (1 + 0.45 * noise((1, width), [(200, 1), (90, 1), (40, 1)], rng))
        skyline += 0.008 * noise((1, width), [(3, 1)], rng)
        rock = mottled((height, width), dark, bright, [(3, 4), (10, 12), (50, 25)], rng)
        cv2.copyTo(rock, (slope < skyline).view(np.uint8), picture)
    angles = np.linspace(0, 2 * np.pi, _SKY_SIDES + 1)
    ring = _SKY_RADIUS_M * np.column_stack([np.sin(angles), np.zeros(len(angles)), np.cos(angles)])
    side_m, half_height = float(np.linalg.norm(ring[1] - ring[0])), _SKY_SLOPE * _SKY_RADIUS_M * UP
    texture = builder.texture(light.shine_on(picture), (side_m * _SKY_SIDES, 2 * _SKY_SLOPE * _SKY_RADIUS_M))
    for side in range(_SKY_SIDES):
        start, stop = ring[side], ring[side + 1]
        corners = np.array([start + half_height, stop + half_height, stop - half_height, start - half_height])
        zero = start + half_height - side * (stop - start)
        builder.face(corners, texture, zero, (stop - start) / side_m, -UP)
