"""The simulator's cameras. Figures are from Udacity's scenes; see docs/simulator.md."""

from enum import IntEnum

FRAME_HEIGHT_PX = 160
FRAME_WIDTH_PX = 320
FRAME_SHAPE = (FRAME_HEIGHT_PX, FRAME_WIDTH_PX, 3)
BONNET_ROW = 135


class Camera(IntEnum):
    CENTRE = 0
    LEFT = 1
    RIGHT = 2
