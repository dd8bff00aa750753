"""Udacity Challenge 2: interpolated.csv for training, and the evaluation file with its public and private split."""

import csv
import re
from collections.abc import Iterator
from pathlib import Path

from ghostlap.errors import GhostlapError
from ghostlap.geometry.car import MPS_PER_MPH
from ghostlap.recordings.data_sets import CHALLENGE_2
from ghostlap.recordings.driving_log import read_text
from ghostlap.recordings.formats.rows import Row, first_line_of, number, read_rows
from ghostlap.recordings.log_numbers import BadRow
from ghostlap.recordings.recording import Recording

DATA_SET = CHALLENGE_2
LOG_NAMES = ("interpolated.csv", "CH2_final_evaluation.csv", "final_example.csv")
_STAMPED_NAME = re.compile(r"(?:.*[/\\])?(\d{10,19})\.\w+")


def is_log(path: Path) -> bool:
    names = set(re.findall(r"\w+", first_line_of(path)))
    return {"frame_id", "filename", "angle"} <= names or {"frame_id", "steering_angle"} <= names


def read(path: Path) -> Recording:
    return read_rows(path, _records(path), _read_record, DATA_SET)


def _records(path: Path) -> Iterator[tuple[Path, int, dict[str, str]]]:
    lines = read_text(path).strip().splitlines()
    table = csv.DictReader(lines, delimiter=max(",;\t", key=lines[0].count), skipinitialspace=True)
    try:
        for record in table:
            yield path, table.line_num, record
    except csv.Error as error:
        raise GhostlapError(f"{path}, line {table.line_num}: {error}. Use the file as Udacity published it.") from error


def _read_record(record: dict[str, str]) -> Row | None:
    if None in record or None in record.values():
        raise BadRow("it has other columns than the header")
    if "steering_angle" in record:
        image = f"center/{record['frame_id']}.jpg"
        split = {"public": number(record["public"], "split")} if "public" in record else {}
        return Row(image, _time_s(image), number(record["steering_angle"], "angle"), signals=split)
    # The side cameras are not in step with the centre one, and the papers do without them.
    if record.get("frame_id") != "center_camera":
        return None
    image = record["filename"]
    return Row(
        image,
        _time_s(image),
        number(record["angle"], "angle"),
        number(record["speed"], "speed") / MPS_PER_MPH if "speed" in record else float("nan"),
        signals={"torque": -number(record["torque"], "torque")} if "torque" in record else {},
    )


def _time_s(image: str) -> float:
    # From the name, because a spreadsheet rounds the 19 digits of the timestamp column.
    if not (found := _STAMPED_NAME.fullmatch(image)):
        raise BadRow("its image is not named by its time; a spreadsheet may have rounded it")
    return int(found[1]) / 1e9
