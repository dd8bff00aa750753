"""Drives side by side: one row each, the best first."""

import math
import time
from dataclasses import dataclass, replace

import numpy as np

from ghostlap.evaluation.acceleration import ACCELERATION_UNIT, AccelerationScores
from ghostlap.evaluation.assessment import Assessment
from ghostlap.evaluation.drive import Drive
from ghostlap.evaluation.open_loop import PAPER_SMOOTHING, Errors
from ghostlap.evaluation.scores import score
from ghostlap.evaluation.verdict import failures
from ghostlap.pilot import Model
from ghostlap.recordings import Recording

# One run of training cannot tell errors apart that are closer than this.
TIED_ERROR_SHARE = 0.02
_TIMED_FRAMES = 60


@dataclass(frozen=True)
class Row:
    """A model in a comparison, a track in a series, or a run of training. None is what does not apply or is unknown."""

    name: str
    error_unit: str = ""
    rmse: float = math.nan
    mae: float = math.nan
    # That of always answering 0.
    baseline_rmse: float = math.nan
    baseline_mae: float = math.nan
    parameters: int | None = None
    latency_ms: float | None = None
    training_s: float | None = None
    # The share of the scored frames that the model learned from.
    trained_share: float | None = None
    smoothed_rmse: float | None = None
    will_drive: bool | None = None
    km: float | None = None
    interventions: int | None = None
    unsure_exits: int | None = None
    # See `verdict.failures`.
    failures: int | None = None
    mean_offset_m: float | None = None
    least_room_m: float | None = None
    weaving_deg: float | None = None
    mean_speed_mph: float | None = None
    # From 1, among the models that answer the same question. Those in a tie share one.
    place: int | None = None


def with_driving(row: Row, drive: Drive) -> Row:
    scores = score(drive)
    return replace(
        row,
        km=scores.km,
        interventions=scores.interventions,
        unsure_exits=scores.unsure_exits,
        failures=failures(drive),
        mean_offset_m=scores.mean_offset_m,
        least_room_m=drive.least_room_m,
        weaving_deg=scores.weaving_deg,
        mean_speed_mph=scores.mean_speed_mph,
    )


def steering_row(name: str, assessment: Assessment) -> Row:
    open_loop = assessment.open_loop
    row = replace(
        _row_of_errors(name, open_loop.data_set.steering_unit, open_loop.errors, open_loop.straight_errors),
        smoothed_rmse=open_loop.smoothed(PAPER_SMOOTHING, assessment.course.examples.runs()).errors.rmse,
        will_drive=assessment.decision.will_drive,
    )
    return with_driving(row, assessment.drive) if assessment.drive else row


def acceleration_row(name: str, scores: AccelerationScores) -> Row:
    return _row_of_errors(name, ACCELERATION_UNIT, scores.errors, scores.steady_errors)


def _row_of_errors(name: str, unit: str, errors: Errors, baseline: Errors) -> Row:
    return Row(name, unit, errors.rmse, errors.mae, baseline.rmse, baseline.mae)


def latency_ms(model: Model, recording: Recording) -> float:
    """The median time from a decoded frame to the answer, on one thread."""
    predict = model.follow()
    times_s = []
    for row in range(min(_TIMED_FRAMES, len(recording))):
        frame = recording.frame(row)
        started_s = time.perf_counter()
        predict(frame, row * model.window.interval_s)
        times_s.append(time.perf_counter() - started_s)
    return float(np.median(times_s)) * 1000


def fails_clearly_less(row: Row, other: Row) -> bool:
    """None beats some. Other counts must differ by more than they would by chance, which is about their sum's root."""
    own, others = row.failures or 0, other.failures or 0
    return others - own > (math.sqrt(own + others) if own else 0)


def by_unit(rows: list[Row]) -> list[list[Row]]:
    """The models that answer the same question, with those that steer first."""
    units = sorted({row.error_unit for row in rows}, key=lambda unit: unit == ACCELERATION_UNIT)
    return [[row for row in rows if row.error_unit == unit] for unit in units]


def ranked(rows: list[Row]) -> list[Row]:
    """By driving, or by the error where nothing drove."""
    result = []
    for group in by_unit(rows):
        leader = None
        for place, row in enumerate(sorted(group, key=_order), start=1):
            if leader is None or _beats(leader, row):
                leader = replace(row, place=place)
            result.append(replace(row, place=leader.place))
    return result


def _order(row: Row) -> tuple[float, ...]:
    if not row.km:
        return (row.rmse,)
    return (not row.will_drive, row.failures or 0, row.unsure_exits or 0, -(row.least_room_m or 0))


def _beats(row: Row, other: Row) -> bool:
    if not (row.km and other.km):
        return other.rmse > row.rmse * (1 + TIED_ERROR_SHARE)
    return bool(row.will_drive and not other.will_drive) or fails_clearly_less(row, other)
