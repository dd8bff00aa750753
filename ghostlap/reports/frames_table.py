"""Every frame of an evaluation, as a CSV file."""

import csv
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from ghostlap.arrays import Floats
from ghostlap.evaluation.assessment import Assessment
from ghostlap.files import writing


def save_frames(evaluations: Iterable[Assessment], path: Path) -> None:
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


def _columns(evaluation: Assessment) -> dict[str, Floats]:
    if evaluation.drive is None:
        open_loop = evaluation.open_loop
        full_lock = open_loop.data_set.full_lock
        return {"recorded_steering": open_loop.recorded * full_lock, "steering": open_loop.predicted * full_lock}
    trace = evaluation.drive.trace
    failure = np.full(len(trace.steering), np.nan)
    intervention = np.zeros(len(trace.steering))
    for number, each in enumerate(evaluation.drive.exits, start=1):
        failure[each.step] = number
        intervention[each.step] = each.is_sure
    return {
        "time_s": np.cumsum(trace.step_s) - trace.step_s,
        "distance_m": trace.distance_m,
        "x_m": trace.x_m,
        "z_m": trace.z_m,
        "offset_m": trace.offset_m,
        "left_edge_m": trace.left_edge_m,
        "right_edge_m": trace.right_edge_m,
        "heading_error_deg": np.degrees(trace.heading_error_rad),
        "speed_mph": trace.speed_mph,
        "in_lane": trace.in_lane,
        "road_steering": trace.road_steering,
        "steering": trace.steering,
        "throttle": trace.throttle,
        "failure": failure,
        "intervention": intervention,
    }
