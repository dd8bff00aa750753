"""The kinds of data that can be read, each with its camera and its own unit of steering."""

import math
from typing import NamedTuple

from ghostlap.geometry.camera import BONNET_ROW, FRAME_HEIGHT_PX, FRAME_WIDTH_PX
from ghostlap.geometry.car import FULL_LOCK_DEG

# A road car's steering wheel turns about this many times as far as its wheels. Errors do not depend on it.
_STEERING_RATIO = 15
_WHEEL_DEG_AT_FULL_LOCK = FULL_LOCK_DEG * _STEERING_RATIO


class DataSet(NamedTuple):
    name: str
    title: str
    steering_unit: str
    # What ghostlap's steering of 1, which is to the right, is in that unit.
    full_lock: float
    # Height and width. Images of another size are resized to it.
    frame_px: tuple[int, int]
    # Rows to cut off the top and the bottom, unless told otherwise.
    crop_px: tuple[int, int]

    @property
    def axis_label(self) -> str:
        return f"{self.steering_unit}\n(negative is {'left' if self.full_lock > 0 else 'right'})"


SIMULATOR = DataSet(
    "simulator",
    "the simulator's recordings",
    "shares of full lock",
    1.0,
    (FRAME_HEIGHT_PX, FRAME_WIDTH_PX),
    (60, FRAME_HEIGHT_PX - BONNET_ROW),
)
SULLY_CHEN = DataSet(
    "sully-chen", "Sully Chen's data set", "steering-wheel degrees", _WHEEL_DEG_AT_FULL_LOCK, (256, 455), (106, 0)
)
CHALLENGE_2 = DataSet(
    "challenge-2",
    "Udacity Challenge 2",
    "steering-wheel radians",
    -math.radians(_WHEEL_DEG_AT_FULL_LOCK),
    (480, 640),
    (200, 0),
)
DONKEYCAR = DataSet("donkeycar", "a Donkeycar tub", "shares of the Donkeycar's lock", 1.0, (120, 160), (40, 0))
WAYMO = DataSet("waymo", "the Waymo Open Dataset", "no steering", 1.0, (160, 240), (48, 0))
DATA_SETS = {data_set.name: data_set for data_set in (SIMULATOR, SULLY_CHEN, CHALLENGE_2, DONKEYCAR, WAYMO)}
