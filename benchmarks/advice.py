"""Whether following each finding's command helps. See `model_set` for FOLDER.

Each model is scored on a recording, its first finding's command is followed, and the result is scored again. Models
that are files also drive the reference track, which is the fair test: a retrained model has seen the recording.
"""

import argparse
import importlib
import shlex
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import cv2

from benchmarks.experiments import trained
from benchmarks.model_set import TRAINED, model_path, survey_of
from ghostlap import Pilot, evaluate, load_model
from ghostlap.arrays import Image
from ghostlap.commands import changed_options
from ghostlap.evaluation.closed_loop import Conditions
from ghostlap.pilot import Model
from ghostlap.sim.replay import ReplayCourse


class Case(NamedTuple):
    model: str
    recording: str
    conditions: Conditions = Conditions()
    # Gives a good model's steering one fault.
    spoil: Callable[[float], float] | None = None


CASES = {
    "no steering": Case("lake-default", "lake-udacity", spoil=lambda steering: steering / 100),
    "a pull": Case("lake-default", "lake-udacity", spoil=lambda steering: steering + 0.4),
    "too little steering": Case("lake-default", "lake-udacity", spoil=lambda steering: steering / 4),
    "too much steering": Case("lake-default", "lake-udacity", spoil=lambda steering: steering * 4),
    "300 samples": Case("lake-300", "lake-udacity"),
    "2,000 samples": Case("jungle-2000", "jungle-public"),
    "a lake model on the jungle": Case("lake", "jungle-public"),
    "a jungle model on the lake": Case("jungle", "lake-udacity"),
    "a public model on the jungle": Case("naoki", "jungle-keyboard-lane"),
    "no lanes": Case("anywhere", "jungle-keyboard-lane"),
    "a public model off its track": Case("shannon", "jungle-keyboard-middle"),
    "smoothing": Case("lake-default", "lake-udacity", Conditions(smoothing_s=2)),
    "darkness": Case("lake-classic", "lake-udacity", Conditions(darkness=0.6)),
    "half the lap held out": Case("jungle-half", "jungle-sloppy-middle"),
}
_MORE_MODELS = {"jungle-half": ("jungle-sloppy-middle", "--held-out 0.5")}


def model_for(folder: Path, name: str, recording: str, options: str) -> Model:
    """A model of the set that was trained in just that way is not trained again."""
    name = next((known for known, how in TRAINED.items() if how == (recording, options)), name)
    if not (path := model_path(folder, name)).exists():
        trained(survey_of(folder, recording), options, path)
    return load_model(path)


def driven(model: Model, course: ReplayCourse, track: str, conditions: Conditions) -> tuple[Any, str]:
    result = evaluate(model, course, **vars(conditions))
    pilot = Pilot(model, conditions.for_pilot)

    def step(frame: Image, speed_mph: float, time_s: float) -> tuple[float, float]:
        return pilot.step(cv2.convertScaleAbs(frame, alpha=1 - conditions.darkness), speed_mph, time_s)

    lap = importlib.import_module("reference_tracks").drive_lap(track, step)
    assert result.scores
    replay = f"replay {result.scores.interventions}, weaving {result.scores.weaving_deg:.1f}"
    return result, f"{replay}; reference {lap['interventions']}, in lane {lap['right_lane_share']}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, metavar="FOLDER")
    parser.add_argument("--only", nargs="+", choices=CASES, default=list(CASES), metavar="CASE")
    arguments, cured = parser.parse_args(), dict[tuple[object, ...], str]()
    for label in arguments.only:
        case, folder = CASES[label], arguments.folder
        survey, track = survey_of(folder, case.recording), case.recording.partition("-")[0]
        course, conditions = ReplayCourse(survey, survey.recording), case.conditions
        model = good = model_for(folder, case.model, *_MORE_MODELS.get(case.model, ("", "")))
        if spoil := case.spoil:
            spoilt = load_model(lambda frame, spoil=spoil, good=good: spoil(good(frame)))
            model = replace(spoilt, named_as=("spoilt.h5",))
        result, before = driven(model, course, track, conditions)
        verdict = result.verdict
        if not verdict.findings:
            print(f"{label}: no finding; {before}", flush=True)
            continue
        words = shlex.split(verdict.findings[0].command or "")
        if not words or "review" in words:
            print(f"{label}: {verdict.findings[0].fault}, whose cure needs a person; {before}", flush=True)
            continue
        if "train" in words:
            options = shlex.join(words[words.index("train") + 2 : words.index("-o") if "-o" in words else None])
            model = model_for(folder, f"{case.model}-cured", case.recording, options)
        else:
            conditions = next((cause.cure for cause in result.causes[:1] if cause.cure), Conditions())
            options = shlex.join(changed_options(conditions))
        if (key := (model.name, case.recording, conditions)) not in cured:
            cured[key] = driven(model, course, track, conditions)[1]
        print(f"{label}: {verdict.findings[0].fault} [{options}]. Before: {before}. After: {cured[key]}", flush=True)


if __name__ == "__main__":
    main()
