import argparse
from pathlib import Path

from ghostlap.commands import python_command
from ghostlap.errors import GhostlapError
from ghostlap.files import writing
from ghostlap.own_code import FILES, STARTER_FOLDER

_NAMES = (*FILES.values(), "train.py", "drive.py")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, metavar="FOLDER", help="it is made if it does not exist")


def run(arguments: argparse.Namespace) -> None:
    folder = arguments.folder
    if taken := [name for name in _NAMES if (folder / name).exists()]:
        raise GhostlapError(f"{folder} already has {', '.join(taken)}, and nothing was changed. Choose another folder.")
    for name in _NAMES:
        with writing(folder / name) as scratch:
            scratch.write_bytes((STARTER_FOLDER / name).read_bytes())
    print(f"Wrote {', '.join(_NAMES)} in {folder}. The first three are yours to edit.")
    print(f"Next: {python_command(folder / 'train.py', 'YOUR_LAPS')}")
