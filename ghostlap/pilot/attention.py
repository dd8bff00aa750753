"""What the network looks at, by VisualBackProp (Bojarski and others, 2016)."""

import re
import warnings

import cv2
import numpy as np
from ai_edge_litert.interpreter import Interpreter

from ghostlap.arrays import Floats, Image
from ghostlap.errors import GhostlapError
from ghostlap.networks.litert import NETWORK, WHOLE
from ghostlap.networks.quiet import native_logs_hidden
from ghostlap.pilot.model import Model

_COLOUR_CHANNELS = 3
_HIGHLIGHT = np.array([255, 60, 200], np.uint8)
_NOT_A_FEATURE_MAP = re.compile("zero_padding|permute|resize_|fixed_")


class Attention:
    """Reads the feature maps out of the compiled model, so it needs no TensorFlow. For one thread at a time."""

    def __init__(self, model: Model) -> None:
        parts = model.runtime.parts
        if not parts:
            raise GhostlapError(f"{model.name} is {model.runtime.kind}, so its attention cannot be drawn.")
        if model.info is None:
            raise GhostlapError(f"{model.name} does not say how it crops, so its attention cannot be drawn.")
        self._preprocessing = model.info.preprocessing
        self._takes_raw_frame = WHOLE in parts
        compiled = parts.get(WHOLE) or parts.get(NETWORK) or parts.get("picture")
        if compiled is None:
            raise GhostlapError(f"{model.name} looks at motion, not at a picture, so its attention cannot be drawn.")
        with native_logs_hidden(), warnings.catch_warnings(action="ignore"):
            self._interpreter = Interpreter(
                model_content=compiled, num_threads=1, experimental_preserve_all_tensors=True
            )
            self._interpreter.allocate_tensors()
        # Of the tensors of one size, the last is the one after the activation.
        by_size = {
            tuple(tensor["shape"][1:3]): tensor["index"]
            for tensor in self._interpreter.get_tensor_details()
            if len(tensor["shape"]) == 4
            and tensor["shape"][0] == 1
            and tensor["dtype"] == np.float32
            and tensor["shape"][3] > _COLOUR_CHANNELS
            and not _NOT_A_FEATURE_MAP.search(tensor["name"])
        }
        self._deepest_first = [by_size[size] for size in sorted(by_size)]
        if not self._deepest_first:
            raise GhostlapError(f"{model.name} has no convolutions on single frames, so it has no attention to draw.")

    def __call__(self, frame: Image) -> Image:
        """A grey picture of the frame's size, brightest where the network looks."""
        interpreter = self._interpreter
        crop = self._preprocessing
        given = frame if self._takes_raw_frame else crop.to_channels(crop.crop_and_resize(frame))
        interpreter.set_tensor(interpreter.get_input_details()[0]["index"], given[None].astype(np.float32))
        interpreter.invoke()
        mask, *shallower = (
            np.maximum(interpreter.get_tensor(index)[0], 0).mean(axis=2) for index in self._deepest_first
        )
        for layer in shallower:
            mask = _spread_back(mask, layer.shape) * layer
        mask = _spread_back(mask, crop.input_shape)
        picture = np.zeros(crop.frame_shape[:2], np.uint8)
        scaled = cv2.convertScaleAbs(mask, alpha=255 / (float(mask.max()) or 1))
        picture[crop.kept] = cv2.resize(scaled, (crop.kept_columns, crop.kept_rows))
        return picture


def highlighted(frame: Image, attention: Image) -> Image:
    share = attention.astype(np.float32) / 255
    return cv2.blendLinear(frame, np.full_like(frame, _HIGHLIGHT), 1 - share, share)


def _spread_back(mask: Floats, shape: tuple[int, ...]) -> Floats:
    """Give each value to the patch that it was computed from. The sizes tell the stride and the patch."""
    stride = max(1, shape[1] // mask.shape[1])
    height, width = (max(1, whole - (part - 1) * stride) for whole, part in zip(shape, mask.shape, strict=False))
    sparse = np.zeros(shape[:2], np.float32)
    corners = sparse[::stride, ::stride][: mask.shape[0], : mask.shape[1]]
    corners[:] = mask[: corners.shape[0], : corners.shape[1]]
    return np.asarray(
        cv2.blur(sparse, (width, height), anchor=(width - 1, height - 1), borderType=cv2.BORDER_CONSTANT), np.float32
    )
