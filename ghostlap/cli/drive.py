import argparse
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from ghostlap.cli.options import add_settings, read_settings
from ghostlap.pilot import PilotSettings, load_compiled
from ghostlap.server.drive_server import Address, DriveServer
from ghostlap.server.recorder import RunRecorder


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", type=Path, metavar="MODEL", help="a model file, such as model.h5")
    parser.add_argument(
        "image_folder",
        type=Path,
        nargs="?",
        metavar="IMAGE_FOLDER",
        help="save the run's frames and log here",
    )
    add_settings(parser, "driving", PilotSettings)
    add_settings(parser, "network", Address)


def run(arguments: argparse.Namespace) -> None:
    settings, address = read_settings(arguments, PilotSettings), read_settings(arguments, Address)
    # Selecting text in a Windows console blocks printing, which must not block the car.
    with ThreadPoolExecutor(1) as console:

        def report(line: str) -> None:
            console.submit(print, line)

        recorder = arguments.image_folder and RunRecorder(arguments.image_folder, report)
        model = load_compiled(arguments.model, report)
        server = DriveServer(address, report)
        for stop_signal in (signal.SIGINT, signal.SIGTERM):
            signal.signal(stop_signal, lambda *_: server.stop())
        server.run(model, settings, recorder)
        stats = server.stats
        details = f", {stats.bad_frames:,} of them bad; {stats.latency_text()}" if stats.frames else ""
        report(f"Stopped after {stats.frames:,} frames{details}.")
        if recorder:
            recorder.close()
            lost = f"; {recorder.lost_frames:,} could not be saved" if recorder.lost_frames else ""
            report(f"Saved {recorder.saved_frames:,} frames to {recorder.folder}{lost}.")
