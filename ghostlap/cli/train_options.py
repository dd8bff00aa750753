"""The options that say what is trained and how, which train, augment, balance and compare share."""

import argparse
import sys
from collections.abc import Collection
from pathlib import Path
from typing import Any

from ghostlap.cli.options import add_settings, given_options
from ghostlap.commands import python_command
from ghostlap.errors import GhostlapError
from ghostlap.networks.catalogue import DEFAULT_ARCHITECTURE
from ghostlap.own_code import FILES, STARTER_FOLDER
from ghostlap.training import settings
from ghostlap.training.planning import Request, make_request

_GROUPS = {
    "training": settings.FitSettings,
    "pictures": settings.PictureSettings,
    "passed to balance.py, which holds their defaults": settings.BalanceSettings,
    "passed to augment.py, which holds their defaults": settings.AugmentSettings,
    "the viewpoints recipe": settings.ViewpointSettings,
    "the classic recipe": settings.ClassicSettings,
}


def add_train_options(
    parser: argparse.ArgumentParser, shown: Collection[str], own: Collection[argparse.Action] = ()
) -> None:
    """`--help` lists those that are `shown`, and `--help-all` every one, with the command's `own`."""
    actions = [
        *own,
        parser.add_argument("--from", dest="parent", type=Path, metavar="MODEL", help="retrain this model file"),
        parser.add_argument("--weights", type=Path, metavar="FOLDER", help="read ImageNet weights here, not online"),
        *(action for title, group in _GROUPS.items() for action in add_settings(parser, title, group)),
    ]
    hidden = {action: action.help for action in actions if action.dest not in shown}
    for action in hidden:
        action.help = argparse.SUPPRESS

    class HelpAll(argparse.Action):
        def __call__(self, *_: Any, **__: Any) -> None:
            for action, text in hidden.items():
                action.help = text
            parser.print_help()
            parser.exit()

    parser.add_argument("--help-all", action=HelpAll, nargs=0, help="show every option of training, and exit")


def own_file(arguments: argparse.Namespace, name: str) -> Path | None:
    """The file beside the script that was started. `ghostlap COMMAND` has none, and uses ghostlap's own."""
    if arguments.script is None:
        return None
    # A copy under another name, such as my_augment.py, stands for the file that it was copied from.
    return Path(arguments.script) if arguments.command == name else Path(arguments.script).with_name(f"{name}.py")


def report_unused_files(*functions: str) -> None:
    """`ghostlap COMMAND` runs no file of the working folder, so a person who has edited one must be told."""
    for function in functions:
        file = Path(FILES[function])
        code = file.read_bytes() if file.is_file() else b""
        if f"def {function}(".encode() in code and code != (STARTER_FOLDER / file).read_bytes():
            print(
                f"Your {file} is not used, because this command trains with ghostlap's own. "
                f"To use yours, train with: {python_command(Path('train.py'), 'LAPS')}",
                file=sys.stderr,
            )


def read_request(arguments: argparse.Namespace, weights: Path | None = None, must_resume: bool = False) -> Request:
    given = given_options(arguments, settings.TrainSettings)
    model = arguments.parent
    if model and model.suffix == ".py":
        raise GhostlapError(f"--from takes a trained model file. To train the network in {model}, use --arch.")
    if not model and given.get("arch", DEFAULT_ARCHITECTURE) == DEFAULT_ARCHITECTURE:
        model = own_file(arguments, "model")
    augment, balance = own_file(arguments, "augment"), own_file(arguments, "balance")
    return make_request(model, augment, balance, weights=weights, must_resume=must_resume, **given)
