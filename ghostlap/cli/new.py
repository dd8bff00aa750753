import argparse
from pathlib import Path

from ghostlap.commands import command, python_command
from ghostlap.errors import GhostlapError
from ghostlap.files import writing
from ghostlap.networks.catalogue import ARCHITECTURES, DEFAULT_ARCHITECTURE
from ghostlap.own_code import FILES, STARTER_FOLDER

_NAMES = (*FILES.values(), "train.py", "drive.py")
# So that `python model.py` prints the layers of a network that was copied.
_AS_A_SCRIPT = """

if __name__ == "__main__":
    from ghostlap.cli import run_script

    run_script("model", __file__)
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, metavar="FOLDER", help="it is made if it does not exist")
    parser.add_argument("--arch", default=DEFAULT_ARCHITECTURE, metavar="NAME", help="the network to copy as model.py")


def run(arguments: argparse.Namespace) -> None:
    folder = arguments.folder
    if arguments.arch not in ARCHITECTURES:
        raise GhostlapError(f"{arguments.arch} is not a network's name. See: {command('model', '--list')}")
    if taken := [name for name in _NAMES if (folder / name).exists()]:
        raise GhostlapError(f"{folder} already has {', '.join(taken)}, and nothing was changed. Choose another folder.")
    contents = {name: (STARTER_FOLDER / name).read_bytes() for name in _NAMES}
    if isinstance(network := ARCHITECTURES[arguments.arch].source, Path):
        contents[FILES["build_model"]] = (network.read_text(encoding="utf-8") + _AS_A_SCRIPT).encode()
    for name, content in contents.items():
        with writing(folder / name) as scratch:
            scratch.write_bytes(content)
    print(f"Wrote {', '.join(_NAMES)} in {folder}. The first three are yours to edit.")
    print(f"Next: {python_command(folder / 'train.py', 'YOUR_LAPS')}")
