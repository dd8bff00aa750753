"""Decoding camera frames, the same way for training and for driving."""

import hashlib
import io
from collections.abc import Callable
from pathlib import Path

import numpy as np
import PIL.Image
import simplejpeg

from ghostlap.arrays import Image
from ghostlap.errors import GhostlapError
from ghostlap.geometry.camera import FRAME_HEIGHT_PX, FRAME_WIDTH_PX
from ghostlap.recordings.data_sets import SIMULATOR, DataSet

MAX_IMAGE_BYTES = 5_000_000
MAX_PHOTO_PIXELS = 25_000_000
JPEG_QUALITY = 75


class BadImage(GhostlapError):
    """The message completes the sentence 'The image ...'."""


def decode_frame(jpeg: bytes, shrink: int = 1, colours: str = "rgb") -> Image:
    _check_header(jpeg)
    try:
        frame = simplejpeg.decode_jpeg(
            jpeg, colours, min_height=FRAME_HEIGHT_PX // shrink, min_width=FRAME_WIDTH_PX // shrink
        )
    except ValueError as error:
        raise BadImage("is cut off or damaged") from error
    return frame[:, :, 0] if colours == "gray" else frame


def decode_photo(content: bytes, size_px: tuple[int, int]) -> Image:
    """A real camera's JPEG or PNG, at that height and width."""
    try:
        with PIL.Image.open(io.BytesIO(content), formats=["JPEG", "PNG"]) as photo:
            if photo.width * photo.height > MAX_PHOTO_PIXELS:
                raise BadImage(f"has over {MAX_PHOTO_PIXELS // 10**6} million pixels")
            photo.draft("RGB", size_px[::-1])
            return np.array(photo.convert("RGB").resize(size_px[::-1], PIL.Image.Resampling.BILINEAR))
    except (OSError, SyntaxError, ValueError, PIL.Image.DecompressionBombError) as error:
        raise BadImage("is not a whole JPEG or PNG") from error


def check_image(path: str, data_set: DataSet = SIMULATOR) -> int | str:
    """The image's fingerprint, or what is wrong with it."""
    try:
        content = read_jpeg(path)
        if data_set == SIMULATOR:
            decode_frame(content, 8, "gray")
        else:
            decode_photo(content, (8, 8))
    except BadImage as error:
        return str(error)
    return int.from_bytes(hashlib.sha256(content).digest()[:8])


def encode_frame(frame: Image) -> bytes:
    """Compress a frame as the simulator does."""
    return simplejpeg.encode_jpeg(frame, quality=JPEG_QUALITY, colorsubsampling="420")


def read_jpeg(path: str | Path) -> bytes:
    file = Path(path)
    try:
        if file.stat().st_size > MAX_IMAGE_BYTES:
            raise BadImage(f"is larger than {MAX_IMAGE_BYTES // 1_000_000} MB")
        return file.read_bytes()
    except OSError as error:
        raise BadImage(f"cannot be read ({error.strerror})") from error


def read_frame(path: str | Path, data_set: DataSet = SIMULATOR) -> Image:
    if data_set == SIMULATOR:
        return read_small(path, 1, "rgb")
    return _read(path, lambda content: decode_photo(content, data_set.frame_px))


def read_small(path: str | Path, shrink: int, colours: str) -> Image:
    """A frame at 1/1, 1/2, 1/4 or 1/8 of its size, in "rgb" or "gray". JPEG decodes faster at those sizes."""
    return _read(path, lambda jpeg: decode_frame(jpeg, shrink, colours))


def _read(path: str | Path, decode: Callable[[bytes], Image]) -> Image:
    try:
        return decode(read_jpeg(path))
    except BadImage as error:
        raise GhostlapError(f"{path} {error}. Put it back, or start again to leave it out.") from error


def _check_header(jpeg: bytes) -> None:
    if not jpeg:
        raise BadImage("is empty")
    try:
        height, width, _, _ = simplejpeg.decode_jpeg_header(jpeg)
    except (ValueError, KeyError) as error:
        raise BadImage("is not a JPEG") from error
    if (height, width) != (FRAME_HEIGHT_PX, FRAME_WIDTH_PX):
        raise BadImage(f"is {width}x{height}, not the simulator's {FRAME_WIDTH_PX}x{FRAME_HEIGHT_PX}")
