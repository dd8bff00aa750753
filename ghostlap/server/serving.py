"""A whole drive: load the model, serve it until an interrupt, and say how it went."""

import argparse
import os
import subprocess
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple

from ghostlap.commands import child_command, child_environment
from ghostlap.errors import GhostlapError
from ghostlap.files import shipped_models_folder
from ghostlap.importing.options import ready_to_use
from ghostlap.importing.saved_model import GRAPH_FILE
from ghostlap.importing.their_files import read_model
from ghostlap.pilot import AnyModel, PilotSettings, load_model, require_steering
from ghostlap.pilot.throttle import require_acceleration
from ghostlap.server.advice import ending_of
from ghostlap.server.drive_server import Address, DriveServer
from ghostlap.server.page_server import Console, run_until_stopped
from ghostlap.server.session import Demo, Session
from ghostlap.settings import settings_from
from ghostlap.sim.track import TrackSettings, load_track

_CHECK_MODEL_EVERY_S = 0.3
AnyPath = str | os.PathLike[str]
# When each of a model's files was written, and its size. None for one that is missing.
_Version = dict[Path, tuple[int, int] | None]


class Drive(NamedTuple):
    """How a drive went."""

    frames: int
    summary: dict[str, str]
    interrupted: bool
    # Whether the built-in simulator finished its laps with the car on the road. None with any other simulator.
    demo_passed: bool | None


def serve(
    model: AnyModel | None = None,
    image_folder: AnyPath | None = None,
    *,
    demo: bool = False,
    corrections: AnyPath | None = None,
    throttle_model: AnyModel | None = None,
    recording: AnyPath | None = None,
    preprocess: str | None = None,
    lambdas: dict[str, str] | None = None,
    report: Callable[[str], None] = print,
    **options: Any,
) -> Drive:
    """Drive the simulator's car until an interrupt (Ctrl-C, or a notebook's stop button).

    The model is a file's path, a Keras model, or a function from a raw RGB frame to the steering. With `demo`, the
    built-in simulator is started too, and the drive ends with its laps.

    The keywords are the drive command's options. The others are `speed_mph`, `smoothing_s`, `host` and `port`, and
    for the demo `track`, `laps` and `light`. `report` is given each line that the command would print.
    """
    settings, address, track = settings_from(options, PilotSettings, Address, TrackSettings)
    if not demo and (model is None or any(options.get(name) for name in asdict(track))):
        raise GhostlapError("Name a model for the real simulator, such as models/lake.h5, or add --demo.")
    if demo and address.host not in (Address.host, "localhost", "0.0.0.0"):
        raise GhostlapError("The built-in simulator connects to 127.0.0.1. Use --host 0.0.0.0 to watch from elsewhere.")
    shipped = _shipped_model(track) if demo else None
    model = shipped if model is None else model
    if not (callable(report) and isinstance(lambdas or {}, dict)):
        raise GhostlapError("report must be a function of a line, and lambdas a dict from layers' names to steps.")
    stated = [f"{layer}={steps}" for layer, steps in (lambdas or {}).items()]
    foreign = argparse.Namespace(recording=recording, preprocess=preprocess, lambdas=stated)
    is_file = recording or preprocess or lambdas or isinstance(model, str | os.PathLike)
    path = _path(model, "With these options, the model") if is_file else None
    loaded = _version_of([path]) if path else {}
    model = ready_to_use(path, foreign, report) if path else model
    frames_folder = None if image_folder is None else _path(image_folder, "image_folder")
    corrections = None if corrections is None else _path(corrections, "corrections")
    pedals = None if throttle_model is None else _load(throttle_model, require_acceleration, report)
    model = _load(model, require_steering, report)
    if path and (model.path != path or not model.info):
        loaded = _version_of(_files_of(path)) | loaded

    console, shown = Console(report), Demo(track.track, bool(path and path == shipped)) if demo else None
    with ExitStack() as stack:
        session = Session(model, settings, console.say, frames_folder, corrections, pedals, shown)
        stack.callback(session.close)
        server = stack.enter_context(closing(DriveServer(session, address)))
        if session.takes:
            session.takes[0].put_earlier_runs_aside()
        if path:
            stack.enter_context(_reloading(path, foreign, loaded, session))
        simulator = stack.enter_context(_built_in_simulator(server, shown, track)) if shown else None
        interrupted = run_until_stopped(server, console)
    if shown and interrupted:
        shown.outcome = None
    console.flush()
    for line in _summary(session):
        report(line)
    passed = simulator.returncode == 0 if simulator else None
    return Drive(session.stats.frames, session.summary(), interrupted, passed)


def _path(value: object, name: str) -> Path:
    if not isinstance(value, str | os.PathLike):
        raise GhostlapError(f"{name} must be a path, not a {type(value).__name__}.")
    return Path(value)


def _load(model: Any, check: Callable[[Any], None], report: Callable[[str], None]) -> Any:
    model = load_model(Path(model), report, check) if isinstance(model, str | os.PathLike) else load_model(model)
    check(model)
    return model


def _shipped_model(where: TrackSettings) -> Path:
    return shipped_models_folder() / f"{load_track(where.track).theme.name}.h5"


def _files_of(path: Path) -> Iterator[Path]:
    """Someone else's model may be a network and its weights, or the folder of a SavedModel."""
    for source in read_model(path)[2]:
        yield from (source / GRAPH_FILE, *source.glob("variables/*")) if source.is_dir() else (source,)


def _version_of(paths: Iterable[Path]) -> _Version:
    version: _Version = dict.fromkeys(paths)
    for path in version:
        with suppress(OSError):
            status = path.stat()
            version[path] = status.st_mtime_ns, status.st_size
    return version


@contextmanager
def _reloading(path: Path, foreign: argparse.Namespace, loaded: _Version, session: Session) -> Iterator[None]:
    """Load the file again when it changes, while the old model drives. `loaded` is the version that it came from."""
    done = threading.Event()

    def watch() -> None:
        tried = seen = loaded
        while not done.wait(_CHECK_MODEL_EVERY_S):
            seen, before = _version_of(loaded), seen
            session.is_loading = seen != tried and seen[path] is not None
            # A file that is still changing is still being copied.
            if not session.is_loading or seen != before:
                continue
            tried = seen
            session.notify(f"{path.name} has changed. Loading it.")
            try:
                session.use(load_model(ready_to_use(path, foreign, session.report), check=require_steering))
                session.notify(f"The new {path.name} is driving.")
            except (GhostlapError, OSError) as error:
                session.is_loading, session.refusal = False, str(error)
                session.notify(f"The old model drives on. {error}")

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield
    finally:
        done.set()


@contextmanager
def _built_in_simulator(server: DriveServer, demo: Demo, where: TrackSettings) -> Iterator[subprocess.Popen[str]]:
    """A child process, which reaches the server through the socket like the real one, and stops it when done."""
    options = ("--port", server.port, "--track", where.track, "--laps", where.laps, "--light", where.light)
    child = subprocess.Popen(
        child_command("ghostlap", "sim", *options),
        env=child_environment(),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )

    def relay() -> None:
        line = ""
        with child:
            for line in child.stdout or ():
                server.session.report(line.rstrip())
        if child.returncode in (0, 1):
            demo.outcome = child.returncode, line.rstrip()
        server.stop()

    watcher = threading.Thread(target=relay, daemon=True)
    watcher.start()
    try:
        yield child
    finally:
        child.kill()
        watcher.join()


def _summary(session: Session) -> Iterator[str]:
    stats, ending = session.stats, ending_of(session)
    yield f"Stopped after {stats.frames:,} frames" + (
        f", {stats.bad_frames:,} of them bad." if stats.bad_frames else "."
    )
    for label, value in ending.figures.items():
        yield f"  {label:11}{value}"
    for advice in ending.advice:
        yield from advice.lines()
