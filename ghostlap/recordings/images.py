"""Finding a log's images, and decoding them the same way for training and for driving."""

import hashlib
import io
import os
import re
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from pathlib import Path

import cv2
import numpy as np
import simplejpeg
from numpy.typing import NDArray

from ghostlap.arrays import Image
from ghostlap.errors import GhostlapError
from ghostlap.geometry.camera import FRAME_HEIGHT_PX, FRAME_WIDTH_PX
from ghostlap.parallel import progress
from ghostlap.recordings.data_sets import SIMULATOR, DataSet
from ghostlap.recordings.frame_names import time_in_name

MAX_IMAGE_BYTES = 5_000_000
MAX_PHOTO_PIXELS = 25_000_000
JPEG_QUALITY = 75
# A thumbnail is the view above the bonnet, 10 pixels wide and 4 high, in grey.
_THUMBNAIL_SIZE = (10, 4)
THUMBNAIL_PIXELS = 40
_FROM_RGB = {"gray": cv2.COLOR_RGB2GRAY, "rgba": cv2.COLOR_RGB2RGBA}
_PNG_START = b"\x89PNG"
# What people and file browsers rename IMG to, when a second recording joins it.
_IMAGE_FOLDER = re.compile(r"img[-_ ]*\(?\d*\)?", re.IGNORECASE)


class BadImage(GhostlapError):
    """The message completes the sentence 'The image ...'."""


class ImageFinder:
    """Finds images by name below the log's folder, whichever machine wrote the paths."""

    def __init__(self, log_folder: Path) -> None:
        self._root = str(log_folder)
        self._places: dict[str, list[str]] = {}
        self._capitalised: dict[str, dict[str, str]] = {}

    def find(self, written_path: str) -> str | None:
        written_folder, _, name = written_path.replace("\\", "/").rpartition("/")
        if written_folder not in self._places:
            # The longest tail comes first, so that lap1/IMG/0.jpg and lap2/IMG/0.jpg stay apart.
            parts = written_folder.split("/")
            tails = [parts[-3:], parts[-2:], parts[-1:], ["IMG"], []]
            self._places[written_folder] = list(dict.fromkeys(filter(None, map(self._descend, tails))))
        # Images are often converted without a change to the log.
        stem, places = name.rpartition(".")[0], self._places[written_folder]
        names = dict.fromkeys([name, f"{stem}.jpg", f"{stem}.png"])
        found = next(filter(None, (self._entry(place, each) for each in names for place in places)), None)
        if found or time_in_name(name) is None:
            return found
        # Only a name that holds a time is sure to be the same image in another folder.
        return next(filter(None, (self._entry(place, each) for each in names for place in self._image_folders)), None)

    @cached_property
    def _image_folders(self) -> list[str]:
        return sorted(str(path) for path in Path(self._root).glob("[iI]*") if _IMAGE_FOLDER.fullmatch(path.name))

    def find_or_expect(self, written_path: str) -> str:
        """For a missing image, the place where it should be."""
        folder, _, name = written_path.replace("\\", "/").rpartition("/")
        return self.find(written_path) or self._places[folder][0] + os.sep + name

    def _descend(self, parts: list[str]) -> str | None:
        folder: str | None = self._root
        for part in parts:
            folder = folder and self._entry(folder, part)
        return folder

    def _entry(self, folder: str, name: str) -> str | None:
        """Like Windows and macOS, this accepts a name in another case."""
        # On Windows a colon would lead to another drive.
        if name in ("", ".", "..") or (os.name == "nt" and ":" in name):
            return None
        if os.path.exists(path := folder + os.sep + name):  # noqa: PTH110
            return path
        if folder not in self._capitalised:
            self._capitalised[folder] = {}
            with suppress(OSError), os.scandir(folder) as entries:
                self._capitalised[folder] = {
                    each.name.lower(): each.name for each in entries if not each.name.islower()
                }
        path = folder + os.sep + self._capitalised[folder].get(name.lower(), name.lower())
        return path if os.path.exists(path) else None  # noqa: PTH110


def decode_frame(jpeg: bytes, shrink: int = 1, colours: str = "rgb") -> Image:
    _check_header(jpeg)
    try:
        frame = simplejpeg.decode_jpeg(
            jpeg, colours, min_height=FRAME_HEIGHT_PX // shrink, min_width=FRAME_WIDTH_PX // shrink
        )
    except ValueError as error:
        raise BadImage("is cut off or damaged") from error
    return frame[:, :, 0] if colours == "gray" else frame


def decode_photo(content: bytes, size_px: tuple[int, int], is_frame: bool = False) -> Image:
    """A JPEG or PNG, at that height and width. With `is_frame`, it must have the simulator's size."""
    import PIL.Image

    try:
        with PIL.Image.open(io.BytesIO(content), formats=["JPEG", "PNG"]) as photo:
            if photo.width * photo.height > MAX_PHOTO_PIXELS:
                raise BadImage(f"has over {MAX_PHOTO_PIXELS // 10**6} million pixels")
            if is_frame:
                _check_size(photo.height, photo.width)
            photo.draft("RGB", size_px[::-1])
            return np.array(photo.convert("RGB").resize(size_px[::-1], PIL.Image.Resampling.BILINEAR))
    except (OSError, SyntaxError, ValueError, PIL.Image.DecompressionBombError) as error:
        raise BadImage("is not a whole JPEG or PNG") from error


def stamp_of(paths: NDArray[np.object_]) -> bytes:
    """It changes when one of those files does."""
    digest = hashlib.sha256()
    # On a slow disk this takes long, so it shows its progress and can be cancelled.
    for path in progress(paths.ravel().tolist(), "Finding the images", "files"):
        digest.update(ascii(path).encode())
        with suppress(OSError, ValueError):
            status = os.stat(path)  # noqa: PTH116
            digest.update(b" %d %d %d\n" % (status.st_size, status.st_mtime_ns, status.st_ctime_ns))
    return digest.digest()


def check_side_image(path: str) -> None:
    """Raises `BadImage`."""
    _decode_saved_frame(_read_bytes(path), 8, "gray")


def check_image(path: str, data_set: DataSet) -> tuple[int, Image]:
    """The image's fingerprint and its thumbnail. Raises `BadImage`."""
    content = _read_bytes(path)
    grey = _decode_saved_frame(content, 8, "gray") if data_set == SIMULATOR else decode_photo(content, (20, 40))[..., 1]
    thumbnail = cv2.resize(grey[:16], _THUMBNAIL_SIZE, interpolation=cv2.INTER_AREA).ravel()
    return int.from_bytes(hashlib.sha256(content).digest()[:8]), thumbnail


def encode_frame(frame: Image) -> bytes:
    """Compress a frame as the simulator does."""
    return simplejpeg.encode_jpeg(frame, quality=JPEG_QUALITY, colorsubsampling="420")


def read_frame(path: str | Path, data_set: DataSet = SIMULATOR) -> Image:
    return _read(path, lambda content: _decode(content, data_set))


def decode_saved(path: str | Path, data_set: DataSet) -> Image:
    """`read_frame` for a caller that leaves bad images out. Raises `BadImage`."""
    return _decode(_read_bytes(path), data_set)


def _decode(content: bytes, data_set: DataSet) -> Image:
    return _decode_saved_frame(content, 1, "rgb") if data_set == SIMULATOR else decode_photo(content, data_set.frame_px)


def read_small(path: str | Path, shrink: int, colours: str) -> Image:
    """A frame at 1/1, 1/2, 1/4 or 1/8 of its size, in "rgb", "rgba" or "gray". JPEG decodes faster at those sizes."""
    return _read(path, lambda content: _decode_saved_frame(content, shrink, colours))


def _read(path: str | Path, decode: Callable[[bytes], Image]) -> Image:
    try:
        return decode(_read_bytes(path))
    except BadImage as error:
        raise GhostlapError(f"{path} {error}. Put it back, or start again to leave it out.") from error


def _read_bytes(path: str | Path) -> bytes:
    # This runs for every frame of every epoch, and plain strings are quicker than a Path.
    try:
        size = os.stat(path).st_size  # noqa: PTH116
        if size > MAX_IMAGE_BYTES:
            raise BadImage(f"is larger than {MAX_IMAGE_BYTES // 1_000_000} MB")
        if not size:
            raise BadImage("is empty")
        with open(path, "rb", buffering=0) as file:  # noqa: PTH123
            return file.read(size)
    except (FileNotFoundError, ValueError) as error:
        raise BadImage("is missing") from error
    except OSError as error:
        raise BadImage(f"cannot be read ({error.strerror})") from error


def _decode_saved_frame(content: bytes, shrink: int, colours: str) -> Image:
    if not content.startswith(_PNG_START):
        return decode_frame(content, shrink, colours)
    frame = decode_photo(content, (FRAME_HEIGHT_PX, FRAME_WIDTH_PX), is_frame=True)
    frame = cv2.resize(frame, None, fx=1 / shrink, fy=1 / shrink, interpolation=cv2.INTER_AREA)
    return frame if colours == "rgb" else cv2.cvtColor(frame, _FROM_RGB[colours])


def _check_header(jpeg: bytes) -> None:
    if not jpeg:
        raise BadImage("is empty")
    try:
        height, width, _, _ = simplejpeg.decode_jpeg_header(jpeg)
    except (ValueError, KeyError) as error:
        raise BadImage("is not a JPEG") from error
    _check_size(height, width)


def _check_size(height: int, width: int) -> None:
    if (height, width) != (FRAME_HEIGHT_PX, FRAME_WIDTH_PX):
        raise BadImage(f"is {width}x{height}, not the simulator's {FRAME_WIDTH_PX}x{FRAME_HEIGHT_PX}")
