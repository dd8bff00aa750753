"""Other people's models: whether each, imported with nothing stated, steers as its author's does."""

import argparse
import json
import tempfile
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ghostlap.errors import GhostlapError
from ghostlap.geometry.camera import Camera
from ghostlap.importing.importer import import_model
from ghostlap.networks.model_file import ONNX_SUFFIX
from ghostlap.pilot import Model, load_model
from ghostlap.recordings import Recording, load_recordings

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
HARD = {
    "tmssmith/model.h5": "rgb",
    "mez/model.h5": "crop 70:140, resize 64x64, hsv, channel 1",
    "xslittle/model.h5": "hsv, channel 1, resize 16x32",
    "dventi/model.h5": "rgb",
    "yuiry/model.0.0109.17.h5": "crop 69:138, rgb, (y - 0.5) * 2.4175",
    "slevin": "crop 60:135, yuv, blur 3, x/255",
}
_COMPARED_ROWS = 100


class Agreement(NamedTuple):
    correlation: float
    # The root mean square, as a share of the spread of the author's steering.
    difference: float

    @property
    def is_close(self) -> bool:
        return self.correlation >= 0.95 and self.difference <= 0.35


def agreement(model: Model, authors: Model, recording: Recording) -> Agreement:
    rows = np.linspace(0, len(recording) - 1, _COMPARED_ROWS).astype(int)
    frames = [recording.frame(row, camera) for row in rows for camera in Camera if recording.has_camera(camera)[row]]
    ours, theirs = (np.array([each(frame) for frame in frames]) for each in (model, authors))
    return Agreement(np.corrcoef(ours, theirs)[0, 1], np.sqrt(np.mean((ours - theirs) ** 2)) / theirs.std())


def compare_imports(models: dict[Path, str], searched_on: Recording, compared_on: Recording, folder: Path) -> None:
    outcomes = Counter[str]()
    for path, steps in models.items():
        stated, found = (folder / f"{name}{ONNX_SUFFIX if path.suffix == ONNX_SUFFIX else '.h5'}" for name in "ab")
        try:
            import_model(path, stated, preprocess=steps)
            outcomes["imported with the author's steps"] += 1
            origin = import_model(path, found, recording=searched_on).imported_from
            words = origin and origin.preprocess
        except GhostlapError as error:
            outcome, detail = "refused", str(error)
        else:
            result = agreement(load_model(found), load_model(stated), compared_on)
            outcome = "found, and steers as the author's" if result.is_close else "WRITTEN WRONG"
            detail = f"{words}; correlation {result.correlation:.3f}, difference {result.difference:.2f}"
        outcomes[outcome] += 1
        print(f"{path.parent.name}/{path.name}: {outcome}: {detail}", flush=True)
    print(f"Of {len(models)}: " + "; ".join(f"{count} {outcome}" for outcome, count in outcomes.items()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "models", type=Path, help="a folder with a folder for each author; hard_models may be beside it"
    )
    parser.add_argument("recordings", nargs="+", help="the search uses the first, and steering is compared on the last")
    parser.add_argument(
        "--recipes", type=Path, help="other models: JSON from each one's path in that folder to its steps"
    )
    arguments = parser.parse_args()
    recordings = [load_recordings(path) for path in arguments.recordings]
    recipes = json.loads(arguments.recipes.read_bytes()) if arguments.recipes else DOCUMENTED
    models = {arguments.models / name: steps for name, steps in recipes.items()}
    if not arguments.recipes and (hard := arguments.models.parent / "hard_models").is_dir():
        models |= {hard / name: steps for name, steps in HARD.items()}
    with tempfile.TemporaryDirectory() as folder:
        compare_imports(models, recordings[0], recordings[-1], Path(folder))


if __name__ == "__main__":
    main()
