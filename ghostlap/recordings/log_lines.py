"""Cutting one line of a driving log into its image paths and its numbers."""

import csv
import re
from dataclasses import dataclass

from ghostlap.geometry.camera import Camera
from ghostlap.recordings.log_numbers import CONTROL_COUNT, BadRow, join_spaced_decimals

MAX_LINE_CHARS = 10_000
_DELIMITERS = ",;\t|"
_IMAGE_END = re.compile(r"""\.(?:jpe?g|png)(?=["'\s]*(?:[,;\t|]|$))""", re.IGNORECASE)
_PADDING = " \t\"'\N{NO-BREAK SPACE}\N{ZERO WIDTH SPACE}\N{ZERO WIDTH NO-BREAK SPACE}"
_CAMERA_WORDS = {"center": Camera.CENTRE, "centre": Camera.CENTRE, "left": Camera.LEFT, "right": Camera.RIGHT}
_CONTROL_WORDS = (("steer", "angle"), ("throttle", "gas"), ("brak", "break", "reverse"), ("speed",))


@dataclass(frozen=True)
class Header:
    # For each of `Controls`, its column, or None where the header does not name it.
    control_columns: tuple[int | None, ...]
    names: tuple[str, ...]

    @property
    def has_simulator_order(self) -> bool:
        """Whether the numbers are the simulator's four, in its order, right after the images."""
        first = self.control_columns[0] or 0
        follows_images = first > 0 and not any(_names_image(name) for name in self.names[first:])
        after_an_extra = any(map(_names_image, self.names)) and not _names_image(self.names[first - 1])
        in_order = self.control_columns == tuple(range(first, first + CONTROL_COUNT))
        return follows_images and in_order and not after_an_extra

    @property
    def number_count(self) -> int:
        return len(self.names) - (self.control_columns[0] or 0)


@dataclass(frozen=True)
class DataLine:
    # Paths as written, by camera. An empty string stands for no image.
    images: tuple[str, ...]
    cells: tuple[str, ...]
    # The cells after the last image.
    numbers: tuple[str, ...]
    # True when a comma in `numbers` may have been either a delimiter or a decimal mark.
    commas_unclear: bool


def names_an_image(line: str) -> bool:
    return _IMAGE_END.search(line) is not None


def read_header(line: str) -> Header | None:
    cells = _split(line, max(_DELIMITERS, key=line.rstrip(_DELIMITERS).count))
    names = tuple(cell.strip(_PADDING).lower() for cell in cells)
    columns = tuple(
        next((column for column, name in enumerate(names) if any(word in name for word in words)), None)
        for words in _CONTROL_WORDS
    )
    named = [column for column in columns if column is not None]
    # A title that mentions steering has one cell, or no other column's name.
    is_header = columns[0] is not None and (len(set(named)) > 1 or any(map(_names_image, names)))
    return Header(columns, names) if is_header and len(names) > 1 else None


def read_data_line(line: str) -> DataLine:
    if len(line) > MAX_LINE_CHARS:
        raise BadRow(f"the line is longer than {MAX_LINE_CHARS:,} characters")
    delimiter = _delimiter(line)
    cells = _split(line, delimiter)
    columns = [n for n, cell in enumerate(cells) if _IMAGE_END.search(cell.strip(_PADDING)[-5:])]
    if not columns:
        raise BadRow("its quotes do not pair up")
    images = _by_camera([cells[column].strip(_PADDING) for column in columns])
    numbers = cells[columns[-1] + 1 :]
    blank_cameras = len(Camera) - len(columns)
    if len(numbers) >= blank_cameras + CONTROL_COUNT and not "".join(numbers[:blank_cameras]).strip():
        numbers = numbers[blank_cameras:]
    if delimiter == ",":
        numbers = join_spaced_decimals(numbers)
    commas_unclear = delimiter == "," and not any("." in cell or "," in cell for cell in numbers)
    return DataLine(
        images,
        tuple(cell.strip(_PADDING) for cell in cells),
        tuple(cell.strip(_PADDING) for cell in numbers),
        commas_unclear,
    )


def file_name(written_path: str) -> str:
    return written_path.replace("\\", "/").rpartition("/")[2]


def _delimiter(line: str) -> str:
    """Whatever follows the first image's name. Counting would be misled by commas in folder names."""
    image_end = _IMAGE_END.search(line)
    after = line[image_end.end() :] if image_end else ""
    return next((char for char in after if char in _DELIMITERS), max(_DELIMITERS, key=line.count))


def _split(line: str, delimiter: str) -> list[str]:
    # Spreadsheets pad short rows, and quote a whole row that they took for one cell.
    text = line.rstrip(_DELIMITERS + " ")
    try:
        cells = next(csv.reader([text], delimiter=delimiter, skipinitialspace='"' in text), [])
        if len(cells) == 1 and text.startswith('"'):
            cells = next(csv.reader(cells, delimiter=delimiter), [])
    except csv.Error as error:
        raise BadRow(f"it is not CSV ({error})") from error
    while cells and not cells[-1].strip(_PADDING):
        cells.pop()
    return cells


def _names_image(column_name: str) -> bool:
    return any(word in column_name for word in (*_CAMERA_WORDS, "im", "path", "file", "cam")) and (
        "time" not in column_name
    )


def _by_camera(paths: list[str]) -> tuple[str, ...]:
    if len(paths) > len(Camera):
        raise BadRow(f"it names {len(paths)} images, so two rows have run together")
    cameras = [_CAMERA_WORDS.get(file_name(path).lower().partition("_")[0]) for path in paths]
    if None in cameras or len(set(cameras)) < len(paths):
        if len(paths) == 2:
            raise BadRow("it names two images, and their names do not say which cameras took them")
        cameras = [*Camera][: len(paths)]
    if Camera.CENTRE not in cameras:
        raise BadRow("it names no centre image")
    by_camera = dict(zip(cameras, paths, strict=True))
    return tuple(by_camera.get(camera, "") for camera in Camera)
