"""One line of a driving log: its image paths and its numbers, where a comma may end a cell or mark decimals."""

import csv
import math
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from ghostlap.errors import GhostlapError
from ghostlap.geometry.camera import Camera
from ghostlap.recordings.frame_names import file_name, is_named_like_old_correction


class Controls(NamedTuple):
    steering: float
    throttle: float = math.nan
    brake: float = math.nan
    speed_mph: float = math.nan


class BadRow(ValueError):
    """The message says why the row cannot be used."""


CONTROL_COUNT = len(Controls._fields)
_NAMES = ("steering", "throttle", "brake", "speed")
_RANGES = ((-1.0, 1.0), (-1.0, 1.0), (0.0, 1.0), (0.0, 200.0))
# What the simulator itself can write. The narrow ranges are what settles most decimal-comma rows.
_SIMULATOR_RANGES = ((-1.0, 1.0), (0.0, 1.0), (0.0, 1.0), (0.0, 35.0))
_ROUNDING = 1e-6

_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?", re.ASCII)
# The simulator writes no leading or trailing zero, no "-0", and one digit before an exponent's point.
_WHOLE = re.compile(r"0|-?[1-9](\d*|E-\d+)", re.ASCII | re.IGNORECASE)
_WITH_FRACTION = re.compile(r"-?(0|[1-9]\d*),\d*[1-9]|-?[1-9],\d*[1-9]E-\d+", re.ASCII | re.IGNORECASE)

MAX_LINE_CHARS = 10_000
_DELIMITERS = ",;\t|"
_IMAGE_END = re.compile(r"""\.(?:jpe?g|png)(?=["'\s]*(?:[,;\t|]|$))""", re.IGNORECASE)
_PADDING = " \t\"'\N{NO-BREAK SPACE}\N{ZERO WIDTH SPACE}\N{ZERO WIDTH NO-BREAK SPACE}"
_CAMERA_WORDS = {"center": Camera.CENTRE, "centre": Camera.CENTRE, "left": Camera.LEFT, "right": Camera.RIGHT}
_CONTROL_WORDS = (
    ("steering", "steering_angle", "steer", "angle"),
    ("throttle", "gas", "accel"),
    ("brake", "brak", "break", "reverse"),
    ("speed",),
)


@dataclass(frozen=True)
class Header:
    # For each of `Controls`, its column, or None where the header does not name it.
    control_columns: tuple[int | None, ...]
    names: tuple[str, ...]

    @property
    def first_number(self) -> int:
        """The column after the last image."""
        images = [n for n, name in enumerate(self.names) if _names_image(name) and n not in self.control_columns]
        return images[-1] + 1 if images else min(n for n in self.control_columns if n is not None)

    @property
    def number_count(self) -> int:
        return len(self.names) - self.first_number

    @property
    def has_simulator_order(self) -> bool:
        return self.control_columns == tuple(range(self.first_number, self.first_number + CONTROL_COUNT))


@dataclass(frozen=True, slots=True)
class DataLine:
    # Paths as written, by camera. An empty string stands for no image.
    images: tuple[str, ...]
    cells: tuple[str, ...]
    # The cells after the last image.
    numbers: tuple[str, ...]
    # No number has a decimal mark, so some may be the halves of numbers that had a decimal comma.
    all_whole: bool
    # Padded, or not delimited by commas. The simulator writes neither.
    is_resaved: bool
    # Version 0.2.0 did not mark corrections, but it wrote each with such a path, and blank cells for the side cameras.
    may_be_correction: bool


def names_an_image(line: str) -> bool:
    return _IMAGE_END.search(line) is not None


def read_header(line: str) -> Header | None:
    cells = _split(line, max(_DELIMITERS, key=line.rstrip(_DELIMITERS).count))
    names = tuple(cell.strip(_PADDING).lower() for cell in cells)
    # A title or a note may mention steering too, but in a sentence and with no column of images.
    labels = {n: name for n, name in enumerate(names) if len(name.partition("(")[0].split()) <= 2}
    columns = tuple(_column_for(words, labels) for words in _CONTROL_WORDS)
    names_images = any(_names_image(name) for n, name in labels.items() if n not in columns)
    if columns[0] is None or not (names_images or len(set(columns) - {None}) > 2):
        return None
    if names[columns[0]] not in _CONTROL_WORDS[0] and sum("steer" in name for name in labels.values()) > 1:
        raise GhostlapError("several columns could be the steering. Name the right one `steering`.")
    return Header(columns, names)


def _column_for(words: tuple[str, ...], labels: dict[int, str]) -> int | None:
    exact = (n for word in words for n, name in labels.items() if name == word)
    partial = (n for word in words for n, name in labels.items() if word in name)
    return next(exact, next(partial, None))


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
    has_blanks = len(numbers) >= blank_cameras + CONTROL_COUNT and not "".join(numbers[:blank_cameras]).strip()
    if has_blanks:
        numbers = numbers[blank_cameras:]
    if delimiter == ",":
        numbers = join_spaced_decimals(numbers)
    return DataLine(
        images,
        tuple(cell.strip(_PADDING) for cell in cells),
        tuple(cell.strip(_PADDING) for cell in numbers),
        all_whole=not any("." in cell or "," in cell for cell in numbers),
        is_resaved=delimiter != "," or line.rstrip().endswith(","),
        may_be_correction=has_blanks and len(columns) == 1 and is_named_like_old_correction(images[Camera.CENTRE]),
    )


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
        not any(word in column_name for word in ("time", "steer"))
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


def read_controls(cells: Sequence[str | None]) -> Controls:
    """Read one number a cell, in the order of `Controls`. None stands for a column that the log lacks."""
    values = []
    for cell, name, (low, high) in zip(cells, _NAMES, _RANGES, strict=False):
        if cell is None:
            values.append(math.nan)
            continue
        text = cell.strip().replace("\N{MINUS SIGN}", "-")
        if not text:
            raise BadRow(f"the {name} is empty")
        if not _NUMBER.fullmatch(text):
            raise BadRow(f"the {name} {text[:30]!r} is not a number")
        value = float(text.replace(",", "."))
        if not low - _ROUNDING <= value <= high + _ROUNDING:
            raise BadRow(f"the {name} {text[:30]} is outside {low:g} to {high:g}")
        values.append(value)
    return Controls(*values)


def join_spaced_decimals(cells: Sequence[str]) -> list[str]:
    """Rejoin `-0,08, 0,12, 0, 12,1`: version 1 of the simulator puts a space after each field's comma."""
    text = ",".join(cells)
    return text.split(", ") if ", " in text and "." not in text else list(cells)


def decimal_comma_readings(cells: Sequence[str]) -> set[Controls]:
    """Every row that the simulator could have written as these comma-separated pieces."""
    if len(cells) == 2 * CONTROL_COUNT:
        # Every number has a fraction, so there is no choice to make, however they were formatted.
        with suppress(BadRow):
            return {read_controls([",".join(cells[start : start + 2]) for start in range(0, len(cells), 2)])}
    readings = {Controls(*values) for values in _groupings(cells, 0) if len(values) == CONTROL_COUNT}
    # The throttle and the brake are the two halves of one axis, so the simulator never writes both.
    return {each for each in readings if not (each.throttle and each.brake)} or readings


def could_end_before_speed(cells: Sequence[str]) -> bool:
    """Whether the pieces can also be the start of a decimal-comma row that was cut off."""
    # The cut may fall inside the last piece, so it is also tried with one more digit.
    endings = (cells, [*cells[:-1], cells[-1] + "1"])
    return any(len(values) < CONTROL_COUNT for pieces in endings for values in _groupings(pieces, 0))


def _groupings(cells: Sequence[str], column: int) -> Iterator[tuple[float, ...]]:
    if not cells:
        yield ()
        return
    if column == CONTROL_COUNT:
        return
    low, high = _SIMULATOR_RANGES[column]
    for width, pattern in ((1, _WHOLE), (2, _WITH_FRACTION)):
        text = ",".join(cell.strip() for cell in cells[:width])
        if pattern.fullmatch(text) and low <= (value := float(text.replace(",", "."))) <= high:
            for rest in _groupings(cells[width:], column + 1):
                yield (value, *rest)
