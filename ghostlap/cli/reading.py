"""The recordings argument, and the account of what was read."""

import argparse
import sys

from ghostlap.recordings import Recording, load_recordings


def add_recordings(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("recordings", nargs="+", metavar="REC", help="a folder or a zip of recorded laps, or a log")


def read_recordings(arguments: argparse.Namespace, paths: list[str] | None = None) -> Recording:
    """Load them and say what was left out. With --json the account goes to the error stream."""
    recording = load_recordings(paths or arguments.recordings, warn=False)
    print(recording.account(), file=sys.stderr if getattr(arguments, "json", False) else sys.stdout)
    return recording
