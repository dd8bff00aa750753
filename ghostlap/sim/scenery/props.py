"""Trees, shrubs and signs: how each is drawn, and putting them on the land."""

import math
from collections.abc import Callable

import cv2
import numpy as np
from numpy.random import Generator

from ghostlap.arrays import Floats, Image
from ghostlap.sim.scene import Props
from ghostlap.sim.scenery.parts import Colour
from ghostlap.sim.scenery.terrain import Terrain

_PROP_PX = 96
_VARIANTS = 4
_LEAVES: tuple[Colour, Colour] = ((24, 36, 24), (104, 114, 60))
_BARK: Colour = (70, 58, 38)
_METAL: Colour = (190, 192, 190)


def _stroke(picture: Image, points: object, colour: Colour | Floats, width: float) -> None:
    """Points are (right of the middle, up from the foot). They and the width are shares of the picture's size."""
    pixels = np.rint((np.array(points) * (1, -1) + (0.5, 1)) * _PROP_PX).astype(np.int32)
    cv2.polylines(picture, [pixels], False, (*map(float, colour), 255), max(1, round(width * _PROP_PX)))


def _leaf_colour(rng: Generator) -> Floats:
    dark, light = np.array(_LEAVES)
    return dark + rng.random() * (light - dark)


def _pine(picture: Image, rng: Generator, aside: float = 0.0, scale: float = 1.0) -> None:
    _stroke(picture, [(aside, 0), (aside, 0.9)], _BARK, 0.05 * scale)
    for up in rng.uniform(0.35, 0.96, 110):
        tip = rng.uniform(-1, 1) * 0.6 * (1.15 - up) * scale
        _stroke(picture, [(aside + tip / 2, up), (aside + tip, up + 0.02)], _leaf_colour(rng), 0.04)


def _grove(picture: Image, rng: Generator) -> None:
    for aside in rng.uniform(-0.44, 0.44, 6):
        _pine(picture, rng, aside, 0.14)


def _palm(picture: Image, rng: Generator) -> None:
    lean = rng.uniform(-0.12, 0.12)
    _stroke(picture, [(0, 0), (0.2 * lean, 0.25), (0.9 * lean, 0.5), (lean, 0.72)], _BARK, 0.04)
    out = np.linspace(0, 1, 6)
    for angle in rng.uniform(-0.6, math.pi + 0.6, 22):
        frond = [lean + 0.36 * math.cos(angle) * out, 0.72 + 0.36 * math.sin(angle) * out - 0.16 * out**2]
        _stroke(picture, np.transpose(frond), 0.8 * _leaf_colour(rng), 0.03)


def _reeds(picture: Image, rng: Generator) -> None:
    for aside in rng.uniform(-0.48, 0.48, 130):
        up = rng.uniform(0.4, 1) * (1 - 2 * aside**2)
        _stroke(picture, [(aside, 0), (aside + rng.normal(0, 0.01), up)], (0.7, 0.8, 0.4) * _leaf_colour(rng), 0.01)


def _tufts(picture: Image, rng: Generator) -> None:
    for aside in rng.uniform(-0.45, 0.45, 9):
        _stroke(picture, [(aside, 0), (aside, rng.uniform(0.3, 0.9))], (30, 34, 10), 0.05)


def _sign(picture: Image, _: Generator) -> None:
    _stroke(picture, [(0, 0), (0, 0.8)], _METAL, 0.2)
    _stroke(picture, [(-0.36, 0), (-0.25, 0.8)], _METAL, 0.05)
    for up, colour in ((0.9, _METAL), (0.92, (200, 90, 90)), (0.95, _METAL), (0.98, (200, 90, 90))):
        _stroke(picture, [(-0.5, up), (0.5, up)], colour, 0.03)


def _trestle(picture: Image, _: Generator) -> None:
    for aside, width in ((-0.4, 0.06), (0, 0.16), (0.4, 0.12)):
        _stroke(picture, [(aside, 0), (aside, 0.9)], _METAL, width)
    _stroke(picture, [(-0.5, 0.95), (0.5, 0.95)], (190, 140, 140), 0.08)


def _block(picture: Image, _: Generator) -> None:
    picture[:] = (12, 22, 28, 255)


# How each kind is drawn, and its width for a height of 1.
_KINDS: dict[str, tuple[Callable[[Image, Generator], None], float]] = {
    "pine": (_pine, 0.6),
    "grove": (_grove, 4.0),
    "palm": (_palm, 1.0),
    "reeds": (_reeds, 3.0),
    "tufts": (_tufts, 9.0),
    "sign": (_sign, 0.26),
    "mast": (_sign, 0.12),
    "trestle": (_trestle, 1.2),
    "block": (_block, 3.5),
}


class Planter:
    def __init__(self, terrain: Terrain, rng: Generator) -> None:
        self._terrain = terrain
        self._rng = rng
        self._rows: list[tuple[float, ...]] = []

    def beside_road(self, kind: str, along_m: float, offset_m: float, height_m: float) -> None:
        """At the road's own height if it is that near, since the road may be a bridge."""
        foot = self._terrain.track.point(along_m, offset_m)
        if abs(offset_m) > self._terrain.track.theme.half_width_m + 1:
            foot[1] = self._terrain.read(self._terrain.height_m, foot[None, ::2])[0]
        self._add(kind, foot, height_m)

    def scatter(self, kind: str, count: int, liking: np.ndarray, heights_m: tuple[float, float]) -> None:
        """`liking` is a map of how likely each cell is to get one."""
        terrain = self._terrain
        odds = np.cumsum(liking, dtype=float)
        rows, columns = np.unravel_index(np.searchsorted(odds, self._rng.uniform(0, odds[-1], count)), terrain.shape)
        for (x_m, z_m), height_m in zip(terrain.places(columns, rows), terrain.height_m[rows, columns], strict=True):
            self._add(kind, np.array([x_m, height_m, z_m]), self._rng.uniform(*heights_m))

    def props(self) -> Props:
        pictures = [np.zeros((_PROP_PX, _PROP_PX, 4), np.uint8) for _ in range(len(_KINDS) * _VARIANTS)]
        for number, (draw, _) in enumerate(_KINDS.values()):
            for picture in pictures[number * _VARIANTS : (number + 1) * _VARIANTS]:
                draw(picture, self._rng)
        table = np.array(self._rows)
        return Props(pictures, table[:, 0].astype(int), table[:, 1:4], table[:, 4:], np.ones(len(table), bool))

    def _add(self, kind: str, foot: Floats, height_m: float) -> None:
        picture = list(_KINDS).index(kind) * _VARIANTS + int(self._rng.integers(_VARIANTS))
        self._rows.append((picture, *foot, _KINDS[kind][1] * height_m, height_m))
