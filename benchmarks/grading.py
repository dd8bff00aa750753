"""How much faster than real time a class of PilotNets is graded on one lake lap each, compiling and films aside.

The students hand in copies of the shipped models, as files, folders and zips. Copies share only the compiled model:
each is opened, driven, judged and reported on in its own process.
"""

import argparse
import shutil
import tempfile
import time
import zipfile
from pathlib import Path

import psutil

from ghostlap.files import shipped_models_folder
from ghostlap.geometry.car import TOP_SPEED_MPH
from ghostlap.grading.run import Grading, grade_class
from ghostlap.grading.settings import Exam, ResourceLimits
from ghostlap.pilot import load_model


def hand_in(model: Path, folder: Path, number: int) -> None:
    name = folder / f"student {number + 1}"
    match number // 3 % 3:
        case 0:
            shutil.copyfile(model, name.with_suffix(".h5"))
        case 1:
            name.mkdir()
            shutil.copyfile(model, name / "model.h5")
        case _:
            with zipfile.ZipFile(name.with_suffix(".zip"), "w", zipfile.ZIP_DEFLATED) as archive:
                archive.write(model, "model.h5")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--students", type=int, default=30)
    # The shortest lap is the hardest case, since each student's start and report take the same time at any speed.
    parser.add_argument("--speed", type=float, default=TOP_SPEED_MPH)
    arguments = parser.parse_args()
    models = sorted(shipped_models_folder().glob("*.h5"))
    for model in models[: arguments.students]:
        load_model(model)
    with tempfile.TemporaryDirectory() as scratch:
        (folder := Path(scratch, "class")).mkdir()
        for number in range(arguments.students):
            hand_in(models[number % len(models)], folder, number)
        grading = Grading(Path(scratch, "grades"), Exam(speed_mph=arguments.speed), ResourceLimits(), with_films=False)
        started_s, before = time.perf_counter(), psutil.Process().cpu_times()
        rows = grade_class(folder, grading, print)
        took_s, after = time.perf_counter() - started_s, psutil.Process().cpu_times()
    if problems := [row.result.problem for row in rows if not row.rank]:
        raise RuntimeError(problems[0])
    driven_s = sum(drive.seconds for row in rows for drive in row.result.drives)
    processor_s = sum(after[:4]) - sum(before[:4])
    print(f"{len(rows)} students drove {driven_s:.0f} s in {took_s:.0f} s: {driven_s / took_s:.1f} times real time")
    print(f"{grading.resources.at_once} at once, {processor_s / len(rows):.1f} s of processor time for each student")


if __name__ == "__main__":
    main()
