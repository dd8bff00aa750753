"""The recordings argument, and the account of what was read."""

import argparse
import sys

from ghostlap.recordings import Recording, load_recordings
from ghostlap.recordings.data_sets import SIMULATOR

_PROBLEMS_LISTED = 20


def add_recordings(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("recordings", nargs="+", metavar="REC", help="a recording's or a data set's folder, or its log")


def read_recordings(arguments: argparse.Namespace, paths: list[str] | None = None) -> Recording:
    """Load them and say what was left out. With --json the account goes to the error stream."""
    recording = load_recordings(paths or arguments.recordings)
    lost_images = len(recording.problems) - recording.skipped_rows
    kind = "" if recording.data_set == SIMULATOR else f" of {recording.data_set.title}"
    lines = [
        f"Read {len(recording):,} usable rows{kind}; skipped {recording.skipped_rows:,}"
        + (f"; side images left out: {lost_images:,}." if lost_images else ".")
    ]
    # Lost rows matter more than lost side images, so they are listed first.
    problems = sorted(recording.problems, key=lambda problem: not problem.row_skipped)
    lines += [f"  {_printable(str(problem))}" for problem in problems[:_PROBLEMS_LISTED]]
    if len(problems) > _PROBLEMS_LISTED:
        lines.append(f"  ... and {len(problems) - _PROBLEMS_LISTED:,} more. `balance.py REC --json` lists all.")
    print("\n".join(lines), file=sys.stderr if getattr(arguments, "json", False) else sys.stdout)
    return recording


def _printable(text: str) -> str:
    return "".join(char if char.isprintable() else "?" for char in text)
