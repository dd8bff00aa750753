"""Good and bad models, and how each truly drives on the reference tracks. The judges are measured against these.

FOLDER/recordings must hold the recordings that are named here; docs/results.md says where each comes from. Models and
laps that FOLDER already has are kept, so a stopped run goes on.
"""

import argparse
import importlib
import json
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.experiments import trained
from benchmarks.harness import ROOT
from benchmarks.public_models import DOCUMENTED
from ghostlap import Pilot
from ghostlap.importing.importer import import_model
from ghostlap.recordings import load_recordings
from ghostlap.road.survey import Survey, make_survey

SHIPPED = ("lake", "jungle", "anywhere")
PUBLIC = {file.split("/")[0]: (file, steps) for file, steps in DOCUMENTED.items()}
_CENTRE_ONLY = "--side-cameras off --shift-share 0 --zero-drop 0 --trim 0"
# Each model's recording, and the options of train.py.
TRAINED = {
    "lake-default": ("lake-udacity", ""),
    "lake-keyboard-default": ("lake-keyboard", ""),
    "lake-300": ("lake-udacity", "--epochs 1 --samples-per-epoch 300"),
    "lake-1500": ("lake-udacity", "--epochs 1 --samples-per-epoch 1500"),
    "lake-classic": ("lake-udacity", "--recipe classic --epochs 2"),
    "lake-centre-only": ("lake-keyboard", f"--epochs 3 {_CENTRE_ONLY}"),
    "jungle-default": ("jungle-public", ""),
    "jungle-sloppy-default": ("jungle-sloppy-middle", ""),
    "jungle-keyboard-default": ("jungle-keyboard-lane", ""),
    "jungle-2000": ("jungle-public", "--epochs 1 --samples-per-epoch 2000"),
    "jungle-8000": ("jungle-public", "--epochs 1 --samples-per-epoch 8000"),
    "jungle-sloppy-8000": ("jungle-sloppy-middle", "--epochs 1 --samples-per-epoch 8000"),
    "jungle-classic": ("jungle-keyboard-middle", "--recipe classic --epochs 3"),
}
MODELS = (*SHIPPED, *PUBLIC, *TRAINED)


def model_path(folder: Path, name: str) -> Path:
    return (ROOT if name in SHIPPED else folder) / "models" / f"{name}.h5"


@cache
def survey_of(folder: Path, recording: str) -> Survey:
    return make_survey(load_recordings(folder / "recordings" / recording))


def true_lap(folder: Path, name: str, track: str) -> dict[str, Any]:
    """One lap of the reference track, with that track's usual graphics, at the model's own speed."""
    path = folder / "laps" / f"{name}.{track}.json"
    if not path.exists():
        lap = importlib.import_module("reference_tracks").drive_lap(track, Pilot(model_path(folder, name)).step)
        path.parent.mkdir(exist_ok=True)
        path.write_text(json.dumps(lap))
    return json.loads(path.read_text())


def rank_correlation(first: np.ndarray, second: np.ndarray) -> float:
    """Spearman's, with tied values sharing their mean rank."""
    ranks = [
        (values[:, None] > values).sum(axis=1) + (values[:, None] == values).sum(axis=1) / 2
        for values in (first, second)
    ]
    return float(np.corrcoef(*ranks)[0, 1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, metavar="FOLDER")
    parser.add_argument("public", type=Path, help="a folder with a folder for each public model's author")
    parser.add_argument("--only", nargs="+", choices=MODELS, default=MODELS, metavar="MODEL")
    arguments = parser.parse_args()
    for name in arguments.only:
        path = model_path(arguments.folder, name)
        if name in PUBLIC and not path.exists():
            import_model(arguments.public / PUBLIC[name][0], path, preprocess=PUBLIC[name][1])
        elif not path.exists():
            trained(survey_of(arguments.folder, TRAINED[name][0]), TRAINED[name][1], path)
        laps = {track: true_lap(arguments.folder, name, track)["interventions"] for track in ("lake", "jungle")}
        print(f"{name}: interventions {laps}", flush=True)


if __name__ == "__main__":
    main()
