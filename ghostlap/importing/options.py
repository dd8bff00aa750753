"""The options for someone else's model, which `model`, `drive` and `evaluate` share."""

import argparse
import hashlib
import json
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

from ghostlap.cache import Cache
from ghostlap.errors import GhostlapError
from ghostlap.importing.steps import FORM, stated_recipe
from ghostlap.importing.their_files import import_suffixes, open_model
from ghostlap.networks.child import with_tensorflow
from ghostlap.recordings import load_recordings

# Raise this when the same options would give another import.
_IMPORT_VERSION = 4
_IMPORTS = Cache("imported", most_entries=50)


def add_foreign_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("someone else's model")
    group.add_argument(
        "--recording", metavar="REC", help="laps on which to find its preprocessing, or to check what you state"
    )
    group.add_argument("--preprocess", metavar="STEPS", help=f'state what its script did, as in "{FORM}"')
    group.add_argument(
        "--lambda",
        dest="lambdas",
        action="append",
        default=[],
        metavar="LAYER=STEPS",
        help="state what a layer of code does, where ghostlap cannot read that",
    )


def stated_lambdas(arguments: argparse.Namespace) -> dict[str, str]:
    if any("=" not in each for each in arguments.lambdas):
        raise GhostlapError('--lambda takes a layer\'s name and its steps, as in "LAYER=resize HEIGHTxWIDTH".')
    return dict(each.split("=", 1) for each in arguments.lambdas)


def ready_to_use(path: Path, arguments: argparse.Namespace, report: Callable[[str], None] | None = None) -> Path:
    """The file itself or, given those options, its import, which is kept in the cache."""
    laps, preprocess, lambdas = arguments.recording, arguments.preprocess, stated_lambdas(arguments)
    if not (laps or preprocess or lambdas):
        return path
    file = open_model(path, lambdas, stated_recipe(preprocess or "none", None).preprocessing.input_shape)
    digest = hashlib.sha256(json.dumps([_IMPORT_VERSION, path.stem, file.sha256, preprocess, lambdas]).encode())
    if laps:
        recording = load_recordings(laps)
        digest.update(recording.fingerprint.tobytes() + recording.steering.tobytes())
    # What is said goes to the error stream when the output is JSON.
    say = report or partial(print, file=sys.stderr if getattr(arguments, "json", False) else sys.stdout)
    # The cache does not check hidden files.
    name = f"{path.stem.lstrip('.') or 'model'}{import_suffixes(file)[0]}"

    def fill(folder: Path) -> None:
        lines, error = with_tensorflow(f"{__name__}:_import", path, folder / name, laps, preprocess, lambdas)
        if error:
            for line in lines:
                say(line)
            raise error

    imported = _IMPORTS.folder(digest.hexdigest()[:24], fill) / name
    info = open_model(imported).info
    assert info
    origin = info.training["imported_from"]
    for line in origin["remarks"]:
        say(line)
    say(f'Using {path} with --preprocess "{origin["preprocess"]}".')
    return imported


def _import(
    source: Path, output: Path, laps: str | None, preprocess: str | None, lambdas: dict[str, str]
) -> tuple[list[str], GhostlapError | None]:
    """A search that fails has a ranking to show as well as its error."""
    from ghostlap.importing.importer import import_model

    lines: list[str] = []
    try:
        recording = load_recordings(laps) if laps else None
        import_model(source, output, recording=recording, preprocess=preprocess, lambdas=lambdas, report=lines.append)
    except GhostlapError as error:
        return lines, error
    return lines, None
