"""Reading driving_log.csv, as the simulator writes it and as people save it again."""

import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import charset_normalizer

from ghostlap.errors import GhostlapError
from ghostlap.recordings.log_lines import DataLine, Header, names_an_image, read_data_line, read_header
from ghostlap.recordings.log_numbers import (
    CONTROL_COUNT,
    BadRow,
    Controls,
    could_end_before_speed,
    decimal_comma_readings,
    read_controls,
)
from ghostlap.recordings.recording import Problem

LOG_NAME = "driving_log.csv"
MAX_LOG_BYTES = 500_000_000
# A column of the log that `drive` writes. That steering is a model's, so it must never become a label.
MODEL_STEERING_COLUMN = "commanded_steering"
_MAY_BE_CUT = "it has no line end, so its steering may be cut off"
_NOT_A_ROW = re.compile(r"""[\s,;|"'\x00\x1a\ufeff]*$|<{7}|={7}|>{7}|#""")


@dataclass(frozen=True)
class LogRow:
    line: int
    images: tuple[str, ...]
    controls: Controls


@dataclass(frozen=True)
class DrivingLog:
    rows: list[LogRow]
    problems: list[Problem]


@dataclass(frozen=True)
class _Habits:
    """What the whole file shows, for the rows that cannot be read alone."""

    # How many numbers the rows with a decimal point have, and how many the header names.
    point_widths: set[int]
    has_decimal_commas: bool
    # Most rows have the steering alone, or all but the speed.
    lacks_columns: bool


def read_driving_log(path: Path) -> DrivingLog:
    texts = re.split(r"\r\n|\r|\n", read_text(path))
    header: Header | None = None
    lines: list[tuple[int, DataLine, Header | None]] = []
    problems: list[Problem] = []
    for number, text in enumerate(texts, start=1):
        try:
            if names_an_image(text):
                lines.append((number, read_data_line(text), header))
            elif _NOT_A_ROW.match(text):
                continue
            elif found := read_header(text):
                header = found
                if MODEL_STEERING_COLUMN in header.names:
                    raise GhostlapError("this is a model's steering, not a person's. Record laps in training mode.")
            elif lines or header:
                raise BadRow("it names no image")
        except BadRow as error:
            problems.append(Problem(path, number, str(error)))
        except GhostlapError as error:
            raise GhostlapError(f"{path}, line {number}: {error}") from error

    habits = _habits([line for _, line, _ in lines], header)
    split_up = [n for n, line, _ in lines if line.is_resaved and _needs_decimal_commas(line, habits.point_widths)]
    if len(split_up) > 1:
        raise GhostlapError(
            f"{path}, line {split_up[0]}: a spreadsheet has split these numbers at their decimal commas, which "
            "loses signs and zeros. Use the log as the simulator wrote it."
        )
    rows = []
    for number, line, line_header in lines:
        try:
            controls = _controls(line, line_header, habits, unfinished=number == len(texts))
            rows.append(LogRow(number, line.images, controls))
        except BadRow as error:
            problems.append(Problem(path, number, str(error)))
    return DrivingLog(rows, sorted(problems, key=lambda problem: problem.line))


def read_text(path: Path) -> str:
    try:
        if path.stat().st_size > MAX_LOG_BYTES:
            raise GhostlapError(f"{path} is over {MAX_LOG_BYTES // 10**6} MB. Split it into several logs.")
        data = path.read_bytes()
    except OSError as error:
        raise GhostlapError(f"Cannot read {path}: {error.strerror}. Close it in other programs.") from error
    return str(charset_normalizer.from_bytes(data, threshold=9, cp_isolation=["utf_8", "utf_16", "latin_1"]).best())


def _habits(lines: list[DataLine], header: Header | None) -> _Habits:
    point_widths = {len(line.numbers) for line in lines if not line.all_whole}
    widths = Counter(len(line.numbers) for line in lines)
    if header:
        point_widths.add(header.number_count)
    return _Habits(
        point_widths,
        has_decimal_commas=any(_needs_decimal_commas(line, point_widths) for line in lines),
        lacks_columns=any(widths[n] > max(1, len(lines) / 2) for n in (1, 3) if n == 1 or n in point_widths),
    )


def _needs_decimal_commas(line: DataLine, point_widths: set[int]) -> bool:
    if not line.all_whole or len(line.numbers) <= CONTROL_COUNT:
        return False
    if len(line.numbers) not in point_widths:
        return True
    with suppress(BadRow):
        read_controls(line.numbers)
        return False
    return bool(decimal_comma_readings(line.numbers))


def _controls(line: DataLine, header: Header | None, habits: _Habits, unfinished: bool) -> Controls:
    numbers = line.numbers
    if header and not header.has_simulator_order:
        return _controls_by_name(line, header, unfinished)
    if habits.lacks_columns and len(numbers) in (1, 3):
        if unfinished and len(numbers) == 1:
            raise BadRow(_MAY_BE_CUT)
        return read_controls(numbers)
    if len(numbers) < CONTROL_COUNT:
        cut_off = ", so the log was cut off here" if unfinished else ""
        raise BadRow(f"it has {len(numbers)} of the {CONTROL_COUNT} numbers{cut_off}")
    if not (line.all_whole and habits.has_decimal_commas):
        return read_controls(numbers)

    if unfinished and could_end_before_speed(numbers):
        raise BadRow("the log may be cut off here, and with decimal commas that changes the reading")
    readings = decimal_comma_readings(numbers)
    if len(numbers) in habits.point_widths:
        with suppress(BadRow):
            readings.add(read_controls(numbers))
    written = ",".join(numbers)[:80]
    if not readings:
        raise BadRow(f"{written} is not a steering, throttle, brake and speed, even with decimal commas")
    if len(readings) > 1:
        options = " or ".join(f"({' '.join(f'{v:g}' for v in reading)})" for reading in sorted(readings))
        raise BadRow(f"decimal commas make {written} ambiguous: {options}. Write it with decimal points")
    return readings.pop()


def _controls_by_name(line: DataLine, header: Header, unfinished: bool) -> Controls:
    named = [column for column in header.control_columns if column is not None]
    cells: Sequence[str] = line.cells
    if min(named) >= header.first_number:
        # Counting from the last image is safe from commas in folder names.
        one_decimal = header.number_count == 1 and line.all_whole and not line.is_resaved
        cells = [""] * header.first_number + ([",".join(line.numbers)] if one_decimal else list(line.numbers))
    if not max(named) < len(cells) <= len(header.names):
        raise BadRow(f"it has {len(cells)} cells where the header has {len(header.names)}")
    if unfinished and header.control_columns[0] == len(cells) - 1:
        raise BadRow(_MAY_BE_CUT)
    return read_controls([None if column is None else cells[column] for column in header.control_columns])
