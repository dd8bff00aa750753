import argparse
from pathlib import Path

from ghostlap.cli import EXIT_INTERRUPTED, accept_ctrl_c
from ghostlap.cli.import_options import add_import_options, read_import_options
from ghostlap.cli.options import add_settings, given_options
from ghostlap.pilot import PilotSettings
from ghostlap.sim.track import TrackSettings
from ghostlap.starting import hidden

# Socket.IO loads it for its client, which this command never uses.
with hidden("requests"):
    from ghostlap.server.drive_server import Address
    from ghostlap.server.serving import serve
    from ghostlap.server.session import DEFAULT_CORRECTIONS, DEMO_CORRECTIONS


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "model", type=Path, nargs="?", metavar="MODEL", help="a model file, such as model.h5, or a project's folder"
    )
    parser.add_argument(
        "image_folder", type=Path, nargs="?", metavar="IMAGE_FOLDER", help="save the run's frames and log here"
    )
    parser.add_argument(
        "--demo", action="store_true", help="drive the built-in simulator, with a shipped model unless one is named"
    )
    parser.add_argument(
        "--corrections",
        type=Path,
        metavar="FOLDER",
        help=f"where frames that you steer are saved (default: {DEFAULT_CORRECTIONS}, or {DEMO_CORRECTIONS})",
    )
    parser.add_argument(
        "--throttle-model", type=Path, metavar="FILE", help="an accel-* model that works the pedals, under --speed"
    )
    add_settings(parser, "driving", PilotSettings)
    add_import_options(parser)
    add_settings(parser, "network", Address)
    add_settings(parser, "demo", TrackSettings)


def run(arguments: argparse.Namespace) -> int:
    accept_ctrl_c()
    importing = read_import_options(arguments)
    drive = serve(
        arguments.model,
        arguments.image_folder,
        demo=arguments.demo,
        corrections=arguments.corrections,
        throttle_model=arguments.throttle_model,
        recording=importing.recording,
        preprocess=importing.preprocess,
        lambdas=importing.lambdas,
        **given_options(arguments, PilotSettings),
        **given_options(arguments, Address),
        **given_options(arguments, TrackSettings),
    )
    # Only a demo can fail. With the real simulator, Ctrl-C is the usual way to end.
    if drive.demo_passed is False:
        return EXIT_INTERRUPTED if drive.interrupted else 1
    return 0
