import argparse
import json
from pathlib import Path

import numpy as np

from ghostlap.cli.reading import add_recordings, read_recordings
from ghostlap.cli.train_options import add_train_options, read_request
from ghostlap.files import check_output
from ghostlap.reports import training_plots as plots
from ghostlap.reports.charts import save_chart
from ghostlap.training import planning

_DEFAULT_PICTURE = Path("balance.png")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_recordings(parser)
    parser.add_argument(
        "-o", "--output", type=Path, help=f"the picture (default: {_DEFAULT_PICTURE}, or none with --json)"
    )
    parser.add_argument("--json", action="store_true", help="print the counts and every problem as JSON")
    add_train_options(parser, shown={"recipe", "seed", "zero_drop", "outlier_limit", "trim"})


def run(arguments: argparse.Namespace) -> None:
    request = read_request(arguments)
    picture = arguments.output or (None if arguments.json else _DEFAULT_PICTURE)
    if picture:
        check_output(picture, ".png", ".svg", ".pdf")
    recording = read_recordings(arguments)
    pipeline = planning.preview(request, recording)
    stages = plots.steering_by_stage(pipeline, with_augment=bool(picture))
    if picture:
        save_chart(plots.histograms(stages, pipeline), picture)
    if not arguments.json:
        print(pipeline.recipe.summary)
        print("\n".join(f"{name:>14} {len(steering):9,}" for name, steering in stages.items()))
        print(f"Wrote {picture}")
        return
    summary = {
        "rows": len(recording),
        "skipped": recording.skipped_rows,
        "steering_mean": float(recording.steering.mean()),
        "steering_std": float(recording.steering.std()),
        "zero_share": float(np.mean(recording.steering == 0)),
        "pace_mph": pipeline.recipe.pace_mph,
        "recipe": pipeline.settings.recipe,
        "stages": {name: len(steering) for name, steering in stages.items()},
        "problems": [vars(problem) | {"log": str(problem.log)} for problem in recording.problems],
    }
    print(json.dumps(summary, indent=2))
