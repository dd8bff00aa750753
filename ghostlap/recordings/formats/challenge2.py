"""Udacity Challenge 2: interpolated.csv for training, and the evaluation file with its public and private split."""

import csv
import re
from collections.abc import Iterator
from pathlib import Path

from ghostlap.errors import GhostlapError
from ghostlap.geometry.car import MPS_PER_MPH
from ghostlap.recordings.data_sets import CHALLENGE_2
from ghostlap.recordings.driving_log import read_text
from ghostlap.recordings.formats.rows import Row, first_lines, number, read_rows
from ghostlap.recordings.log_lines import BadRow
from ghostlap.recordings.recording import Listing

DATA_SET = CHALLENGE_2
LOG_NAMES = ("interpolated.csv", "CH2_final_evaluation.csv")
_EXAMPLE_NAME = "final_example"
_STAMPED_NAME = re.compile(r"(?:.*[/\\])?(\d{10,19})\.\w+")


def is_log(path: Path) -> bool:
    return path.name in LOG_NAMES or (path.is_file() and any(map(_is_header, first_lines(path))))


def read(path: Path) -> Listing:
    return read_rows(path, _records(path), _read_record, DATA_SET)


def _is_header(line: str) -> bool:
    names = set(re.findall(r"\w+", line.lower()))
    return {"frame_id", "filename", "angle"} <= names or {"frame_id", "steering_angle"} <= names


def _records(path: Path) -> Iterator[tuple[Path, int, dict[str, str]]]:
    lines = read_text(path).splitlines()
    start = next((place for place, line in enumerate(lines) if _is_header(line)), None)
    if start is None:
        raise GhostlapError(f"{path} has no header with frame_id and the angle. Use the file as Udacity published it.")
    table = csv.reader(lines[start:], delimiter=max(",;\t", key=lines[start].count), skipinitialspace=True)
    try:
        names = [name.strip().lower() for name in next(table)]
        if path.name.startswith(_EXAMPLE_NAME) or ("steering_angle" in names and "public" not in names):
            raise GhostlapError(
                f"{path} is a submission, not labels: {_EXAMPLE_NAME}.csv holds random angles, and others hold a "
                f"model's. The true angles are in {LOG_NAMES[1]}, which has a `public` column. Use that file."
            )
        for cells in table:
            if any(cells := [cell.strip() for cell in cells]):
                yield (
                    path,
                    start + table.line_num,
                    dict(zip(names, cells, strict=True)) if len(cells) == len(names) else {},
                )
    except csv.Error as error:
        line = start + table.line_num
        raise GhostlapError(f"{path}, line {line}: {error}. Use the file as Udacity published it.") from error


def _read_record(record: dict[str, str]) -> Row | None:
    if not ("frame_id" in record and ("steering_angle" in record or {"filename", "angle"} <= record.keys())):
        raise BadRow("it has other columns than the header")
    if "steering_angle" in record:
        image = f"center/{record['frame_id']}.jpg"
        split = {"public": number(record["public"], "split")}
        return Row(image, _time_s(image), number(record["steering_angle"], "angle"), signals=split)
    # The side cameras are not in step with the centre one, and the papers do without them.
    if record["frame_id"] in ("left_camera", "right_camera"):
        return None
    if record["frame_id"] != "center_camera":
        raise BadRow("its frame_id names no camera")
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
