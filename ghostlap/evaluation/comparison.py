"""Drives side by side: one row each, the best first."""

import math
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from ghostlap.evaluation.acceleration import ACCELERATION_UNIT, AccelerationScores
from ghostlap.evaluation.assessment import Assessment
from ghostlap.evaluation.drive import Drive
from ghostlap.evaluation.open_loop import PAPER_SMOOTHING, Errors, measure
from ghostlap.evaluation.scores import score
from ghostlap.evaluation.verdict import failures
from ghostlap.geometry.camera import Camera
from ghostlap.pilot import Model
from ghostlap.sim.course import Examples

# One run of training cannot tell errors apart that are closer than this.
TIED_ERROR_SHARE = 0.02
# Nor is a lap called quicker that saves less of the time than this.
TIED_SPEED_SHARE = 0.02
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
    parameters: float | None = None
    latency_ms: float | None = None
    training_s: float | None = None
    # The share of the scored frames that the model learned from.
    trained_share: float | None = None
    smoothed_rmse: float | None = None
    will_drive: bool | None = None
    km: float | None = None
    interventions: float | None = None
    unsure_exits: float | None = None
    # See `verdict.failures`.
    failures: float | None = None
    mean_offset_m: float | None = None
    least_room_m: float | None = None
    weaving_deg: float | None = None
    mean_speed_mph: float | None = None
    lap_time_s: float | None = None
    sideways_mps2: float | None = None
    # The errors are against the recorded steering. A model that learned other labels does not try to match it.
    learned_the_recorded: bool = True
    # From 1, among the models that answer the same question. Those in a tie share one.
    place: int | None = None
    # One for each seed, if there are several. The figures above are then their means.
    runs: tuple["Row", ...] = ()

    @property
    def pass_share(self) -> float:
        return statistics.fmean(bool(run.will_drive) for run in self.runs or [self])

    def spread(self, figure: Callable[["Row"], Any]) -> float:
        """The standard deviation over the seeds."""
        values = [value for run in self.runs if (value := figure(run)) is not None]
        return statistics.stdev(values) if len(values) > 1 else 0.0


FIGURES = [spec.name for spec in fields(Row) if spec.type in (float, float | None)]


def mean_of(name: str, runs: list[Row]) -> Row:
    """It passes only if every seed does, and fails if any does."""
    if len(runs) == 1:
        return replace(runs[0], name=name)
    known = {figure: [it for run in runs if (it := getattr(run, figure)) is not None] for figure in FIGURES}
    means: dict[str, Any] = {figure: statistics.mean(values) for figure, values in known.items() if values}
    verdicts = {run.will_drive for run in runs}
    will_drive = False if False in verdicts else None if None in verdicts else True
    return replace(runs[0], name=name, will_drive=will_drive, runs=tuple(runs), **means)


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
        sideways_mps2=scores.sideways_mps2,
    )


def steering_row(name: str, assessment: Assessment, errors_on: Examples | None = None) -> Row:
    """The errors are those on the assessment's own course, unless other frames are given."""
    open_loop = assessment.open_loop if errors_on is None else measure(assessment.model, errors_on)
    runs = (assessment.course.examples if errors_on is None else errors_on).runs()
    row = replace(
        _row_of_errors(name, open_loop.data_set.steering_unit, open_loop.errors, open_loop.straight_errors),
        smoothed_rmse=open_loop.smoothed(PAPER_SMOOTHING, runs).errors.rmse,
        will_drive=assessment.decision.will_drive,
        lap_time_s=assessment.lap_time_s,
    )
    return with_driving(row, assessment.drive) if assessment.drive else row


def acceleration_row(name: str, scores: AccelerationScores) -> Row:
    return _row_of_errors(name, ACCELERATION_UNIT, scores.errors, scores.steady_errors)


def _row_of_errors(name: str, unit: str, errors: Errors, baseline: Errors) -> Row:
    return Row(name, unit, errors.rmse, errors.mae, baseline.rmse, baseline.mae)


def latency_ms(model: Model, examples: Examples) -> float:
    """The median time from a decoded frame to the answer, on one thread."""
    predict = model.follow()
    times_s = []
    for row in range(min(_TIMED_FRAMES, len(examples.steering))):
        [(frame, _, speed_mph)] = examples.lead_up(row, Camera.CENTRE, np.zeros(1))
        started_s = time.perf_counter()
        predict(frame, row * model.window.interval_s, speed_mph)
        times_s.append(time.perf_counter() - started_s)
    return float(np.median(times_s)) * 1000


def fails_clearly_less(row: Row, other: Row) -> bool:
    """None beats some. Other counts must differ by more than they would by chance, which is about their sum's root."""
    own, others = row.failures or 0, other.failures or 0
    return others - own > (math.sqrt(own + others) if own else 0)


def is_clearly_quicker(row: Row, other: Row) -> bool:
    """Speed counts only between two drives that needed no help."""
    if row.failures or other.failures:
        return False
    return (row.mean_speed_mph or 0) > (other.mean_speed_mph or 0) * (1 + TIED_SPEED_SHARE)


def comparable_groups(rows: list[Row]) -> list[list[Row]]:
    """The models that answer the same question, with those that steer first. Without a drive, the labels matter too."""

    def question(row: Row) -> tuple[bool, bool]:
        return row.error_unit == ACCELERATION_UNIT, not (row.km or row.learned_the_recorded)

    return [[row for row in rows if question(row) == each] for each in sorted(set(map(question, rows)))]


def ranked(rows: list[Row]) -> list[Row]:
    """By driving, or by the error where nothing drove. A tie reaches to the last row that its first does not beat."""
    result = []
    for group in comparable_groups(rows):
        rest = sorted(group, key=_order)
        while rest:
            tied = 1 + max(index for index, row in enumerate(rest) if not _beats(rest[0], row))
            result += [replace(row, place=len(group) - len(rest) + 1) for row in rest[:tied]]
            rest = rest[tied:]
    return result


def _order(row: Row) -> tuple[float, ...]:
    if not row.km:
        return (row.rmse,)
    speed_mph = (row.mean_speed_mph or 0) if row.will_drive else 0
    return (-row.pass_share, row.failures or 0, -round(speed_mph, 1), row.unsure_exits or 0, -(row.least_room_m or 0))


def _beats(row: Row, other: Row) -> bool:
    def is_higher(figure: Callable[[Row], float]) -> bool:
        return figure(row) - row.spread(figure) > figure(other) + other.spread(figure)

    if not (row.km and other.km):
        return other.rmse > row.rmse * (1 + TIED_ERROR_SHARE) and is_higher(lambda it: -it.rmse)
    if row.will_drive and other.will_drive:
        return is_clearly_quicker(row, other) and is_higher(lambda it: it.mean_speed_mph or 0)
    fails_less = fails_clearly_less(row, other) and is_higher(lambda it: -(it.failures or 0))
    return fails_less or is_higher(lambda it: it.pass_share)
