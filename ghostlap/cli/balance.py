import argparse
import json
from pathlib import Path

import numpy as np

from ghostlap.cli.options import add_settings, read_settings, whole_number
from ghostlap.cli.reading import add_recordings, read_recordings
from ghostlap.errors import GhostlapError
from ghostlap.files import check_output
from ghostlap.samples.balance import BalanceSettings, balance_by_stage

_DEFAULT_PICTURE = Path("balance.png")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_recordings(parser)
    parser.add_argument(
        "-o", "--output", type=Path, help=f"the picture (default: {_DEFAULT_PICTURE}, or none with --json)"
    )
    parser.add_argument("--json", action="store_true", help="print the counts and every problem as JSON")
    parser.add_argument("--seed", type=whole_number, default=0, help="for the random stages")
    add_settings(parser, "balancing", BalanceSettings)


def run(arguments: argparse.Namespace) -> None:
    settings = read_settings(arguments, BalanceSettings)
    picture = arguments.output or (None if arguments.json else _DEFAULT_PICTURE)
    if picture:
        check_output(picture, ".png", ".svg", ".pdf")
    recording = read_recordings(arguments)
    if np.isnan(recording.steering).any():
        raise GhostlapError(f"There is no steering in {recording.data_set.title}, so there is nothing to balance.")
    stages = balance_by_stage(recording, settings, np.random.default_rng(arguments.seed))
    if picture:
        from ghostlap.samples.histograms import draw_histograms

        draw_histograms(stages, picture)
    if not arguments.json:
        print("\n".join(f"{name:>14} {len(samples):9,}" for name, samples in stages.items()))
        print(f"Wrote {picture}")
        return
    summary = {
        "rows": len(recording),
        "skipped": recording.skipped_rows,
        "steering_mean": float(recording.steering.mean()),
        "steering_std": float(recording.steering.std()),
        "zero_share": float(np.mean(recording.steering == 0)),
        "pace_mph": recording.pace_mph,
        "stages": {name: len(samples) for name, samples in stages.items()},
        "problems": [vars(problem) | {"log": str(problem.log)} for problem in recording.problems],
    }
    print(json.dumps(summary, indent=2))
