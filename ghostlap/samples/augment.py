"""Drawing one training picture. All movement is folded into the single warp that also crops and resizes."""

from dataclasses import dataclass

import cv2
import numpy as np

from ghostlap.arrays import Image
from ghostlap.samples.preprocessing import Preprocessing
from ghostlap.settings import Settings, setting

_SHADOW_LIGHT_RANGE = (0.35, 0.8)


@dataclass(frozen=True)
class AugmentSettings(Settings):
    brightness: float = setting(0.4, "the largest change of brightness, as a share", (0, 0.95))
    shadow_share: float = setting(0.5, "share of the pictures that get a shadow", (0, 1))
    rotation_deg: float = setting(1.5, "classic recipe: the largest rotation", (0, 30))
    vertical_shift_px: float = setting(4.0, "classic recipe: the largest shift up or down", (0, 50))
    blur_share: float = setting(0.1, "share of the pictures that are blurred", (0, 1))


def augment(
    frame: Image,
    mirrored: bool,
    shift_px: float,
    preprocessing: Preprocessing,
    settings: AugmentSettings,
    rng: np.random.Generator,
) -> Image:
    """An RGB picture of the network's input size. The frame is left as it is."""
    rotation, vertical_shift = rng.uniform(-1, 1, 2)
    last_column, last_row = preprocessing.frame_width_px - 1, preprocessing.frame_height_px - 1
    mirror, movement = np.array([[-1, 0, last_column], [0, 1, 0], [0, 0, 1]]), np.eye(3)
    movement[:2] = cv2.getRotationMatrix2D((last_column / 2, last_row / 2), rotation * settings.rotation_deg, 1)
    movement[:2, 2] -= (shift_px, vertical_shift * settings.vertical_shift_px)
    to_frame = movement @ preprocessing.input_to_frame
    picture = cv2.warpAffine(
        frame,
        (mirror @ to_frame if mirrored else to_frame)[:2],
        (preprocessing.width_px, preprocessing.height_px),
        flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP,
        borderMode=cv2.BORDER_REPLICATE,
    )
    return relight(picture, settings, rng)


def relight(picture: Image, settings: AugmentSettings, rng: np.random.Generator) -> Image:
    brightness, shadow_draw, blur_draw = rng.random(3)
    picture = cv2.convertScaleAbs(picture, alpha=1 + (2 * brightness - 1) * settings.brightness)
    if shadow_draw < settings.shadow_share:
        _cast_shadow(picture, rng)
    return cv2.GaussianBlur(picture, (3, 3), 0) if blur_draw < settings.blur_share else picture


def _cast_shadow(picture: Image, rng: np.random.Generator) -> None:
    """Darken a four-sided patch that runs from the top edge to the bottom edge."""
    height, width = picture.shape[:2]
    top, bottom = np.sort(rng.uniform(-0.25 * width, 1.25 * width, (2, 2)))
    corners = np.array([(top[0], 0), (top[1], 0), (bottom[1], height), (bottom[0], height)], np.int32)
    mask = cv2.fillConvexPoly(np.zeros((height, width), np.uint8), corners, 1)
    cv2.copyTo(cv2.convertScaleAbs(picture, alpha=rng.uniform(*_SHADOW_LIGHT_RANGE)), mask, picture)
