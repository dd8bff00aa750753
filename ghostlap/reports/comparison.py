"""A comparison of models: its tables, its winners, what a reader must know about it, and its chart."""

import math
import textwrap
from dataclasses import replace
from pathlib import Path

from matplotlib.figure import Figure

from ghostlap.evaluation.acceleration import ACCELERATION_UNIT
from ghostlap.evaluation.comparison import TIED_ERROR_SHARE, Row, by_unit
from ghostlap.evaluation.open_loop import PAPER_SMOOTHING
from ghostlap.reports import table
from ghostlap.reports.charts import ACCENT_COLOUR, FAINT_COLOUR, MODEL_COLOUR, page_chart
from ghostlap.reports.readings import LEAST_OVERLAP
from ghostlap.reports.table import Table

_COLOURS = {True: MODEL_COLOUR, False: ACCENT_COLOUR, None: FAINT_COLOUR}
_CHART_PX = 640
_PANELS_ACROSS = 2
_LETTERS_ACROSS = 78
_LONGEST_NAME = 26
_DRIVING = (table.VERDICT, table.INTERVENTIONS, table.UNSURE, table.ROOM, table.OFFSET)
_ERRORS_AND_COSTS = (table.RMSE, table.SMOOTHED, table.MAE, table.PARAMETERS, table.LATENCY, table.TRAINING_TIME)


def tables(rows: list[Row]) -> list[Table]:
    """The driving, and then the errors and the costs. Side by side they would not fit a terminal."""
    kinds = [_DRIVING, _ERRORS_AND_COSTS] if any(row.km for row in rows) else [_ERRORS_AND_COSTS]
    return [Table(rows, (table.PLACE, table.MODEL, *columns)) for columns in kinds]


def listed(names: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def winners(rows: list[Row]) -> list[str]:
    """A sentence for the steering models, and one for the acceleration models. `rows` are ranked."""
    groups = by_unit(rows)
    kinds = [" for steering", " for acceleration"] if len(groups) > 1 else [""]
    return list(map(_winner, groups, kinds))


def _winner(rows: list[Row], kind: str) -> str:
    best = rows[0]
    if len(rows) == 1:
        return f"No winner{kind}: {best.name} is the only model that was scored."
    first = [row.name for row in rows if row.place == 1]
    is_tie = len(first) > 1
    if not best.km:
        reason = f"Their errors are within {TIED_ERROR_SHARE:.0%}." if is_tie else "It has the lowest error."
    elif best.will_drive:
        reason = f"{'Each' if is_tie else 'It alone'} passed, with no intervention in {best.km:.2f} km."
    elif not best.interventions:
        reason = f"{'Each' if is_tie else 'It'} had no intervention, but this test cannot tell whether it will drive."
    elif is_tie:
        reason = "No model passed, and these needed help about equally often."
    else:
        reason = "It needed help least often, but no model passed."
    return f"{'A tie' if is_tie else 'The winner'}{kind}: {listed(first)}. {reason}"


def notes(rows: list[Row], why_no_replay: str | None) -> list[str]:
    """What the columns mean, why any is missing, and whose figures look too good."""
    lines = []
    accelerating = [row.name for row in rows if row.error_unit == ACCELERATION_UNIT]
    if km := next((row.km for row in rows if row.km), None):
        lines.append(
            f"The order is by driving, in a replay of {km:.2f} km. Unsure failures may be the replay's fault, and are "
            "counted only against a model that fails. Room to edge is the least that the car had, and offset is its "
            "mean distance from the line. A low error does not mean good driving."
        )
    elif len(accelerating) < len(rows):
        lines.append(f"There are no driving columns, so the order is by RMSE. No model could drive: {why_no_replay}")
    if accelerating:
        lines.append(f"There is no driving for {listed(accelerating)}: a model of acceleration does not steer.")
    for group in by_unit(rows):
        example = group[-1]
        whose = "Errors" if len(group) == len(rows) else f"The errors of {listed([row.name for row in group])}"
        line = f"{whose} are in {example.error_unit}. "
        line += f"Always answering 0 gives RMSE {example.baseline_rmse:.4f}, MAE {example.baseline_mae:.4f}."
        if example.error_unit != ACCELERATION_UNIT:
            line += f" Smoothed is the RMSE after the papers' smoothing by {PAPER_SMOOTHING}."
        lines.append(line)
    if untimed := [row.name for row in rows if row.training_s is None]:
        lines.append(f"There is no training time for {listed(untimed)}: the file does not hold one.")
    return lines + _overlaps(rows)


def _overlaps(rows: list[Row]) -> list[str]:
    lines = []
    for row in rows:
        if row.trained_share is None:
            lines.append(f"{row.name} does not say what it was trained on. If on these frames, it looks too good.")
        elif row.trained_share >= LEAST_OVERLAP:
            lines.append(f"{row.name} was trained on {row.trained_share:.0%} of these frames, so it looks too good.")
    return lines


def comparison_chart(rows: list[Row], scored_on: str) -> Figure:
    """`scored_on` completes "Scored on ..."."""
    columns = Table(rows, [each for each in (*_DRIVING, *_ERRORS_AND_COSTS) if each.better]).columns
    if len({Path(row.name).name for row in rows}) == len(rows):
        rows = [replace(row, name=Path(row.name).name) for row in rows]
    if any(row.km for row in rows):
        colours = [_COLOURS[row.will_drive] for row in rows]
        colours_mean = "Blue passed, red failed, and grey has no verdict"
    else:
        colours = [MODEL_COLOUR if row.place == 1 else FAINT_COLOUR for row in rows]
        colours_mean = "Blue is in first place"
    units = listed([group[0].error_unit for group in by_unit(rows)])
    top = _wrapped([*winners(rows), f"Scored on {scored_on}. The best model is at the top."])
    bottom = _wrapped([f"{colours_mean}. RMSE is in {units}.", *_overlaps(rows)])
    down = math.ceil(len(columns) / _PANELS_ACROSS)
    lines = (top + bottom).count("\n") + 2
    figure, panels = page_chart(_CHART_PX, 30 + 18 * lines + down * (62 + 22 * len(rows)), down, _PANELS_ACROSS)
    figure.suptitle(top, x=0.015, ha="left", size=10.5, parse_math=False)
    figure.supxlabel(bottom, x=0.015, ha="left", size=9.5, parse_math=False)
    for panel, column in zip(panels, columns, strict=False):
        values = [float(column.value(row) or 0) for row in rows]
        bars = panel.barh(range(len(rows)), values, color=colours)
        panel.bar_label(bars, [column.text(row) for row in rows], padding=3, size=9.5)
        panel.set_title(f"{column.heading}\n{column.better} is better", loc="left", size=10.5)
        panel.set(xticks=[], yticks=[], xlim=(0, 1.7 * max(values) or 1))
        panel.spines["bottom"].set_visible(False)
        panel.invert_yaxis()
    names = [row.name if len(row.name) <= _LONGEST_NAME else "…" + row.name[1 - _LONGEST_NAME :] for row in rows]
    for panel in panels[::_PANELS_ACROSS]:
        panel.set_yticks(range(len(rows)), names, parse_math=False)
    for unused in panels[len(columns) :]:
        unused.set_visible(False)
    return figure


def _wrapped(sentences: list[str]) -> str:
    return "\n".join(textwrap.fill(each, _LETTERS_ACROSS, break_on_hyphens=False) for each in sentences)
