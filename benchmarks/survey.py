"""How far the survey's middle of the road is from the true one, on recordings of the reference tracks."""

import argparse
import csv
from pathlib import Path

import numpy as np

from ghostlap.recordings import load_recordings
from ghostlap.road.survey import make_survey


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", type=Path, nargs="+", metavar="REC", help="a recording with its truth.csv")
    for folder in parser.parse_args().folders:
        survey = make_survey(load_recordings(folder, warn=False))
        truth = csv.DictReader((folder / "truth.csv").read_text().splitlines())
        offset_m = {row["image"]: float(row["offset_m"]) for row in truth}
        true_m = np.array([offset_m[Path(path).name] for path in survey.recording.image_paths[:, 0]])
        error_m = (survey.road.middle_m + true_m)[survey.driving]
        print(f"{folder.name}: RMS error {np.sqrt(np.mean(error_m**2)):.2f} m, worst {np.abs(error_m).max():.1f} m")


if __name__ == "__main__":
    main()
