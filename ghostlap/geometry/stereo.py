"""The road's plane in one frame, from the two side cameras.

They are a parallel pair, so a point differs between them only by a sideways shift that grows as it nears.
Every shift is scored for each patch of the picture once; each candidate plane then adds up its patches' scores.
"""

from functools import cache

import cv2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ghostlap.arrays import Floats, Image, Indices
from ghostlap.geometry.camera import (
    BONNET_ROW,
    CAMERA_OFFSETS_M,
    CENTRE_COLUMN,
    CENTRE_ROW,
    FOCAL_LENGTH_PX,
    ROLL_DEG,
    Camera,
)
from ghostlap.geometry.views import RoadPlane

# Pictures come at half size. Shifts, rows and columns below are in those pixels.
_SCALE = 2
_BASELINE_M = CAMERA_OFFSETS_M[Camera.RIGHT] - CAMERA_OFFSETS_M[Camera.LEFT]
_ROWS = np.arange(12, BONNET_ROW // _SCALE - 1)
_SHIFTS = 64
_PATCHES, _PATCH_WIDTH = 3, 32
_BACKDROP_SHIFTS = 14
# A larger difference is an outlier, such as a post, and counts no more than this.
_WORST_DIFFERENCE = 12
_LEVELLING = cv2.getRotationMatrix2D((CENTRE_COLUMN / _SCALE - 0.25, CENTRE_ROW / _SCALE - 0.25), ROLL_DEG, 1)
# The rows just ahead of the bonnet are sure to be road. Higher ones may be cliffs.
_ROW_WEIGHTS = np.interp(_ROWS * _SCALE, (40, 100), (0.1, 1)).astype(np.float32)
_SHEARS = np.arange(0.545, 1.03, 0.06)
_HORIZON_STEP_ROWS = 2.0
_HORIZON_ROWS = np.arange(2, 112, _HORIZON_STEP_ROWS)
# How many of those steps the horizon falls from one patch to the next.
_TILT_STEPS = np.arange(-4, 5, 2)
# Horizons x tilts x patches: each patch's own horizon, as an index into `_HORIZON_ROWS`.
_PATCH_HORIZONS = np.arange(4, len(_HORIZON_ROWS) - 4)[:, None, None] + np.outer(_TILT_STEPS, (-1, 0, 1))


def fit_road_plane(left_grey: Image, right_grey: Image) -> RoadPlane:
    """Takes the side cameras' frames in grey, at half size."""
    costs = _shift_costs(_detail(left_grey), _detail(right_grey))
    # Above the horizon a patch is backdrop, which may be at any of the far shifts.
    flat_costs = np.concatenate([costs, costs[:, :, :_BACKDROP_SHIFTS].min(axis=2, keepdims=True) * 1.1], axis=2)
    shifts, lookups = _candidates()
    # A tilt only moves the horizon of the outer patches, so each patch is scored once for each horizon and shear.
    by_patch = flat_costs.ravel().take(lookups).sum(axis=-1)
    totals = by_patch[np.arange(_PATCHES), _PATCH_HORIZONS].sum(axis=2)
    horizon, tilt, shear = np.unravel_index(totals.argmin(), totals.shape)

    rows, patches = np.ogrid[: len(_ROWS), :_PATCHES]
    road_shifts = shifts[_PATCH_HORIZONS[horizon, tilt], shear].T
    with_backdrop = np.maximum(road_shifts, np.arange(_BACKDROP_SHIFTS)[:, None, None])
    backdrop_shift = int(costs[rows, patches, with_backdrop].sum(axis=(1, 2)).argmin())
    return RoadPlane(
        float(_HORIZON_ROWS[_PATCH_HORIZONS[horizon, tilt, _PATCHES // 2]]),
        float(_SHEARS[shear]),
        float(_TILT_STEPS[tilt] * _HORIZON_STEP_ROWS / (_PATCH_WIDTH * _SCALE)),
        backdrop_shift * _SCALE / (FOCAL_LENGTH_PX * _BASELINE_M),
    )


def _detail(grey: Image) -> Image:
    """Levelled, and with the lighting taken out so that shade counts as much as sun."""
    level = cv2.warpAffine(grey, _LEVELLING, grey.shape[::-1], borderMode=cv2.BORDER_REPLICATE)
    level = cv2.GaussianBlur(level, (3, 1), 0)
    return cv2.divide(level, cv2.blur(level, (15, 1)), scale=128)[_ROWS[0] : _ROWS[-1] + 1]


def _shift_costs(left: Image, right: Image) -> Floats:
    """Rows x patches x shifts. Patches are where the centre camera would see them."""
    width, shifts = _PATCHES * _PATCH_WIDTH, np.arange(_SHIFTS)
    first = (left.shape[1] - width) // 2
    from_left = sliding_window_view(left, width, axis=1)[:, first + shifts // 2]
    from_right = sliding_window_view(right, width, axis=1)[:, first - (shifts + 1) // 2]
    difference = cv2.absdiff(from_left.reshape(-1, _PATCH_WIDTH), from_right.reshape(-1, _PATCH_WIDTH))
    cv2.threshold(difference, _WORST_DIFFERENCE, 0, cv2.THRESH_TRUNC, difference)
    costs = (difference.astype(np.float32) @ np.ones(_PATCH_WIDTH, np.float32)).reshape(-1, _SHIFTS, _PATCHES)
    return costs.transpose(0, 2, 1) * _ROW_WEIGHTS[:, None, None]


@cache
def _candidates() -> tuple[Indices, Indices]:
    """Horizons x shears x rows: the shift of the road. And the same for each patch: where that shift's cost is."""
    below_horizon = _ROWS * _SCALE + 0.5 - _HORIZON_ROWS[:, None, None]
    shifts = np.clip(np.rint(below_horizon * _SHEARS[:, None] * _BASELINE_M / _SCALE), 0, _SHIFTS - 1).astype(np.intp)
    starts = np.arange(len(_ROWS) * _PATCHES).reshape(-1, _PATCHES).T * (_SHIFTS + 1)
    lookups = starts[:, None, None] + np.where(shifts < _BACKDROP_SHIFTS // 2, _SHIFTS, shifts)
    return shifts, np.ascontiguousarray(lookups)
