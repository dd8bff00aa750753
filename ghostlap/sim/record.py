"""Recording a built-in track, in the simulator's own format."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from tqdm import tqdm

from ghostlap.errors import GhostlapError
from ghostlap.files import cannot_write
from ghostlap.geometry.camera import TRAINING_PITCH_DEG, Camera
from ghostlap.recordings.images import encode_frame
from ghostlap.recordings.writer import append_row, claim
from ghostlap.settings import Settings, setting
from ghostlap.sim.driver import WANDER_M, ScriptedDriver
from ghostlap.sim.renderer import renderer_for
from ghostlap.sim.track import TrackSettings, load_track
from ghostlap.sim.track_world import FRAMES_PER_S
from ghostlap.sim.vehicle import Vehicle

MOST_LAPS = 50
BY_HAND = "me"
_DECISIONS_PER_FRAME = 3


@dataclass(frozen=True)
class DriverSettings(Settings):
    driver: str = setting(
        "smooth", f"a scripted style, or {BY_HAND} to drive in the browser", choices=(*WANDER_M, BY_HAND)
    )
    speed_mph: float | None = setting(
        None, "speed on the straight (default: 30, 24 on hills, or a cruise of 20)", (5, 30), flag="--speed"
    )
    seed: int = setting(0, "another seed wanders differently", (0, 2**32 - 1))


def record_laps(folder: Path, where: TrackSettings, how: DriverSettings, progress: bool = False) -> int:
    """Returns the number of rows."""
    track = load_track(where.track)
    if where.laps > MOST_LAPS:
        raise GhostlapError(f"--laps is {where.laps:g}, and a lap takes 50 MB. Record at most {MOST_LAPS}.")
    renderer = renderer_for(track, where.light, TRAINING_PITCH_DEG)
    driver = ScriptedDriver(how.driver, how.speed_mph or track.theme.pace_mph, np.random.default_rng(how.seed))
    car = Vehicle(track)
    rows = 0
    started_ms = int(time.time() * 1000)
    step_s = 1 / FRAMES_PER_S / _DECISIONS_PER_FRAME
    length_m = where.laps * track.length_m
    with (
        _claiming(folder),
        tqdm(total=round(length_m), unit=" m", leave=False, disable=None if progress else True) as bar,
    ):
        while car.along_m < length_m:
            jpegs = [encode_frame(renderer.draw(car, camera)) for camera in Camera]
            speed_mph = car.speed_mph
            commands = []
            for _ in range(_DECISIONS_PER_FRAME):
                commands.append(driver.command(car, step_s))
                car.advance(commands[-1], step_s)
            steering, throttle = commands[0]
            append_row(folder, started_ms + rows * 1000 // FRAMES_PER_S, jpegs, steering, throttle, speed_mph)
            rows += 1
            bar.update(min(round(car.along_m), bar.total) - bar.n)
    return rows


@contextmanager
def _claiming(folder: Path) -> Iterator[None]:
    log = claim(folder)
    try:
        yield
    except OSError as error:
        raise cannot_write(folder, error) from error
    finally:
        with suppress(OSError):
            if not log.stat().st_size:
                log.unlink()
