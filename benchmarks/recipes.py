"""Train once for each set of options, and score each model in closed loop on laps that it has not seen.

Each OPTIONS is one quoted string for train.py; put `--` before the first.
"""

import argparse
import time

import numpy as np

from benchmarks.experiments import trained
from ghostlap.evaluation.closed_loop import Conditions, run
from ghostlap.evaluation.open_loop import measure
from ghostlap.evaluation.scores import score
from ghostlap.recordings import load_recordings
from ghostlap.road.survey import make_survey
from ghostlap.sim.replay import ReplayCourse
from ghostlap.sim.track import TrackSettings
from ghostlap.sim.track_world import TrackCourse

_SIDE_CAMERA_ROWS = 200


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--train", required=True, metavar="REC")
    parser.add_argument("--test", metavar="REC", help="(default: the last third of --train, which is then not learned)")
    parser.add_argument("--track", required=True, help="a built-in track to drive as well, in morning light")
    parser.add_argument("--speed", type=float, help="mph in both worlds")
    parser.add_argument("options", nargs="+", metavar="OPTIONS")
    arguments = parser.parse_args()
    lessons = make_survey(load_recordings(arguments.train))
    if arguments.test:
        exam = make_survey(load_recordings(arguments.test))
    else:
        early = lessons.distance_m < lessons.distance_m[-1] * 2 / 3
        lessons, exam = (make_survey(lessons.recording.select(rows)) for rows in (early, ~early))
    replay = ReplayCourse(exam, exam.recording)
    track = TrackCourse(TrackSettings(arguments.track, light="morning"))
    some_rows = exam.recording.select(np.linspace(0, len(exam.recording) - 1, _SIDE_CAMERA_ROWS).astype(int))
    for options in arguments.options:
        started_s = time.perf_counter()
        model = trained(lessons, options)
        seconds = time.perf_counter() - started_s
        replayed, driven = (score(run(model, course, Conditions(arguments.speed))) for course in (replay, track))
        recovery = measure(model, some_rows).recovery
        assert model.info and model.info.training and recovery
        print(
            f"{options!r}: {model.info.training.samples_seen:,} samples in {seconds:.0f} s; "
            f"replay {replayed.interventions} in {replayed.km:.1f} km, offset {replayed.mean_offset_m:.2f} m; "
            f"side cameras {recovery.steering:.3f}, {recovery.right_way_share:.0%} the right way; "
            f"built-in {driven.interventions}, offset {driven.mean_offset_m:.2f} m, in lane {driven.in_lane:.1%}",
            flush=True,
        )


if __name__ == "__main__":
    main()
