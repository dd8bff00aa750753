"""Several models on the same road: one row each, the best first, and the winner."""

import math
import time
from dataclasses import dataclass, replace

import numpy as np

from ghostlap.evaluation.acceleration import score_acceleration
from ghostlap.evaluation.evaluate import evaluate, frames_trained_on
from ghostlap.evaluation.open_loop import PAPER_SMOOTHING
from ghostlap.pilot import CompiledModel
from ghostlap.recordings import Recording
from ghostlap.reports.readings import least_room_m
from ghostlap.sim.replay import ReplayCourse

ACCELERATION_UNIT = "m/s^2"
# One run of training cannot tell errors apart that are closer than this.
TIED_ERROR_SHARE = 0.02
_TIMED_FRAMES = 60


@dataclass(frozen=True)
class ComparisonRow:
    """None stands for what does not apply, or is not known."""

    name: str
    error_unit: str
    rmse: float
    mae: float
    # That of always answering 0.
    baseline_rmse: float
    baseline_mae: float
    parameters: int
    latency_ms: float
    training_s: float | None
    # The share of the scored frames that the model learned from.
    trained_share: float | None
    smoothed_rmse: float | None = None
    will_drive: bool | None = None
    verdict: str | None = None
    km: float | None = None
    interventions: int | None = None
    # See `Scores.failures`.
    failures: int | None = None
    mean_offset_m: float | None = None
    least_room_m: float | None = None
    unsure_exits: int | None = None
    # From 1, among the models that answer the same question. Those in a tie share one.
    place: int | None = None


def score_for_comparison(name: str, model: CompiledModel, parameters: int, course: ReplayCourse) -> ComparisonRow:
    rows, trained = course.examples, frames_trained_on(model, course.examples)
    training_s = model.info.training.get("seconds") if model.info else None
    costs = (
        parameters,
        latency_ms(model, rows),
        training_s if isinstance(training_s, int | float) and math.isfinite(training_s) else None,
        None if trained is None else trained / len(rows),
    )
    if model.window.target == "acceleration":
        errors, steady, *_ = score_acceleration(model, rows)
        return ComparisonRow(name, ACCELERATION_UNIT, errors.rmse, errors.mae, steady.rmse, steady.mae, *costs)
    evaluation = evaluate(model, course)
    open_loop, scores, trace = evaluation.open_loop, evaluation.scores, evaluation.trace
    errors, straight = open_loop.errors, open_loop.straight_errors
    row = ComparisonRow(
        name,
        rows.data_set.steering_unit,
        errors.rmse,
        errors.mae,
        straight.rmse,
        straight.mae,
        *costs,
        open_loop.smoothed(PAPER_SMOOTHING, rows.runs()).errors.rmse,
        evaluation.verdict.will_drive,
        evaluation.verdict.headline,
    )
    if not (scores and trace):
        return row
    driving = {
        name: getattr(scores, name) for name in ("km", "interventions", "mean_offset_m", "unsure_exits", "failures")
    }
    return replace(row, least_room_m=least_room_m(trace), **driving)


def latency_ms(model: CompiledModel, recording: Recording) -> float:
    """The median time from a decoded frame to the answer, on one thread."""
    predict, times_s = model.follow(), []
    for row in range(min(_TIMED_FRAMES, len(recording))):
        frame, started_s = recording.frame(row), time.perf_counter()
        predict(frame, row * model.window.interval_s)
        times_s.append(time.perf_counter() - started_s)
    return float(np.median(times_s)) * 1000


def is_clearly_fewer(interventions: int, other: int) -> bool:
    """None beats some. Other counts must differ by more than they would by chance, which is about their sum's root."""
    return other - interventions > (math.sqrt(interventions + other) if interventions else 0)


def ranked(rows: list[ComparisonRow]) -> list[ComparisonRow]:
    """By driving, or by the error where nothing drove. Acceleration models are ranked apart, after the others."""
    result = []
    for is_acceleration in (False, True):
        group = sorted((row for row in rows if (row.error_unit == ACCELERATION_UNIT) == is_acceleration), key=_order)
        leader = None
        for place, row in enumerate(group, start=1):
            if leader is None or _beats(leader, row):
                leader = replace(row, place=place)
            result.append(replace(row, place=leader.place))
    return result


def _order(row: ComparisonRow) -> tuple[float, ...]:
    if row.interventions is None:
        return (row.rmse,)
    return (not row.will_drive, _failures(row), row.unsure_exits or 0, -(row.least_room_m or 0))


def _beats(row: ComparisonRow, other: ComparisonRow) -> bool:
    if row.interventions is None or other.interventions is None:
        return other.rmse > row.rmse * (1 + TIED_ERROR_SHARE)
    return bool(row.will_drive and not other.will_drive) or is_clearly_fewer(_failures(row), _failures(other))


def _failures(row: ComparisonRow) -> int:
    return (row.interventions or 0) if row.failures is None else row.failures


def winners(rows: list[ComparisonRow]) -> list[str]:
    """A sentence for the steering models, and one for the acceleration models. `rows` are ranked."""
    units = dict.fromkeys(row.error_unit for row in rows)
    return [_winner([row for row in rows if row.error_unit == unit], len(units) > 1) for unit in units]


def _winner(rows: list[ComparisonRow], names_its_kind: bool) -> str:
    best, first = rows[0], [row for row in rows if row.place == 1]
    kind = f" for {'acceleration' if best.error_unit == ACCELERATION_UNIT else 'steering'}" * names_its_kind
    if len(rows) == 1:
        return f"No winner{kind}: {best.name} is the only model that was scored."
    is_tie, names = len(first) > 1, listed([row.name for row in first])
    if best.interventions is None:
        reason = f"Their errors are within {TIED_ERROR_SHARE:.0%}." if is_tie else "It has the lowest error."
    elif best.will_drive:
        reason = f"{'Each' if is_tie else 'It alone'} passed, with no intervention in {best.km:.2f} km."
    elif not best.interventions:
        reason = f"{'Each' if is_tie else 'It'} had no intervention, but this test cannot tell whether it will drive."
    elif is_tie:
        reason = "No model passed, and these needed help about equally often."
    else:
        reason = "It needed help least often, but no model passed."
    return f"{'A tie' if is_tie else 'The winner'}{kind}: {names}. {reason}"


def listed(names: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))
