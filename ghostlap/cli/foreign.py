"""The options for someone else's model, which `model`, `drive` and `evaluate` share."""

import argparse
import hashlib
import json
import subprocess
import sys
from pathlib import Path

from ghostlap.commands import child_command, child_environment
from ghostlap.errors import GhostlapError
from ghostlap.files import cache_folder
from ghostlap.geometry.camera import FRAME_SHAPE
from ghostlap.networks.foreign.steps import EXAMPLE, in_words, stated_preprocessing
from ghostlap.networks.inspection import inspect_model
from ghostlap.recordings import load_recordings


def add_foreign_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("someone else's model")
    either = group.add_mutually_exclusive_group()
    either.add_argument("--recording", metavar="REC", help="find its preprocessing by trying recipes on these laps")
    either.add_argument("--preprocess", metavar="STEPS", help=f'state its preprocessing, as in "{EXAMPLE}"')
    group.add_argument(
        "--lambda",
        dest="lambdas",
        action="append",
        default=[],
        metavar="LAYER=STEPS",
        help='state what a layer of code does, as in "lambda_1=resize 66x200"',
    )


def stated_lambdas(arguments: argparse.Namespace) -> dict[str, str]:
    if any("=" not in each for each in arguments.lambdas):
        raise GhostlapError('--lambda takes a layer\'s name and its steps, as in "lambda_1=x/255 - 0.5".')
    return dict(each.split("=", 1) for each in arguments.lambdas)


def ready_to_use(path: Path, arguments: argparse.Namespace) -> Path:
    """The file itself or, given those options, its import, which is kept in the cache."""
    given = {"--recording": arguments.recording, "--preprocess": arguments.preprocess}
    options = [f"{name}={value}" for name, value in given.items() if value is not None]
    options += [f"--lambda={each}" for each in arguments.lambdas]
    if not options:
        return path
    shape = stated_preprocessing(arguments.preprocess, None).input_shape if arguments.preprocess else FRAME_SHAPE
    digest = hashlib.sha256(
        json.dumps([inspect_model(path, stated_lambdas(arguments), shape).sha256, options]).encode()
    )
    if arguments.recording:
        recording = load_recordings(arguments.recording)
        digest.update(recording.fingerprint.tobytes() + recording.steering.tobytes())
    imported = cache_folder() / "imported" / digest.hexdigest()[:24] / f"{path.stem}.h5"
    # The account goes to the error stream when the output is JSON.
    account = sys.stderr if getattr(arguments, "json", False) else sys.stdout
    if not imported.exists():
        # A child, so that TensorFlow's memory is given back before driving.
        command = child_command("ghostlap", "model", path.absolute(), "--import", "-o", imported, *options)
        child = subprocess.run(command, env=child_environment(), capture_output=True, text=True, errors="replace")
        if child.returncode:
            print(child.stdout, end="", file=account)
            last_words = (child.stderr.strip().splitlines() or [f"Importing {path} failed. Try model.py --import."])[-1]
            raise GhostlapError(last_words.removeprefix("Error: "))
        imported.with_suffix(".txt").write_text(child.stdout.partition("Wrote ")[0], encoding="utf-8")
    if imported.with_suffix(".txt").exists():
        print(imported.with_suffix(".txt").read_text(encoding="utf-8"), end="", file=account)
    if info := inspect_model(imported).info:
        print(f'Using {path} with --preprocess "{in_words(info.preprocessing)}".', file=account)
    return imported
