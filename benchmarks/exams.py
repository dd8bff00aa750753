"""Which exam ranks a class as the reference lake does: the built-in lake, or a replay? See `model_set` for FOLDER.

The reference laps are driven under the exam's conditions. Each drive is kept in FOLDER/exams, so a stopped run goes on.
"""

import argparse
import importlib
import json
import math
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.model_set import MODELS, model_path, rank_correlation
from ghostlap.evaluation.closed_loop import run
from ghostlap.evaluation.scores import score
from ghostlap.evaluation.verdict import decide, failures
from ghostlap.grading.settings import Exam, exam_replay
from ghostlap.pilot import Model, Pilot, PilotSettings, load_model
from ghostlap.recordings import load_recordings
from ghostlap.sim.course import Course

Lap = dict[str, Any]
_REFERENCE = "reference"
_BUILT_IN = "built-in"
_EXAM = Exam()


@cache
def course_of(folder: Path, exam: str) -> Course:
    return _EXAM.course("lake") if exam == _BUILT_IN else exam_replay(load_recordings(folder / "recordings" / exam))


def reference_lap(model: Model) -> Lap:
    pilot = Pilot(model, PilotSettings(_EXAM.speed_mph))
    return importlib.import_module("reference_tracks").drive_lap("lake", pilot.step)


def exam_lap(model: Model, course: Course) -> Lap:
    drive = run(model, course, _EXAM.conditions)
    return {
        "interventions": failures(drive),
        "sure": len(drive.interventions),
        "mean_offset_m": score(drive).mean_offset_m,
        "will_drive": decide(drive, course).will_drive,
    }


def laps_of(folder: Path, exam: str) -> list[Lap]:
    paths = {name: folder / "exams" / f"{name}.{exam}.json" for name in MODELS}
    for name, path in paths.items():
        if not path.exists():
            model = replace(load_model(model_path(folder, name)), steering_only=True)
            lap = reference_lap(model) if exam == _REFERENCE else exam_lap(model, course_of(folder, exam))
            path.parent.mkdir(exist_ok=True)
            path.write_text(json.dumps(lap))
    return [json.loads(path.read_text()) for path in paths.values()]


def summary(laps: list[Lap], truth: list[Lap]) -> str:
    counts, true_counts = (np.array([lap["interventions"] for lap in each]) for each in (laps, truth))
    # An offset is far under 100 m, so it only parts those with equal counts. The reference gives its root mean square.
    standing = counts + np.array([round(lap["mean_offset_m"], 2) for lap in laps]) / 100
    true_standing = (
        true_counts + np.array([math.hypot(lap["offset_mean_m"], lap["offset_sd_m"]) for lap in truth]) / 100
    )
    wrong = [
        f"{name} ({count}, truly {true_count})"
        for name, count, true_count in zip(MODELS, counts, true_counts, strict=True)
        if bool(count) != bool(true_count)
    ]
    return (
        f"rank correlation {rank_correlation(standing, true_standing):.2f}, "
        f"cannot tell {sum(lap['will_drive'] is None for lap in laps)}, "
        f"wrong on whether the lap is clean for {len(wrong)} of {len(laps)}: {', '.join(wrong)}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, metavar="FOLDER")
    parser.add_argument("recordings", nargs="+", metavar="NAME", help="laps of the lake in FOLDER/recordings")
    arguments = parser.parse_args()
    truth = laps_of(arguments.folder, _REFERENCE)
    for exam in (_BUILT_IN, *arguments.recordings):
        print(f"{exam}: {summary(laps_of(arguments.folder, exam), truth)}", flush=True)


if __name__ == "__main__":
    main()
