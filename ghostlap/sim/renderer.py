"""What the car's cameras see of a built-in track."""

import math

import cv2
import numpy as np

from ghostlap.arrays import Floats, Image
from ghostlap.geometry import camera as mount
from ghostlap.geometry.camera import FRAME_HEIGHT_PX, FRAME_WIDTH_PX, Camera
from ghostlap.geometry.car import HALF_TRACK_M, WHEELBASE_M
from ghostlap.sim.scene import LIGHTS, UP, Light, Scene
from ghostlap.sim.scenery import scene_for
from ghostlap.sim.scenery.painter import draw_scene
from ghostlap.sim.track import VARIED, Track
from ghostlap.sim.varied.land import varied_land
from ghostlap.sim.varied.look import Look
from ghostlap.sim.varied.painter import draw_view
from ghostlap.sim.vehicle import Vehicle

_SPRING_TRAVEL_M = 0.3
# The bonnet's bands, each with how far below its top edge it begins.
_BONNET_BANDS_PX = ((0, (146, 140, 120)), (6, (126, 116, 96)), (12, (92, 88, 76)), (14, (156, 160, 156)))


class Renderer:
    def __init__(self, scene: Scene, pitch_deg: float = mount.AUTONOMOUS_PITCH_DEG) -> None:
        self._scene = scene
        self._pitch_rad = math.radians(pitch_deg)
        self._bonnets = [_bonnet(offset_m) for offset_m in mount.CAMERA_OFFSETS_M]

    def draw(self, car: Vehicle, camera: Camera = Camera.CENTRE) -> Image:
        bonnet, mask = self._bonnets[camera]
        eye, axes = camera_pose(car, camera, self._pitch_rad, *self._lean(car))
        return cv2.copyTo(bonnet, mask, draw_scene(self._scene, eye, axes))

    def _lean(self, car: Vehicle) -> tuple[float, float]:
        """How the ground under the wheels, such as a kerb, rolls the car and lifts it."""
        ahead_m = np.array([0, WHEELBASE_M])
        road_m = car.rear_height_m + ahead_m * math.tan(car.pitch_rad)
        wheels = [[car.pose.point(side * HALF_TRACK_M, each) for each in ahead_m] for side in (-1, 1)]
        ground_m = self._scene.heights_m(np.array(wheels), car.rear_height_m)
        left_m, right_m = np.clip(ground_m - road_m, -_SPRING_TRAVEL_M, _SPRING_TRAVEL_M).mean(axis=1).tolist()
        return math.atan2(right_m - left_m, 2 * HALF_TRACK_M), (left_m + right_m) / 2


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
