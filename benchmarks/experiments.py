"""Training and compiling many models in one process, for the experiments."""

import argparse
import shlex
import tempfile
from pathlib import Path

from ghostlap.api.training import train_as_requested
from ghostlap.cli import train as train_command
from ghostlap.cli.train_options import read_request
from ghostlap.pilot import Model, load_model
from ghostlap.road.survey import Survey


def trained(survey: Survey, options: str, path: Path | None = None) -> Model:
    """The model that `python train.py LAPS OPTIONS` gives."""
    parser = argparse.ArgumentParser()
    parser.set_defaults(script=None)
    train_command.add_arguments(parser)
    arguments = parser.parse_args(["LAPS", *shlex.split(options)])
    with tempfile.TemporaryDirectory() as folder:
        path = path or Path(folder, "model.h5")
        train_as_requested(read_request(arguments), survey, path, report=lambda _: None)
        return load_model(path)
