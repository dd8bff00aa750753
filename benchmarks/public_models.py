"""Other people's models: what the recipe search finds for each, and how each drives with its author's recipe."""

import argparse
import tempfile
from dataclasses import replace
from pathlib import Path

from benchmarks.harness import ROOT
from ghostlap.evaluation.closed_loop import Conditions, run
from ghostlap.evaluation.open_loop import measure
from ghostlap.foreign.steps import in_words
from ghostlap.importing.importer import import_model
from ghostlap.pilot import CompiledModel, load_compiled
from ghostlap.recordings import load_recordings
from ghostlap.recordings.route import survey
from ghostlap.sim.replay import ReplayCourse
from ghostlap.sim.track_world import TrackCourse, TrackSettings

# From each author's own scripts. docs/results.md names the repositories.
DOCUMENTED = {
    "naoki/model.h5": "crop 60:135, old-yuv",
    "shannon/model.h5": "crop 50:140, old-yuv, blur 3, area",
    "navoshta/model.json": "crop 60:140, rgb, x/255",
    "anvay/model.h5": "rgb",
    "jwasham/cnn_model.h5": "rgb",
    "vdesmond/nvidia_model.h5": "crop 60:135, yuv, blur 3, x/255",
    "thais/model-024.keras": "crop 60:135, yuv, area",
    "sunchit/self_driving_model.keras": "crop 60:135, yuv, blur 3, x/255",
}
_WIDER_LIMIT_M = 4.0


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", type=Path, help="a folder with a folder for each author")
    parser.add_argument("recordings", nargs="+", help="the search uses the first")
    parser.add_argument("--ours", nargs="*", type=Path, default=[ROOT / "models" / "lake.h5"])
    arguments = parser.parse_args()
    recordings = [load_recordings(path) for path in arguments.recordings]
    replays, track = [ReplayCourse(survey(each), each) for each in recordings], TrackCourse(TrackSettings())

    def report(label: str, model: CompiledModel, in_full: bool = True) -> None:
        line = f"{label}: interventions {[len(run(model, each, Conditions()).interventions) for each in replays]}"
        if in_full:
            wider = [run(model, replace(each, limit_m=_WIDER_LIMIT_M), Conditions()) for each in replays]
            open_loop, built_in = measure(model, recordings[0]), run(model, track, Conditions(speed_mph=15))
            line += (
                f", at {_WIDER_LIMIT_M:g} m {[len(each.interventions) for each in wider]}, built-in lake "
                f"{len(built_in.interventions)}; MSE {open_loop.errors.mse:.3f}, {open_loop.recovery}"
            )
        print(line, flush=True)

    with tempfile.TemporaryDirectory() as folder:
        ours = Path(folder, "imported.h5")
        for name, steps in [*DOCUMENTED.items(), ("naoki/model.h5", "crop 60:135, yuv")]:
            import_model(arguments.models / name, ours, preprocess=steps)
            report(f"{name} with {steps}", load_compiled(ours))
            if steps == DOCUMENTED[name]:
                found = import_model(arguments.models / name, ours, recording=recordings[0], report=print)
                report(f"  found {in_words(found.preprocessing)}", load_compiled(ours), in_full=False)
    for path in arguments.ours:
        report(path.name, load_compiled(path))


if __name__ == "__main__":
    main()
