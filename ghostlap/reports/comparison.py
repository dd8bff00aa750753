"""A comparison as a table, with what a reader must know about it, and as a chart."""

import math
import textwrap
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from ghostlap.evaluation.comparison import ACCELERATION_UNIT, ComparisonRow, listed, winners
from ghostlap.evaluation.open_loop import PAPER_SMOOTHING
from ghostlap.evaluation.verdict import IN_A_WORD
from ghostlap.reports.charts import ACCENT_COLOUR, FAINT_COLOUR, MODEL_COLOUR, page_chart, save_chart
from ghostlap.reports.readings import LEAST_OVERLAP

_COLOURS = {True: MODEL_COLOUR, False: ACCENT_COLOUR, None: FAINT_COLOUR}
_CHART_PX, _PANELS_ACROSS, _LETTERS_ACROSS, _LONGEST_NAME = 640, 2, 78, 26


class Column(NamedTuple):
    heading: str
    field: str
    form: str
    # Which way is better. A column with none is not drawn.
    better: str | None = None


_DRIVING_COLUMNS = (
    Column("Interventions", "interventions", "{:d}", "fewer"),
    Column("Unsure", "unsure_exits", "{:d}"),
    Column("Room to edge (m)", "least_room_m", "{:.1f}", "more"),
    Column("Offset (m)", "mean_offset_m", "{:.2f}", "less"),
)
_OTHER_COLUMNS = (
    Column("RMSE", "rmse", "{:.4f}", "lower"),
    Column("Smoothed", "smoothed_rmse", "{:.4f}"),
    Column("MAE", "mae", "{:.4f}"),
    Column("Parameters", "parameters", "{:,}", "fewer"),
    Column("Latency (ms)", "latency_ms", "{:.1f}", "less"),
    Column("Training (s)", "training_s", "{:.0f}", "less"),
)


def table(rows: list[ComparisonRow]) -> list[str]:
    """Aligned lines: the driving, and under it the errors and the costs. Side by side they would not fit a terminal."""
    words = [["Place", *(str(row.place) for row in rows)], ["Model", *(row.name for row in rows)]]
    others = _aligned(words, _filled_columns(rows, _OTHER_COLUMNS))
    if not (driving := _filled_columns(rows, _DRIVING_COLUMNS)):
        return others
    verdicts = ["Verdict", *(IN_A_WORD[row.will_drive] if row.km else "-" for row in rows)]
    return [*_aligned([*words, verdicts], driving), "", *others]


def _aligned(words: list[list[str]], numbers: dict[Column, list[str]]) -> list[str]:
    padded = [[text.ljust(max(map(len, column))) for text in column] for column in words]
    for column in ([each.heading, *texts] for each, texts in numbers.items()):
        padded.append([text.rjust(max(map(len, column))) for text in column])
    return ["  ".join(line) for line in zip(*padded, strict=True)]


def notes(rows: list[ComparisonRow], why_no_replay: str | None) -> list[str]:
    """What the columns mean, why any is missing, and whose figures look too good."""
    lines, steering = [], [row for row in rows if row.error_unit != ACCELERATION_UNIT]
    if km := next((row.km for row in rows if row.km), None):
        lines.append(
            f"The order is by driving, in a replay of {km:.2f} km. Unsure failures may be the replay's fault, and are "
            "counted only against a model that fails. Room to edge is the least that the car had, and offset is its "
            "mean distance from the line. A low error does not mean good driving."
        )
    elif steering:
        lines.append(f"There are no driving columns, so the order is by RMSE. No model could drive: {why_no_replay}")
    if accelerating := [row.name for row in rows if row not in steering]:
        lines.append(f"There is no driving for {listed(accelerating)}: a model of acceleration does not steer.")
    for unit, example in {row.error_unit: row for row in rows}.items():
        whose = [row.name for row in rows if row.error_unit == unit]
        lines.append(
            f"{'Errors' if len(whose) == len(rows) else f'The errors of {listed(whose)}'} are in {unit}. "
            f"Always answering 0 gives RMSE {example.baseline_rmse:.4f}, MAE {example.baseline_mae:.4f}."
            + f" Smoothed is the RMSE after the papers' smoothing by {PAPER_SMOOTHING}."
            * (example in steering)
        )
    if untimed := [row.name for row in rows if row.training_s is None]:
        lines.append(f"There is no training time for {listed(untimed)}: the file does not hold one.")
    return lines + _overlaps(rows)


def _overlaps(rows: list[ComparisonRow]) -> list[str]:
    lines = []
    for row in rows:
        if row.trained_share is None:
            lines.append(f"{row.name} does not say what it was trained on. If on these frames, it looks too good.")
        elif row.trained_share >= LEAST_OVERLAP:
            lines.append(f"{row.name} was trained on {row.trained_share:.0%} of these frames, so it looks too good.")
    return lines


def _filled_columns(rows: list[ComparisonRow], columns: tuple[Column, ...]) -> dict[Column, list[str]]:
    values = {column: [getattr(row, column.field) for row in rows] for column in columns}
    return {
        column: ["-" if value is None else column.form.format(value) for value in each]
        for column, each in values.items()
        if any(value is not None for value in each)
    }


def plot(rows: list[ComparisonRow], scored_on: str, path: Path) -> None:
    """`scored_on` completes "Scored on ..."."""
    columns = _filled_columns(rows, tuple(each for each in (*_DRIVING_COLUMNS, *_OTHER_COLUMNS) if each.better))
    if len({Path(row.name).name for row in rows}) == len(rows):
        rows = [replace(row, name=Path(row.name).name) for row in rows]
    top = _wrapped([*winners(rows), f"Scored on {scored_on}. The best model is at the top."])
    units = listed(list(dict.fromkeys(row.error_unit for row in rows)))
    drove = any(row.km for row in rows)
    colours_mean = "Blue passed, red failed, and grey has no verdict" if drove else "Blue is in first place"
    bottom = _wrapped([f"{colours_mean}. RMSE is in {units}.", *_overlaps(rows)])
    down, lines = math.ceil(len(columns) / _PANELS_ACROSS), (top + bottom).count("\n") + 2
    figure, panels = page_chart(_CHART_PX, 30 + 18 * lines + down * (62 + 22 * len(rows)), down, _PANELS_ACROSS)
    figure.suptitle(top, x=0.015, ha="left", size=10.5, parse_math=False)
    figure.supxlabel(bottom, x=0.015, ha="left", size=9.5, parse_math=False)
    colours = [_COLOURS[row.will_drive if drove else row.place == 1 or None] for row in rows]
    for panel, (column, texts) in zip(panels, columns.items(), strict=False):
        values = [getattr(row, column.field) or 0 for row in rows]
        panel.bar_label(panel.barh(range(len(rows)), values, color=colours), texts, padding=3, size=9.5)
        panel.set_title(f"{column.heading}\n{column.better} is better", loc="left", size=10.5)
        panel.set(xticks=[], yticks=[], xlim=(0, 1.7 * max(values) or 1))
        panel.spines["bottom"].set_visible(False)
        panel.invert_yaxis()
    names = [row.name if len(row.name) <= _LONGEST_NAME else "…" + row.name[1 - _LONGEST_NAME :] for row in rows]
    for panel in panels[::_PANELS_ACROSS]:
        panel.set_yticks(range(len(rows)), names, parse_math=False)
    for unused in panels[len(columns) :]:
        unused.set_visible(False)
    save_chart(figure, path)


def _wrapped(sentences: list[str]) -> str:
    return "\n".join(textwrap.fill(each, _LETTERS_ACROSS, break_on_hyphens=False) for each in sentences)
