"""Other people's whole projects: whether each, with no option and no recording, steers as its stated steps do."""

import argparse
import json
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np

from ghostlap.errors import GhostlapError
from ghostlap.importing.importer import import_model
from ghostlap.importing.projects import read_model
from ghostlap.importing.reading import import_suffixes
from ghostlap.importing.scripts import read_script
from ghostlap.importing.sources import Sources
from ghostlap.importing.steps import ScriptRecipe, stated_recipe
from ghostlap.networks.probes import built_in_test
from ghostlap.pilot import load_model

_WITHIN = 0.01


def has_readable_model(path: Path) -> bool:
    try:
        read_model(path)
    except GhostlapError:
        return False
    return True


def is_same(found: ScriptRecipe, steps: str) -> bool:
    """The first output is the one that steers unless another is named."""
    recipes = [it._replace(output=it.output or None) for it in (found, stated_recipe(steps))]
    return str(recipes[0]) == str(recipes[1])


def by_its_script(folder: Path, steps: str | None) -> tuple[bool, str]:
    """For a project whose model is missing, or is for PyTorch."""
    script = read_script(Sources(folder / "model.h5", folder), folder / "model.h5", None, is_old=False)
    if not script:
        raise GhostlapError("It has no drive script.")
    return bool(steps and is_same(script.recipe, steps)), str(script.recipe)


def by_its_model(path: Path, steps: str | None, scratch: Path) -> tuple[bool, str]:
    found, stated = (scratch / f"{name}{import_suffixes(read_model(path))[0]}" for name in ("found", "stated"))
    origin = import_model(path, found).imported_from
    assert origin
    if not steps or is_same(stated_recipe(origin.preprocess), steps):
        return bool(steps), origin.preprocess
    import_model(path, stated, preprocess=f"{steps}, unchecked")
    models = load_model(found), load_model(stated)
    error = max(np.ptp([model(frame) for model in models]) for row in built_in_test("lake").frames for frame in row)
    return error <= _WITHIN, f"{origin.preprocess}, which steers up to {error:.3f} otherwise"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("projects", type=Path, help="a folder with a folder for each project")
    parser.add_argument(
        "steps",
        type=Path,
        help="JSON from each project's folder, or its model in that, to its steps or to null if none fit",
    )
    arguments = parser.parse_args()
    outcomes = Counter[str]()
    for name, steps in json.loads(arguments.steps.read_bytes()).items():
        path = arguments.projects / name
        has_model = has_readable_model(path)
        try:
            with tempfile.TemporaryDirectory() as scratch:
                is_right, detail = by_its_model(path, steps, Path(scratch)) if has_model else by_its_script(path, steps)
            outcome = "right" if is_right else "WRITTEN WRONG"
        except GhostlapError as error:
            outcome, detail = "refused", str(error)
        outcome += " with its model" if has_model else " by its script alone"
        outcomes[outcome] += 1
        print(f"{name}: {outcome}: {detail}", flush=True)
    print(f"Of {outcomes.total()}: " + "; ".join(f"{count} {outcome}" for outcome, count in sorted(outcomes.items())))


if __name__ == "__main__":
    main()
