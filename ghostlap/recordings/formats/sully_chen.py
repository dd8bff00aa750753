"""Sully Chen's data.txt: `N.jpg angle`, and from 2018 `N.jpg angle,YYYY-MM-DD HH:MM:SS:ms`."""

import re
from datetime import UTC, datetime
from pathlib import Path

from ghostlap.recordings.data_sets import SULLY_CHEN
from ghostlap.recordings.driving_log import read_text
from ghostlap.recordings.formats.rows import Row, first_lines, number, read_rows
from ghostlap.recordings.log_lines import BadRow
from ghostlap.recordings.recording import Listing

DATA_SET = SULLY_CHEN
LOG_NAMES = ("data.txt",)
# The 2017 set has no clock. This is about the 2018 set's rate.
_ASSUMED_INTERVAL_S = 0.05
_LINE = re.compile(r"((\d{1,12})\.jpg)\s+([^\s,]+)(?:,(\d{4}-[\d-]+ \d+:\d+:\d+):(\d{1,3}))?")


def is_log(path: Path) -> bool:
    return path.is_file() and any(_LINE.fullmatch(line.strip()) for line in first_lines(path))


def read(path: Path) -> Listing:
    lines = [(path, line, text.strip()) for line, text in enumerate(read_text(path).splitlines(), 1) if text.strip()]
    has_clock = 2 * sum("," in text for _, _, text in lines) > len(lines)
    return read_rows(path, lines, lambda text: read_line(text, has_clock), DATA_SET)


def read_line(text: str, has_clock: bool) -> Row:
    found = _LINE.fullmatch(text)
    if not found or bool(found[4]) != has_clock:
        raise BadRow("it is not an image's name and an angle" + (" and a time" if has_clock else ""))
    image, frame, angle, clock, milliseconds = found.groups()
    time_s = int(frame) * _ASSUMED_INTERVAL_S
    if has_clock:
        try:
            whole_s = datetime.strptime(clock, "%Y-%m-%d %H:%M:%S").replace(tzinfo=UTC).timestamp()
        except ValueError as error:
            raise BadRow("its time is not a date") from error
        # They are not padded: ":11" is 11 ms, not 110.
        time_s = whole_s + int(milliseconds) / 1000
    return Row(f"data/{image}", time_s, number(angle, "angle"))
