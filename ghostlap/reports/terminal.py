"""Printing an evaluation: the verdict, a few figures and the next step. The rest is on the page."""

import textwrap

from ghostlap.evaluation.acceleration import AccelerationScores
from ghostlap.evaluation.open_loop import Errors
from ghostlap.reports import readings
from ghostlap.reports.series import Series
from ghostlap.reports.verdicts import Explained, Verdict

_WIDTH = 100


def print_evaluation(evaluation: Explained, remark: str = "") -> None:
    verdict, open_loop = evaluation.verdict, evaluation.open_loop
    print()
    overlap = f"{readings.overlap_of(evaluation).sentence} {remark}".strip()
    for sentence in (verdict.headline, overlap, readings.conditions_line(evaluation)):
        print_wrapped(sentence)
    if evaluation.drive:
        _print_rows("", {each.label: each.value for each in readings.driving_readings(evaluation) if each.is_key})
    if not evaluation.drive or open_loop.smoothing:
        _print_errors(readings.errors_title(open_loop), readings.error_rows(open_loop, by_size=False))
    if evaluation.margins:
        _print_rows(readings.sweep_method(evaluation), readings.margin_rows(evaluation))
    _print_findings(verdict)
    print()


def print_series(series: Series) -> None:
    print()
    print_wrapped(f"{series.headline} {readings.conditions_line(series.first)}")
    print()
    print(series.table)
    for track, evaluation in series.by_track.items():
        if evaluation.margins:
            _print_rows(f"{track}: {readings.sweep_method(evaluation)}", readings.margin_rows(evaluation))
    print()


def print_acceleration(scores: AccelerationScores) -> None:
    rows = {f"All ({scores.errors.frames:,} frames)": scores.errors, "Always keeping the speed": scores.steady_errors}
    _print_errors("Acceleration error, in m/s^2", rows)
    print()
    print_wrapped(readings.overlap(scores.trained_frames, len(scores.recorded)).sentence)


def print_next_step(evaluation: Explained) -> None:
    if evaluation.verdict.next_command:
        print("Next:", evaluation.verdict.next_command.replace("\n", "\n" + " " * len("Next: ")))


def print_wrapped(text: str, first_indent: str = "") -> None:
    """For sentences. A command is never wrapped, so that it can be pasted."""
    wrapper = textwrap.TextWrapper(_WIDTH, first_indent, " " * len(first_indent))
    wrapper.break_long_words = wrapper.break_on_hyphens = False
    for line in wrapper.wrap(text):
        print(line)


def _print_findings(verdict: Verdict) -> None:
    if verdict.findings:
        print()
    for finding in verdict.findings:
        print_wrapped(f"{finding.cause} {finding.next_step}", "- ")
        if finding.command and finding.command != verdict.next_command:
            print(textwrap.indent(finding.command, " " * 4))


def _print_errors(title: str, rows: dict[str, Errors]) -> None:
    _print_rows(title, {label: f"MAE {each.mae:.4f}, RMSE {each.rmse:.4f}" for label, each in rows.items()})


def _print_rows(title: str, rows: dict[str, str]) -> None:
    print()
    print_wrapped(title)
    width = max(map(len, rows)) + 3
    for label, value in rows.items():
        print(f"  {label:{width}}{value}")
