"""Compare the lap timer and the check for leaving the road with the truth, on the reference tracks.

That renderer is not part of this project. Put its folder on PYTHONPATH, and install its requirements.
"""

import argparse
import importlib
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from ghostlap.geometry.car import MPS_PER_MPH
from ghostlap.pilot import Pilot, PilotSettings
from ghostlap.recordings.images import decode_frame
from ghostlap.reports.driving import DriveTotals
from ghostlap.server.lap_timer import LapTimer
from ghostlap.server.monitoring import RoadWatch
from ghostlap.server.telemetry import Telemetry

_SPEEDS_MPH = (30, 22, 26)
# A sighting belongs to an exit if it comes this near to it.
_SAME_EXIT_S = 1.5


class Swerver:
    """A person who takes over now and then, and holds the wheel until the car is off the road."""

    def __init__(self, every_s: float, seed: int) -> None:
        self._every_s = every_s
        self._rng = np.random.default_rng(seed)
        self._next_s = every_s
        self._steering: float | None = None

    def steering(self, time_s: float, was_put_back: bool) -> float | None:
        if was_put_back:
            self._steering = None
            self._next_s = time_s + self._every_s
        elif self._steering is None and time_s > self._next_s:
            self._steering = self._rng.choice([-1, 1]) * self._rng.uniform(0.1, 0.8)
        return self._steering


def measure(drive_on_jpegs: Callable[..., Any], arguments: argparse.Namespace) -> None:
    pilot, swerver = Pilot(arguments.model), Swerver(arguments.swerve_every, arguments.seed)
    timer, watch = LapTimer(DriveTotals(), print), RoadWatch()
    rows: list[tuple[float, float, float, float]] = []
    sightings_s = []

    def step(jpeg: bytes, lap: Any) -> tuple[float, float]:
        frame, speed_mph, laps = decode_frame(jpeg), lap.car.speed / MPS_PER_MPH, lap.progress / lap.road.rows
        pilot.settings = PilotSettings(_SPEEDS_MPH[int(laps) % len(_SPEEDS_MPH)])
        was_put_back = bool(rows) and abs(lap.offset - rows[-1][2]) > 1.5
        command = pilot.step(frame, speed_mph, lap.time_s, swerver.steering(lap.time_s, was_put_back))
        began_s = time.thread_time()
        timer.observe(Telemetry(0, 0, speed_mph, jpeg), frame, command.steering, lap.time_s)
        if watch.has_just_left(frame, speed_mph, lap.time_s):
            sightings_s.append(lap.time_s)
        rows.append((lap.time_s, laps, lap.offset, time.thread_time() - began_s))
        return command

    options = {"quality": arguments.quality, "reverse": arguments.reverse, "delay": 0.06, "camera": "v2"}
    result = drive_on_jpegs(arguments.track, step, laps=arguments.laps + 0.1, **options)
    times_s, laps, _, costs_s = np.array(rows).T
    crossings_s = np.interp(np.arange(1, arguments.laps + 1), np.maximum.accumulate(laps), times_s)
    print("True laps: ", np.diff(crossings_s, prepend=0).round(1))
    print("Timed laps:", np.round(timer.times.latest_s, 1))
    exits_s = [each["time_s"] for each in result["intervention_places"] if each["why"] != "standing"]
    is_near = np.abs(np.subtract.outer(exits_s, sightings_s)) < _SAME_EXIT_S
    print(f"Exits seen: {is_near.any(axis=1).sum()} of {len(exits_s)}. Others: {(~is_near.any(axis=0)).sum()}.")
    print(f"Work after an answer: {1000 * costs_s.mean():.2f} ms on average, {1000 * costs_s.max():.1f} at most.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("track", choices=("lake", "jungle"))
    parser.add_argument("model")
    parser.add_argument("--quality", choices=("fastest", "fantastic"))
    parser.add_argument("--laps", type=int, default=2, help="each has another top speed")
    parser.add_argument("--reverse", action="store_true")
    parser.add_argument("--swerve-every", type=float, default=np.inf, metavar="SECONDS", help="steer off the road")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    try:
        drive_on_jpegs = importlib.import_module("reference_tracks.lap").drive_on_jpegs
    except ImportError as error:
        sys.exit(f"Skipped: the reference tracks are not installed ({error}).")
    measure(drive_on_jpegs, arguments)


if __name__ == "__main__":
    main()
