"""The options for someone else's model, which `model`, `drive` and `evaluate` share."""

import argparse
import atexit
import hashlib
import json
import shutil
import sys
import tempfile
from pathlib import Path

from ghostlap.errors import GhostlapError
from ghostlap.files import cache_folder, check_output
from ghostlap.foreign.steps import FORM, stated_recipe
from ghostlap.foreign.their_files import import_suffixes, open_model
from ghostlap.networks.child import with_tensorflow
from ghostlap.recordings import load_recordings

# Raise this when the same options would give another import.
_IMPORT_VERSION = 3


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


def ready_to_use(path: Path, arguments: argparse.Namespace) -> Path:
    """The file itself or, given those options, its import, which is kept in the cache."""
    laps, preprocess, lambdas = arguments.recording, arguments.preprocess, stated_lambdas(arguments)
    if not (laps or preprocess or lambdas):
        return path
    file = open_model(path, lambdas, stated_recipe(preprocess or "none", None).preprocessing.input_shape)
    digest = hashlib.sha256(json.dumps([_IMPORT_VERSION, file.sha256, preprocess, lambdas]).encode())
    if laps:
        recording = load_recordings(laps)
        digest.update(recording.fingerprint.tobytes() + recording.steering.tobytes())
    imported = cache_folder() / "imported" / digest.hexdigest()[:24] / f"{path.stem}{import_suffixes(file)[0]}"
    # What is said goes to the error stream when the output is JSON.
    stream = sys.stderr if getattr(arguments, "json", False) else sys.stdout
    try:
        info = open_model(imported).info
    except (GhostlapError, OSError):
        imported = _writable(imported)
        lines, error = with_tensorflow(f"{__name__}:_import", path, imported, laps, preprocess, lambdas)
        if error:
            stream.writelines(f"{line}\n" for line in lines)
            raise error from None
        info = open_model(imported).info
    assert info
    origin = info.training["imported_from"]
    stream.writelines(f"{line}\n" for line in origin["remarks"])
    print(f'Using {path} with --preprocess "{origin["preprocess"]}".', file=stream)
    return imported


def _writable(entry: Path) -> Path:
    """A cache that cannot be written costs only time."""
    try:
        check_output(entry, entry.suffix)
        entry.unlink(missing_ok=True)
        return entry
    except (GhostlapError, OSError):
        atexit.register(shutil.rmtree, folder := tempfile.mkdtemp(), ignore_errors=True)
        return Path(folder, entry.name)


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
