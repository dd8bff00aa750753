"""Drawing a scene with no GPU.

A level camera is easy: each of its columns looks along one line on the map, and a walk along that line shows how far
away the ground is in every row. Those distances are bent into the true camera's picture. Each pixel then knows its
place on the map, and fetches its colour from there.
"""

import math

import cv2
import numpy as np

from ghostlap.arrays import Floats, Image
from ghostlap.geometry.camera import FOCAL_LENGTH_PX, FRAME_HEIGHT_PX, FRAME_WIDTH_PX, PIXEL_TO_RAY, RAY_TO_PIXEL
from ghostlap.sim.scene import CELL_M, DULL, GROUND_PX_PER_CELL, PROP_PX, SKY_SLOPE, UP, Level, Scene

_FRAME_SIZE = (FRAME_WIDTH_PX, FRAME_HEIGHT_PX)
_LEVEL_COLUMNS, _LEVEL_ROWS = 160, 120
_STEPS_M = np.geomspace(1.0, 260, 150, dtype=np.float32)
_NEARNESS = np.tile(1 / _STEPS_M.astype(float), _LEVEL_COLUMNS)
_STEEPEST_SLOPE = 4.0
# Lifting each column's slopes above those of the one before makes one rising list, so that one search serves all.
_LIFT = 3 * _STEEPEST_SLOPE * np.arange(_LEVEL_COLUMNS)[:, None]
_BEYOND_THE_MAP_M = -500.0
_CORNERS = np.array([(0, 0, 1), (FRAME_WIDTH_PX, 0, 1), (0, FRAME_HEIGHT_PX, 1), (*_FRAME_SIZE, 1)]).T
_COLUMNS, _ROWS = np.arange(FRAME_WIDTH_PX, dtype=np.float32), np.arange(FRAME_HEIGHT_PX, dtype=np.float32)[:, None]
_MOST_PROPS = 20
_NEAREST_PROP_M = 0.8
_GLARE_EVERY_PX = 8


def draw_scene(scene: Scene, eye: Floats, axes: Floats) -> Image:
    """`axes` has the camera's right, down and forward as rows."""
    level = scene.level_for(eye[1])
    # Each pixel's ray goes one metre ahead of the camera.
    to_ray = axes.T @ PIXEL_TO_RAY
    east, up, north = (_over_pixels(row) for row in to_ray)
    depth_m, is_sky = _find_ground(scene, level, eye, to_ray)
    eye_east_m, eye_north_m = (eye[::2] - scene.origin_m).tolist()
    east_m, north_m = eye_east_m + east * depth_m, eye_north_m + north * depth_m

    px_per_m, first_px = GROUND_PX_PER_CELL / CELL_M, (GROUND_PX_PER_CELL - 1) / 2
    picture = _read(scene.ground, east_m * px_per_m + first_px, north_m * px_per_m + first_px)
    road = _road(scene, level, east_m, north_m, depth_m)
    surface, shining = cv2.extractChannel(road, 3), cv2.multiply(road, _glare(scene, east, up, north), scale=1 / 128)
    cv2.copyTo(road, (surface > 0.75 * DULL).view(np.uint8), picture)
    cv2.copyTo(shining, (surface > (DULL + 255) // 2).view(np.uint8), picture)
    if sky_rows := int(np.flatnonzero(is_sky.any(axis=1)).max(initial=-1)) + 1:
        top = slice(sky_rows)
        cv2.copyTo(_sky(scene, east[top], up[top], north[top]), is_sky[top].view(np.uint8), picture[top])
        depth_m[is_sky] = np.inf
    _add_props(scene, picture, depth_m, eye, axes)
    return cv2.cvtColor(picture, cv2.COLOR_RGBA2RGB)


def _over_pixels(weights: Floats) -> Floats:
    per_column, per_row, constant = weights.tolist()
    return (per_column * _COLUMNS + constant) + per_row * _ROWS


def _read(picture: np.ndarray, column: Floats, row: Floats, method: int = cv2.INTER_LINEAR) -> np.ndarray:
    return cv2.remap(picture, column, row, method, borderMode=cv2.BORDER_REPLICATE)


def _find_ground(scene: Scene, level: Level, eye: Floats, to_ray: Floats) -> tuple[Floats, np.ndarray]:
    """How far ahead of the camera each pixel meets the ground, and which pixels meet none."""
    ahead = to_ray @ (FRAME_WIDTH_PX / 2, FRAME_HEIGHT_PX / 2, 1) * (1, 0, 1)
    ahead /= np.linalg.norm(ahead)
    right = np.array([ahead[2], 0, -ahead[0]])
    to_level = np.array([right, UP, ahead]) @ to_ray
    corners = (to_level @ _CORNERS)[:2] / (to_level @ _CORNERS)[2]
    asides, slopes = (
        np.linspace(span.min(), span.max(), count)
        for span, count in zip(corners, (_LEVEL_COLUMNS, _LEVEL_ROWS), strict=True)
    )

    lines = ((ahead + asides[:, None] * right)[:, ::2] / CELL_M).astype(np.float32)
    start = ((eye[::2] - scene.origin_m) / CELL_M).tolist()
    column, row = (start[axis] + lines[:, axis, None] * _STEPS_M for axis in (0, 1))
    height_m = cv2.remap(level.height_m, column, row, cv2.INTER_LINEAR, borderValue=(_BEYOND_THE_MAP_M,))
    ground_slopes = np.clip((height_m - float(eye[1])) / _STEPS_M, -_STEEPEST_SLOPE, _STEEPEST_SLOPE)
    ground_slopes[:, 0] = -_STEEPEST_SLOPE
    skyline = np.maximum.accumulate(ground_slopes, axis=1)
    # A row sees the first ground whose slope from the eye reaches its own. The sky takes the skyline's distance.
    seen = np.minimum(slopes, skyline[:, -1:] - 1e-4)
    nearness = np.interp(seen + _LIFT, (skyline + _LIFT).ravel(), _NEARNESS).astype(np.float32)
    above_skyline = slopes.astype(np.float32) - skyline[:, -1:]

    # These tables have a row for each of the level camera's columns. One over a distance blends truly on a plane.
    aside_step, slope_step = asides[1] - asides[0], slopes[1] - slopes[0]
    to_table = np.array([[0, 1 / slope_step, -slopes[0] / slope_step], [1 / aside_step, 0, -asides[0] / aside_step]])
    to_table = np.vstack([to_table, (0, 0, 1)]) @ to_level
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    pixel_nearness, pixel_above_skyline = (
        cv2.warpPerspective(table, to_table, _FRAME_SIZE, flags=flags, borderMode=cv2.BORDER_REPLICATE)
        for table in (nearness, above_skyline)
    )
    return 1 / (pixel_nearness * _over_pixels(to_level[2])), pixel_above_skyline > 0


def _road(scene: Scene, level: Level, east_m: Floats, north_m: Floats, depth_m: Floats) -> Image:
    along_m, across_m, sin, cos = cv2.split(
        _read(level.road_frames, east_m / CELL_M, north_m / CELL_M, cv2.INTER_NEAREST)
    )
    along_m += east_m * sin + north_m * cos
    across_m += east_m * cos - north_m * sin
    whole_m = cv2.convertScaleAbs(depth_m)
    across_px_per_m, middle_px, along_px_per_m, start_px = (cv2.LUT(whole_m, table) for table in scene.road.layout)
    column, row = across_m * across_px_per_m + middle_px, along_m * along_px_per_m + start_px
    return cv2.remap(scene.road.picture, column, row, cv2.INTER_LINEAR)


def _glare(scene: Scene, *ray: Floats) -> Image:
    """Asphalt shines toward the sun, and wherever it is seen at a low angle. 128 leaves it as it is."""
    east, up, north = (part[::_GLARE_EVERY_PX, ::_GLARE_EVERY_PX] for part in ray)
    level = np.hypot(east, north)
    toward_sun = np.exp(7 * ((east * scene.sun.toward[0] + north * scene.sun.toward[2]) / level - 1))
    grazing = np.clip(1 + 3 * up / level, 0, 1)
    gain = cv2.convertScaleAbs(1 + scene.sun.glare * toward_sun + scene.sun.sheen * grazing**2, alpha=128)
    return cv2.cvtColor(cv2.resize(gain, _FRAME_SIZE), cv2.COLOR_GRAY2RGBA)


def _sky(scene: Scene, east: Floats, up: Floats, north: Floats) -> Image:
    level, bearing_rad = cv2.cartToPolar(north, east)
    height_px, width_px = scene.sky.shape[:2]
    return _read(scene.sky, bearing_rad * (width_px / math.tau), (1 - up / level / SKY_SLOPE) * (height_px / 2))


def _add_props(scene: Scene, picture: Image, depth_m: Floats, eye: Floats, axes: Floats) -> None:
    props, to_pixel = scene.props, RAY_TO_PIXEL @ axes
    foot = (props.foot - eye) @ to_pixel.T
    top = foot + props.size_m[:, 1:] * to_pixel[:, 1]
    ahead = np.flatnonzero((np.minimum(foot[:, 2], top[:, 2]) > _NEAREST_PROP_M) & (foot[:, 2] < _STEPS_M[-1]))
    away_m = foot[ahead, 2]
    foot, top = foot[ahead, :2] / away_m[:, None], top[ahead, :2] / top[ahead, 2:]
    half = np.outer(props.size_m[ahead, 0] * FOCAL_LENGTH_PX / 2 / away_m, (1, 0))
    first = np.maximum(np.minimum(foot, top) - half, 0).astype(int)
    last = np.minimum(np.maximum(foot, top) + half + 1, _FRAME_SIZE).astype(int)
    size_px = np.maximum(last - first, 0).prod(axis=1)
    # There is time for only a few. A near one counts for more than a far one of the same size.
    largest = np.argsort(-size_px / away_m, kind="stable")[: min(_MOST_PROPS, np.count_nonzero(size_px))]
    largest = largest[np.argsort(-away_m[largest], kind="stable")]
    shown = ahead[largest]

    # A prop that stands before the sun shows its dark side.
    to_eye = (eye - props.foot[shown]) / np.linalg.norm(eye - props.foot[shown], axis=1, keepdims=True)
    sunlight = props.is_sunlit[shown] * (0.6 + 0.5 * to_eye @ scene.sun.toward)
    gains = 1 + 0.6 * scene.sun.light.contrast * (sunlight - 1)
    half, first, last, top = half[largest], first[largest], last[largest], top[largest]
    places = np.dstack([2 * half / PROP_PX, (foot[largest] - top) / PROP_PX, top - half - first])
    facts = np.column_stack([props.kind[shown], first, last]).tolist()
    behind_m = (0.95 * away_m[largest]).tolist()
    for (kind, left, upper, right, lower), place, gain, least_m in zip(facts, places, gains, behind_m, strict=True):
        prop = cv2.warpAffine(props.pictures[kind], place, (right - left, lower - upper), flags=cv2.INTER_NEAREST)
        box = slice(upper, lower), slice(left, right)
        cv2.copyTo(cv2.convertScaleAbs(prop, alpha=gain), prop[..., 3] & (depth_m[box] > least_m), picture[box])
