import argparse
import signal
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from pathlib import Path

from ghostlap.cli import EXIT_INTERRUPTED
from ghostlap.cli.demo import shipped_model, simulator_for
from ghostlap.cli.options import add_settings, given_options, read_settings
from ghostlap.errors import GhostlapError
from ghostlap.importing.options import add_foreign_options, ready_to_use
from ghostlap.pilot import PilotSettings, load_compiled, require_steering
from ghostlap.pilot.throttle import require_acceleration
from ghostlap.server.drive_server import Address, DriveServer
from ghostlap.server.reloading import following, version_of
from ghostlap.server.session import DEFAULT_CORRECTIONS, Session
from ghostlap.sim.track import load_track
from ghostlap.sim.track_world import TrackSettings


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", type=Path, nargs="?", metavar="MODEL", help="a model file, such as model.h5")
    parser.add_argument(
        "image_folder", type=Path, nargs="?", metavar="IMAGE_FOLDER", help="save the run's frames and log here"
    )
    parser.add_argument(
        "--demo", action="store_true", help="drive the built-in simulator, with a shipped model unless one is named"
    )
    parser.add_argument(
        "--corrections",
        type=Path,
        default=DEFAULT_CORRECTIONS,
        metavar="FOLDER",
        help="where frames that you steer from the cockpit are saved (default: %(default)s)",
    )
    parser.add_argument(
        "--throttle-model", type=Path, metavar="FILE", help="an accel-* model that works the pedals, under --speed"
    )
    add_settings(parser, "driving", PilotSettings)
    add_foreign_options(parser)
    add_settings(parser, "network", Address)
    add_settings(parser, "demo", TrackSettings)


def run(arguments: argparse.Namespace) -> int:
    if not arguments.demo and (arguments.model is None or given_options(arguments, TrackSettings)):
        raise GhostlapError("Name a model for the real simulator, such as models/lake.h5, or add --demo.")
    # Selecting text in a Windows console blocks printing, which must not block the car.
    with ThreadPoolExecutor(1) as console:

        def report(line: str) -> None:
            console.submit(print, line)

        return _drive(arguments, report)


def _drive(arguments: argparse.Namespace, report: Callable[[str], None]) -> int:
    settings, address = read_settings(arguments, PilotSettings), read_settings(arguments, Address)
    demo = read_settings(arguments, TrackSettings) if arguments.demo else None
    if demo and address.host not in (Address.host, "localhost", "0.0.0.0"):
        raise GhostlapError("The built-in simulator connects to 127.0.0.1. Use --host 0.0.0.0 to watch from elsewhere.")
    if demo:
        load_track(demo.track)
    path = ready_to_use(shipped_model(demo) if demo and not arguments.model else arguments.model, arguments)
    loaded = version_of(path)
    pedals = arguments.throttle_model and load_compiled(arguments.throttle_model, report, require_acceleration)
    model = load_compiled(path, report, require_steering)
    session = Session(model, settings, report, arguments.image_folder, arguments.corrections, pedals)
    server = DriveServer(session, address, expects_person=not demo)
    interrupted = threading.Event()

    def interrupt(*_: object) -> None:
        interrupted.set()
        server.stop()

    for stop_signal in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop_signal, interrupt)
    with following(path, loaded, session), simulator_for(server, demo, report) if demo else nullcontext() as simulator:
        server.run()
    session.close()
    _report_run(session, path, report)
    if simulator and simulator.returncode:
        return EXIT_INTERRUPTED if interrupted.is_set() else 1
    return 0


def _report_run(session: Session, model: Path, report: Callable[[str], None]) -> None:
    stats = session.stats
    report(
        f"Stopped after {stats.frames:,} frames" + (f", {stats.bad_frames:,} of them bad." if stats.bad_frames else ".")
    )
    for label, value in stats.summary().items():
        report(f"  {label:11}{value}")
    for saver in (session.recorder, session.corrections):
        if saver and (saver.saved_frames or saver.lost_frames):
            lost = f"; {saver.lost_frames:,} could not be saved" if saver.lost_frames else ""
            report(f"Saved {saver.saved_frames:,} frames to {saver.folder}{lost}.")
    if session.corrections.saved_frames:
        report(f"To learn from them: python train.py YOUR_LAPS {session.corrections.folder} --from {model}")
