"""How much faster than real time the built-in tracks render, and a recording replays."""

import argparse
import time

from benchmarks.harness import ROOT
from ghostlap import evaluate
from ghostlap.evaluation.closed_loop import Conditions, run
from ghostlap.pilot import load_model
from ghostlap.recordings import load_recordings
from ghostlap.road.survey import make_survey
from ghostlap.sim.replay import ReplayCourse
from ghostlap.sim.track import TrackSettings
from ghostlap.sim.track_world import FRAMES_PER_S, TrackCourse
from ghostlap.sim.vehicle import Vehicle


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("lap", help="a recording of one lake lap")
    path = parser.parse_args().lap
    for name in ("lake", "jungle"):
        course = TrackCourse(TrackSettings(name))
        cars = [Vehicle(course.track, along_m) for along_m in course.track.along_m[::2]]
        started_s = time.perf_counter()
        for car in cars:
            course.renderer.draw(car)
        frame_s = (time.perf_counter() - started_s) / len(cars)
        print(
            f"{name}: {frame_s * 1000:.1f} ms a frame, {1 / FRAMES_PER_S / frame_s:.0f}x real time at {FRAMES_PER_S} Hz"
        )

    model = load_model(ROOT / "models" / "lake.h5")
    marks_s = [time.perf_counter()]
    recording = load_recordings(path)
    replay = ReplayCourse(make_survey(recording), recording)
    marks_s.append(time.perf_counter())
    lap_s = run(model, replay, Conditions()).trace.step_s.sum()
    marks_s.append(time.perf_counter())
    evaluate(model, replay)
    marks_s.append(time.perf_counter())
    for name, start_s, end_s in zip(
        ("read and calibrate", "replay", "all scores and probes"), marks_s, marks_s[1:], strict=False
    ):
        print(f"{name}: {end_s - start_s:.1f} s, {(end_s - start_s) / lap_s:.1%} of the lap's {lap_s:.0f} s")


if __name__ == "__main__":
    main()
