import argparse
from pathlib import Path

from ghostlap.cli.options import add_settings, read_settings
from ghostlap.commands import command
from ghostlap.sim.record import DriverSettings, record_laps
from ghostlap.sim.track_world import TrackSettings


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, metavar="OUT", help="a new folder for the recording")
    add_settings(parser, "track", TrackSettings)
    add_settings(parser, "driver", DriverSettings)


def run(arguments: argparse.Namespace) -> None:
    where, how = read_settings(arguments, TrackSettings), read_settings(arguments, DriverSettings)
    rows = record_laps(arguments.folder, where, how, progress=True)
    print(f"Wrote {rows:,} rows to {arguments.folder}\nNext: {command('train', arguments.folder)}")
