"""What good and bad models score on each figure of the evaluation page. See `model_set` for FOLDER.

A good model laps the reference track with no intervention, and a bad one needs two or more. Each drives a replay.
"""

import argparse
from collections import defaultdict
from pathlib import Path

import numpy as np

from benchmarks.model_set import MODELS, model_path, survey_of, true_lap
from ghostlap.api.evaluating import evaluate_one_drive
from ghostlap.evaluation.closed_loop import Conditions
from ghostlap.pilot import load_model
from ghostlap.reports.readings import driving_readings, steering_readings
from ghostlap.sim.replay import ReplayCourse

RECORDINGS = {
    "lake": ("lake-udacity", "lake-keyboard", "lake-sloppy"),
    "jungle": ("jungle-keyboard-lane", "jungle-sloppy-middle", "jungle-keyboard-middle"),
}


def figures(folder: Path, name: str, recording: str) -> dict[str, tuple[float, bool]]:
    """Each figure's value, and whether the page calls it good. The verdict's probes are not needed."""
    model, survey = load_model(model_path(folder, name)), survey_of(folder, recording)
    evaluation = evaluate_one_drive(model, ReplayCourse(survey, survey.recording), Conditions())
    readings = driving_readings(evaluation) + steering_readings(evaluation.open_loop)
    return {each.label: (each.number, bool(each.is_good)) for each in readings if np.isfinite(each.number)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, metavar="FOLDER")
    folder, results = parser.parse_args().folder, defaultdict(list)
    for track, recordings in RECORDINGS.items():
        for number, name in enumerate(MODELS):
            if (count := true_lap(folder, name, track)["interventions"]) == 1:
                continue
            # Few models lap the jungle, so those drive a second recording.
            for turn in range(2 if track == "jungle" and not count else 1):
                for label, result in figures(folder, name, recordings[(number + turn) % len(recordings)]).items():
                    results[label, track, "bad" if count else "good"].append(result)
    print("| Figure | Track | Models | Least | Median | Most | In the good range |\n|---|---|---|---|---|---|---|")
    for key, rows in sorted(results.items()):
        values, is_good = np.transpose(rows)
        spread = (f"{value:.3g}" for value in np.percentile(values, [0, 50, 100]))
        print("|", " | ".join([*key, *spread, f"{is_good.sum():.0f} of {len(rows)}"]), "|")


if __name__ == "__main__":
    main()
