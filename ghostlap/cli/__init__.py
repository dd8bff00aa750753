"""Arguments and printing. Each command is a module with `add_arguments` and `run`."""

# With this, a Python that is too old gets as far as the message that says so.
from __future__ import annotations

import argparse
import gc
import importlib
import io
import logging
import os
import signal
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.metadata import version
from typing import NoReturn

from ghostlap.errors import BrokenInstall, GhostlapError, explaining_broken_install
from ghostlap.starting import collector_paused

COMMANDS = {
    "new": "Start a project folder with model.py, augment.py and balance.py.",
    "train": "Train a steering model on recorded laps.",
    "drive": "Drive the simulator's car with a model.",
    "evaluate": "Find out whether a model will drive, by replaying laps or on a built-in track.",
    "compare": "Train or take several models, and set their errors, driving and costs side by side.",
    "grade": "Drive a whole class's models under the same conditions, and rank them.",
    "video": "Make an H.264 film of a run or a recording.",
    "record": "Record laps of a built-in track, driven by you in the browser or by a script.",
    "review": "Play a recording in the browser, and cut its mistakes.",
    "sim": "Connect the built-in simulator to a server on this machine.",
    "balance": "Draw the steering histogram after each stage of balancing.",
    "augment": "Draw a contact sheet of training samples with their labels.",
    "model": "List the networks, or summarise, import or export a model file.",
}
EXIT_INTERRUPTED = 130
PYTHON_VERSIONS = [(3, 11), (3, 12), (3, 13), (3, 14)]


def main() -> NoReturn:
    parser = argparse.ArgumentParser(
        prog="ghostlap",
        description="Behavioural cloning for the Udacity self-driving-car simulator.",
        epilog="commands:\n" + "\n".join(f"  {name:10}{summary}" for name, summary in COMMANDS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="store_true", help="print the version")
    parser.add_argument("command", choices=COMMANDS, nargs="?", metavar="COMMAND", help="see COMMAND --help")
    chosen = parser.parse_args(sys.argv[1:2])
    if chosen.command is None:
        print(f"ghostlap {version('ghostlap')}" if chosen.version else parser.format_help())
        sys.exit(0)
    _run_and_exit(chosen.command, sys.argv[2:], f"ghostlap {chosen.command}")


def run_script(command: str, script: str | None = None) -> NoReturn:
    """With the path of the script that calls it, the command uses the model.py, augment.py and balance.py beside it."""
    _run_and_exit(command, sys.argv[1:], f"python {command}.py", script)


def _run_and_exit(command: str, arguments: Sequence[str], program: str, script: str | None = None) -> NoReturn:
    # `kill` and job schedulers then act as Ctrl-C does: work is saved, and scratch files are removed.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    code = run_command(command, arguments, program, script)
    # Or Python would spend half a second on freeing TensorFlow's objects one by one.
    gc.freeze()
    sys.exit(code)


def accept_ctrl_c() -> None:
    """For a server. A shell starts a background job with Ctrl-C ignored, but a script that sends one means it."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


def limit_library_threads() -> None:
    """Call before NumPy is imported. Frames are too small to gain from its threads, which spin on cores we need."""
    for variable in ("OPENCV_FOR_THREADS_NUM", "OPENBLAS_NUM_THREADS"):
        os.environ.setdefault(variable, "1")


def run_command(command: str, arguments: Sequence[str], program: str | None = None, script: str | None = None) -> int:
    """Run a command and return its exit code."""
    limit_library_threads()
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A Windows console or pipe may lack a character that a file's name holds.
        sys.stdout.reconfigure(errors="replace", line_buffering=True)
    try:
        _require_supported_python()
        with explaining_broken_install(), _notices_printed():
            with collector_paused():
                module = importlib.import_module(f"ghostlap.cli.{command}")
            parser = argparse.ArgumentParser(prog=program, description=COMMANDS[command])
            parser.set_defaults(command=command, script=script)
            module.add_arguments(parser)
            return int(module.run(parser.parse_intermixed_args(arguments)) or 0)
    except GhostlapError as error:
        message = str(error)
    except BrokenPipeError:
        # The reader, such as `head`, has had enough. Python would complain again as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except OSError as error:
        message = f"{error.filename or 'A file'}: {error.strerror}. Check the path and its permissions."
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        return EXIT_INTERRUPTED
    print(f"Error: {message}", file=sys.stderr)
    return 1


def _require_supported_python() -> None:
    if sys.version_info[:2] not in PYTHON_VERSIONS:
        in_use, oldest, newest = (
            f"{it[0]}.{it[1]}" for it in (sys.version_info, PYTHON_VERSIONS[0], PYTHON_VERSIONS[-1])
        )
        raise BrokenInstall(
            f"This is Python {in_use}, and ghostlap needs {oldest} to {newest}. "
            "Put `uv run` before your command, and uv will fetch a Python that works."
        )


@contextmanager
def _notices_printed() -> Iterator[None]:
    """TensorFlow sets up the root logger, which would put "WARNING:ghostlap.files:" before each line."""
    logger = logging.getLogger("ghostlap")
    handler = logging.StreamHandler()
    logger.addHandler(handler)
    logger.propagate = False
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.propagate = True
