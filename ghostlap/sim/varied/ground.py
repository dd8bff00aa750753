"""A varied world's ground and barriers.

Training gives a world a new look every few pictures. So nothing is painted beforehand, and each pixel works out its
own material and light.
"""

import math

import cv2
import numpy as np

from ghostlap.arrays import Floats, Image
from ghostlap.sim.scene import Props, Scene, Sight, sampled
from ghostlap.sim.varied import look as looks
from ghostlap.sim.varied.land import CELL_M, EDGE_STYLES, SHADOW_CELLS, Land
from ghostlap.sim.varied.look import TEXTURE_PX, Look, tiling_noises

_MOST_PROPS = 32
_BLUR_FROM_TEXTURE_PX = 220
_BARRIER_STEPS_M = np.geomspace(0.8, 130, 120, dtype=np.float32)
# The nearest barrier in each direction, and the one that shows over it or through it.
_BARRIER_LAYERS = 2


def varied_scene(land: Land, look: Look) -> Scene:
    foot, height_m, width_m, kind = np.hsplit(land.props, [3, 4, 5])
    size_m = np.hstack([width_m, height_m])
    props = Props(look.props, kind[:, 0].astype(int), foot, size_m, np.ones(len(foot), bool), _MOST_PROPS)
    return Scene(_VariedGround(land, look), look.sky, props, land.sun)


class _VariedGround:
    cell_m = CELL_M
    is_endless = True

    def __init__(self, land: Land, look: Look) -> None:
        self._land = land
        self._look = look
        self.origin_m = land.origin_m

    def heights_m(self, eye_height_m: float) -> Floats:
        return self._land.height_m

    def paint(self, sight: Sight) -> Image:
        east, _, north = sight.ray
        # Level metres along each ray, for a metre of depth.
        level = np.sqrt(east**2 + north**2)
        picture = self._surface(sight, sight.depth_m * level)
        self._add_barriers(picture, sight, level)
        return cv2.cvtColor(picture, cv2.COLOR_RGB2RGBA)

    def _surface(self, sight: Sight, distance_m: Floats) -> Image:
        land, look = self._land, self._look
        half_width_m = land.track.theme.half_width_m
        column, row = sight.east_m / CELL_M, sight.north_m / CELL_M
        along_m, across_m = land.along_at(column, row), sampled(land.across_m, column, row)
        height_m = float(sight.eye[1]) + sight.depth_m * sight.ray[1]
        # With the height mixed in, a texture is not smeared down a cliff.
        east_m, north_m = sight.east_m + 0.7 * height_m, sight.north_m - 0.6 * height_m
        patches = _noise(4, east_m * 1.5, north_m * 1.5)
        spots = _noise(3, east_m * 7, north_m * 7)

        point = (along_m / land.track.step_m).astype(np.int32) + (across_m > 0) * np.int32(len(land.track))
        plan = (land.surface * EDGE_STYLES + land.edge_style).astype(np.float32).take(point, mode="clip")
        plan_row = plan * looks.PLAN_ROWS + _wrapped(along_m / looks.PLAN_LENGTH_M, 1) * (looks.PLAN_ROWS - 1)
        outward_m = np.abs(across_m)
        is_road = outward_m < half_width_m
        outward_m += float(look.ragged_m) * spots * np.clip(outward_m - half_width_m + 1, 0, 2)
        material = sampled(look.plans, outward_m * looks.PLAN_COLUMNS_PER_M, plan_row, cv2.INTER_NEAREST)
        is_ground = material == looks.GROUND
        is_steep = sampled(land.steepness, column, row) + 0.2 * spots > look.rock_from_steepness
        material[is_ground & (patches > look.patches_from)] = looks.OTHER_GROUND
        material[is_ground & is_steep] = looks.ROCK
        material[is_ground & (height_m < land.water_level_m + 0.05)] = looks.WATER

        px_per_m = look.texture_px_per_m.take(material)
        is_far = distance_m * px_per_m > _BLUR_FROM_TEXTURE_PX * (1 + 0.15 * spots + is_ground)
        texture_column = _wrapped(np.where(is_ground, east_m, across_m) * px_per_m, TEXTURE_PX - 1)
        texture_row = _wrapped(np.where(is_ground, north_m, along_m) * px_per_m, TEXTURE_PX - 1)
        tile_px = np.float32(TEXTURE_PX)
        picture = sampled(look.textures, texture_column + is_far * tile_px, texture_row + material * tile_px)

        picture = self._lit(picture, sampled(land.sunlight, column, row) * self._unshaded(column, row, spots))
        streaks = look.streaks * is_road.astype(np.float32) * _noise(4, across_m * 9, along_m / 2)
        wear = cv2.convertScaleAbs(1 + look.stains * patches + streaks, alpha=128)
        picture = cv2.multiply(picture, cv2.merge([wear] * 3), scale=1 / 128)
        clear = np.exp(-look.haze_per_m * distance_m)
        haze = cv2.add(np.zeros_like(picture), np.append(look.haze, 0.0))
        return cv2.blendLinear(picture, haze, clear, 1 - clear)

    def _unshaded(self, column: Floats, row: Floats, spots: Floats | float = 0.0) -> Floats:
        if not self._look.casts_shadows:
            return np.ones_like(column)
        shadow = sampled(self._land.shadow, (column + 0.5) * SHADOW_CELLS, (row + 0.5) * SHADOW_CELLS)
        return np.clip(0.5 - (shadow.astype(np.float32) + 35 * spots - 125) * self._look.shadow_sharpness, 0, 1)

    def _lit(self, picture: Image, sunlight: Floats) -> Image:
        light = cv2.applyColorMap(cv2.convertScaleAbs(sunlight, alpha=128), self._look.light)
        return cv2.multiply(picture, light, scale=1 / 128)

    def _add_barriers(self, picture: Image, sight: Sight, level: Floats) -> None:
        """Barriers are found along a fan of compass bearings, and each pixel takes the bearing nearest its own."""
        east, up, north = sight.ray
        height_px, width_px = level.shape
        middle_rad = math.atan2(east[height_px // 2, width_px // 2], north[height_px // 2, width_px // 2])
        turn_rad = _wrapped(cv2.phase(north, east) - (middle_rad - math.pi), math.tau)
        least_rad, most_rad = float(turn_rad.min()), float(turn_rad.max())
        bearings_rad = np.linspace(least_rad, most_rad, width_px, dtype=np.float32) + (middle_rad - math.pi)
        bearing = (turn_rad - least_rad) * ((width_px - 1) / (most_rad - least_rad))

        for table in reversed(self._barriers_along(bearings_rad, sight.eye)):
            facts = sampled(table, bearing, np.zeros_like(bearing), cv2.INTER_NEAREST)
            distance_m, top_m, tall_m, column, first_row, sunlight = np.ascontiguousarray(np.moveaxis(facts, 2, 0))
            depth_m = distance_m / level
            down = (top_m - depth_m * up) / tall_m
            row = first_row + np.clip(down, 0, 1) * (looks.BARRIER_PX[0] - 1)
            sheet = sampled(self._look.barriers, column, row, cv2.INTER_NEAREST)
            # The first rows are those of barrier 0, which is none.
            shown = (sheet[..., 3] > 0) & (down > 0) & (first_row > 0) & (sight.is_sky | (depth_m < sight.depth_m))
            cv2.copyTo(self._lit(cv2.cvtColor(sheet, cv2.COLOR_RGBA2RGB), sunlight), shown.view(np.uint8), picture)
            np.copyto(sight.depth_m, depth_m, where=shown)
            sight.is_sky[shown] = False

    def _barriers_along(self, bearings_rad: Floats, eye: Floats) -> list[Floats]:
        """A barrier is a thin sheet, which stands where a bearing crosses its distance from the road's middle.

        Returns a table for each layer, from the nearest. It has one row, with a column for each bearing.
        """
        land = self._land
        rows_px, columns_px = looks.BARRIER_PX
        eye_column, eye_row = land.cells(eye[::2]).tolist()
        east, north = np.sin(bearings_rad) / CELL_M, np.cos(bearings_rad) / CELL_M

        def cells_at(distance_m: Floats) -> tuple[Floats, Floats]:
            return eye_column + distance_m * east, eye_row + distance_m * north

        across_m = sampled(land.across_m, *cells_at(_BARRIER_STEPS_M[:, None]))
        outside_m = np.abs(across_m) - land.barrier_offset_m
        crosses = (outside_m[1:] > 0) != (outside_m[:-1] > 0)
        bearings = np.arange(len(bearings_rad))
        tables = []
        for _ in range(_BARRIER_LAYERS):
            step = crosses.argmax(axis=0)
            found = crosses[step, bearings]
            crosses[step, bearings] = False
            before_m, after_m = outside_m[step, bearings], outside_m[step + 1, bearings]
            share = np.where(found, before_m, 0) / np.where(found, before_m - after_m, 1)
            distance_m = _BARRIER_STEPS_M[step] + share * (_BARRIER_STEPS_M[step + 1] - _BARRIER_STEPS_M[step])
            cells = cells_at(distance_m[None])
            along_m = land.along_at(*cells)
            side = (across_m[step, bearings] > 0).astype(int)
            style = found * land.barrier[side, (along_m / land.track.step_m).astype(int) % len(land.track)]
            if style.any():
                tall_m = land.barrier_heights_m[style]
                top_m = sampled(land.height_m, *cells) + tall_m - eye[1]
                column = _wrapped(along_m / looks.BARRIER_LENGTH_M, 1) * (columns_px - 1)
                sunlight = 0.3 + 0.6 * self._unshaded(*cells)
                facts = [distance_m[None], top_m, tall_m, column, style * rows_px, sunlight]
                tables.append(np.dstack(facts).astype(np.float32))
        return tables


def _wrapped(values: Floats, period: float) -> Floats:
    """Several times faster than `%`."""
    return values - period * np.floor(values / period)


def _noise(kind: int, column: Floats, row: Floats) -> Floats:
    return sampled(tiling_noises()[kind], _wrapped(column, TEXTURE_PX - 1), _wrapped(row, TEXTURE_PX - 1))
