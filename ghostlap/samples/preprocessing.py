"""From a raw frame to a network's input. The model file repeats these steps as built-in layers."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import cv2
import numpy as np

from ghostlap.arrays import Floats, Image
from ghostlap.errors import GhostlapError
from ghostlap.geometry.camera import FRAME_HEIGHT_PX, FRAME_WIDTH_PX
from ghostlap.recordings.data_sets import SIMULATOR, DataSet
from ghostlap.settings import Settings, setting

MAX_SIDE_PX = 1024
_MIN_ROWS = 16
_LUMA = np.array([0.299, 0.587, 0.114])
# ITU-R BT.601, as OpenCV's COLOR_RGB2YUV has it.
_RGB_TO_YUV = np.array([_LUMA, 0.492 * ([0, 0, 1] - _LUMA), 0.877 * ([1, 0, 0] - _LUMA)])
# The mixing of (R, G, B), and what is then added.
COLOURS = {
    "yuv": (_RGB_TO_YUV, (0, 128, 128)),
    "rgb": (np.eye(3), (0, 0, 0)),
    "bgr": (np.eye(3)[::-1], (0, 0, 0)),
    # Early OpenCV took red for blue in this conversion.
    "old-yuv": (_RGB_TO_YUV[:, ::-1], (0, 128, 128)),
    "grey": (_LUMA[None], (0,)),
}
# Only imported models have these. "bgr-" is what a script gets by converting an RGB frame as if it were BGR.
MIXINGS = COLOURS | {
    "bgr-grey": (_LUMA[None, ::-1], (0,)),
    "ycrcb": (np.array([_LUMA, 0.713 * ([1, 0, 0] - _LUMA), 0.564 * ([0, 0, 1] - _LUMA)]), (0, 128, 128)),
    "ycbcr": (np.array([_LUMA, 0.564 * ([0, 0, 1] - _LUMA), 0.713 * ([1, 0, 0] - _LUMA)]), (0, 128, 128)),
}
# As OpenCV has them for bytes: the hue runs to 180, and the others to 255.
HUE_SPACES = {
    "hsv": cv2.COLOR_RGB2HSV,
    "hls": cv2.COLOR_RGB2HLS,
    "bgr-hsv": cv2.COLOR_BGR2HSV,
    "bgr-hls": cv2.COLOR_BGR2HLS,
}
ALL_COLOURS = (*MIXINGS, *HUE_SPACES)
# OpenCV's, and then Pillow's, which smooth as they shrink. Each has its library's number for it.
_OPENCV_RESAMPLINGS = {
    "linear": cv2.INTER_LINEAR,
    "area": cv2.INTER_AREA,
    "nearest": cv2.INTER_NEAREST,
    "cubic": cv2.INTER_CUBIC,
    "lanczos4": cv2.INTER_LANCZOS4,
}
_PILLOW_RESAMPLINGS = {"pil-nearest": 0, "pil-lanczos": 1, "pil-linear": 2, "pil-cubic": 3}
RESAMPLINGS = (*_OPENCV_RESAMPLINGS, *_PILLOW_RESAMPLINGS, "tf-nearest")
CENTRED = {"gain": (1 / 255,), "bias": (-0.5,)}
_IMAGENET_MEAN, _IMAGENET_DEVIATION = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])
IMAGENET: dict[str, Any] = {
    "colour": "rgb",
    "gain": tuple((1 / 255 / _IMAGENET_DEVIATION).tolist()),
    "bias": tuple((-_IMAGENET_MEAN / _IMAGENET_DEVIATION).tolist()),
    "stretched": False,
}


@dataclass(frozen=True)
class Preprocessing(Settings):
    """In order: crop, blur, resize, change the colour space, scale."""

    crop_top_px: int = setting(SIMULATOR.crop_px[0], "rows of sky to cut off", (0, 460), flag="--crop-top")
    crop_bottom_px: int = setting(SIMULATOR.crop_px[1], "rows of bonnet to cut off", (0, 460), flag="--crop-bottom")
    colour: str = setting("yuv", "the colour space that the network sees", choices=ALL_COLOURS)
    height_px: int = 66
    width_px: int = 200
    # A road's colours fill little of their range. Stretched to a spread near 1, they are learned sooner.
    stretched: bool = False
    # Each channel, from 0 to 255, is multiplied by its gain and gets its bias. One value serves all channels.
    gain: tuple[float, ...] = CENTRED["gain"]
    bias: tuple[float, ...] = CENTRED["bias"]
    frame_height_px: int = FRAME_HEIGHT_PX
    frame_width_px: int = FRAME_WIDTH_PX
    # Only imported models have the rest. First the side of a Gaussian kernel, and whether it follows the resize.
    blur_px: int = 1
    blur_last: bool = False
    # One of `RESAMPLINGS`.
    resampling: str = "linear"
    crop_left_px: int = 0
    crop_right_px: int = 0
    # The one channel of the colour space that is kept.
    channel: int | None = None
    # Whether the colour space changes before the blur and the resize. The order matters only for `HUE_SPACES`.
    colour_first: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.resampling not in RESAMPLINGS:
            raise GhostlapError(f"The resampling must be one of {', '.join(RESAMPLINGS)}.")
        if self.kept_rows < _MIN_ROWS:
            raise GhostlapError(f"--crop-top and --crop-bottom leave under {_MIN_ROWS} rows. Crop less.")
        if not all(0 < side <= MAX_SIDE_PX for side in (*self.input_shape, *self.frame_shape, self.kept_columns)):
            raise GhostlapError(f"A picture's sides must be from 1 to {MAX_SIDE_PX} pixels. Choose another size.")

    @classmethod
    def for_data(cls, data_set: DataSet) -> Self:
        height_px, width_px = data_set.frame_px
        return cls(*data_set.crop_px, frame_height_px=height_px, frame_width_px=width_px)

    @classmethod
    def from_saved(cls, saved: dict[str, Any]) -> Self:
        values: dict[str, Any] = {name: tuple(it) if isinstance(it, list) else it for name, it in saved.items()}
        if values.pop("by_area", False):
            values["resampling"] = "area"
        return cls(**values)

    @property
    def kept_rows(self) -> int:
        return self.frame_height_px - self.crop_top_px - self.crop_bottom_px

    @property
    def kept_columns(self) -> int:
        return self.frame_width_px - self.crop_left_px - self.crop_right_px

    @cached_property
    def kept(self) -> tuple[slice, slice]:
        """The part of the frame that the network sees."""
        top, left = self.crop_top_px, self.crop_left_px
        return slice(top, top + self.kept_rows), slice(left, left + self.kept_columns)

    @property
    def frame_shape(self) -> tuple[int, int, int]:
        return (self.frame_height_px, self.frame_width_px, 3)

    @cached_property
    def input_shape(self) -> tuple[int, int, int]:
        return (self.height_px, self.width_px, len(self.colour_matrix))

    @property
    def in_words(self) -> str:
        rows = f"rows {self.crop_top_px} to {self.frame_height_px - self.crop_bottom_px} of the frame"
        values = "from 0 to 255" if (self.gain, self.bias) == ((1,), (0,)) else "scaled to near 0"
        return f"{rows} at {self.height_px}x{self.width_px}, in {self.colour.upper()}, {values}"

    @cached_property
    def input_to_frame(self) -> Floats:
        """The 3x3 map from an input pixel to the place in the frame that it shows."""
        scale_x, scale_y = self.kept_columns / self.width_px, self.kept_rows / self.height_px
        left, top = (scale_x - 1) / 2 + self.crop_left_px, (scale_y - 1) / 2 + self.crop_top_px
        return np.array([[scale_x, 0, left], [0, scale_y, top], [0, 0, 1]])

    @cached_property
    def colour_matrix(self) -> Floats:
        """The map from (R, G, B, 1), or from a hue space's channels and 1, to the network's channels, one row each."""
        mixing, offset = MIXINGS["rgb" if self.colour in HUE_SPACES else self.colour]
        gain = np.array(self.gain)
        stretch = np.where(offset, 12, 4)[:, None] if self.stretched else 1
        matrix = (stretch * np.column_stack([mixing * gain[:, None], offset * gain + self.bias])).astype(np.float32)
        return matrix if self.channel is None else matrix[[self.channel]]

    @cached_property
    def axis_filters(self) -> tuple[Floats, Floats] | None:
        """Blurring and resizing as a matrix for the rows and one for the columns. None for a plain resize."""
        if self.blur_px == 1 and self.resampling == "linear":
            return None
        # OpenCV averages otherwise along both axes when either of them grows.
        grows = self.height_px > self.kept_rows or self.width_px > self.kept_columns
        growth = 2 if self.resampling == "area" and grows else 1

        def along(before: int, after: int) -> Floats:
            resized = self._filtered(np.eye(before, dtype=np.float32), (1, self.blur_px), (before * growth, after))
            return np.asarray(resized, np.float32)[:, ::growth]

        return along(self.kept_rows, self.height_px), along(self.kept_columns, self.width_px)

    def prepare(self, frame: Image) -> Floats:
        """All the steps. Training takes them in two halves, and augments the picture between them."""
        if self.colour_first:
            return self._mixed(self.crop_and_resize(self._in_hue_space(frame)))
        return self.to_channels(self.crop_and_resize(frame))

    def prepare_unrounded(self, frame: Image) -> Floats:
        """As the model file's own layers do it, with no rounding to bytes on the way. Not for `HUE_SPACES`."""
        return self._mixed(self._resized(frame[self.kept].astype(np.float32)))

    def crop_and_resize(self, frame: Image) -> Image:
        if frame.shape != self.frame_shape:
            frame = cv2.resize(frame, (self.frame_width_px, self.frame_height_px))
        return self._resized(frame[self.kept])

    def to_channels(self, resized: Image) -> Floats:
        return self._mixed(self._in_hue_space(resized))

    def _resized(self, road: np.ndarray) -> np.ndarray:
        return self._filtered(road, (self.blur_px, self.blur_px), (self.width_px, self.height_px))

    def _filtered(self, picture: np.ndarray, kernel_px: tuple[int, int], size_px: tuple[int, int]) -> np.ndarray:
        """Both sizes have the width first."""
        if self.blur_px > 1 and not self.blur_last:
            picture = cv2.GaussianBlur(np.ascontiguousarray(picture), kernel_px, 0)
        if self.resampling in _OPENCV_RESAMPLINGS:
            picture = cv2.resize(picture, size_px, interpolation=_OPENCV_RESAMPLINGS[self.resampling])
        elif self.resampling == "tf-nearest":
            # Where two pixels are equally near, TensorFlow takes another one than OpenCV and Pillow do.
            for axis, size in enumerate(size_px[::-1]):
                centres = (np.arange(size, dtype=np.float32) + 0.5) * np.float32(picture.shape[axis] / size)
                picture = picture.take(centres.astype(int), axis, mode="clip")
        else:
            from PIL.Image import fromarray

            method = _PILLOW_RESAMPLINGS[self.resampling]
            picture = cv2.merge([np.asarray(fromarray(each).resize(size_px, method)) for each in cv2.split(picture)])
        return cv2.GaussianBlur(picture, kernel_px, 0) if self.blur_last else picture

    def _in_hue_space(self, picture: Image) -> Image:
        if self.colour not in HUE_SPACES:
            return picture
        return cv2.cvtColor(np.clip(picture, 0, 255).astype(np.uint8), HUE_SPACES[self.colour])

    def _mixed(self, picture: Image) -> Floats:
        channels = cv2.transform(np.ascontiguousarray(picture, np.float32), self.colour_matrix)
        return np.asarray(channels, np.float32).reshape(self.input_shape)
