"""Printing an evaluation."""

import textwrap

from ghostlap.evaluation import Evaluation
from ghostlap.evaluation.acceleration import AccelerationScores
from ghostlap.evaluation.result import error_text, training_overlap_notes
from ghostlap.evaluation.verdict import Verdict

_WIDTH = 100


def print_tables(evaluation: Evaluation) -> None:
    _print(evaluation.tables(), evaluation.notes())


def print_acceleration(scores: AccelerationScores) -> None:
    rows = {f"All ({scores.errors.frames:,} frames)": scores.errors, "Always keeping the speed": scores.steady_errors}
    table = {label: error_text(errors) for label, errors in rows.items()}
    _print({"Acceleration error, in m/s^2": table}, training_overlap_notes(scores.trained_frames, scores.rows))


def _print(sections: dict[str, dict[str, str]], remarks: list[str]) -> None:
    for title, rows in sections.items():
        print(f"\n{title}")
        for label, value in rows.items():
            print(f"  {label:34}{value}")
    print()
    for remark in remarks:
        print(textwrap.fill(remark, _WIDTH))


def print_verdict(verdict: Verdict) -> None:
    print("\n" + textwrap.fill(verdict.headline, _WIDTH))
    for finding in verdict.findings:
        text = f"{finding.cause} {finding.next_step}"
        print(textwrap.fill(text, _WIDTH, initial_indent="- ", subsequent_indent="  ", break_on_hyphens=False))


def print_next_step(evaluation: Evaluation) -> None:
    if evaluation.verdict.next_command:
        print(f"Next: {evaluation.verdict.next_command}")
