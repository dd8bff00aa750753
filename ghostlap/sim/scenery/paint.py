import cv2
import numpy as np

from ghostlap.arrays import Floats, Image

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
