"""Whether models fare on the built-in tracks as they do on the reference tracks.

FOLDER is that of `benchmarks.model_set`. A pass is a lap with no intervention. Every third model was set aside before
the scenery was painted, and played no part in it.
"""

import argparse
from pathlib import Path

import numpy as np

from benchmarks.model_set import MODELS, model_path, rank_correlation, true_lap
from ghostlap.evaluation.closed_loop import Conditions, run
from ghostlap.pilot import load_model
from ghostlap.sim.track import TrackSettings
from ghostlap.sim.track_world import TrackCourse

SET_ASIDE = MODELS[2::3]
_REFERENCE_DELAY_S = 0.06


def agreement(counts: list[tuple[int, int]]) -> str:
    """Each pair is a model's interventions on the reference and on the built-in track."""
    true, ours = np.array(counts).T
    return (
        f"the same pass or fail for {np.sum((true == 0) == (ours == 0))} of {len(counts)} "
        f"({np.sum((true > 0) & (ours == 0))} false passes), rank correlation {rank_correlation(true, ours):.2f}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, metavar="FOLDER")
    parser.add_argument("--tracks", nargs="+", choices=("lake", "jungle"), default=("lake", "jungle"))
    parser.add_argument("--only", nargs="+", choices=MODELS, default=MODELS, metavar="MODEL")
    arguments = parser.parse_args()
    for track in arguments.tracks:
        course, counts = TrackCourse(TrackSettings(track)), {}
        for name in arguments.only:
            model = load_model(model_path(arguments.folder, name))
            ours = len(run(model, course, Conditions(delay_s=_REFERENCE_DELAY_S)).interventions)
            counts[name] = (true_lap(arguments.folder, name, track)["interventions"], ours)
            print(f"{track}, {name}: {counts[name][0]} on the reference, {ours} built in", flush=True)
        for label, names in (("others", set(MODELS) - set(SET_ASIDE)), ("set aside", SET_ASIDE), ("all", MODELS)):
            if pairs := [pair for name, pair in counts.items() if name in names]:
                print(f"{track}, {label}: {agreement(pairs)}")


if __name__ == "__main__":
    main()
