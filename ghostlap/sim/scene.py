"""A landscape as the renderer takes it: its ground, props, sky and light. Places are (x, height, z) in metres.

Pictures have four channels, which OpenCV reads twice as fast as three. The fourth says where a picture is solid.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import cv2
import numpy as np

from ghostlap.arrays import Flags, Floats, Image, Indices

UP = np.array([0.0, 1.0, 0.0])
# The sky's picture goes once round, clockwise from north, and from this slope at its top to the opposite one.
SKY_SLOPE = 1.0
_MOST_SUNLIGHT = 1.2


class Props(NamedTuple):
    """Trees, posts and the like: flat pictures that turn to face the camera. Each array has a row a prop."""

    # They are square, and all of one size.
    pictures: list[Image]
    kind: Indices
    foot: Floats
    # Width and height.
    size_m: Floats
    is_sunlit: Flags
    # There is time to draw only a few.
    most_in_view: int = 20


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
    shade: tuple[float, float, float] = (1.0, 1.0, 1.0)
    # How much brighter the road is when one looks toward the sun, and when one sees it at a low angle.
    glare: float = 0.0
    sheen: float = 0.0
    light: Light = LIGHTS[DEFAULT_LIGHT]

    def at(self, light: Light) -> "Sun":
        bearing_deg = self.bearing_deg + light.sun_turned_deg
        height_deg = self.height_deg * light.sun_height_share
        return Sun(bearing_deg, height_deg, self.shade, self.glare * light.contrast, self.sheen, light)

    @property
    def toward(self) -> Floats:
        """A level metre toward it."""
        return np.array([math.sin(math.radians(self.bearing_deg)), 0, math.cos(math.radians(self.bearing_deg))])

    @property
    def slope(self) -> float:
        return math.tan(math.radians(self.height_deg))

    def caught_by(self, rise_east: Floats, rise_north: Floats) -> Floats:
        """How much sun a slope catches, against level ground."""
        toward_east, _, toward_north = (self.toward / self.slope).tolist()
        caught = 1 - rise_east * toward_east - rise_north * toward_north
        return np.clip(caught / np.sqrt(1 + rise_east**2 + rise_north**2), 0, _MOST_SUNLIGHT)

    def shine_on(self, paint: Image, sunlight: Floats | None = None) -> Image:
        """`sunlight` is 0 in the shade and 1 on open level ground. It is stretched to the paint's size."""
        sunlight = np.ones((1, 1)) if sunlight is None else sunlight
        shares = 1 + self.light.contrast * (np.arange(256)[:, None] / 128 - 1) * (1 - np.array(self.shade))
        table = np.column_stack([np.minimum(128 * shares * self.light.colour, 255), np.full(256, 128)])
        gain = cv2.LUT(cv2.merge([cv2.convertScaleAbs(sunlight, alpha=128)] * 4), table.astype(np.uint8)[None])
        return cv2.multiply(paint, cv2.resize(gain, paint.shape[1::-1]), scale=1 / 128)


class HeightMap:
    """The land as one height for each cell. The columns of its maps run east, and their rows north."""

    cell_m: float
    # The x and z of the first cell.
    origin_m: Floats
    height_m: Floats

    def cells(self, places: Floats) -> Floats:
        """The (column, row) of each (x, z)."""
        return (places - self.origin_m) / self.cell_m

    def read(self, values: np.ndarray, places: Floats) -> np.ndarray:
        """A map's value at each (x, z)."""
        column, row = np.rint(self.cells(places)).astype(int).T
        return values[row.clip(0, len(values) - 1), column.clip(0, values.shape[1] - 1)]

    def slopes(self) -> tuple[np.ndarray, np.ndarray]:
        """How the land rises to the east and to the north."""
        east, north = (cv2.Sobel(self.height_m, -1, *axis, scale=1 / (8 * self.cell_m)) for axis in ((1, 0), (0, 1)))
        return east, north

    def shade_top_m(self, sun: Sun, doublings: int) -> Floats:
        """The height up to which each cell is in the land's shadow. Each round looks twice as far toward the sun."""
        top_m = self.height_m
        for cells in 2 ** np.arange(doublings):
            shift = np.column_stack([np.eye(2), -cells * sun.toward[::2]])
            sunward_m = cv2.warpAffine(top_m, shift, top_m.shape[::-1], borderMode=cv2.BORDER_REPLICATE)
            top_m = np.maximum(top_m, sunward_m - float(cells * self.cell_m * sun.slope))
        return top_m


class Sight(NamedTuple):
    """Where each pixel's ray meets the ground. But for `eye`, each field is an array of the picture's size."""

    eye: Floats
    # East, up and north, for a ray that goes one metre ahead of the camera.
    ray: tuple[Floats, Floats, Floats]
    # Ahead of the camera.
    depth_m: Floats
    # From the first cell of the maps.
    east_m: Floats
    north_m: Floats
    is_sky: Flags


class Ground(Protocol):
    cell_m: float
    origin_m: Floats
    # Whether the land goes on past the edge of its maps.
    is_endless: bool

    def heights_m(self, eye_height_m: float) -> Floats:
        """The map of heights, for someone at about that height. A road may cross itself."""

    def paint(self, sight: Sight) -> Image:
        """Each pixel's colour. Where it paints a wall that stands before the ground, it corrects `sight` too."""


@dataclass(frozen=True)
class Scene:
    ground: Ground
    sky: Image
    props: Props
    sun: Sun


def sampled(picture: np.ndarray, column: Floats, row: Floats, method: int = cv2.INTER_LINEAR) -> np.ndarray:
    """A picture's or a map's value at each of those places. Past its edge, the edge goes on."""
    return cv2.remap(picture, column, row, method, borderMode=cv2.BORDER_REPLICATE)


def noise(shape: tuple[int, ...], grains_px: list[tuple[float, float]], rng: "np.random.Generator") -> Floats:
    """Smooth noise with a deviation near 1, summed over grains of these (width, height)."""
    total = np.zeros(shape[:2], np.float32)
    for width_px, height_px in grains_px:
        coarse = rng.standard_normal((int(shape[0] / height_px) + 2, int(shape[1] / width_px) + 2), np.float32)
        total += cv2.resize(coarse, shape[1::-1], interpolation=cv2.INTER_LINEAR)
    return total * (1.4 / np.sqrt(len(grains_px), dtype=np.float32))
