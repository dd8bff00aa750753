"""Several models on the same road: one row each, and one chart."""

import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ghostlap.charts import ACCENT_COLOUR, MODEL_COLOUR, new_chart, save_chart
from ghostlap.evaluation.acceleration import score_acceleration
from ghostlap.evaluation.closed_loop import Conditions, run
from ghostlap.evaluation.evaluate import frames_trained_on
from ghostlap.evaluation.open_loop import PAPER_SMOOTHING, measure
from ghostlap.evaluation.scores import score
from ghostlap.pilot import CompiledModel
from ghostlap.recordings import Recording
from ghostlap.sim.replay import ReplayCourse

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
    km: float | None = None
    interventions: int | None = None
    mean_offset_m: float | None = None


def score_for_comparison(name: str, model: CompiledModel, parameters: int, course: ReplayCourse) -> ComparisonRow:
    rows, trained = course.examples, frames_trained_on(model, course.examples)
    costs = (
        parameters,
        latency_ms(model, rows),
        model.info.training.get("seconds") if model.info else None,
        None if trained is None else trained / len(rows),
    )
    if model.window.target == "acceleration":
        errors, steady, *_ = score_acceleration(model, rows)
        return ComparisonRow(name, "m/s^2", errors.rmse, errors.mae, steady.rmse, steady.mae, *costs)
    open_loop = measure(model, rows, with_recovery=False)
    errors, straight = open_loop.errors, open_loop.straight_errors
    driven = None if course.route.why_no_replay() else score(run(model, course, Conditions()))
    return ComparisonRow(
        name,
        rows.data_set.steering_unit,
        errors.rmse,
        errors.mae,
        straight.rmse,
        straight.mae,
        *costs,
        open_loop.smoothed(PAPER_SMOOTHING, rows.runs()).errors.rmse,
        *((driven.km, driven.interventions, driven.mean_offset_m) if driven else ()),
    )


def latency_ms(model: CompiledModel, recording: Recording) -> float:
    """The median time from a decoded frame to the answer, on one thread."""
    predict, times_s = model.follow(), []
    for row in range(min(_TIMED_FRAMES, len(recording))):
        frame, started_s = recording.frame(row), time.perf_counter()
        predict(frame, row * model.window.interval_s)
        times_s.append(time.perf_counter() - started_s)
    return float(np.median(times_s)) * 1000


# Each column's heading, field and format.
_COLUMNS = (
    ("RMSE", "rmse", "{:.4f}"),
    (f"Smoothed by {PAPER_SMOOTHING}", "smoothed_rmse", "{:.4f}"),
    ("MAE", "mae", "{:.4f}"),
    ("Interventions", "interventions", "{:d}"),
    ("Mean offset (m)", "mean_offset_m", "{:.2f}"),
    ("Parameters", "parameters", "{:,}"),
    ("Latency (ms)", "latency_ms", "{:.1f}"),
    ("Training (s)", "training_s", "{:.0f}"),
)


def _filled_columns(rows: list[ComparisonRow]) -> list[tuple[str, list[float | None], list[str]]]:
    columns = []
    for heading, name, form in _COLUMNS:
        values = [getattr(row, name) for row in rows]
        if any(value is not None for value in values):
            columns.append((heading, values, ["-" if value is None else form.format(value) for value in values]))
    return columns


def table(rows: list[ComparisonRow]) -> list[str]:
    """Aligned lines, and then what a reader must know about them."""
    columns = [["Model", *(row.name for row in rows)]]
    columns += [[heading, *texts] for heading, _, texts in _filled_columns(rows)]
    padded = [[text.rjust(max(map(len, column))) for text in column] for column in columns[1:]]
    names = [name.ljust(max(map(len, columns[0]))) for name in columns[0]]
    lines = ["  ".join(row) for row in zip(names, *padded, strict=True)]
    for unit, example in {row.error_unit: row for row in rows}.items():
        whose = ", ".join(each.name for each in rows if each.error_unit == unit)
        subject = "Errors" if all(each.error_unit == unit for each in rows) else f"The errors of {whose}"
        lines.append(
            f"{subject} are in {unit}. Always answering 0 gives RMSE {example.baseline_rmse:.4f}, "
            f"MAE {example.baseline_mae:.4f}."
        )
    if km := next((row.km for row in rows if row.km), None):
        lines.append(f"Interventions and offsets are from a replay of {km:.2f} km.")
    for row in rows:
        if row.trained_share is None:
            lines.append(f"{row.name} does not say what it was trained on. If on these frames, it looks too good.")
        elif row.trained_share >= 0.01:
            lines.append(f"{row.name} was trained on {row.trained_share:.0%} of these frames, so it looks too good.")
    return lines


def plot(rows: list[ComparisonRow], path: Path) -> None:
    columns = [column for column in _filled_columns(rows) if not column[0].startswith(("Smoothed", "MAE"))]
    figure, panels = new_chart(1, len(columns), (1.5 + 2.1 * len(columns), 1.2 + 0.32 * len(rows)))
    for panel, (heading, values, texts) in zip(panels, columns, strict=True):
        colours = [ACCENT_COLOUR if each.error_unit != rows[0].error_unit else MODEL_COLOUR for each in rows]
        bars = panel.barh(range(len(values)), [value or 0 for value in values], color=colours)
        panel.bar_label(bars, texts, padding=3, size=8)
        panel.set(title=heading, xticks=[], yticks=[], xlim=(0, 1.6 * max(value or 0 for value in values) or 1))
        panel.spines["bottom"].set_visible(False)
        panel.invert_yaxis()
    panels[0].set_yticks(range(len(rows)), [row.name for row in rows], parse_math=False)
    save_chart(figure, path)
