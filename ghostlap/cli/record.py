import argparse
from pathlib import Path

from ghostlap.cli import accept_ctrl_c
from ghostlap.cli.options import add_settings, given_options, read_settings
from ghostlap.commands import command
from ghostlap.errors import GhostlapError
from ghostlap.server.hand_drive import CRUISE_MPH
from ghostlap.server.hand_server import record_by_hand
from ghostlap.server.page_server import PageAddress
from ghostlap.sim.record import BY_HAND, DriverSettings, record_laps
from ghostlap.sim.track import TrackSettings


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, metavar="OUT", help="a new folder for the recording")
    add_settings(parser, "track", TrackSettings)
    add_settings(parser, "driver", DriverSettings)
    add_settings(parser, f"network, for --driver {BY_HAND}", PageAddress)


def run(arguments: argparse.Namespace) -> None:
    where = read_settings(arguments, TrackSettings)
    how = read_settings(arguments, DriverSettings)
    if how.driver == BY_HAND:
        if arguments.laps is not None or arguments.seed is not None:
            raise GhostlapError("--laps and --seed are for a scripted driver. Drop them, and drive as far as you like.")
        accept_ctrl_c()
        record_by_hand(arguments.folder, where, how.speed_mph or CRUISE_MPH, read_settings(arguments, PageAddress))
        return
    if given_options(arguments, PageAddress):
        raise GhostlapError(f"--host and --port are for driving in the browser. Add --driver {BY_HAND}, or drop them.")
    rows = record_laps(arguments.folder, where, how, progress=True)
    print(f"Wrote {rows:,} rows to {arguments.folder}\nNext: {command('train', arguments.folder)}")
