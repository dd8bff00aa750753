"""What foreseeing bends does for the shipped jungle model, on a lap of the built-in jungle at full pace."""

import numpy as np

from benchmarks.harness import ROOT
from ghostlap.evaluation.closed_loop import Conditions, run
from ghostlap.evaluation.scores import score
from ghostlap.geometry.car import MPS_PER_MPH, curvature_per_m
from ghostlap.pilot import Model, load_model
from ghostlap.sim.track import TrackSettings
from ghostlap.sim.track_world import TrackCourse


def main() -> None:
    model, course = load_model(ROOT / "models" / "jungle.h5"), TrackCourse(TrackSettings("jungle"))
    drivers: dict[str, Model] = {"foreseen": model, "from the steering": load_model(lambda frame: model(frame))}
    for name, driver in drivers.items():
        drive = run(driver, course, Conditions(speed_mph=30))
        sideways_mps2 = (drive.trace.speed_mph * MPS_PER_MPH) ** 2 * np.abs(curvature_per_m(drive.trace.steering))
        scores = score(drive)
        print(
            f"bends {name}: {scores.mean_speed_mph:.1f} mph, {scores.interventions} interventions, "
            f"sideways acceleration p99 {np.percentile(sideways_mps2, 99):.1f} m/s^2"
        )


if __name__ == "__main__":
    main()
