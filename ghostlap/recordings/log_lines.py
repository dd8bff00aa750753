"""Cutting one line of a driving log into its image paths and its numbers."""

import csv
import re
from dataclasses import dataclass

from ghostlap.errors import GhostlapError
from ghostlap.geometry.camera import Camera
from ghostlap.recordings.log_numbers import CONTROL_COUNT, BadRow, join_spaced_decimals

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


@dataclass(frozen=True)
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
    if len(numbers) >= blank_cameras + CONTROL_COUNT and not "".join(numbers[:blank_cameras]).strip():
        numbers = numbers[blank_cameras:]
    if delimiter == ",":
        numbers = join_spaced_decimals(numbers)
    return DataLine(
        images,
        tuple(cell.strip(_PADDING) for cell in cells),
        tuple(cell.strip(_PADDING) for cell in numbers),
        all_whole=not any("." in cell or "," in cell for cell in numbers),
        is_resaved=delimiter != "," or line.rstrip().endswith(","),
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
