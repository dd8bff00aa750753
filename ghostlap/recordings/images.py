"""Decoding camera frames, the same way for training and for driving."""

from pathlib import Path

import simplejpeg

from ghostlap.arrays import Image
from ghostlap.errors import GhostlapError
from ghostlap.geometry.camera import FRAME_HEIGHT_PX, FRAME_WIDTH_PX

MAX_IMAGE_BYTES = 5_000_000
JPEG_QUALITY = 75


class BadImage(GhostlapError):
    """The message completes the sentence 'The image ...'."""


def decode_frame(jpeg: bytes) -> Image:
    _check_header(jpeg)
    try:
        return simplejpeg.decode_jpeg(jpeg)
    except ValueError as error:
        raise BadImage("is cut off or damaged") from error


def check_frame(jpeg: bytes) -> None:
    """Raise what `decode_frame` would, in half its time."""
    _check_header(jpeg)
    try:
        simplejpeg.decode_jpeg(jpeg, colorspace="gray", min_factor=8, min_height=1, min_width=1)
    except ValueError as error:
        raise BadImage("is cut off or damaged") from error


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


def read_frame(path: str | Path) -> Image:
    try:
        return decode_frame(read_jpeg(path))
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
