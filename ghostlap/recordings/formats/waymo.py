"""The Waymo Open Dataset, version 2: a folder for each component, and in it a Parquet file for each segment.

Parquet cannot give one image without its neighbours, so the front camera is unpacked once, small, into the cache.
"""

import hashlib
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from ghostlap.arrays import Floats
from ghostlap.cache import Cache
from ghostlap.errors import GhostlapError, first_line
from ghostlap.geometry.car import MPS_PER_MPH
from ghostlap.recordings.data_sets import WAYMO
from ghostlap.recordings.formats.rows import Row, listing
from ghostlap.recordings.images import BadImage, decode_photo, encode_frame
from ghostlap.recordings.recording import STATE_SIZE, Listing, Problem

DATA_SET = WAYMO
LOG_NAMES = ("camera_image",)
_TIME, _CAMERA, _IMAGE = "key.frame_timestamp_micros", "key.camera_name", "[CameraImageComponent].image"
_VELOCITY = [f"[CameraImageComponent].velocity.linear_velocity.{axis}" for axis in "xyz"]
_POSE = "[VehiclePoseComponent].world_from_vehicle.transform"
_BOX_TYPE = "[LiDARBoxComponent].type"
_BOX = [f"[LiDARBoxComponent].{part}.{axis}" for part in ("box.center", "speed", "acceleration") for axis in "xyz"]
_FRONT_CAMERA = _VEHICLE_TYPE = 1
_HALF_LANE_M = 1.8
_PAUSE_BETWEEN_SEGMENTS_S = 10.0
_READ_BUFFER_BYTES = 1 << 20
_CACHE = Cache("waymo", most_unused_days=30)


def is_log(path: Path) -> bool:
    return path.name in LOG_NAMES and path.is_dir()


def read(path: Path) -> Listing:
    found: list[tuple[Path, int, Row]] = []
    problems: list[Problem] = []
    for segment in sorted(path.glob("*.parquet")):
        rows = sorted(_segment_rows(segment, problems), key=lambda numbered: numbered[1].time_s)
        if rows:
            # Segments come from many cars, so their clocks may overlap.
            shift_s = (found[-1][2].time_s + _PAUSE_BETWEEN_SEGMENTS_S if found else 0) - rows[0][1].time_s
            found += [(segment, line, row._replace(time_s=row.time_s + shift_s)) for line, row in rows]
    return listing(path, found, problems, DATA_SET)


def _segment_rows(segment: Path, problems: list[Problem]) -> Iterator[tuple[int, Row]]:
    pose_file, box_file = (segment.parent.parent / name / segment.name for name in ("vehicle_pose", "lidar_box"))
    rotations = {record[_TIME]: np.array(record[_POSE], float) for record in _records(pose_file, [_TIME, _POSE])}
    leads, images = _lead_vehicles(box_file), _unpacked_images(segment)
    for line, record in enumerate(_records(segment, [_TIME, _CAMERA, *_VELOCITY]), start=1):
        if record[_CAMERA] != _FRONT_CAMERA:
            continue
        time_us, velocity = record[_TIME], np.array([record[name] for name in _VELOCITY], float)
        pose = rotations.get(time_us)
        if pose is None or pose.size != 16 or not np.isfinite([*pose, *velocity]).all():
            problems.append(Problem(segment, line, "it has no pose or no velocity"))
            continue
        state = _state(pose.reshape(4, 4)[:3, :3], velocity, leads.get(time_us))
        speed_mph = math.hypot(*state[:2]) / MPS_PER_MPH
        yield line, Row(str(images / f"{time_us:d}.jpg"), time_us / 1e6, math.nan, speed_mph, signals={"state": state})


def _state(world_from_car: Floats, velocity: Floats, lead: Floats | None) -> Floats:
    """Velocities and accelerations are stored in the world's frame, and a box's centre in the car's."""
    state = np.zeros(STATE_SIZE)
    state[:3] = velocity @ world_from_car
    if lead is not None:
        state[3:] = *lead[:2], *(lead[3:6] @ world_from_car), *(lead[6:] @ world_from_car)
    # Waymo's y is to the left.
    state[[1, 4, 6, 9]] *= -1
    return state


def _lead_vehicles(box_file: Path) -> dict[int, Floats]:
    """For each instant, the nearest vehicle ahead in the car's own lane."""
    leads: dict[int, Floats] = {}
    for record in _records(box_file, [_TIME, _BOX_TYPE, *_BOX]):
        ahead_m, left_m = record[_BOX[0]] or 0, record[_BOX[1]] or 0
        nearest_m = leads[record[_TIME]][0] if record[_TIME] in leads else math.inf
        if record[_BOX_TYPE] == _VEHICLE_TYPE and 0 < ahead_m < nearest_m and abs(left_m) < _HALF_LANE_M:
            leads[record[_TIME]] = np.nan_to_num(np.array([record[name] for name in _BOX], float))
    return leads


def _unpacked_images(segment: Path) -> Path:
    status = segment.stat()
    key = hashlib.sha256(f"{segment.name} {status.st_size} {status.st_mtime_ns}".encode(errors="replace"))
    return _CACHE.folder(key.hexdigest()[:24], lambda folder: _unpack_images(segment, folder))


def _unpack_images(segment: Path, folder: Path) -> None:
    for record in _records(segment, [_TIME, _CAMERA, _IMAGE], rows_at_once=8):
        if record[_CAMERA] == _FRONT_CAMERA:
            try:
                jpeg = encode_frame(decode_photo(record[_IMAGE] or b"", DATA_SET.frame_px))
            except BadImage:
                jpeg = b""  # Reported with its row, when the images are checked.
            (folder / f"{record[_TIME]:d}.jpg").write_bytes(jpeg)


def _records(file: Path, columns: list[str], rows_at_once: int = 4096) -> Iterator[dict[str, Any]]:
    try:
        from pyarrow import ArrowException, parquet
    except ImportError as error:
        raise GhostlapError("Waymo's files need pyarrow. Install it, or give uv run --extra waymo.") from error
    if not file.is_file():
        raise GhostlapError(f"{file} is missing. Download the camera_image, vehicle_pose and lidar_box components.")
    try:
        with parquet.ParquetFile(file, buffer_size=_READ_BUFFER_BYTES, pre_buffer=False) as table:
            if missing := [name for name in columns if name not in table.schema_arrow.names]:
                raise GhostlapError(f"{file} has no column {missing[0]}. Use version 2 of the Waymo Open Dataset.")
            for batch in table.iter_batches(rows_at_once, columns=columns, use_threads=False):
                yield from (record for record in batch.to_pylist() if isinstance(record[_TIME], int))
    except (ArrowException, OSError) as error:
        raise GhostlapError(f"{file} is damaged or cut off ({first_line(error)}). Download it again.") from error
