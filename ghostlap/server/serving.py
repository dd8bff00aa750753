"""A whole drive: load the model, serve it until an interrupt, and say how it went."""

import argparse
import itertools
import os
import subprocess
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple

from ghostlap.commands import child_command, child_environment, command
from ghostlap.errors import GhostlapError
from ghostlap.importing.options import ready_to_use
from ghostlap.pilot import AnyModel, CompiledModel, PilotSettings, load_compiled, load_model, require_steering
from ghostlap.pilot.throttle import require_acceleration
from ghostlap.server.drive_server import Address, DriveServer
from ghostlap.server.session import Session
from ghostlap.settings import settings_from
from ghostlap.sim.track import load_track
from ghostlap.sim.track_world import TrackSettings

_PACKAGE = Path(__file__).parent.parent
_MOST_UNPRINTED_LINES = 1000
_PRINT_EVERY_S = 0.05
_CHECK_MODEL_EVERY_S = 0.3
# Enough to brake the car. A model that hangs is not waited for.
_LONGEST_STOP_S = 10.0
AnyPath = str | os.PathLike[str]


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
    if recording or preprocess or lambdas:
        stated = [f"{layer}={steps}" for layer, steps in (lambdas or {}).items()]
        foreign = argparse.Namespace(recording=recording, preprocess=preprocess, lambdas=stated)
        model = ready_to_use(_path(model, "With these options, the model"), foreign)
    path = Path(model) if isinstance(model, str | os.PathLike) else None
    loaded = _version_of(path) if path else None
    frames_folder = None if image_folder is None else _path(image_folder, "image_folder")
    corrections = None if corrections is None else _path(corrections, "corrections")
    pedals = None if throttle_model is None else _load(throttle_model, require_acceleration, report)
    model = _load(model, require_steering, report)

    # Selecting text in a Windows console blocks printing, which must not block the car.
    lines: deque[str] = deque(maxlen=_MOST_UNPRINTED_LINES)
    with ExitStack() as stack:
        session = stack.enter_context(
            closing(Session(model, settings, lines.append, frames_folder, corrections, pedals))
        )
        server = stack.enter_context(closing(DriveServer(session, address, expects_person=not demo)))
        if session.recorder:
            session.recorder.put_earlier_runs_aside()
        if path:
            stack.enter_context(_reloading(path, loaded, session))
        simulator = stack.enter_context(_built_in_simulator(server, track)) if demo else None
        interrupted = _run_until_stopped(server, lines, report)
    for line in [*lines, *_summary(session), *_retraining_advice(session, track if path and path == shipped else None)]:
        report(line)
    passed = simulator.returncode == 0 if simulator else None
    return Drive(session.stats.frames, session.stats.summary(), interrupted, passed)


def _path(value: object, name: str) -> Path:
    if not isinstance(value, str | os.PathLike):
        raise GhostlapError(f"{name} must be a path, not a {type(value).__name__}.")
    return Path(value)


def _load(model: Any, check: Callable[[Any], None], report: Callable[[str], None]) -> Any:
    model = load_compiled(Path(model), report, check) if isinstance(model, str | os.PathLike) else load_model(model)
    check(model)
    return model


def _shipped_model(where: TrackSettings) -> Path:
    """In a wheel the models are inside the package, and in a checkout beside it."""
    folder = _PACKAGE / "models" if (_PACKAGE / "models").is_dir() else _PACKAGE.parent / "models"
    return folder / f"{load_track(where.track).theme.name}.h5"


def _run_until_stopped(server: DriveServer, lines: deque[str], report: Callable[[str], None]) -> bool:
    """Returns whether it was interrupted. The server has its own thread, so an interrupt never lands inside it."""
    thread = threading.Thread(target=server.run, daemon=True)
    thread.start()
    interrupted = False
    try:
        while thread.is_alive():
            time.sleep(_PRINT_EVERY_S)
            while lines:
                report(lines.popleft())
    except KeyboardInterrupt:
        interrupted = True
    finally:
        server.stop()
        deadline_s = time.monotonic() + _LONGEST_STOP_S
        while thread.is_alive() and time.monotonic() < deadline_s:
            # A second Ctrl-C must not leave the car at full throttle.
            with suppress(KeyboardInterrupt):
                time.sleep(_PRINT_EVERY_S)
    return interrupted


def _version_of(path: Path) -> tuple[int, int] | None:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_mtime_ns, status.st_size


@contextmanager
def _reloading(path: Path, loaded: tuple[int, int] | None, session: Session) -> Iterator[None]:
    """Load the file again when it changes, while the old model drives. `loaded` is the version that it came from."""
    done = threading.Event()

    def watch() -> None:
        tried = seen = loaded
        while not done.wait(_CHECK_MODEL_EVERY_S):
            seen, before = _version_of(path), seen
            # A file that is still changing is still being copied.
            if seen is None or seen != before or seen == tried:
                continue
            tried = seen
            session.notify(f"{path.name} has changed. Loading it.")
            try:
                session.model = load_compiled(path, check=require_steering)
                session.notify(f"The new {path.name} is driving.")
            except (GhostlapError, OSError) as error:
                session.notify(f"The old model drives on. {error}")

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield
    finally:
        done.set()


@contextmanager
def _built_in_simulator(server: DriveServer, where: TrackSettings) -> Iterator[subprocess.Popen[str]]:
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
        with child:
            for line in child.stdout or ():
                server.session.report(line.rstrip())
        server.stop()

    watcher = threading.Thread(target=relay, daemon=True)
    watcher.start()
    try:
        yield child
    finally:
        child.kill()
        watcher.join()


def _summary(session: Session) -> Iterator[str]:
    stats = session.stats
    yield f"Stopped after {stats.frames:,} frames" + (
        f", {stats.bad_frames:,} of them bad." if stats.bad_frames else "."
    )
    for label, value in stats.summary().items():
        yield f"  {label:11}{value}"
    for saver in session.savers():
        if saver.saved_frames or saver.lost_frames:
            lost = f"; {saver.lost_frames:,} could not be saved" if saver.lost_frames else ""
            yield f"Saved {saver.saved_frames:,} frames to {saver.folder}{lost}."


def _retraining_advice(session: Session, shipped_for: TrackSettings | None) -> Iterator[str]:
    saver = session.corrections if session.corrections.saved_frames else session.demo_corrections
    model, corrections = session.model, saver.folder
    if not saver.saved_frames:
        return
    if not (isinstance(model, CompiledModel) and model.info and model.path.is_file()):
        yield f"To learn from them, train on {corrections} together with your laps."
        return
    laps = [path for path in _laps_of(model) if path.resolve() != corrections.resolve()]
    if laps or shipped_for:
        yield "To learn from them:"
    else:
        yield "To learn from them, put the folder of your laps in place of YOUR_LAPS:"
    if shipped_for:
        laps = [_unused(Path("demo-laps"))]
        yield "  " + command("record", *laps, "--track", shipped_for.track)
    output = _unused(Path(f"{model.path.stem}-corrected.h5"))
    yield "  " + command("train", *(laps or [Path("YOUR_LAPS")]), corrections, "--from", model.path, "-o", output)


def _laps_of(model: CompiledModel) -> list[Path]:
    """A model knows the names of its recordings. They are looked for here and beside it. Empty unless all are found."""
    listed = model.info and model.info.training.get("recordings")
    names = [str(each.get("name")) for each in listed if isinstance(each, dict)] if isinstance(listed, list) else []
    for folder in (Path(), model.path.parent):
        if all(os.path.isdir(folder / name) for name in names):  # noqa: PTH112 (this one never raises)
            return [folder / name for name in names]
    return []


def _unused(path: Path) -> Path:
    numbered = (path.with_stem(f"{path.stem}-{number}") for number in itertools.count(2))
    return next(name for name in itertools.chain([path], numbered) if not name.exists())
