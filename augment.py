"""Random changes to each training picture, so that the network learns the road and not one recording of it.

Change it, and the next `python train.py` uses your version. `python augment.py my_laps` draws the result.
"""

import cv2
import numpy as np
from numpy.random import Generator

# Height x width x 3: red, green and blue, from 0 to 255.
Image = np.ndarray


def augment(
    image: Image,
    steering: float,
    rng: Generator,
    # Options such as --brightness set these, and so does the classic recipe. Your own function may leave them out.
    flip_chance: float = 0.5,  # ghostlap passes 0 for a driver who keeps to one lane.
    shift_share: float = 0.5,
    shift_px: float = 10,
    shift_steering_per_px: float = 0.004,  # ghostlap passes the value that fits your laps.
    rotation_deg: float = 1.5,
    vertical_shift_px: float = 4,
    brightness: float = 0.2,
    shadow_share: float = 0.25,
    blur_share: float = 0.1,
    lighting: float = 0.6,
) -> tuple[Image, float]:
    """Return a changed image, and the steering that is right for it. The image is already cropped and resized.

    Take all random numbers from `rng`. Then the same seed gives the same model.
    """
    if rng.random() < flip_chance:
        image, steering = flip(image, steering)
    if rng.random() < shift_share:
        image, steering = shift(image, steering, rng.uniform(-shift_px, shift_px), shift_steering_per_px)
    if rng.random() < 0.5:
        image = jolt(image, rng.uniform(-1, 1) * rotation_deg, rng.uniform(-1, 1) * vertical_shift_px)
    image = brighten(image, 1 + rng.uniform(-brightness, brightness))
    if rng.random() < shadow_share:
        image = cast_shadow(image, rng)
    if rng.random() < lighting / 1.2:  # Half of the pictures, with the usual lighting.
        image = deep_shade(image, rng)
    if rng.random() < blur_share:
        image = blur(image)
    return change_light(image, lighting, rng), steering


def flip(image: Image, steering: float) -> tuple[Image, float]:
    """In a mirror, a left bend is a right bend."""
    return cv2.flip(image, 1), -steering


def shift(image: Image, steering: float, right_px: float, steering_per_px: float) -> tuple[Image, float]:
    """If the road moves to the right in the picture, the car must steer to the right."""
    width = image.shape[1]
    # `right_px` counts the camera's pixels, and its frame is 320 wide.
    shown = np.arange(width) - round(right_px * width / 320)
    return image.take(shown, axis=1, mode="clip"), steering + right_px * steering_per_px


def jolt(image: Image, turn_deg: float, down_px: float) -> Image:
    """A bump in the road tips the camera a little."""
    height, width = image.shape[:2]
    movement = cv2.getRotationMatrix2D((width / 2, height / 2), turn_deg, scale=1)
    movement[1, 2] += down_px
    return cv2.warpAffine(image, movement, (width, height), borderMode=cv2.BORDER_REPLICATE)


def brighten(image: Image, factor: float) -> Image:
    return cv2.convertScaleAbs(image, alpha=factor)


def cast_shadow(image: Image, rng: Generator) -> Image:
    """Darken a band that runs from the top edge to the bottom edge."""
    height, width = image.shape[:2]
    top, bottom = np.sort(rng.uniform(-0.25 * width, 1.25 * width, (2, 2)))
    corners = np.array([(top[0], 0), (top[1], 0), (bottom[1], height), (bottom[0], height)], np.int32)
    band = cv2.fillConvexPoly(np.zeros((height, width), np.uint8), corners, 1)
    return cv2.copyTo(brighten(image, rng.uniform(0.35, 0.8)), band, image.copy())


def deep_shade(image: Image, rng: Generator) -> Image:
    """Darken patches or the whole picture, as trees and hills do when the simulator's graphics are turned up."""
    height, width = image.shape[:2]
    # A few random numbers, enlarged to the picture's size, make smooth blobs. Above 1, the level covers them all.
    blobs = cv2.resize(rng.random(rng.integers(2, 14, 2)), (width, height), interpolation=cv2.INTER_CUBIC)
    patches = blobs < rng.uniform(0.3, 1.2)
    # Shade is lit by the sky alone, so it is bluer.
    blueness = rng.uniform(0, 0.3)
    light = rng.uniform(0.15, 0.6) * np.array([1 - blueness, 1, 1 + blueness])
    shaded = cv2.transform(image, np.diag(light))
    # What was dark already had no sun to lose. So a shaded road can be as dark as the cliff beside it.
    shaded = np.maximum(shaded, np.minimum(image, int(rng.integers(60))))
    return cv2.copyTo(shaded, patches.astype(np.uint8), image.copy())


def blur(image: Image) -> Image:
    return cv2.GaussianBlur(image, (3, 3), 0)


def change_light(image: Image, strength: float, rng: Generator) -> Image:
    """Another exposure, contrast and colour of light, as at another time of day."""
    exposure, contrast, *tint = rng.uniform(-strength, strength, 5)
    gains = np.exp(0.45 * exposure - 0.2 * strength + 0.18 * np.array(tint))
    # A table with the new value of each of the 256 levels, for red, green and blue.
    levels = np.arange(256).reshape(256, 1, 1) / 255
    table = np.minimum(255.5 * gains * levels ** np.exp(0.3 * contrast), 255)
    return cv2.LUT(image, table.astype(np.uint8))


if __name__ == "__main__":
    from ghostlap.cli import run_script

    run_script("augment", __file__)
