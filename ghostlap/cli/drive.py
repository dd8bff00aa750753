import argparse
import signal
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from pathlib import Path

from ghostlap.cli.demo import shipped_model, simulator_for
from ghostlap.cli.options import add_settings, given_options, read_settings
from ghostlap.errors import GhostlapError
from ghostlap.pilot import PilotSettings, load_compiled
from ghostlap.server.drive_server import Address, DriveServer
from ghostlap.server.recorder import RunRecorder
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
    add_settings(parser, "driving", PilotSettings)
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
    if demo:
        load_track(demo.track)
    model = load_compiled(shipped_model(demo) if demo and not arguments.model else arguments.model, report)
    recorder = arguments.image_folder and RunRecorder(arguments.image_folder, report)
    server = DriveServer(address, report, expects_person=not demo)
    for stop_signal in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop_signal, lambda *_: server.stop())
    with simulator_for(server, demo, report) if demo else nullcontext() as simulator:
        server.run(model, settings, recorder)
    stats = server.stats
    details = f", {stats.bad_frames:,} of them bad; {stats.latency_text()}" if stats.frames else ""
    report(f"Stopped after {stats.frames:,} frames{details}.")
    if recorder:
        recorder.close()
        lost = f"; {recorder.lost_frames:,} could not be saved" if recorder.lost_frames else ""
        report(f"Saved {recorder.saved_frames:,} frames to {recorder.folder}{lost}.")
    return 1 if simulator and simulator.returncode else 0
