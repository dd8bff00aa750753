"""A landscape as maps seen from above, and the light on it. Places are (x, height, z) in metres.

Pictures have four channels, which OpenCV reads twice as fast as three. The fourth says where a picture is solid.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from ghostlap.arrays import Floats, Image

UP = np.array([0.0, 1.0, 0.0])
# A map's columns run east and its rows north. The ground's picture has more pixels than a map has cells.
CELL_M = 0.5
GROUND_PX_PER_CELL = 2
# The sky's picture goes once round, clockwise from north, and from this slope at its top to the opposite one.
SKY_SLOPE = 1.0
PROP_PX = 96
DULL = 200


class Level(NamedTuple):
    """The land as one height for each cell. A road that crosses itself needs two of these."""

    height_m: Floats
    # For each cell, the nearest road as (along_m, across_m, sine, cosine): the place that the map's corner would have
    # if that road were straight, and its heading. So a point's place on the road is exact, even between cells.
    road_frames: Floats


class RoadPicture(NamedTuple):
    """The road as one long picture, with smaller copies below it for the distance.

    Its fourth channel is 255 on asphalt, which shines, `DULL` on other paving, and 0 where the land shows through.
    """

    picture: Image
    # Columns by whole metres of distance. Rows are: pixels a metre across, the column of the road's middle, pixels a
    # metre along, and the row of the start line.
    layout: Floats


class Props(NamedTuple):
    """Trees, posts and the like: flat pictures that turn to face the camera. Each array has a row a prop."""

    pictures: list[Image]
    kind: np.ndarray
    foot: Floats
    # Width and height.
    size_m: Floats
    is_sunlit: np.ndarray


class Light(NamedTuple):
    """A time of day, as a change to the light that the real track has."""

    sun_turned_deg: float
    sun_height_share: float
    # Multiplies red, green and blue.
    colour: tuple[float, float, float]
    # 1 under a clear sky, and 0 where shade is as bright as sun.
    contrast: float


LIGHTS = {
    "noon": Light(0, 1.0, (1.0, 1.0, 1.0), 1.0),
    "morning": Light(-50, 0.8, (1.08, 1.02, 0.92), 1.0),
    "overcast": Light(0, 1.6, (0.78, 0.8, 0.84), 0.15),
    "dusk": Light(150, 0.6, (0.8, 0.62, 0.52), 0.8),
}
DEFAULT_LIGHT = "noon"


class Sun(NamedTuple):
    # Clockwise from north, and above the horizon.
    bearing_deg: float
    height_deg: float
    # What is left of red, green and blue in the shade.
    shade: tuple[float, float, float]
    # How much brighter the road is when one looks toward the sun, and when one sees it at a low angle.
    glare: float
    sheen: float
    light: Light = LIGHTS[DEFAULT_LIGHT]

    def at(self, light: Light) -> "Sun":
        bearing_deg, height_deg = self.bearing_deg + light.sun_turned_deg, self.height_deg * light.sun_height_share
        return Sun(bearing_deg, height_deg, self.shade, self.glare * light.contrast, self.sheen, light)

    @property
    def toward(self) -> Floats:
        """A level metre toward it."""
        return np.array([math.sin(math.radians(self.bearing_deg)), 0, math.cos(math.radians(self.bearing_deg))])

    @property
    def slope(self) -> float:
        return math.tan(math.radians(self.height_deg))

    def shine_on(self, paint: Image, sunlight: Floats | None = None) -> Image:
        """`sunlight` is 0 in the shade and 1 on open level ground. It is stretched to the paint's size."""
        sunlight = np.ones((1, 1)) if sunlight is None else sunlight
        shares = 1 + self.light.contrast * (np.arange(256)[:, None] / 128 - 1) * (1 - np.array(self.shade))
        table = np.column_stack([np.minimum(128 * shares * self.light.colour, 255), np.full(256, 128)])
        gain = cv2.LUT(cv2.merge([cv2.convertScaleAbs(sunlight, alpha=128)] * 4), table.astype(np.uint8)[None])
        return cv2.multiply(paint, cv2.resize(gain, paint.shape[1::-1]), scale=1 / 128)


@dataclass(frozen=True)
class Scene:
    # The x and z of the maps' first cell.
    origin_m: Floats
    lower: Level
    # With the overpass in place, for a camera that is higher than `upper_from_m`.
    upper: Level
    upper_from_m: float
    ground: Image
    road: RoadPicture
    sky: Image
    props: Props
    sun: Sun

    def level_for(self, height_m: float) -> Level:
        return self.upper if height_m > self.upper_from_m else self.lower

    def heights_m(self, places: Floats, near_height_m: float) -> np.ndarray:
        """Of the ground at a table of (x, z), for someone at about that height."""
        cells, level = ((places - self.origin_m) / CELL_M).astype(np.float32), self.level_for(near_height_m)
        return cv2.remap(
            level.height_m, cells[..., 0], cells[..., 1], cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE
        )
