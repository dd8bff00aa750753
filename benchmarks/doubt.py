"""Whether a model's doubt warns of road exits on a reference track, beside two plain signs that need no doubt head.

Each kind of perturbation grows from nothing to full strength over one drive. An exit is flagged if the alarm was on at
some time from four seconds to one second before it. Each plain sign gets the lowest threshold at which it gives no
alarm in the clean laps, which favours it.
"""

import argparse
import importlib
import time
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np

from ghostlap import Pilot, load_model
from ghostlap.arrays import Floats, Image
from ghostlap.foreign.their_files import open_model
from ghostlap.geometry.signals import spans
from ghostlap.networks.model_file import load_network, save_model
from ghostlap.pilot.pilot import ALARMING_DOUBT, DOUBT_TIME_CONSTANT_S
from ghostlap.sim.perturbations import KINDS

_FRAME_S = 0.1
_FULL_STRENGTH_AFTER_S = 70
_PERTURBED_LAPS = {"lake": 1.0, "jungle": 0.4}
_OTHER_QUALITY = {"lake": "fantastic", "jungle": "fastest"}


class Drive(NamedTuple):
    signs: dict[str, Floats]
    exits_s: list[float]


def drive(model: Path, track: str, kind: str | None = None, **options: Any) -> Drive:
    pilot, steps = Pilot(model), list[tuple[float, float]]()

    def step(frame: Image, speed_mph: float, time_s: float) -> tuple[float, float]:
        if kind:
            frame = KINDS[kind](frame, min(1.0, time_s / _FULL_STRENGTH_AFTER_S), len(steps))
        command = pilot.step(frame, speed_mph, time_s)
        steps.append((pilot.doubt or 0.0, command.steering))
        return command

    lap = importlib.import_module("reference_tracks").drive_lap(track, step, **options)
    doubt, steering = np.array(steps).T
    plain = {"size of the steering": np.abs(steering), "change of the steering": np.abs(np.diff(steering, prepend=0))}
    fading = np.exp(-np.arange(120) * _FRAME_S / DOUBT_TIME_CONSTANT_S)
    signs = {name: np.convolve(values, fading)[: len(values)] for name, values in plain.items()}
    return Drive({"doubt": doubt} | signs, [stop["time_s"] for stop in lap["intervention_places"]])


def latency_ratio(model: Path) -> float:
    """With the doubt head over without it, frame by frame in turn."""
    file, frame = open_model(model), np.full((160, 320, 3), 90, np.uint8)
    assert file.info
    with TemporaryDirectory() as folder:
        save_model(load_network(file), bare := Path(folder, "bare.h5"), replace(file.info, doubt_head=None))
        pilots, times_s = (Pilot(load_model(model)), Pilot(load_model(bare))), []
    for number in range(4000):
        started_s = time.perf_counter()
        pilots[number % 2].step(frame, 20, number * _FRAME_S)
        times_s.append(time.perf_counter() - started_s)
    return float(np.median(times_s[::2]) / np.median(times_s[1::2]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("track", choices=("lake", "jungle"))
    parser.add_argument("model", type=Path)
    track, model = vars(parser.parse_args()).values()
    clean = [drive(model, track, **each) for each in ({}, {"reverse": True}, {"quality": _OTHER_QUALITY[track]})]
    clean = [each for each in clean if not each.exits_s]
    perturbed = {kind: drive(model, track, kind, laps=_PERTURBED_LAPS[track]) for kind in KINDS}
    for sign in clean[0].signs:
        limit = ALARMING_DOUBT if sign == "doubt" else max(each.signs[sign].max() for each in clean)
        alarms = {kind: each.signs[sign] > limit for kind, each in perturbed.items()}
        flagged = {
            kind: [
                alarms[kind][max(0, round(at_s / _FRAME_S) - 40) : round(at_s / _FRAME_S) - 9].any() for at_s in exits_s
            ]
            for kind, (_, exits_s) in perturbed.items()
        }
        false_alarms = sum(len(spans(each.signs[sign] > limit)) for each in clean)
        print(
            f"{sign}: flagged {sum(map(sum, flagged.values()))} of {sum(map(len, flagged.values()))} exits "
            f"({', '.join(f'{kind} {sum(hits)}/{len(hits)}' for kind, hits in flagged.items())}); "
            f"{false_alarms} false alarms in {len(clean)} clean laps; "
            f"on for {np.concatenate(list(alarms.values())).mean():.0%} of the perturbed frames"
        )
    print(f"latency with the doubt head: {latency_ratio(model):.2f} times that without")


if __name__ == "__main__":
    main()
