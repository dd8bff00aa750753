"""A scene as flat textured polygons, and the light on it. Places are (x, height, z) in metres."""

from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from ghostlap.arrays import Floats, Image

MOST_CORNERS = 16
# Each texture is kept at three sizes, shrunk by (across, along). The road is foreshortened most along its length.
_SHRINKS = ((1, 1), (2, 3), (4, 12))
_ATLAS_HEIGHT_PX = 20_000
UP = np.array([0.0, 1.0, 0.0])


class Texture(NamedTuple):
    # For each size, its place in the atlas: left, top, width, height.
    boxes: Floats
    # What the whole texture covers, across and along.
    size_m: tuple[float, float]


@dataclass(frozen=True)
class Scene:
    """Arrays have one entry a face."""

    atlas: Image
    corners: Floats
    # How far each corner moves to the viewer's right. Non-zero for cutouts; every other face has four corners.
    spread_m: Floats
    # The directions of the texture's two axes, and its zero, as three columns.
    frame: Floats
    # For each size: the 3x3 map from metres on the face to the atlas, and the (left, top, right, bottom) to stay in.
    to_atlas: Floats
    bounds: Floats
    # A face is drawn when its anchor lies within `range_m`. Faces are painted from the farthest anchor to the nearest.
    anchor: Floats
    radius_m: Floats
    range_m: Floats
    # Added to the distance when sorting, to settle faces that touch.
    behind_m: Floats
    # The distances past which the second and third sizes of texture are used.
    shrink_at_m: Floats


class SceneBuilder:
    def __init__(self) -> None:
        self._pictures: list[tuple[int, int, Image]] = []
        self._faces: list[dict[str, np.ndarray]] = []
        self._left_px = self._top_px = self._right_px = 0

    def texture(self, picture: Image, size_m: tuple[float, float]) -> Texture:
        boxes = []
        for across, along in _SHRINKS:
            width, height = max(2, picture.shape[1] // across), max(2, picture.shape[0] // along)
            if self._top_px + height > _ATLAS_HEIGHT_PX:
                self._left_px, self._top_px = self._right_px, 0
            small = cv2.resize(picture, (width, height), interpolation=cv2.INTER_AREA)
            self._pictures.append((self._left_px, self._top_px, small))
            boxes.append((self._left_px, self._top_px, width, height))
            self._top_px += height
            self._right_px = max(self._right_px, self._left_px + width)
        return Texture(np.array(boxes, float), size_m)

    def face(
        self,
        corners: Floats,
        texture: Texture,
        zero: Floats,
        across: Floats,
        along: Floats,
        *,
        spread_m: Floats | None = None,
        anchor: Floats | None = None,
        range_m: tuple[float, float] = (0, np.inf),
        behind_m: float = 0.0,
        shrink_at_m: tuple[float, float] = (np.inf, np.inf),
    ) -> None:
        """The texture's top left corner lies at `zero`. `across` and `along` are one metre of it in each direction."""
        order = np.minimum(np.arange(MOST_CORNERS), len(corners) - 1)
        spread_m = np.zeros(len(corners)) if spread_m is None else spread_m
        anchor = corners.mean(axis=0) if anchor is None else anchor
        left, top, width, height = texture.boxes.T
        to_atlas = np.zeros((len(_SHRINKS), 3, 3))
        to_atlas[:, 0, 0], to_atlas[:, 0, 2] = width / texture.size_m[0], left - 0.5
        to_atlas[:, 1, 1], to_atlas[:, 1, 2] = height / texture.size_m[1], top - 0.5
        to_atlas[:, 2, 2] = 1
        face = {
            "corners": corners[order],
            "spread_m": spread_m[order],
            "frame": np.array([across, along, zero]).T,
            "to_atlas": to_atlas,
            "bounds": np.array([left, top, left + width - 1, top + height - 1]).T,
            "anchor": anchor,
            "radius_m": np.sqrt(((corners - anchor) ** 2).sum(axis=1) + spread_m**2).max(),
            "range_m": np.array(range_m),
            "behind_m": np.array(behind_m),
            "shrink_at_m": np.array(shrink_at_m),
        }
        self._faces.append(face)

    def cutout(self, foot: Floats, outline_m: Floats, texture: Texture, reach_m: float) -> None:
        """An upright shape that turns to the camera. The texture's bottom middle stands on `foot`."""
        self.face(
            foot + outline_m[:, 1:] * UP,
            texture,
            zero=foot + texture.size_m[1] * UP,
            across=np.array([texture.size_m[0] / 2, 0, 0]),
            along=-UP,
            spread_m=outline_m[:, 0],
            anchor=foot,
            range_m=(0, reach_m),
            behind_m=-3.0,
        )

    def build(self) -> Scene:
        atlas = np.zeros((max(top + len(picture) for _, top, picture in self._pictures), self._right_px, 3), np.uint8)
        for left, top, picture in self._pictures:
            atlas[top : top + picture.shape[0], left : left + picture.shape[1]] = picture
        return Scene(atlas, **{name: np.array([face[name] for face in self._faces]) for name in self._faces[0]})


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
