from typing import NamedTuple

import cv2
import numpy as np

from ghostlap.arrays import Floats, Image


class Light(NamedTuple):
    # Where the sun stands: clockwise from north, and above the horizon.
    bearing_deg: float
    height_deg: float
    # Multiplies red, green and blue.
    colour: tuple[float, float, float]
    # The share of light that reaches the shade.
    shade: float

    @property
    def shadow_per_m(self) -> Floats:
        """Where the shadow of a point one metre up falls, as (x, height, z)."""
        bearing, height = np.radians([self.bearing_deg, self.height_deg])
        return -np.array([np.sin(bearing), 0, np.cos(bearing)]) / np.tan(height)

    def shine_on(self, texture: Image, shadow: Image | None = None) -> Image:
        """`shadow` runs from 0 in the sun to 255 in the shade, and is stretched to the texture's size."""
        lit = cv2.transform(texture, np.diag(self.colour))
        if shadow is None:
            return lit
        shaded = 255 * np.minimum(1, self.shade * np.array([0.9, 1.0, 1.25]))
        table = np.linspace([255] * 3, shaded, 256).astype(np.uint8)[:, None]
        light = cv2.resize(cv2.LUT(cv2.merge([shadow] * 3), table), texture.shape[1::-1])
        return cv2.multiply(lit, light, scale=1 / 255)


LIGHTS = {
    "noon": Light(200, 62, (1.0, 1.0, 1.0), 0.42),
    "morning": Light(95, 36, (1.08, 1.02, 0.92), 0.35),
    "overcast": Light(0, 80, (0.78, 0.8, 0.84), 0.88),
    "dusk": Light(285, 24, (0.8, 0.62, 0.52), 0.45),
}
DEFAULT_LIGHT = "noon"
