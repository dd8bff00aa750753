"""Drawing a varied world with no GPU.

The view is first drawn as a level panorama, in which each column looks along one compass bearing and each row has one
slope. Walking outward over the land's heights along each bearing shows which ground every pixel sees. The panorama is
then bent into the camera's picture.
"""

import math
from typing import NamedTuple

import cv2
import numpy as np

from ghostlap.arrays import Flags, Floats, Image
from ghostlap.geometry.camera import FRAME_HEIGHT_PX, FRAME_SHAPE, FRAME_WIDTH_PX, PIXEL_TO_RAY
from ghostlap.sim.varied import look as looks
from ghostlap.sim.varied.land import CELL_M, EDGE_STYLES, SHADOW_CELLS, Land
from ghostlap.sim.varied.look import TEXTURE_PX, Look, tiling_noises

_PX_PER_RAD = 150
_STEPS_M = np.geomspace(0.8, 130, 120, dtype=np.float32)
_STEEPEST_SLOPE = 4
_MOST_PROPS = 32
_BARRIER_LAYERS = 2
_BLUR_FROM_TEXTURE_PX = 220
_RAYS = (
    PIXEL_TO_RAY
    @ np.stack([*np.meshgrid(range(FRAME_WIDTH_PX), range(FRAME_HEIGHT_PX)), np.ones(FRAME_SHAPE[:2])], axis=1)
).astype(np.float32)


class View(NamedTuple):
    picture: Image
    # For each pixel, how far along the lap the road that it shows is. Negative where it shows no road.
    road_along_m: Floats
    # 1 where the ground lies to the right of the road's middle.
    is_right: Image


def draw_view(land: Land, look: Look, eye: Floats, axes: Floats, rows: slice = slice(None), detail: float = 1) -> View:
    """`axes` has the camera's right, down and forward as rows. Only those rows of the frame are drawn.

    Less `detail` is quicker, for a picture that will be shrunk.
    """
    px_per_rad = detail * _PX_PER_RAD
    heading_rad = math.atan2(axes[2, 0], axes[2, 2])
    cos, sin = math.cos(heading_rad), math.sin(heading_rad)
    to_level = (np.array([[cos, 0, -sin], [0, 1, 0], [sin, 0, cos]]) @ axes.T).astype(np.float32)
    right, up, ahead = (to_level @ _RAYS[rows]).transpose(1, 0, 2)
    turn_rad, slope = np.arctan2(right, ahead), up / np.sqrt(right**2 + ahead**2)
    column, row = (turn_rad - turn_rad.min()) * px_per_rad, (slope.max() - slope) * px_per_rad
    panorama = _Panorama(
        land,
        look,
        eye,
        heading_rad + turn_rad.min() + np.arange(column.max() + 1, dtype=np.float32) / px_per_rad,
        slope.max() - np.arange(row.max() + 1, dtype=np.float32)[:, None] / px_per_rad,
    )
    panorama.add_barriers()
    panorama.add_props(px_per_rad)
    truth = (_read(each, column, row, cv2.INTER_NEAREST) for each in (panorama.road_along_m, panorama.is_right))
    return View(_read(panorama.picture, column, row), *truth)


def _read(picture: np.ndarray, column: Floats, row: Floats, method: int = cv2.INTER_LINEAR) -> np.ndarray:
    return cv2.remap(picture, column, row, method, borderMode=cv2.BORDER_REPLICATE)


def _wrapped(values: Floats, period: float) -> Floats:
    """Several times faster than `%`."""
    return values - period * np.floor(values / period)


def _noise(kind: int, column: Floats, row: Floats) -> Floats:
    return _read(tiling_noises()[kind], _wrapped(column, TEXTURE_PX - 1), _wrapped(row, TEXTURE_PX - 1))


class _Panorama:
    def __init__(self, land: Land, look: Look, eye: Floats, bearing_rad: Floats, slope: Floats) -> None:
        self._land, self._look, self._eye = land, look, eye
        self._bearing_rad, self._slope = bearing_rad, slope
        self._east, self._north = np.sin(bearing_rad), np.cos(bearing_rad)
        self._walk = self._cells(_STEPS_M[:, None])
        self._walk_above_eye_m = _read(land.height_m, *self._walk) - float(eye[1])
        self._distance_m, is_sky = self._find_ground()
        self.picture, self.road_along_m, self.is_right = self._paint_ground()
        sky_column = _wrapped(bearing_rad / (2 * math.pi), 1) * looks.SKY_PX[1]
        sky_row = (0.5 - slope / (2 * looks.SKY_SLOPE)) * looks.SKY_PX[0]
        cv2.copyTo(_read(look.sky, *np.meshgrid(sky_column, sky_row)), is_sky.view(np.uint8), self.picture)
        self.road_along_m[is_sky] = -1

    def _cells(self, distance_m: Floats) -> tuple[Floats, Floats]:
        column, row = self._land.cells(self._eye[::2]).tolist()
        return column + distance_m * (self._east / CELL_M), row + distance_m * (self._north / CELL_M)

    def _find_ground(self) -> tuple[Floats, Flags]:
        """A pixel sees the first ground whose slope from the eye reaches its own."""
        slopes = np.clip(self._walk_above_eye_m / _STEPS_M[:, None], -_STEEPEST_SLOPE, _STEEPEST_SLOPE)
        slopes[0] = -_STEEPEST_SLOPE
        skyline = np.maximum.accumulate(slopes)
        # Lifting each bearing above the one before it makes one rising list, so that one search serves all.
        lift = 3.0 * _STEEPEST_SLOPE * np.arange(len(self._bearing_rad))[:, None]
        nearness = np.interp(self._slope.T + lift, (skyline.T + lift).ravel(), np.tile(1 / _STEPS_M, len(lift)))
        is_sky = self._slope >= skyline[-1]
        distance_m = 1 / nearness.T.astype(np.float32, order="C")
        distance_m[is_sky] = _STEPS_M[-1]
        return distance_m, is_sky

    def _along_m(self, column: Floats, row: Floats) -> Floats:
        """The map jumps at the start line and between neighbouring roads, and must not be blended there."""
        blended, nearest = (
            _read(self._land.along_m, column, row, way) for way in (cv2.INTER_LINEAR, cv2.INTER_NEAREST)
        )
        return np.where(np.abs(blended - nearest) < 3, blended, nearest)

    def _paint_ground(self) -> View:
        land, look, distance_m = self._land, self._look, self._distance_m
        column, row = self._cells(distance_m)
        along_m, across_m = self._along_m(column, row), _read(land.across_m, column, row)
        height_m = float(self._eye[1]) + distance_m * self._slope
        # With the height mixed in, a texture is not smeared down a cliff.
        east_m, north_m = column * CELL_M + 0.7 * height_m, row * CELL_M - 0.6 * height_m
        patches, spots = _noise(4, east_m * 1.5, north_m * 1.5), _noise(3, east_m * 7, north_m * 7)

        point = (along_m / land.track.step_m).astype(np.int32) + (across_m > 0) * np.int32(len(land.track))
        plan = (land.surface * EDGE_STYLES + land.edge_style).astype(np.float32).take(point, mode="clip")
        plan_row = plan * looks.PLAN_ROWS + _wrapped(along_m / looks.PLAN_LENGTH_M, 1) * (looks.PLAN_ROWS - 1)
        outward_m = np.abs(across_m)
        is_road = outward_m < land.track.theme.half_width_m
        outward_m += float(look.ragged_m) * spots * np.clip(outward_m - land.track.theme.half_width_m + 1, 0, 2)
        material = _read(look.plans, outward_m * looks.PLAN_COLUMNS_PER_M, plan_row, cv2.INTER_NEAREST)
        is_ground = material == looks.GROUND
        material[is_ground & (patches > look.patches_from)] = looks.OTHER_GROUND
        material[is_ground & (_read(land.steepness, column, row) + 0.2 * spots > look.rock_from_steepness)] = looks.ROCK
        material[is_ground & (height_m < land.water_level_m + 0.05)] = looks.WATER

        px_per_m = look.texture_px_per_m.take(material)
        is_far = distance_m * px_per_m > _BLUR_FROM_TEXTURE_PX * (1 + 0.15 * spots + is_ground)
        picture = _read(
            look.textures,
            _wrapped(np.where(is_ground, east_m, across_m) * px_per_m, TEXTURE_PX - 1)
            + is_far * np.float32(TEXTURE_PX),
            _wrapped(np.where(is_ground, north_m, along_m) * px_per_m, TEXTURE_PX - 1)
            + material * np.float32(TEXTURE_PX),
        )
        wear = (
            1 + look.stains * patches + look.streaks * is_road.astype(np.float32) * _noise(4, across_m * 9, along_m / 2)
        )
        picture = self._lit(picture, _read(land.sunlight, column, row) * self._unshaded(column, row, spots))
        picture = cv2.multiply(picture, cv2.merge([cv2.convertScaleAbs(wear, alpha=128)] * 3), scale=1 / 128)
        clear = np.exp(-look.haze_per_m * distance_m)
        haze = cv2.add(np.zeros_like(picture), np.append(look.haze, 0.0))
        picture = cv2.blendLinear(picture, haze, clear, 1 - clear)
        return View(picture, np.where(is_road, along_m, np.float32(-1)), (across_m > 0).view(np.uint8))

    def _unshaded(self, column: Floats, row: Floats, spots: Floats | float = 0.0) -> Floats:
        if not self._look.casts_shadows:
            return np.ones_like(column)
        shadow = _read(self._land.shadow, (column + 0.5) * SHADOW_CELLS, (row + 0.5) * SHADOW_CELLS).astype(np.float32)
        return np.clip(0.5 - (shadow + 35 * spots - 125) * self._look.shadow_sharpness, 0, 1)

    def _lit(self, picture: Image, sunlight: Floats) -> Image:
        light = cv2.applyColorMap(cv2.convertScaleAbs(sunlight, alpha=128), self._look.light)
        return cv2.multiply(picture, light, scale=1 / 128)

    def add_barriers(self) -> None:
        """A barrier is a thin sheet, which stands where a bearing crosses its distance from the road's middle."""
        land, (rows_px, columns_px) = self._land, looks.BARRIER_PX
        across_m = _read(land.across_m, *self._walk)
        outside_m = np.abs(across_m) - land.barrier_offset_m
        crosses = (outside_m[1:] > 0) != (outside_m[:-1] > 0)
        bearings = np.arange(len(self._bearing_rad))
        layers = []
        for _ in range(_BARRIER_LAYERS):
            step = crosses.argmax(axis=0)
            found = crosses[step, bearings]
            crosses[step, bearings] = False
            before_m, after_m = outside_m[step, bearings], outside_m[step + 1, bearings]
            share = np.where(found, before_m, 0) / np.where(found, before_m - after_m, 1)
            distance_m = _STEPS_M[step] + share * (_STEPS_M[step + 1] - _STEPS_M[step])
            cells = self._cells(distance_m[None])
            along_m, side = self._along_m(*cells)[0], (across_m[step, bearings] > 0).astype(int)
            style = found * land.barrier[side, (along_m / land.track.step_m).astype(int) % len(land.track)]
            if style.any():
                layers.append((distance_m, cells, along_m, style))
        for distance_m, cells, along_m, style in reversed(layers):
            foot_m = _read(land.height_m, *cells) - float(self._eye[1])
            down = 1 - (distance_m * self._slope - foot_m) / land.barrier_heights_m.astype(np.float32)[style]
            row = np.clip(down, 0, 1) * (rows_px - 1) + (style * rows_px).astype(np.float32)
            column = np.tile(_wrapped(along_m / looks.BARRIER_LENGTH_M, 1) * (columns_px - 1), (len(row), 1))
            sheet = _read(self._look.barriers, column, row, cv2.INTER_NEAREST)
            shown = (sheet[..., 3] > 0) & (down > 0) & (style > 0) & (distance_m < self._distance_m)
            sunlight = np.tile(0.3 + 0.6 * self._unshaded(*cells), (len(row), 1))
            cv2.copyTo(self._lit(cv2.cvtColor(sheet, cv2.COLOR_RGBA2RGB), sunlight), shown.view(np.uint8), self.picture)
            np.copyto(self._distance_m, distance_m, where=shown)

    def add_props(self, px_per_rad: float) -> None:
        """Each is a flat picture that turns to face the camera."""
        props, (height_px, width_px) = self._land.props, self._distance_m.shape
        east_m, above_m, north_m = (props[:, :3] - self._eye).T
        distance_m = np.maximum(np.hypot(east_m, north_m), 0.1)
        middle_px = ((np.arctan2(east_m, north_m) - self._bearing_rad[0] + 2) % (2 * np.pi) - 2) * px_per_rad
        tall_px, wide_px = np.ceil(props[:, 3:5].T / distance_m * px_per_rad)
        top_px = (self._slope[0] - above_m / distance_m) * px_per_rad - tall_px + 1
        boxes = np.column_stack([middle_px - wide_px / 2, top_px, wide_px, tall_px, props[:, 5]]).astype(int)
        in_view = (np.abs(middle_px - width_px / 2) < (width_px + wide_px) / 2 - 2) & (wide_px < 1.5 * width_px)
        seen = np.flatnonzero(in_view & (top_px < height_px - 1) & (top_px + tall_px > 2))
        seen = seen[np.argsort(-tall_px[seen], kind="stable")[:_MOST_PROPS]]
        for index in seen[np.argsort(-distance_m[seen])].tolist():
            left, top, wide, tall, kind = boxes[index].tolist()
            box = np.s_[max(top, 0) : top + tall, max(left, 0) : left + wide]
            behind_m = self._distance_m[box]
            place = np.array([[wide / looks.PROP_PX, 0, min(left, 0)], [0, tall / looks.PROP_PX, min(top, 0)]])
            prop = cv2.warpAffine(self._look.props[kind], place, behind_m.shape[::-1], flags=cv2.INTER_NEAREST)
            shown = prop[..., 3] & (behind_m > distance_m[index] - 0.5)
            cv2.copyTo(cv2.cvtColor(prop, cv2.COLOR_RGBA2RGB), shown, self.picture[box])
