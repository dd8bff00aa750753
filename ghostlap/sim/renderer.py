"""Drawing a scene with no GPU.

Faces are painted, far to near, as their numbers. Each pixel then looks up its face's map to the texture atlas,
and one remap fetches all the colours.
"""

import math

import cv2
import numpy as np
import PIL.Image
import PIL.ImageDraw

from ghostlap.arrays import Flags, Floats, Image, Indices
from ghostlap.geometry import camera as mount
from ghostlap.geometry.camera import FRAME_HEIGHT_PX, FRAME_WIDTH_PX, RAY_TO_PIXEL, Camera
from ghostlap.sim.scene import LIGHTS, MOST_CORNERS, UP, Light, Scene
from ghostlap.sim.scenery import scene_for
from ghostlap.sim.track import VARIED, Track
from ghostlap.sim.varied.land import varied_land
from ghostlap.sim.varied.look import Look
from ghostlap.sim.varied.painter import draw_view
from ghostlap.sim.vehicle import Vehicle

# Face numbers are one byte, so that OpenCV's table look-up can be used.
_MOST_FACES = 256
_NEAR_M = 0.3
_HALF_VIEW_SLOPE = 1.25
_COLUMNS, _ROWS = np.meshgrid(np.arange(FRAME_WIDTH_PX, dtype="f"), np.arange(FRAME_HEIGHT_PX, dtype="f"))


class Renderer:
    def __init__(self, scene: Scene, pitch_deg: float = mount.AUTONOMOUS_PITCH_DEG) -> None:
        self._scene = scene
        self._pitch_rad = math.radians(pitch_deg)
        self._bonnets = [_bonnet(offset_m) for offset_m in mount.CAMERA_OFFSETS_M]

    def draw(self, car: Vehicle, camera: Camera = Camera.CENTRE) -> Image:
        scene = self._scene
        eye, axes = camera_pose(car, camera, self._pitch_rad)
        faces, distance_m = self._visible_faces(eye, axes)
        to_pixel = RAY_TO_PIXEL @ axes
        corners = scene.corners[faces] + scene.spread_m[faces, :, None] * axes[0]
        turning = scene.spread_m[faces, 0] != 0
        numbers = _paint_numbers((corners - eye) @ to_pixel.T, turning)

        frame = scene.frame[faces]
        # A cutout keeps half its width where other faces keep their `across`.
        frame[turning, :, 2] -= frame[turning, :1, 0] * axes[0]
        frame[turning, :, 0] = axes[0]
        frame[:, :, 2] -= eye
        size = (distance_m[:, None] > scene.shrink_at_m[faces]).sum(axis=1)
        to_atlas = scene.to_atlas[faces, size] @ _inverse_up_to_scale(to_pixel @ frame)
        picture = self._fetch_colours(numbers, to_atlas, scene.bounds[faces, size])
        bonnet, mask = self._bonnets[camera]
        return cv2.copyTo(bonnet, mask, picture)

    def _visible_faces(self, eye: Floats, axes: Floats) -> tuple[Indices, Floats]:
        scene = self._scene
        right, down, ahead = axes @ (scene.anchor - eye).T
        distance_m = np.sqrt(right**2 + down**2 + ahead**2)
        in_view = np.abs(right) < _HALF_VIEW_SLOPE * ahead + math.hypot(1, _HALF_VIEW_SLOPE) * scene.radius_m
        faces = np.flatnonzero(in_view & (scene.range_m[:, 0] <= distance_m) & (distance_m < scene.range_m[:, 1]))
        largest = faces[np.argsort(distance_m[faces] / scene.radius_m[faces])[:_MOST_FACES]]
        faces = largest[np.argsort(-(distance_m + scene.behind_m)[largest], kind="stable")]
        return faces, distance_m[faces]

    def _fetch_colours(self, numbers: Image, to_atlas: Floats, bounds: Floats) -> Image:
        tables = np.zeros((13, _MOST_FACES), np.float32)
        tables[:, : len(bounds)] = np.hstack([to_atlas.reshape(-1, 9), bounds]).T

        def spread(table: int) -> Image:
            return cv2.LUT(numbers, tables[table])

        def row_of_map(first: int) -> Image:
            return cv2.accumulateProduct(
                spread(first), _COLUMNS, cv2.accumulateProduct(spread(first + 1), _ROWS, spread(first + 2))
            )

        depth = row_of_map(6)
        map_x, map_y = (
            cv2.min(cv2.max(cv2.divide(row_of_map(3 * axis), depth), spread(9 + axis)), spread(11 + axis))
            for axis in (0, 1)
        )
        return cv2.remap(self._scene.atlas, map_x, map_y, cv2.INTER_LINEAR)


class VariedRenderer:
    """A varied world has its own sun and shadows, so the time of day only colours it."""

    def __init__(self, track: Track, light: Light, pitch_deg: float) -> None:
        self._land, rng = varied_land(track)
        self._look, self._tint = Look(self._land, rng), np.diag(light.colour)
        self._pitch_rad = math.radians(pitch_deg)
        self._bonnets = [_bonnet(offset_m) for offset_m in mount.CAMERA_OFFSETS_M]

    def draw(self, car: Vehicle, camera: Camera = Camera.CENTRE) -> Image:
        view = draw_view(self._land, self._look, *camera_pose(car, camera, self._pitch_rad))
        bonnet, mask = self._bonnets[camera]
        return cv2.copyTo(bonnet, mask, cv2.transform(view.picture, self._tint))


AnyRenderer = Renderer | VariedRenderer


def renderer_for(track: Track, light_name: str, pitch_deg: float = mount.AUTONOMOUS_PITCH_DEG) -> AnyRenderer:
    if track.theme.name == VARIED.name:
        return VariedRenderer(track.forward, LIGHTS[light_name], pitch_deg)
    return Renderer(scene_for(track.forward.name, light_name), pitch_deg)


def camera_pose(car: Vehicle, camera: Camera, pitch_rad: float) -> tuple[Floats, Floats]:
    """Its place, and its right, down and forward as rows."""
    cos, sin = math.cos(car.pose.heading_rad), math.sin(car.pose.heading_rad)
    level = np.array([[cos, 0, -sin], -UP, [sin, 0, cos]])
    body = mount.tilted_down(-car.pitch_rad).T @ level
    on_body = np.array([mount.CAMERA_OFFSETS_M[camera], -mount.HEIGHT_M, mount.AHEAD_OF_REAR_AXLE_M])
    eye = np.array([car.pose.x_m, car.rear_height_m, car.pose.z_m]) + on_body @ body
    return eye, mount.tilted_down(pitch_rad).T @ body


def _paint_numbers(corners: Floats, cutouts: Flags) -> Image:
    """`corners` are faces x corners x (column * depth, row * depth, depth)."""
    # Pillow fills polygons several times faster than OpenCV does.
    numbers = PIL.Image.new("L", (FRAME_WIDTH_PX, FRAME_HEIGHT_PX))
    pen = PIL.ImageDraw.Draw(numbers)
    column, row, depth = corners.transpose(2, 0, 1)
    beyond = np.array(
        [depth < _NEAR_M, column < -depth, row < -depth, column > FRAME_WIDTH_PX * depth, row > FRAME_HEIGHT_PX * depth]
    )
    crosses_near_plane = beyond[0].any(axis=1).tolist()
    outlines = _to_pixels(corners).reshape(len(corners), -1).tolist()
    for number in np.flatnonzero(~beyond.all(axis=2).any(axis=0)).tolist():
        count = MOST_CORNERS if cutouts[number] else 4
        outline = outlines[number][: 2 * count]
        if crosses_near_plane[number]:
            outline = _to_pixels(_cut_at_near_plane(corners[number, :count])).ravel().tolist()
        pen.polygon(outline, fill=number)
    return np.asarray(numbers)


def _to_pixels(corners: Floats) -> Floats:
    return np.rint(corners[..., :2] / np.maximum(corners[..., 2:], _NEAR_M))


def _cut_at_near_plane(corners: Floats) -> Floats:
    points, kept = corners.tolist(), []
    for start, end in zip(points, points[1:] + points[:1], strict=True):
        if start[2] >= _NEAR_M:
            kept.append(start)
        if (start[2] >= _NEAR_M) != (end[2] >= _NEAR_M):
            share = (_NEAR_M - start[2]) / (end[2] - start[2])
            kept.append([a + share * (b - a) for a, b in zip(start, end, strict=True)])
    return np.array(kept)


def _inverse_up_to_scale(matrices: Floats) -> Floats:
    """Unlike a true inverse, this exists for a face that is seen edge on."""
    columns = matrices.transpose(0, 2, 1)
    inverse = np.cross(columns[:, [1, 2, 0]], columns[:, [2, 0, 1]])
    return inverse / (np.abs(inverse[:, 2]).max(axis=1)[:, None, None] + 1e-12)


def _bonnet(camera_offset_m: float) -> tuple[Image, Image]:
    picture = np.zeros((FRAME_HEIGHT_PX, FRAME_WIDTH_PX, 3), np.uint8)
    centre = (round(FRAME_WIDTH_PX / 2 - 100 * camera_offset_m), mount.BONNET_ROW + 62)
    for inset_px, colour in ((0, (176, 164, 140)), (7, (140, 130, 112)), (12, (30, 30, 30)), (15, (200, 205, 208))):
        cv2.ellipse(picture, centre, (160 - 3 * inset_px, 59 - inset_px), 0, 0, 360, colour, -1)
    return picture, cv2.cvtColor(picture, cv2.COLOR_RGB2GRAY)
