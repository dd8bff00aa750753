"""The whole loop of correcting a model: it fails a bend, is taken over there, is retrained, and drives again.

The laps are the lake's first left bends, unmirrored, so the model has never turned right. A script stands in for the
person, and steers through the cockpit's own route while frames go over the simulator's socket.
"""

import json
import queue
import threading
import time
import urllib.request
from pathlib import Path

import pytest

from benchmarks.experiments import trained
from ghostlap.evaluation.closed_loop import Conditions, run
from ghostlap.pilot import Command, Model
from ghostlap.recordings import load_recordings
from ghostlap.road.survey import make_survey
from ghostlap.server.drive_server import Address, DriveServer
from ghostlap.server.recorders import CorrectionRecorder
from ghostlap.server.session import Session
from ghostlap.sim.driver import ideal_steering
from ghostlap.sim.track import TrackSettings
from ghostlap.sim.track_world import FRAMES_PER_S, TrackCourse
from ghostlap.sim.wire import SimulatorWire

RIGHT_BEND_M = (690.0, 800.0)
_STEADY_THROTTLE = 0.23
_NARROW = "--mirror off --offset 0.8 --heading 1.5 --held-out 0.02 --epochs 1 --samples-per-epoch 4000"


def take_over_the_bend(model: Model, course: TrackCourse, folder: Path) -> None:
    started: queue.Queue[DriveServer] = queue.Queue()
    frames = 0

    def serve() -> None:
        session = Session(model)
        # Simulated time, so that the corrections are the same on every run.
        session.corrections = CorrectionRecorder(folder, print, lambda: frames / FRAMES_PER_S)
        server = DriveServer(session, Address(port=0))
        started.put(server)
        server.run()

    thread = threading.Thread(target=serve, daemon=True)
    thread.start()
    server, world = started.get(timeout=10), course.start()
    world.car.place(RIGHT_BEND_M[0] - 30, 0)
    world.car.velocity_mps = 13.0
    headers = {"Origin": server.url.rstrip("/"), "Content-Type": "application/json"}
    with SimulatorWire(server.port) as wire:
        while world.car.along_m < RIGHT_BEND_M[1]:
            steering = ideal_steering(world.car, 0, 8) if world.car.along_m > RIGHT_BEND_M[0] else None
            body = json.dumps({"page": "script", "order": time.monotonic_ns(), "steering": steering}).encode()
            urllib.request.urlopen(urllib.request.Request(f"{server.url}api/wheel", body, headers)).close()
            wire.send(wire.telemetry(world.jpeg(), world.car.speed_mph))
            answer = wire.receive(10)
            assert answer and answer.steering is not None
            world.advance([(Command(answer.steering, _STEADY_THROTTLE), 1 / FRAMES_PER_S)])
            frames += 1
    server.stop()
    thread.join()
    server.session.close()


def teach(lap: Path, scratch: Path) -> tuple[list[str], list[str], int]:
    """Where the model leaves the road before and after, and how many frames were corrected."""
    course, laps = TrackCourse(TrackSettings()), scratch / "left-bends"
    whole = make_survey(load_recordings(lap))
    (laps / "IMG").mkdir(parents=True)
    rows = (lap / "driving_log.csv").read_text().splitlines()[: int((whole.distance_m < RIGHT_BEND_M[0] - 30).sum())]
    for name in (name for row in rows for name in row.split(",")[:3]):
        (laps / name).write_bytes((lap / name).read_bytes())
    (laps / "driving_log.csv").write_text("\n".join(rows) + "\n")

    before = trained(make_survey(load_recordings(laps)), _NARROW, scratch / "model.h5")
    take_over_the_bend(before, course, scratch / "corrections")
    both = make_survey(load_recordings([laps, scratch / "corrections"]))
    after = trained(both, f"{_NARROW} --from '{scratch / 'model.h5'}'")
    first, second = (
        [stop.place for stop in run(model, course, Conditions()).interventions] for model in (before, after)
    )
    return first, second, int(both.recording.source.sum())


@pytest.mark.slow
def test_a_model_that_fails_one_bend_passes_it_after_a_takeover(lake_lap, tmp_path):
    before, after, corrected_frames = teach(lake_lap, tmp_path)
    assert before and all(RIGHT_BEND_M[0] < float(place.split()[0]) < RIGHT_BEND_M[1] for place in before)
    assert corrected_frames > 20
    assert after == []
