"""Training and compiling many models in one process, for the experiments."""

import argparse
import shlex
import tempfile
from pathlib import Path

from ghostlap.cli import train as train_command
from ghostlap.cli.train_options import read_train_options
from ghostlap.pilot.compiled import CompiledModel, load_compiled
from ghostlap.recordings import load_recordings
from ghostlap.recordings.route import Route, survey
from ghostlap.sim.record import DriverSettings, record_laps
from ghostlap.sim.track import TrackSettings
from ghostlap.training.run import train


def recorded(folder: Path, track: str, laps: float, driver: str, seed: int) -> Route:
    record_laps(folder, TrackSettings(track, laps), DriverSettings(driver, seed=seed))
    return survey(load_recordings(folder))


def trained(route: Route, options: str, path: Path | None = None) -> CompiledModel:
    """The model that `python train.py LAPS OPTIONS` gives."""
    parser = argparse.ArgumentParser()
    parser.set_defaults(script=None)
    train_command.add_arguments(parser)
    arguments = parser.parse_args(["LAPS", *shlex.split(options)])
    with tempfile.TemporaryDirectory() as folder:
        path = path or Path(folder, "model.h5")
        train(route, path, report=lambda _: None, **read_train_options(arguments))
        return load_compiled(path)
