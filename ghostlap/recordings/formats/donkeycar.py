"""A Donkeycar tub. Version 2 has a manifest and catalogs of JSON lines; version 1 has a JSON file for each record."""

import json
import re
from collections.abc import Iterator
from pathlib import Path

from ghostlap.errors import GhostlapError, first_line
from ghostlap.recordings.data_sets import DONKEYCAR
from ghostlap.recordings.driving_log import read_text
from ghostlap.recordings.formats.rows import Row, number, read_rows
from ghostlap.recordings.frame_names import file_name
from ghostlap.recordings.log_lines import BadRow
from ghostlap.recordings.recording import Listing

DATA_SET = DONKEYCAR
_MANIFEST, _VERSION_1_META = LOG_NAMES = ("manifest.json", "meta.json")
_VERSION_1_RECORD = re.compile(r"record_(\d{1,12})\.json")
# Early tubs have no clock. The car records at 20 Hz.
_ASSUMED_INTERVAL_MS = 50


def is_log(path: Path) -> bool:
    """Other programs use those names too, so the records must be beside it."""
    return path.name in LOG_NAMES and any(path.parent.glob("catalog_*" if path.name == _MANIFEST else "record_*.json"))


def read(path: Path) -> Listing:
    try:
        if path.name == _MANIFEST:
            manifest = json.loads(read_text(path).strip().splitlines()[4])
            catalogs = [path.parent / name for name in dict.fromkeys(map(file_name, manifest["paths"]))]
            records, deleted = _catalog_lines(catalogs), set(manifest["deleted_indexes"])
        else:
            records, deleted = _record_files(path.parent), _excluded(path.with_name("exclude.json"))
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise GhostlapError(
            f"{path} does not describe a Donkeycar tub ({first_line(error)}). Copy it again."
        ) from error
    return read_rows(path, records, lambda content: read_record(content[0], deleted, content[1]), DATA_SET)


def _excluded(path: Path) -> set[int]:
    """Version 1 lists the numbers of the records that were edited out. It has no such file when there are none."""
    try:
        indexes = json.loads(read_text(path)) if path.exists() else []
    except (ValueError, RecursionError):
        indexes = None
    if not (isinstance(indexes, list) and all(isinstance(index, int) for index in indexes)):
        raise GhostlapError(f"{path} is not a list of record numbers. Copy it again, or delete it to use every record.")
    return set(indexes)


def _catalog_lines(catalogs: list[Path]) -> Iterator[tuple[Path, int, tuple[str, int | None]]]:
    for catalog in catalogs:
        if not catalog.is_file():
            raise GhostlapError(f"{catalog} is missing, though the manifest lists it. Copy the tub again.")
        for line, text in enumerate(read_text(catalog).splitlines(), start=1):
            if text.strip():
                yield catalog, line, (text, None)


def _record_files(folder: Path) -> Iterator[tuple[Path, int, tuple[str, int | None]]]:
    numbered = ((int(found[1]), file) for file in folder.iterdir() if (found := _VERSION_1_RECORD.fullmatch(file.name)))
    for index, file in sorted(numbered):
        yield file, 1, (read_text(file), index)


def read_record(text: str, deleted: set[int], version_1_index: int | None = None) -> Row | None:
    try:
        record = json.loads(text)
        if version_1_index is None:
            index, time_ms = record["_index"], record["_timestamp_ms"]
        else:
            index, time_ms = version_1_index, record.get("milliseconds", version_1_index * _ASSUMED_INTERVAL_MS)
        if index in deleted:
            return None
        image, angle = record["cam/image_array"], record["user/angle" if "user/angle" in record else "user/steering"]
    except KeyError as error:
        raise BadRow(f"it has no {error.args[0]}") from error
    except (ValueError, TypeError, AttributeError, RecursionError) as error:
        raise BadRow("it is not a whole record") from error
    if record.get("user/mode", "user") != "user":
        raise BadRow("a model was steering, not a person")
    throttle = number(record.get("user/throttle", 0), "throttle")
    return Row(f"images/{image}", number(time_ms, "time") / 1000, number(angle, "angle"), throttle=throttle)
