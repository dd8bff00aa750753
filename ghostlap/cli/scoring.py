"""Printing an evaluation."""

import textwrap

from ghostlap.evaluation import Evaluation
from ghostlap.evaluation.summary import notes, tables
from ghostlap.evaluation.verdict import Verdict

_WIDTH = 100


def print_tables(evaluation: Evaluation) -> None:
    for title, rows in tables(evaluation).items():
        print(f"\n{title}")
        for label, value in rows.items():
            print(f"  {label:34}{value}")
    print()
    for note in notes(evaluation):
        print(textwrap.fill(note, _WIDTH))


def print_verdict(verdict: Verdict) -> None:
    print("\n" + textwrap.fill(verdict.headline, _WIDTH))
    for finding in verdict.findings:
        text = f"{finding.cause} {finding.next_step}"
        print(textwrap.fill(text, _WIDTH, initial_indent="- ", subsequent_indent="  ", break_on_hyphens=False))
