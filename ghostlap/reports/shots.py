"""The frames of a folder in order, with what is known about each."""

import csv
import math
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ghostlap.commands import command
from ghostlap.errors import GhostlapError
from ghostlap.recordings import Recording
from ghostlap.recordings.driving_log import MODEL_STEERING_COLUMN
from ghostlap.recordings.frame_names import time_in_name
from ghostlap.recordings.recording import MAX_FRAME_GAP_S


class Shot(NamedTuple):
    path: Path
    time_s: float | None
    speed_mph: float
    # By "model" or "person".
    steering: dict[str, float]


def shots_of_recording(recording: Recording) -> list[Shot]:
    rows = zip(recording.image_paths[:, 0], recording.time_s, recording.speed_mph, recording.steering, strict=True)
    return [Shot(Path(path), time_s, speed_mph, {"person": steering}) for path, time_s, speed_mph, steering in rows]


def frames_per_s(shots: list[Shot]) -> float | None:
    """The rate at which they were taken, without the pauses. None if their names carry no time."""
    steps_s = np.diff(np.array([shot.time_s for shot in shots], float))
    steps_s = steps_s[(steps_s > 0) & (steps_s <= MAX_FRAME_GAP_S)]
    return 1 / float(steps_s.mean()) if len(steps_s) else None


def frames_in(folder: Path) -> list[Path]:
    return sorted(path for path in folder.glob("[!.]*") if path.suffix.lower() in (".jpg", ".jpeg", ".png"))


def shots_of_run(folder: Path) -> list[Shot]:
    """A folder that `drive` wrote, or any folder of frames."""
    paths = frames_in(folder)
    if not paths:
        raise GhostlapError(f"{folder} holds no frames. Save some with: {command('drive', 'model.h5', folder)}")
    logged: dict[str | None, dict[str, str]] = {}
    for log in folder.glob("run_*.csv"):
        with log.open(encoding="utf-8-sig", errors="replace", newline="") as file:
            logged |= {row.get("image"): row for row in csv.DictReader(file)}
    shots = []
    for path in paths:
        row = logged.get(path.name, {})
        steering = _number(row.get(MODEL_STEERING_COLUMN))
        who = "person" if row.get("steered_by") == "person" else "model"
        known = {who: steering} if abs(steering) <= 1 else {}
        shots.append(Shot(path, time_in_name(path.name), _number(row.get("speed_mph")), known))
    return shots


def _number(cell: str | None) -> float:
    try:
        return float((cell or "").replace(",", "."))
    except ValueError:
        return math.nan
