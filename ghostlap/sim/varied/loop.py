"""The line of a varied road: the outline of a random shape, which cannot cross itself."""

from __future__ import annotations

import cv2
import numpy as np

from ghostlap.arrays import Floats, Image
from ghostlap.geometry.signals import smoothed

# The car's own tightest circle has a radius of 6.2 m.
LEAST_RADIUS_M = 7.0
# Between the edges of two stretches that run side by side.
LEAST_GAP_M = 1.0
STEEPEST_GRADE = 0.35
# How much the grade may change in a metre.
_SHARPEST_CREST_PER_M = 0.03
_LEAST_LENGTH_M = 400
_LEAST_WINDING_TURNS = 4
_MARGIN_M = 45


def varied_loop(half_width_m: float, rng: np.random.Generator) -> Floats:
    """(x, height, z) points, about a metre apart."""
    is_winding = rng.random() < 0.65
    while True:
        radius_m = max(rng.uniform(7.5, 12) if is_winding else rng.uniform(13, 32), half_width_m + 2.5)
        outline = _outline(_shape(radius_m, rng))
        if len(outline) < _LEAST_LENGTH_M:
            continue
        outline = _evenly_spaced(_smoothed_round(outline, rng.uniform(0.35, 0.5 if is_winding else 1) * radius_m))
        whole_turns = np.abs(_turns_rad(outline)).sum() / (2 * np.pi)
        if (whole_turns > _LEAST_WINDING_TURNS or not is_winding) and _can_be_driven(outline, half_width_m):
            outline = outline[:: rng.choice([-1, 1])]
            is_hilly = rng.random() < (0.8 if is_winding else 0.4)
            grade = rng.uniform(0.1, STEEPEST_GRADE) if is_hilly else rng.uniform(0, 0.05)
            return np.column_stack([outline[:, 0], _heights_m(outline, grade, rng), outline[:, 1]])


def _shape(radius_m: float, rng: np.random.Generator) -> Image:
    """A metre a pixel. Each thick stroke makes two roads that run side by side and meet in a hairpin."""
    side_m = int(rng.uniform(130, 170) + 4 * radius_m)
    shape: Image = np.zeros((side_m + 2 * _MARGIN_M,) * 2, np.uint8)
    corners = rng.integers(_MARGIN_M, _MARGIN_M + side_m, (9, 2), dtype=np.int32)
    cv2.fillConvexPoly(shape, cv2.convexHull(corners), 1)
    for _ in range(rng.integers(1, 2 + int(50 / radius_m))):
        start = rng.uniform(_MARGIN_M, _MARGIN_M + side_m, 2)
        reach = rng.normal(0, 70, 2)
        width_m = radius_m * rng.uniform(2.2, 2.8)
        sideways = width_m * np.array([-reach[1], reach[0]]) / np.linalg.norm(reach)
        for stroke in range(rng.integers(1, 5)):
            ends = np.clip(start + stroke * sideways + [0 * reach, reach], _MARGIN_M, _MARGIN_M + side_m)
            cv2.polylines(shape, [ends.astype(np.int32)], False, stroke % 2, int(width_m))
    grain = int(rng.uniform(2.2, 6) * radius_m)
    push_m = cv2.resize(
        rng.normal(0, rng.uniform(0, 0.22) * grain, (len(shape) // grain + 2,) * 2 + (2,)).astype(np.float32),
        shape.shape,
        interpolation=cv2.INTER_CUBIC,
    )
    columns, rows = np.moveaxis(push_m + np.indices(shape.shape, np.float32).T, 2, 0)
    shape = cv2.remap(shape, columns, rows, cv2.INTER_NEAREST)
    # Shrinking the shape and growing it again rounds its corners. The same is then done for the space round it.
    for _ in range(2):
        for _ in range(2):
            shape = (cv2.distanceTransform(shape, cv2.DIST_L2, 5) <= radius_m).view(np.uint8)
        shape = 1 - shape
    return shape


def _outline(shape: Image) -> Floats:
    outlines, _ = cv2.findContours(shape, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)
    return _evenly_spaced(max(outlines, key=len)[:, 0].astype(float)) if outlines else np.zeros((0, 2))


def _evenly_spaced(points: Floats) -> Floats:
    closed = np.vstack([points, points[:1]])
    along_m = np.concatenate([[0], np.cumsum(np.hypot(*np.diff(closed, axis=0).T))])
    wanted_m = np.linspace(0, along_m[-1], round(along_m[-1]), endpoint=False)
    return np.column_stack([np.interp(wanted_m, along_m, axis) for axis in closed.T])


def _smoothed_round(points: Floats, deviation: float) -> Floats:
    return np.column_stack([smoothed(np.tile(axis, 3), deviation)[len(points) : -len(points)] for axis in points.T])


def _turns_rad(outline: Floats) -> Floats:
    steps = (np.roll(outline, -1, axis=0) - outline) @ (1, 1j)
    return np.angle(steps / np.roll(steps, 1))


def _can_be_driven(outline: Floats, half_width_m: float) -> bool:
    if np.abs(_turns_rad(outline)).max() > 1 / LEAST_RADIUS_M:
        return False
    places = outline @ (1, 1j)
    index = np.arange(0, len(places), 2)
    apart = np.abs(index - index[:, None])
    other_stretch = np.minimum(apart, len(places) - apart) > 30
    return bool(np.abs(places[index] - places[index, None])[other_stretch].min() > 2 * half_width_m + LEAST_GAP_M)


def _heights_m(outline: Floats, steepest_grade: float, rng: np.random.Generator) -> Floats:
    """Broad hills, which neighbouring stretches share, and the road's own crests and dips."""
    hills = np.sin(outline @ rng.normal(0, 0.025, (2, 5)) + rng.uniform(0, 7, 5)).sum(axis=1)
    crests = _smoothed_round(rng.normal(size=(len(outline), 1)), rng.uniform(6, 18))[:, 0]
    heights_m = hills + rng.uniform(0.1, 0.9) * crests / crests.std()
    grades = np.roll(heights_m, -1) - heights_m
    scale = min(steepest_grade / np.abs(grades).max(), _SHARPEST_CREST_PER_M / np.abs(np.diff(grades)).max())
    return np.asarray(heights_m * scale)
