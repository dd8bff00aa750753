"""A comparison of models: its tables, its winners, what a reader must know about it, its chart and its files."""

import csv
import json
import math
import re
import textwrap
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from operator import attrgetter
from pathlib import Path

from matplotlib.figure import Figure

from ghostlap.evaluation.acceleration import ACCELERATION_UNIT
from ghostlap.evaluation.comparison import FIGURES, TIED_ERROR_SHARE, Row, comparable_groups
from ghostlap.evaluation.open_loop import PAPER_SMOOTHING
from ghostlap.files import writing
from ghostlap.reports import table
from ghostlap.reports.charts import ACCENT_COLOUR, FAINT_COLOUR, INK_COLOUR, MODEL_COLOUR, page_chart, save_chart
from ghostlap.reports.readings import LEAST_OVERLAP
from ghostlap.reports.table import Column, Table
from ghostlap.reports.verdicts import Verdict

_COLOURS = {True: MODEL_COLOUR, False: ACCENT_COLOUR, None: FAINT_COLOUR}
_CHART_PX = 900
_PANELS_ACROSS = 3
# Of the chart's heading, its notes and a model's name.
_LETTERS_ACROSS = (105, 125, 30)
_DRIVING = (table.VERDICT, table.INTERVENTIONS, table.UNSURE, table.LAP_TIME, table.SPEED)
_LINE = (table.SIDEWAYS, table.ROOM, table.OFFSET)
_ERRORS = (table.RMSE, table.SMOOTHED, table.MAE)
_COSTS = (table.PARAMETERS, table.LATENCY, table.TRAINING_TIME)
# Where a spreadsheet would begin a formula. In many countries it starts a new cell after a semicolon.
_FORMULA = re.compile(r"(^|;)(?=[\s\"]*[-=+@])")


@dataclass(frozen=True)
class Comparison:
    # Ranked, with the best first.
    rows: list[Row]
    # Completes "Scored on ...".
    scored_on: str
    # A sentence, or nothing if no model drove.
    conditions: str = ""
    why_no_drive: str | None = None
    # By the name of each run that steers.
    verdicts: Mapping[str, Verdict] = field(default_factory=dict)
    # The reason, by name.
    left_out: Mapping[str, str] = field(default_factory=dict)

    @property
    def heading(self) -> str:
        return f"Scored on {self.scored_on}. {self.conditions}".strip()

    @property
    def tables(self) -> list[Table]:
        """Side by side they would not fit a terminal."""
        errors = (table.LABELS, *_ERRORS) if self._has_mixed_labels else _ERRORS
        kinds = (_DRIVING, _LINE, errors, _COSTS)
        tables = [Table(self.rows, (table.PLACE, table.MODEL, *columns)) for columns in kinds]
        return [each for each in tables if each.columns[2:]]

    @property
    def winners(self) -> list[str]:
        """A sentence for each group of models that can be compared."""
        groups = comparable_groups(self.rows)
        return [_winner(group, f" {_kind(group[0])}" if len(groups) > 1 else "") for group in groups]

    @property
    def notes(self) -> list[str]:
        """What the columns mean, why any is missing, and all that weakens a result."""
        left_out = [f"Left out: {name}. {reason}" for name, reason in self.left_out.items()]
        return [*self._on_driving(), *self._on_seeds(), *self._on_errors(), *self._on_training(), *left_out]

    @property
    def _has_mixed_labels(self) -> bool:
        return len({row.learned_the_recorded for row in self.rows if row.error_unit != ACCELERATION_UNIT}) > 1

    def _on_driving(self) -> list[str]:
        lines = []
        accelerating = [row.name for row in self.rows if row.error_unit == ACCELERATION_UNIT]
        if any(row.km for row in self.rows):
            lines.append(
                "The order is by driving, and among models that pass, by speed. Unsure failures may be a replay's "
                "fault, and count only against a model that fails. Room to edge is the least that the car had, and "
                "offset is its mean distance from the line. A low error does not mean good driving."
            )
        elif len(accelerating) < len(self.rows):
            lines.append(f"There is no driving, so the order is by RMSE. No model could drive: {self.why_no_drive}")
        if accelerating:
            lines.append(f"There is no driving for {listed(accelerating)}: a model of acceleration does not steer.")
        # A plain pass and a plain fail are in the table.
        by_headline: dict[str, list[str]] = {}
        for name, verdict in self.verdicts.items():
            if not self.why_no_drive and (verdict.will_drive is None or (verdict.will_drive and verdict.findings)):
                causes = [each.cause for each in verdict.findings if verdict.will_drive]
                by_headline.setdefault(" ".join(causes) or verdict.headline, []).append(name)
        return lines + [f"{listed(names)}: {sentence}" for sentence, names in by_headline.items()]

    def _on_seeds(self) -> list[str]:
        if seeds := max(len(row.runs) for row in self.rows):
            return [
                f"A trained figure is the mean over {seeds} seeds, ± their standard deviation. "
                "One model beats another only if those ranges do not meet."
            ]
        return ["Each row is one run, and another seed may give another order. To measure that, train with --seeds 3."]

    def _on_errors(self) -> list[str]:
        lines = []
        for unit in dict.fromkeys(row.error_unit for row in self.rows):
            group = [row for row in self.rows if row.error_unit == unit]
            whose = "Errors" if len(group) == len(self.rows) else f"The errors of {listed([it.name for it in group])}"
            line = f"{whose} are in {unit}. "
            line += f"Always answering 0 gives RMSE {group[0].baseline_rmse:.4f}, MAE {group[0].baseline_mae:.4f}."
            if unit != ACCELERATION_UNIT:
                line += f" Smoothed is the RMSE after the papers' smoothing by {PAPER_SMOOTHING}."
            lines.append(line)
        if self._has_mixed_labels:
            others = listed([row.name for row in self.rows if not row.learned_the_recorded])
            lines.append(
                f"The errors are against the recorded steering, but {others} learned the steering that leads back to "
                "the line. Errors of models that learned different labels cannot be compared."
            )
        return lines

    def _on_training(self) -> list[str]:
        lines = []
        if untimed := [row.name for row in self.rows if row.training_s is None]:
            lines.append(f"There is no training time for {listed(untimed)}: the file does not hold one.")
        for row in self.rows:
            if row.trained_share is None:
                lines.append(f"{row.name} does not say what it was trained on. If on these frames, it looks too good.")
            elif row.trained_share >= LEAST_OVERLAP:
                share = f"{row.trained_share:.0%}"
                lines.append(f"{row.name} was trained on {share} of the errors' frames, so it looks too good.")
        return lines

    def to_json(self) -> str:
        def record(row: Row) -> dict[str, object]:
            verdict = self.verdicts.get(row.name)
            said = verdict.headline if verdict else table.VERDICT.value(row)
            return asdict(row) | _spreads(row) | {"verdict": said, "runs": list(map(record, row.runs))}

        return json.dumps(list(map(record, self.rows)), indent=2)

    def save(self, chart: Path) -> list[Path]:
        """The chart, and beside it the figures as CSV and as JSON."""
        save_chart(self.chart(), chart)
        self._save_csv(as_csv := chart.with_suffix(".csv"))
        with writing(as_json := chart.with_suffix(".json")) as scratch:
            scratch.write_text(self.to_json(), encoding="utf-8")
        return [chart, as_csv, as_json]

    def _save_csv(self, path: Path) -> None:
        records: list[dict[str, object]] = [
            {"name": row.name, "place": row.place, "seeds": len(row.runs) or 1, "verdict": table.VERDICT.value(row)}
            | {"error_unit": row.error_unit, "learned": table.LABELS.value(row), "scored_on": self.heading}
            | {figure: getattr(row, figure) for figure in FIGURES}
            | _spreads(row)
            for row in self.rows
        ]
        records += [{"name": name, "left_out": reason} for name, reason in self.left_out.items()]
        figures = [name for figure in FIGURES for name in (figure, f"{figure}_sd")]
        columns = ["name", "place", "seeds", "verdict", *figures, "error_unit", "learned", "scored_on", "left_out"]
        # The mark at the start tells Excel that the file is UTF-8.
        with writing(path) as scratch, scratch.open("w", encoding="utf-8-sig", errors="replace", newline="") as file:
            sheet = csv.DictWriter(file, columns)
            sheet.writeheader()
            sheet.writerows({name: _cell(value) for name, value in record.items()} for record in records)

    def chart(self) -> Figure:
        """It holds every sentence of the terminal's, since it is often shown alone."""
        rows = self.rows
        is_timed = any(row.lap_time_s for row in rows)
        can_rank_errors = not self._has_mixed_labels and len({row.error_unit for row in rows}) == 1
        hidden = [table.SPEED] * is_timed + [table.RMSE] * (not can_rank_errors and any(row.km for row in rows))
        drawn = [each for each in (*_DRIVING, *_LINE, *_ERRORS, *_COSTS) if each.better and each not in hidden]
        columns = Table(rows, drawn).columns
        if any(row.km for row in rows):
            colours = [_COLOURS[row.will_drive] for row in rows]
            colours_mean = "Blue passed, red failed, and grey has no verdict."
        else:
            colours = [MODEL_COLOUR if row.place == 1 else FAINT_COLOUR for row in rows]
            colours_mean = "Blue is in first place."
        heading_letters, note_letters, name_letters = _LETTERS_ACROSS
        top = _wrapped([*self.winners, self.heading], heading_letters)
        bottom = _wrapped([colours_mean, *self.notes], note_letters)
        names = [_wrapped([f"{row.place}. {row.name}", *_verdict_of(row)], name_letters) for row in rows]
        down = math.ceil(len(columns) / _PANELS_ACROSS)
        row_px = 10 + 16 * max(len(name.splitlines()) for name in names)
        height_px = 30 + 17 * len(f"{top}\n{bottom}".splitlines()) + down * (62 + row_px * len(rows))
        figure, panels = page_chart(_CHART_PX, height_px, down, _PANELS_ACROSS)
        figure.suptitle(top, x=0.015, ha="left", size=10.5, parse_math=False)
        figure.supxlabel(bottom, x=0.015, ha="left", size=9, parse_math=False)
        for panel, column in zip(panels, columns, strict=False):
            values, spreads = _bars(rows, column)
            bars = panel.barh(range(len(rows)), values, 0.6, xerr=spreads, color=colours, ecolor=INK_COLOUR)
            panel.bar_label(bars, [column.text(row) for row in rows], padding=3, size=9)
            panel.set_title(f"{column.heading}\n{column.better} is better", loc="left", size=10.5)
            longest = max(value + spread for value, spread in zip(values, spreads, strict=True))
            panel.set(xticks=[], yticks=[], xlim=(0, 2.2 * longest or 1))
            panel.spines["bottom"].set_visible(False)
            panel.invert_yaxis()
        for panel in panels[::_PANELS_ACROSS]:
            panel.set_yticks(range(len(rows)), names, parse_math=False, size=9.5)
        for unused in panels[len(columns) :]:
            unused.set_visible(False)
        return figure


def listed(names: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def _kind(row: Row) -> str:
    if row.error_unit == ACCELERATION_UNIT:
        return "for acceleration"
    return "for steering" if row.km or row.learned_the_recorded else "for steering that learned other labels"


def _winner(rows: list[Row], kind: str) -> str:
    best = rows[0]
    if len(rows) == 1:
        return f"No winner{kind}: {best.name} is the only model that was scored."
    first = [row for row in rows if row.place == 1]
    if len(first) == 1:
        return f"The winner{kind}: {best.name}. {_why_it_wins(best, rows[1])}"
    return f"A tie{kind}: {listed([row.name for row in first])}. {_why_they_tie(first)}"


def _why_it_wins(best: Row, second: Row) -> str:
    if not best.km:
        return "It has the lowest error."
    if best.will_drive and second.will_drive:
        speeds = f"{best.mean_speed_mph:.1f} mph against {second.mean_speed_mph:.1f}"
        return f"It is the quickest of those that passed, at a mean of {speeds}."
    if best.will_drive:
        return f"It alone passed{' with every seed' if best.runs else ''}, with no intervention in {best.km:.2f} km."
    if best.pass_share:
        return "It did best over the seeds, though not every one of them passed."
    if best.interventions:
        return "It needed help least often, but no model passed."
    return "It had no intervention, but this test cannot tell whether it will drive."


def _why_they_tie(first: list[Row]) -> str:
    if all(row.will_drive for row in first):
        return f"Each passed, with no intervention in {first[0].km:.2f} km, and none is clearly the quicker."
    if any(row.runs for row in first):
        return "They do not differ clearly beyond the spread over the seeds."
    if not first[0].km:
        return f"Their errors are within {TIED_ERROR_SHARE:.0%}."
    if first[0].interventions:
        return "No model passed, and these needed help about equally often."
    return "Each had no intervention, but this test cannot tell whether it will drive."


def _spreads(row: Row) -> dict[str, float]:
    return {
        f"{name}_sd": row.spread(attrgetter(name)) for name in FIGURES if row.runs and getattr(row, name) is not None
    }


def _cell(value: object) -> object:
    """An apostrophe keeps a spreadsheet from running a name such as "--from model.h5"."""
    if isinstance(value, str):
        return _FORMULA.sub(r"\1'", value)
    return round(value, 6) if isinstance(value, float) else value


def _verdict_of(row: Row) -> list[str]:
    return [f"({table.VERDICT.text(row)})"] if row.km else []


def _bars(rows: list[Row], column: Column) -> tuple[list[float], list[float]]:
    return [float(column.value(row) or 0) for row in rows], [row.spread(column.value) for row in rows]


def _wrapped(sentences: list[str], letters: int) -> str:
    return "\n".join(textwrap.fill(each, letters, break_on_hyphens=False) for each in sentences)
