"""Every frame of an evaluation, as a CSV file."""

import csv
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from ghostlap.files import writing

if TYPE_CHECKING:
    from ghostlap.evaluation.result import Evaluation


def save_frames(evaluations: Iterable["Evaluation"], path: Path) -> None:
    """A row for each frame of each drive. Where nothing drove, the rows are the recording's."""
    # The mark at the start tells Excel that the file is UTF-8.
    with writing(path) as scratch, scratch.open("w", encoding="utf-8-sig", errors="replace", newline="") as file:
        table = csv.writer(file)
        for number, evaluation in enumerate(evaluations):
            columns = _columns(evaluation)
            if not number:
                table.writerow(["course", "frame", *columns])
            for frame, values in enumerate(zip(*columns.values(), strict=True)):
                # A course's name starts with ghostlap's own words, so no spreadsheet takes it for a formula.
                texts = ("" if np.isnan(value) else f"{value:.4f}".rstrip("0").rstrip(".") for value in values)
                table.writerow([evaluation.course.name, frame, *texts])


def _columns(evaluation: "Evaluation") -> dict[str, np.ndarray]:
    trace, open_loop = evaluation.trace, evaluation.open_loop
    if trace is None:
        full_lock = open_loop.data_set.full_lock
        return {"recorded_steering": open_loop.recorded * full_lock, "steering": open_loop.predicted * full_lock}
    failure, intervention = np.full(len(trace.steering), np.nan), np.zeros(len(trace.steering))
    for number, stop in enumerate(trace.interventions, start=1):
        failure[stop.step], intervention[stop.step] = number, stop.is_clear
    track = trace.track
    return {
        "time_s": np.cumsum(trace.step_s) - trace.step_s,
        **{name: track[name] for name in ("distance_m", "x_m", "z_m", "offset_m", "left_edge_m", "right_edge_m")},
        "heading_error_deg": np.degrees(track["heading_error_rad"]),
        **{name: track[name] for name in ("speed_mph", "in_lane", "road_steering")},
        "steering": trace.steering,
        "throttle": trace.throttle,
        "failure": failure,
        "intervention": intervention,
    }
