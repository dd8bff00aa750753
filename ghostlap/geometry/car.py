"""The simulator's car. Steering runs from -1 (full left) to 1 (full right)."""

import math
from typing import Any

import numpy as np

WHEELBASE_M = 2.87
FULL_LOCK_DEG = 25.0
MPS_PER_MPH = 0.44704
TOP_SPEED_MPH = 30.0
FULL_THROTTLE_MPS2 = 5.7
# This much negative throttle brakes as hard as full throttle drives.
BRAKE_EQUAL_TO_FULL_THROTTLE = 0.025
# At or below this speed, negative throttle means reverse.
REVERSE_BELOW_MPH = 5.0


def curvature_per_m(steering: Any) -> Any:
    """How sharply the car turns, positive to the right. Takes a number or an array."""
    return np.tan(math.radians(FULL_LOCK_DEG) * steering) / WHEELBASE_M
