"""What the car's cameras see of a built-in track, drawn with no GPU.

A level camera is easy: each of its columns looks along one line on the map, and a walk along that line shows how far
away the ground is in every row. Those distances are bent into the true camera's picture. Each pixel then knows its
place on the map, and the scene's ground gives its colour.
"""

import math

import cv2
import numpy as np

from ghostlap.arrays import Flags, Floats, Image
from ghostlap.geometry import camera as mount
from ghostlap.geometry.camera import FRAME_HEIGHT_PX, FRAME_WIDTH_PX, Camera
from ghostlap.geometry.car import HALF_TRACK_M, WHEELBASE_M
from ghostlap.sim.scene import SKY_SLOPE, UP, Ground, Scene, Sight, sampled
from ghostlap.sim.scenery import scene_for
from ghostlap.sim.track import Track
from ghostlap.sim.vehicle import Vehicle

_SPRING_TRAVEL_M = 0.3
# The bonnet's bands, each with how far below its top edge it begins.
_BONNET_BANDS_PX = ((0, (146, 140, 120)), (6, (126, 116, 96)), (12, (92, 88, 76)), (14, (156, 160, 156)))
_STEPS_M = np.geomspace(1.0, 260, 150, dtype=np.float32)
_STEEPEST_SLOPE = 4.0
_BEYOND_THE_MAP_M = -500.0
_NEAREST_PROP_M = 0.8


class Viewport:
    """The rows of the camera's frame that are drawn. A `scale` below 1 gives a smaller picture, sooner."""

    def __init__(self, first_row: int = 0, rows: int = FRAME_HEIGHT_PX, scale: float = 1.0) -> None:
        self.size = width, height = round(scale * FRAME_WIDTH_PX), round(scale * rows)
        across, down = width / FRAME_WIDTH_PX, height / rows
        from_frame = np.array([[across, 0, (across - 1) / 2], [0, down, (down - 1) / 2 - down * first_row], [0, 0, 1]])
        self.ray_to_pixel = from_frame @ mount.RAY_TO_PIXEL
        self.pixel_to_ray = np.linalg.inv(self.ray_to_pixel)
        self.focal_length_px = across * mount.FOCAL_LENGTH_PX
        self.corners = np.array([(0, 0, 1), (width, 0, 1), (0, height, 1), (width, height, 1)]).T
        self._columns = np.arange(width, dtype=np.float32)
        self._rows = np.arange(height, dtype=np.float32)[:, None]

    def over_pixels(self, weights: Floats) -> Floats:
        per_column, per_row, constant = weights.tolist()
        return (per_column * self._columns + constant) + per_row * self._rows


WHOLE_FRAME = Viewport()


class Renderer:
    def __init__(self, scene: Scene, pitch_deg: float = mount.AUTONOMOUS_PITCH_DEG) -> None:
        self._scene = scene
        self._pitch_rad = math.radians(pitch_deg)
        self._bonnets = [_bonnet(offset_m) for offset_m in mount.CAMERA_OFFSETS_M]

    def draw(self, car: Vehicle, camera: Camera = Camera.CENTRE) -> Image:
        eye, axes = camera_pose(car, camera, self._pitch_rad, *lean(car, self._scene.ground))
        picture, _ = draw_scene(self._scene, eye, axes)
        bonnet, mask = self._bonnets[camera]
        return cv2.copyTo(bonnet, mask, picture)


def renderer_for(track: Track, light_name: str, pitch_deg: float = mount.AUTONOMOUS_PITCH_DEG) -> Renderer:
    return Renderer(scene_for(track.forward.name, light_name), pitch_deg)


def lean(car: Vehicle, ground: Ground) -> tuple[float, float]:
    """How the ground under the wheels, such as a kerb, rolls the car and lifts it."""
    ahead_m = np.array([0, WHEELBASE_M])
    road_m = car.rear_height_m + ahead_m * math.tan(car.pitch_rad)
    wheels = np.array([[car.pose.point(side * HALF_TRACK_M, each) for each in ahead_m] for side in (-1, 1)])
    cells = ((wheels - ground.origin_m) / ground.cell_m).astype(np.float32)
    ground_m = sampled(ground.heights_m(car.rear_height_m), cells[..., 0], cells[..., 1])
    left_m, right_m = np.clip(ground_m - road_m, -_SPRING_TRAVEL_M, _SPRING_TRAVEL_M).mean(axis=1).tolist()
    return math.atan2(right_m - left_m, 2 * HALF_TRACK_M), (left_m + right_m) / 2


def camera_pose(
    car: Vehicle, camera: Camera, pitch_rad: float, roll_rad: float = 0.0, lift_m: float = 0.0
) -> tuple[Floats, Floats]:
    """Its place, and its right, down and forward as rows. A positive roll raises the car's right side."""
    cos, sin = math.cos(car.pose.heading_rad), math.sin(car.pose.heading_rad)
    level = np.array([[cos, 0, -sin], -UP, [sin, 0, cos]])
    cos, sin = math.cos(roll_rad), math.sin(roll_rad)
    body = np.array([[cos, -sin, 0], [sin, cos, 0], [0, 0, 1]]) @ mount.tilted_down(-car.pitch_rad).T @ level
    on_body = np.array([mount.CAMERA_OFFSETS_M[camera], -mount.HEIGHT_M, mount.AHEAD_OF_REAR_AXLE_M])
    eye = np.array([car.pose.x_m, car.rear_height_m + lift_m, car.pose.z_m]) + on_body @ body
    return eye, mount.tilted_down(pitch_rad).T @ body


def _bonnet(camera_offset_m: float) -> tuple[Image, Image]:
    picture = np.zeros((FRAME_HEIGHT_PX, FRAME_WIDTH_PX, 3), np.uint8)
    rows, columns = np.indices(picture.shape[:2])
    aside_px = columns - (FRAME_WIDTH_PX / 2 - 100 * camera_offset_m)
    below_top_px = rows - (mount.BONNET_ROW + 3 + (aside_px / 25) ** 2)
    for from_px, colour in _BONNET_BANDS_PX:
        picture[below_top_px >= from_px * (1 - (aside_px / 150) ** 2).clip(0.5)] = colour
    return picture, cv2.cvtColor(picture, cv2.COLOR_RGB2GRAY)


def draw_scene(scene: Scene, eye: Floats, axes: Floats, viewport: Viewport = WHOLE_FRAME) -> tuple[Image, Sight]:
    """`axes` has the camera's right, down and forward as rows."""
    to_ray = axes.T @ viewport.pixel_to_ray
    east, up, north = (viewport.over_pixels(row) for row in to_ray)
    depth_m, is_sky = _find_ground(scene.ground, eye, to_ray, viewport)
    eye_east_m, eye_north_m = (eye[::2] - scene.ground.origin_m).tolist()
    sight = Sight(eye, (east, up, north), depth_m, eye_east_m + east * depth_m, eye_north_m + north * depth_m, is_sky)
    picture = scene.ground.paint(sight)
    _add_sky(picture, scene.sky, sight)
    _add_props(picture, scene, sight, axes, viewport)
    return cv2.cvtColor(picture, cv2.COLOR_RGBA2RGB), sight


def _find_ground(ground: Ground, eye: Floats, to_ray: Floats, viewport: Viewport) -> tuple[Floats, Flags]:
    """How far ahead of the camera each pixel meets the ground, and which pixels meet none."""
    width, height = viewport.size
    ahead = to_ray @ (width / 2, height / 2, 1) * (1, 0, 1)
    ahead /= np.linalg.norm(ahead)
    right = np.array([ahead[2], 0, -ahead[0]])
    to_level = np.array([right, UP, ahead]) @ to_ray
    corners = to_level @ viewport.corners
    corner_asides, corner_slopes = corners[:2] / corners[2]
    # The level camera has fewer columns and rows than the true one.
    asides = np.linspace(corner_asides.min(), corner_asides.max(), width // 2)
    slopes = np.linspace(corner_slopes.min(), corner_slopes.max(), height * 3 // 4)

    lines = ((ahead + asides[:, None] * right)[:, ::2] / ground.cell_m).astype(np.float32)
    start = ((eye[::2] - ground.origin_m) / ground.cell_m).tolist()
    column, row = (start[axis] + lines[:, axis, None] * _STEPS_M for axis in (0, 1))
    border = cv2.BORDER_REPLICATE if ground.is_endless else cv2.BORDER_CONSTANT
    height_m = cv2.remap(
        ground.heights_m(eye[1]), column, row, cv2.INTER_LINEAR, borderMode=border, borderValue=(_BEYOND_THE_MAP_M,)
    )
    ground_slopes = np.clip((height_m - float(eye[1])) / _STEPS_M, -_STEEPEST_SLOPE, _STEEPEST_SLOPE)
    ground_slopes[:, 0] = -_STEEPEST_SLOPE
    skyline = np.maximum.accumulate(ground_slopes, axis=1)
    # A row sees the first ground whose slope from the eye reaches its own. The sky takes the skyline's distance.
    seen = np.minimum(slopes, skyline[:, -1:] - 1e-4)
    # Lifting each column's slopes above those of the one before makes one rising list, so that one search serves all.
    lift = 3 * _STEEPEST_SLOPE * np.arange(len(asides))[:, None]
    step_nearness = np.tile(1 / _STEPS_M.astype(float), len(asides))
    nearness = np.interp(seen + lift, (skyline + lift).ravel(), step_nearness).astype(np.float32)
    above_skyline = slopes.astype(np.float32) - skyline[:, -1:]

    # These tables have a row for each of the level camera's columns. One over a distance blends truly on a plane.
    aside_step, slope_step = asides[1] - asides[0], slopes[1] - slopes[0]
    to_table = np.array([[0, 1 / slope_step, -slopes[0] / slope_step], [1 / aside_step, 0, -asides[0] / aside_step]])
    to_table = np.vstack([to_table, (0, 0, 1)]) @ to_level
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    pixel_nearness, pixel_above_skyline = (
        cv2.warpPerspective(table, to_table, viewport.size, flags=flags, borderMode=cv2.BORDER_REPLICATE)
        for table in (nearness, above_skyline)
    )
    return 1 / (pixel_nearness * viewport.over_pixels(to_level[2])), pixel_above_skyline > 0


def _add_sky(picture: Image, sky: Image, sight: Sight) -> None:
    if not sight.is_sky.any():
        return
    top = slice(np.flatnonzero(sight.is_sky.any(axis=1))[-1] + 1)
    east, up, north = (part[top] for part in sight.ray)
    level, bearing_rad = cv2.cartToPolar(north, east)
    height_px, width_px = sky.shape[:2]
    colours = sampled(sky, bearing_rad * (width_px / math.tau), (1 - up / level / SKY_SLOPE) * (height_px / 2))
    cv2.copyTo(colours, sight.is_sky[top].view(np.uint8), picture[top])
    sight.depth_m[sight.is_sky] = np.inf


def _add_props(picture: Image, scene: Scene, sight: Sight, axes: Floats, viewport: Viewport) -> None:
    props = scene.props
    to_pixel = viewport.ray_to_pixel @ axes
    foot = (props.foot - sight.eye) @ to_pixel.T
    top = foot + props.size_m[:, 1:] * to_pixel[:, 1]
    ahead = np.flatnonzero((np.minimum(foot[:, 2], top[:, 2]) > _NEAREST_PROP_M) & (foot[:, 2] < _STEPS_M[-1]))
    away_m = foot[ahead, 2]
    foot, top = foot[ahead, :2] / away_m[:, None], top[ahead, :2] / top[ahead, 2:]
    half = np.outer(props.size_m[ahead, 0] * viewport.focal_length_px / 2 / away_m, (1, 0))
    first = np.maximum(np.minimum(foot, top) - half, 0).astype(int)
    last = np.minimum(np.maximum(foot, top) + half + 1, viewport.size).astype(int)
    size_px = np.maximum(last - first, 0).prod(axis=1)
    # A near one counts for more than a far one of the same size.
    largest = np.argsort(-size_px / away_m, kind="stable")[: min(props.most_in_view, np.count_nonzero(size_px))]
    largest = largest[np.argsort(-away_m[largest], kind="stable")]
    shown = ahead[largest]

    # A prop that stands before the sun shows its dark side.
    to_eye = sight.eye - props.foot[shown]
    to_eye /= np.linalg.norm(to_eye, axis=1, keepdims=True)
    sunlight = props.is_sunlit[shown] * (0.6 + 0.5 * to_eye @ scene.sun.toward)
    gains = 1 + 0.6 * scene.sun.light.contrast * (sunlight - 1)
    half, first, last, top = half[largest], first[largest], last[largest], top[largest]
    prop_px = len(props.pictures[0])
    places = np.dstack([2 * half / prop_px, (foot[largest] - top) / prop_px, top - half - first])
    facts = np.column_stack([props.kind[shown], first, last]).tolist()
    behind_m = (0.95 * away_m[largest]).tolist()
    for (kind, left, upper, right, lower), place, gain, least_m in zip(facts, places, gains, behind_m, strict=True):
        prop = cv2.warpAffine(props.pictures[kind], place, (right - left, lower - upper), flags=cv2.INTER_NEAREST)
        box = slice(upper, lower), slice(left, right)
        cv2.copyTo(cv2.convertScaleAbs(prop, alpha=gain), prop[..., 3] & (sight.depth_m[box] > least_m), picture[box])
