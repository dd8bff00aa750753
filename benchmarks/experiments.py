"""Training and compiling many models in one process, for the experiments."""

import argparse
import contextlib
import io
import shlex
import tempfile
from pathlib import Path

from ghostlap.cli import train as train_command
from ghostlap.networks.export import export_litert
from ghostlap.networks.inspection import inspect_model
from ghostlap.networks.quiet import native_logs_hidden
from ghostlap.pilot import CompiledModel
from ghostlap.recordings import load_recordings
from ghostlap.recordings.route import Route, survey
from ghostlap.sim.record import DriverSettings, record_laps
from ghostlap.sim.track_world import TrackSettings
from ghostlap.training.run import train


def recorded(folder: Path, track: str, laps: float, driver: str, seed: int) -> Route:
    record_laps(folder, TrackSettings(track, laps), DriverSettings(driver, seed=seed))
    return survey(load_recordings(folder))


def trained(route: Route, options: str, path: Path | None = None) -> CompiledModel:
    """The model that `python train.py LAPS OPTIONS` gives."""
    parser = argparse.ArgumentParser()
    train_command.add_arguments(parser)
    arguments = parser.parse_args(["LAPS", *shlex.split(options)])
    with tempfile.TemporaryDirectory() as folder:
        path, compiled = path or Path(folder, "model.h5"), Path(folder, "model.tflite")
        train(route, path, train_command.read_train_settings(arguments), parent=arguments.parent)
        file = inspect_model(path)
        with native_logs_hidden(), contextlib.redirect_stdout(io.StringIO()):
            export_litert(file, compiled)
        return CompiledModel(file, compiled.read_bytes())
