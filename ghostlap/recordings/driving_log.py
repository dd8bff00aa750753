"""Reading driving_log.csv, as the simulator writes it and as people save it again."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from ghostlap.errors import GhostlapError
from ghostlap.geometry.car import FULL_LOCK_DEG
from ghostlap.parallel import progress
from ghostlap.recordings.log_lines import (
    CONTROL_COUNT,
    MAX_LINE_CHARS,
    BadRow,
    Controls,
    DataLine,
    Header,
    could_end_before_speed,
    decimal_comma_readings,
    names_an_image,
    read_controls,
    read_data_line,
    read_header,
)
from ghostlap.recordings.recording import Problem

LOG_NAME = "driving_log.csv"
MAX_ROWS = 1_000_000
MAX_LOG_BYTES = 300_000_000
# A column of the log that `drive` writes. That steering is a model's, so it must never become a label.
MODEL_STEERING_COLUMN = "commanded_steering"
# A file that names no image in this many lines is not a log.
_MOST_LINES_ABOVE = 1000
_MAY_BE_CUT = "it has no line end, so its steering may be cut off"
_NOT_A_ROW = re.compile(r"""[\s,;|"'\x00\x1a\ufeff]*$|<{7}|={7}|>{7}|#|```""")
_LINE = re.compile(r"([^\r\n]*)(\r\n|\r|\n|\Z)")
_OUT_OF_RANGE = re.compile(r"the steering [-+\u2212]?(\d*[.,]?\d+) is outside|(-?\d+),.* is not a steering")
# More than this share of the steering rows is not a slip, but another unit or way of writing.
_MOST_OUT_OF_RANGE = 0.05


class LogRow(NamedTuple):
    line: int
    images: tuple[str, ...]
    controls: Controls
    may_be_correction: bool


class DrivingLog(NamedTuple):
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


def read_driving_log(path: Path, locate: Callable[[str], str] = str) -> DrivingLog:
    """`locate` turns an image's path as it is written into the path to keep."""
    log, unread = DrivingLog([], []), []

    def add(number: int, line: DataLine, read: Callable[..., Controls], *arguments: object) -> None:
        try:
            log.rows.append(LogRow(number, line.images, read(*arguments), line.may_be_correction))
        except BadRow as error:
            unread.append(Problem(path, number, str(error)))

    # Only the lines that depend on the file's habits wait for its end, which saves memory.
    waiting: list[tuple[int, DataLine, bool]] = []
    widths, point_widths = Counter[int](), set()
    for number, line, header, unfinished in _data_lines(path, log.problems):
        line = replace(line, images=tuple(image and locate(image) for image in line.images))
        widths[len(line.numbers)] += 1
        point_widths |= {header.number_count} if header else set()
        point_widths |= set() if line.all_whole else {len(line.numbers)}
        if header and not header.has_simulator_order:
            add(number, line, _controls_by_name, line, header, unfinished)
        elif len(line.numbers) >= CONTROL_COUNT and not line.all_whole:
            add(number, line, read_controls, line.numbers)
        else:
            waiting.append((number, replace(line, cells=()), unfinished))

    with_commas = [(number, line) for number, line, _ in waiting if _needs_decimal_commas(line, point_widths)]
    if len(split_up := [number for number, line in with_commas if line.is_resaved]) > 1:
        raise GhostlapError(
            f"{path}, line {split_up[0]}: a spreadsheet has split these numbers at their decimal commas, which "
            "loses signs and zeros. Use the log as the simulator wrote it."
        )
    lacks_columns = any(widths[n] > max(1, widths.total() / 2) for n in (1, 3) if n == 1 or n in point_widths)
    habits = _Habits(point_widths, bool(with_commas), lacks_columns)
    for number, line, unfinished in progress(waiting, "Reading numbers", "rows"):
        add(number, line, _controls, line, habits, unfinished)
    log.rows.sort()
    _refuse_other_units(log.rows, sorted(unread, key=lambda problem: problem.line))
    return DrivingLog(log.rows, sorted(log.problems + unread, key=lambda problem: problem.line))


def read_text(path: Path) -> str:
    import charset_normalizer

    try:
        if path.stat().st_size > MAX_LOG_BYTES:
            raise GhostlapError(f"{path} is over {MAX_LOG_BYTES // 10**6} MB. Split it into several logs.")
        data = path.read_bytes()
    except OSError as error:
        raise GhostlapError(f"Cannot read {path}: {error.strerror}. Close it in other programs.") from error
    # A log that Windows programs wrote may have a blank line after each row.
    if max(data.count(b"\n"), data.count(b"\r")) > 2 * MAX_ROWS + 2:
        raise _too_many_rows(path)
    return str(charset_normalizer.from_bytes(data, threshold=9, cp_isolation=["utf_8", "utf_16", "latin_1"]).best())


def _too_many_rows(path: Path) -> GhostlapError:
    return GhostlapError(f"{path} has over {MAX_ROWS:,} rows, which is 18 hours of driving. Use a part of it.")


def _data_lines(path: Path, problems: list[Problem]) -> Iterator[tuple[int, DataLine, Header | None, bool]]:
    """Each with its number, the header above it, and whether it lacks a line end."""
    whole = read_text(path)
    header, count = None, 0
    lines = progress(_LINE.finditer(whole), "Reading the log", "lines", whole.count("\n") + 1)
    for number, (text, line_end) in enumerate((found.groups() for found in lines), start=1):
        if count + len(problems) > MAX_ROWS:
            raise _too_many_rows(path)
        if number > _MOST_LINES_ABOVE and not (count or header or problems):
            return
        try:
            if names_an_image(text):
                line, count = read_data_line(text), count + 1
                yield number, line, header, not line_end
            elif _NOT_A_ROW.match(text):
                continue
            elif found_header := read_header(text[:MAX_LINE_CHARS]):
                header = found_header
                if MODEL_STEERING_COLUMN in header.names:
                    raise GhostlapError("this is a model's steering, not a person's. Record laps in training mode.")
            elif count or header:
                raise BadRow("it names no image")
        except BadRow as error:
            problems.append(Problem(path, number, str(error)))
        except GhostlapError as error:
            raise GhostlapError(f"{path}, line {number}: {error}") from error


def _refuse_other_units(rows: list[LogRow], unread: list[Problem]) -> None:
    """Zero is the same in every unit, so to skip the other rows would leave a log of a car that never steers."""
    steered = sum(row.controls.steering != 0 for row in rows)
    too_large = [
        (problem, size)
        for problem in unread
        if (found := _OUT_OF_RANGE.match(problem.cause))
        and (size := abs(float((found[1] or found[2]).replace(",", ".")))) > 1
    ]
    if len(too_large) > max(1, _MOST_OUT_OF_RANGE * steered):
        first, largest = too_large[0][0], max(size for _, size in too_large)
        advice = "Use the log as the simulator wrote it, with steering from -1 to 1."
        if 2 < largest <= FULL_LOCK_DEG * 1.01:
            advice = (
                f"It seems to be in degrees. Divide the steering by {FULL_LOCK_DEG:g}, so that it runs from -1 to 1."
            )
        elif largest > 2:
            advice = f"It seems to be in another unit, such as degrees or per cent. {advice}"
        raise GhostlapError(
            f"{first.log}, line {first.line}: the steering is outside -1 to 1 in {len(too_large):,} rows, and reaches "
            f"{largest:g}. {advice}"
        )
    unread = [problem for problem in unread if "ambiguous" not in problem.cause]
    if rows and len(unread) > max(2, steered):
        raise GhostlapError(
            f"{unread[0]}. So many rows cannot be read ({len(unread):,}) that the rest would teach the wrong "
            "steering. Use the log as the simulator wrote it."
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


def _controls(line: DataLine, habits: _Habits, unfinished: bool) -> Controls:
    numbers = line.numbers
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
