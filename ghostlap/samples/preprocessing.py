"""From a raw frame to a network's input. The model file repeats these steps as built-in layers."""

from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from ghostlap.arrays import Floats, Image
from ghostlap.errors import GhostlapError
from ghostlap.geometry.camera import BONNET_ROW, FRAME_HEIGHT_PX, FRAME_WIDTH_PX
from ghostlap.settings import Settings, setting

_MIN_ROWS = 16
_STRETCH = {"yuv": (4, 12, 12), "rgb": (4, 4, 4)}
_LUMA = np.array([0.299, 0.587, 0.114])
# ITU-R BT.601, as OpenCV's COLOR_RGB2YUV has it.
_RGB_TO_YUV = np.array([_LUMA, 0.492 * ([0, 0, 1] - _LUMA), 0.877 * ([1, 0, 0] - _LUMA)])


@dataclass(frozen=True)
class Preprocessing(Settings):
    crop_top_px: int = setting(60, "rows of sky to cut off", (0, 140), flag="--crop-top")
    crop_bottom_px: int = setting(
        FRAME_HEIGHT_PX - BONNET_ROW, "rows of bonnet to cut off", (0, 140), flag="--crop-bottom"
    )
    colour: str = setting("yuv", "the colour space that the network sees", choices=("yuv", "rgb"))
    height_px: int = 66
    width_px: int = 200
    # A road's colours fill little of their range. Stretched to a spread near 1, they are learned sooner.
    stretched: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.kept_rows < _MIN_ROWS:
            raise GhostlapError(f"--crop-top and --crop-bottom leave under {_MIN_ROWS} rows. Crop less.")

    @property
    def kept_rows(self) -> int:
        return FRAME_HEIGHT_PX - self.crop_top_px - self.crop_bottom_px

    @property
    def input_shape(self) -> tuple[int, int, int]:
        return (self.height_px, self.width_px, 3)

    @cached_property
    def input_to_frame(self) -> Floats:
        """The 3x3 map from an input pixel to the place in the frame that it shows."""
        scale_x, scale_y = FRAME_WIDTH_PX / self.width_px, self.kept_rows / self.height_px
        return np.array(
            [[scale_x, 0, (scale_x - 1) / 2], [0, scale_y, (scale_y - 1) / 2 + self.crop_top_px], [0, 0, 1]]
        )

    @cached_property
    def colour_matrix(self) -> Floats:
        """The 3x4 map from (R, G, B, 1) to the network's channels, which span -0.5 to 0.5 unless stretched."""
        mixing, offset = (_RGB_TO_YUV, [0, 128, 128]) if self.colour == "yuv" else (np.eye(3), [0, 0, 0])
        gains = np.array(_STRETCH[self.colour] if self.stretched else (1, 1, 1))[:, None]
        return (gains * np.column_stack([mixing / 255, np.array(offset) / 255 - 0.5])).astype(np.float32)

    def crop_and_resize(self, frame: Image) -> Image:
        road = frame[self.crop_top_px : FRAME_HEIGHT_PX - self.crop_bottom_px]
        return cv2.resize(road, (self.width_px, self.height_px), interpolation=cv2.INTER_LINEAR)

    def to_channels(self, resized: Image) -> Floats:
        return np.asarray(cv2.transform(resized.astype(np.float32), self.colour_matrix), np.float32)
