"""The numbers of a log row, including those where a comma both ends a field and marks decimals."""

import math
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple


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
_SIMULATOR_RANGES = ((-1.0, 1.0), (0.0, 1.0), (0.0, 1.0), (0.0, 50.0))
_ROUNDING = 1e-6

_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?", re.ASCII)
# The simulator writes no leading or trailing zero, and no "-0".
_WHOLE = re.compile(r"0|-?[1-9]\d*(E-\d+)?", re.ASCII | re.IGNORECASE)
_WITH_FRACTION = re.compile(r"-?(0|[1-9]\d*),\d*[1-9]|-?[1-9],\d*[1-9]E-\d+", re.ASCII | re.IGNORECASE)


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
    return {Controls(*values) for values in _groupings(cells, 0) if len(values) == CONTROL_COUNT}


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
