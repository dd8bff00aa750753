"""Shadows, bad weather and a bad camera, laid over each frame before the model sees it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any, Self

import cv2
import numpy as np

from ghostlap.arrays import Image
from ghostlap.errors import GhostlapError, first_line
from ghostlap.geometry.camera import FOCAL_LENGTH_PX, HEIGHT_M

_USUAL_STRENGTH = 0.5
_FOG_GREY = 205
_HORIZON_ROW = 57
# The patch over the lens moves to a new place after this many frames.
_FRAMES_FOR_EACH_PATCH = 20
# The share of the red, green and blue that a cliff's shadow leaves on the jungle's road, with the best graphics.
_LEFT_IN_SHADOW = np.array([0.25, 0.28, 0.38])
# Ground that is darker than the first level lies in shadow already, and at the second it is in full sun.
_SUNLIT_BY_LEVEL = np.interp(np.arange(256), (45, 70), (0, 1)).astype(np.float32)
# Shadows fade out between these distances. The far ground and the sky get none.
_SHADOWS_END_M = (20, 60)
# The map of shadows repeats after this many cells, and comes toward the car about as fast as the road does.
_MAP_CELLS, _CELL_M, _M_PER_FRAME = 1024, 0.25, 0.8
# The size and the weight of the patches that make it: those of cliffs, of rocks and of leaves.
_PATCHES = ((16.0, 1.0), (4.0, 0.3), (1.0, 0.15))


def shadows(frame: Image, strength: float, number: int) -> Image:
    """Cliffs and trees shade the ground, as with the best graphics. The strength is the share that lies in shadow."""
    right, ahead, nearness = _flat_ground(*frame.shape[:2])
    ahead = ahead + np.float32(number * _M_PER_FRAME / _CELL_M % _MAP_CELLS)
    shade = nearness * cv2.remap(_shadow_map(strength), right, ahead, cv2.INTER_LINEAR, borderMode=cv2.BORDER_WRAP)
    sky, ground = frame[:_HORIZON_ROW], frame[_HORIZON_ROW:]
    shade *= cv2.LUT(cv2.blur(cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY), (5, 5))[_HORIZON_ROW:], _SUNLIT_BY_LEVEL)
    return np.vstack([sky, cv2.blendLinear(cv2.transform(ground, np.diag(_LEFT_IN_SHADOW)), ground, shade, 1 - shade)])


@cache
def _flat_ground(height: int, width: int) -> list[np.ndarray]:
    """For each pixel below the horizon: its column and row in the map of shadows, and how fully a shadow shows."""
    rows, columns = np.mgrid[_HORIZON_ROW:height, :width]
    m_per_px = HEIGHT_M / np.maximum(rows - _HORIZON_ROW, 1)
    right_m, ahead_m = (columns - width / 2) * m_per_px, FOCAL_LENGTH_PX * m_per_px
    tables = (_MAP_CELLS / 2 + right_m / _CELL_M, ahead_m / _CELL_M, np.interp(ahead_m, _SHADOWS_END_M, (1, 0)))
    return [table.astype(np.float32) for table in tables]


@lru_cache(maxsize=4)
def _shadow_map(share: float) -> np.ndarray:
    rng = np.random.default_rng(0)
    cover = np.zeros((_MAP_CELLS, _MAP_CELLS), np.float32)
    for size_m, weight in _PATCHES:
        count = round(_MAP_CELLS * _CELL_M / size_m)
        patches = rng.standard_normal((count, count), np.float32)
        cover += weight * cv2.resize(patches, cover.shape, interpolation=cv2.INTER_CUBIC)
    # The share holds for the strip that the car drives along.
    edge = np.quantile(cover[:, _MAP_CELLS // 2], 1 - share) if share else np.inf
    return (cover >= edge).astype(np.float32)


def fog(frame: Image, strength: float, _number: int) -> Image:
    """Far things fade most. At full strength, half the light is lost in about two metres."""
    rows = np.arange(len(frame), dtype=np.float32)
    distance_m = 170 / np.maximum(rows - _HORIZON_ROW, 4)
    clear = np.exp(-0.3 * strength**2 * distance_m)[:, None, None]
    return (frame * clear + _FOG_GREY * (1 - clear)).astype(np.uint8)


def rain(frame: Image, strength: float, number: int) -> Image:
    """Slanting streaks under a dull sky."""
    rng = np.random.default_rng(number)
    height, width, _ = frame.shape
    tops = rng.integers((0, -15), (width + 6, height), (round(700 * strength), 2))
    streaks = np.stack([tops, tops + rng.integers((-6, 8), (-2, 20), tops.shape)], axis=1).astype(np.int32)
    dull = cv2.convertScaleAbs(frame, alpha=1 - 0.4 * strength)
    return cv2.addWeighted(dull, 0.4, cv2.polylines(dull.copy(), list(streaks), False, (215, 215, 225)), 0.6, 0)


def noise(frame: Image, strength: float, number: int) -> Image:
    """At full strength, its deviation is 100 of the 255 levels."""
    grain = np.random.default_rng(number).standard_normal(frame.shape, np.float32) * (100 * strength)
    return np.clip(frame + grain, 0, 255).astype(np.uint8)


def blur(frame: Image, strength: float, _number: int) -> Image:
    """At full strength, its deviation is 10 pixels."""
    return cv2.GaussianBlur(frame, (0, 0), 10 * strength) if strength else frame


def occlusion(frame: Image, strength: float, number: int) -> Image:
    """A dark patch over the road. At full strength, it is 60% as wide as the frame."""
    rng = np.random.default_rng(number // _FRAMES_FOR_EACH_PATCH)
    height, width, _ = frame.shape
    rows, columns = round(0.6 * height * strength), round(0.6 * width * strength)
    top, left = max(0, int(rng.integers(70, 110)) - rows // 2), int(rng.integers(0, width - columns + 1))
    frame = frame.copy()
    frame[top : top + rows, left : left + columns] = (35, 28, 20)
    return frame


# Each takes a frame, a strength from 0 to 1, and the frame's number in the drive, which seeds what is random.
KINDS = {kind.__name__: kind for kind in (shadows, fog, rain, noise, blur, occlusion)}


@dataclass(frozen=True)
class Perturbation:
    """Named kinds with their strengths, in order, or else a user's function from a frame to a frame."""

    strengths: tuple[tuple[str, float], ...] = ()
    function: Callable[[Image], Any] | None = None

    @classmethod
    def of(cls, wanted: object) -> Self:
        """From text such as "fog:0.5,noise:0.2", or from a function."""
        if isinstance(wanted, cls):
            return wanted
        if callable(wanted):
            return cls(function=wanted)
        if not isinstance(wanted, str):
            raise GhostlapError(f'perturb is a {type(wanted).__name__}. Give text such as "fog:0.5", or a function.')
        return cls(tuple(map(_kind_and_strength, wanted.split(","))))

    def __str__(self) -> str:
        return "your function" if self.function else ",".join(f"{kind}:{value:g}" for kind, value in self.strengths)

    def __call__(self, frame: Image, number: int) -> Image:
        for kind, strength in self.strengths:
            frame = KINDS[kind](frame, strength, number)
        return _changed_by(self.function, frame) if self.function else frame


def _kind_and_strength(text: str) -> tuple[str, float]:
    kind, _, strength = (part.strip() for part in text.lower().replace("=", ":").partition(":"))
    try:
        value = float(strength or _USUAL_STRENGTH)
    except ValueError:
        value = np.nan
    if kind not in KINDS or not 0 <= value <= 1:
        raise GhostlapError(
            f"--perturb cannot use {text!r}. Write a kind and a strength from 0 to 1, such as fog:0.5. "
            f"The kinds are: {', '.join(KINDS)}."
        )
    return kind, value


def _changed_by(function: Callable[[Image], Any], frame: Image) -> Image:
    try:
        changed = np.asarray(function(frame.copy()), float)
    except Exception as error:
        # The user's own traceback stays attached, since it is their code to mend.
        raise GhostlapError(
            f"Your perturb function raised {type(error).__name__}: {first_line(error)}. It must take one RGB frame."
        ) from error
    is_scaled_to_1 = 0 < changed.max(initial=0) <= 1 < frame.max() and bool((changed % 1).any())
    if changed.shape != frame.shape or not np.isfinite(changed).all() or is_scaled_to_1:
        raise GhostlapError(f"Your perturb function must return a frame of shape {frame.shape}, from 0 to 255.")
    return np.clip(np.rint(changed), 0, 255).astype(np.uint8)
