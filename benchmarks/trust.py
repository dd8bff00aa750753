"""Whether a replay ranks models as truly driving does, beside how well validation MSE ranks them.

Models of varied quality learn from one recording of a built-in track. Each is then scored on a second recording,
by MSE and by replay, and by truly driving the track.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.experiments import recorded, trained
from ghostlap.evaluation.closed_loop import Conditions, run
from ghostlap.evaluation.open_loop import measure
from ghostlap.evaluation.scores import score
from ghostlap.sim.replay import ReplayCourse
from ghostlap.sim.track_world import TrackCourse, TrackSettings

_CENTRE_ONLY = "--side-cameras off --shift-share 0 --zero-drop 0 --trim 0"
MODELS = (
    "--epochs 1 --samples-per-epoch 128",
    "--epochs 1 --samples-per-epoch 300",
    "--epochs 1 --samples-per-epoch 800",
    "--epochs 1 --samples-per-epoch 4000",
    "--epochs 1 --samples-per-epoch 3000 --offset 0 --heading 0",
    "--epochs 1 --samples-per-epoch 3000 --look-ahead 25",
    "--epochs 1 --samples-per-epoch 3000 --crop-top 105",
    "--epochs 1 --recipe classic",
    "--epochs 1 --side-cameras constant --side-correction 0.6",
    f"--epochs 3 {_CENTRE_ONLY}",
    f"--epochs 3 {_CENTRE_ONLY} --flip-share 0",
    f"--epochs 1 {_CENTRE_ONLY} --learning-rate 0.00001",
)


def rank_correlation(first: np.ndarray, second: np.ndarray) -> float:
    """Spearman's, with tied values sharing their mean rank."""
    ranks = [
        (values[:, None] > values).sum(axis=1) + (values[:, None] == values).sum(axis=1) / 2
        for values in (first, second)
    ]
    return float(np.corrcoef(*ranks)[0, 1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--track", default="lake")
    track = parser.parse_args().track
    course, rows = TrackCourse(TrackSettings(track)), []
    with tempfile.TemporaryDirectory() as scratch:
        lessons, exam = (recorded(Path(scratch, str(seed)), track, 1, "keyboard", seed) for seed in (0, 1))
        print("| Options | MSE | Replay: interventions, offset | Driven: interventions, offset |\n|---|---|---|---|")
        for options in MODELS:
            model = trained(lessons, options)
            mse = measure(model, exam.recording).errors.mse
            replay, driven = (
                score(run(model, where, Conditions())) for where in (ReplayCourse(exam, exam.recording), course)
            )
            rows.append((mse, replay.interventions, replay.mean_offset_m, driven.interventions, driven.mean_offset_m))
            print(f"| `{options}` | " + "{:.4f} | {}, {:.2f} | {}, {:.2f} |".format(*rows[-1]), flush=True)
    errors, replay_stops, replay_m, driven_stops, driven_m = np.array(rows).T
    for name, guess, truth in (
        ("interventions, ties broken by offset", replay_stops + replay_m / 10, driven_stops + driven_m / 10),
        ("interventions alone", replay_stops, driven_stops),
    ):
        print(f"by {name}: replay {rank_correlation(guess, truth):.2f}, MSE {rank_correlation(errors, truth):.2f}")


if __name__ == "__main__":
    main()
