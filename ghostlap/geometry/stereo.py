"""The road's plane in one frame, from the two side cameras.

They are a parallel pair, so a point differs between them only by a sideways shift that grows as it nears.
Every shift is scored for each patch of the picture once; each candidate plane then adds up its patches' scores.
"""

from functools import cache
from itertools import product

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


def fit_road_plane(left_grey: Image, right_grey: Image) -> RoadPlane:
    """Takes the side cameras' frames in grey, at half size."""
    costs = _shift_costs(_detail(left_grey), _detail(right_grey))
    # Above the horizon a patch is backdrop, which may be at any of the far shifts.
    flat_costs = np.concatenate([costs, costs[:, :, :_BACKDROP_SHIFTS].min(axis=2, keepdims=True) * 1.1], axis=2)
    planes, shifts, lookups = _candidates()
    best = int(flat_costs.ravel().take(lookups).sum(axis=1).argmin())

    rows, patches = np.ogrid[: len(_ROWS), :_PATCHES]
    with_backdrop = np.maximum(shifts[best], np.arange(_BACKDROP_SHIFTS)[:, None, None])
    backdrop_shift = int(costs[rows, patches, with_backdrop].sum(axis=(1, 2)).argmin())
    return planes[best]._replace(backdrop_inverse_m=backdrop_shift * _SCALE / (FOCAL_LENGTH_PX * _BASELINE_M))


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
def _candidates() -> tuple[list[RoadPlane], Indices, Indices]:
    """The planes, the shift that each gives each patch, and where that patch's cost is found."""
    horizons, shears, tilts = np.arange(10, 104, 2.0), np.arange(0.545, 1.03, 0.06), (-0.12, -0.06, 0, 0.06, 0.12)
    planes = [RoadPlane(*map(float, values)) for values in product(horizons, shears, tilts)]
    horizon, shear, tilt = np.array(planes).T[:3, :, None, None]
    column = (np.arange(_PATCHES) - (_PATCHES - 1) / 2) * _PATCH_WIDTH * _SCALE
    below_horizon = (_ROWS[:, None] * _SCALE + 0.5) - horizon - tilt * column
    shifts = np.clip(np.rint(below_horizon * shear * _BASELINE_M / _SCALE), 0, _SHIFTS - 1).astype(np.intp)
    starts = np.arange(len(_ROWS) * _PATCHES).reshape(-1, _PATCHES) * (_SHIFTS + 1)
    lookups = starts + np.where(shifts < _BACKDROP_SHIFTS // 2, _SHIFTS, shifts)
    return planes, shifts, lookups.reshape(len(planes), -1)
