"""A whole drive: load the model, serve it until an interrupt, and say how it went.

`DriveServer` listens, and gives each simulator a `Connection`. A frame then goes from `Connection.receive` to
`Pilot.step`, whose command `Connection._answer` sends back. The connections share one `Session` with the cockpit.
The closing words come from `reports.driving`.
"""

import os
import subprocess
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import NamedTuple

from ghostlap.commands import changed_options, child_command, child_environment
from ghostlap.errors import GhostlapError
from ghostlap.files import free_name, shipped_models_folder
from ghostlap.importing import ImportOptions
from ghostlap.pilot import AnyModel, Model, PilotSettings, load_model, require_steering
from ghostlap.pilot.throttle import require_pedals
from ghostlap.reports.driving import Demo, DemoOutcome, stopped_line
from ghostlap.server.drive_server import Address, DriveServer
from ghostlap.server.session import Session
from ghostlap.server.terminal import Console, run_until_stopped
from ghostlap.settings import settings_from
from ghostlap.sim.track import TrackSettings, load_track

_CHECK_MODEL_EVERY_S = 0.3
AnyPath = str | os.PathLike[str]
# When each of a model's files was written, and its size. None for one that is missing.
_Version = dict[Path, tuple[int, int] | None]


class DriveResult(NamedTuple):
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
    lambdas: Mapping[str, str] | None = None,
    report: Callable[[str], None] = print,
    **options: str | float | None,
) -> DriveResult:
    """Drive the simulator's car until an interrupt (Ctrl-C, or a notebook's stop button).

    The model is a file's path, a Keras model, or a function from a raw RGB frame to the steering. With `demo`, the
    built-in simulator is started too, and the drive ends with its laps.

    The keywords are the drive command's options. The others are `speed_mph`, `smoothing_s`, `host` and `port`, and
    for the demo `track`, `laps` and `light`. `report` is given each line that the command would print.
    """
    settings, address, track = settings_from(options, PilotSettings, Address, TrackSettings)
    if not (callable(report) and isinstance(lambdas or {}, Mapping)):
        raise GhostlapError("report must be a function of a line, and lambdas a dict from layers' names to steps.")
    import_options = ImportOptions(recording, preprocess, lambdas or {})
    frames_folder = _optional_path(image_folder, "image_folder")
    corrections_folder = _optional_path(corrections, "corrections")
    if not demo and any(options.get(name) for name in asdict(track)):
        raise GhostlapError("--track, --laps and --light are for the built-in simulator. Add --demo, or drop them.")
    if not demo and model is None:
        raise GhostlapError("Name a model for the real simulator, such as models/lake.h5, or add --demo.")
    if demo and address.host not in (Address.host, "localhost", "0.0.0.0"):
        raise GhostlapError("The built-in simulator connects to 127.0.0.1. Use --host 0.0.0.0 to watch from elsewhere.")

    model = _shipped_model(track) if model is None else model
    reloader = _Reloader(Path(model), import_options) if isinstance(model, str | os.PathLike) else None
    pedals = None if throttle_model is None else load_model(throttle_model, report, require_pedals)
    loaded = load_model(model, report, require_steering, import_options)

    console = Console(report)
    session = Session(
        loaded,
        throttle_model=pedals,
        settings=settings,
        report=console.say,
        image_folder=frames_folder,
        corrections_folder=corrections_folder,
        demo=_demo_of(model, settings, track) if demo else None,
    )
    with closing(session), closing(DriveServer(session, address)) as server, ExitStack() as background:
        # Only now that the port is ours, so that a start that fails moves nothing.
        if session.takes:
            session.takes[0].put_earlier_runs_aside()
        if reloader:
            background.enter_context(reloader.watching(session))
        if session.demo:
            background.enter_context(_built_in_simulator(server, session.demo, track))
        interrupted = run_until_stopped(server.run, server.stop, console)
    console.flush()
    return _conclude(session, interrupted, report)


def _conclude(session: Session, interrupted: bool, report: Callable[[str], None]) -> DriveResult:
    demo_passed = None
    if demo := session.demo:
        demo_passed = bool(demo.outcome and demo.outcome.passed)
        if interrupted:
            # Ctrl-C reaches the built-in simulator too, so its last words are no result.
            demo.outcome = None
    ending = session.ending()
    for line in (stopped_line(session.monitor.totals), *ending.details()):
        report(line)
    return DriveResult(session.monitor.totals.frames, ending.figures, interrupted, demo_passed)


def _optional_path(value: AnyPath | None, name: str) -> Path | None:
    if not isinstance(value, str | os.PathLike | None):
        raise GhostlapError(f"{name} must be a path, not a {type(value).__name__}.")
    return None if value is None else Path(value)


def _shipped_model(track: TrackSettings) -> Path:
    return shipped_models_folder() / f"{load_track(track.track).theme.name}.h5"


def _demo_of(model: AnyModel, settings: PilotSettings, track: TrackSettings) -> Demo:
    shipped = _shipped_model(track)
    is_shipped = isinstance(model, str | os.PathLike) and Path(model) == shipped
    # The track is left out, because each printed command names one of its own.
    options = (*changed_options(settings), *changed_options(replace(track, track=TrackSettings.track)))
    return Demo(track.track, is_shipped, options)


def _version_of(paths: Iterable[Path]) -> _Version:
    version: _Version = dict.fromkeys(paths)
    for path in version:
        with suppress(OSError):
            status = path.stat()
            version[path] = status.st_mtime_ns, status.st_size
    return version


class _Reloader:
    """Loads the model's file again when it changes, while the old model drives."""

    def __init__(self, path: Path, options: ImportOptions) -> None:
        """Make it before the first loading, so that a change during that is seen."""
        self._path = path
        self._options = options
        self._driving_version = _version_of([path])
        self._done = threading.Event()
        # What the files of the model that drives held. Empty once a copy has been saved.
        self._contents: dict[Path, bytes] = {}

    @contextmanager
    def watching(self, session: Session) -> Iterator[None]:
        loaded = _version_of(session.model.sources) | self._driving_version
        threading.Thread(target=self._watch, args=(session, loaded), daemon=True).start()
        try:
            yield
        finally:
            self._done.set()

    def _watch(self, session: Session, loaded: _Version) -> None:
        tried = seen = loaded
        self._remember(loaded)
        while not self._done.wait(_CHECK_MODEL_EVERY_S):
            before = seen
            seen = _version_of(loaded)
            session.is_loading = seen != tried and seen[self._path] is not None
            if seen == self._driving_version:
                session.stored_model = session.model
            elif session.stored_model is session.model:
                session.stored_model = replace(session.model, named_as=(), trainable_file=None)
            # A file that is still changing is still being copied.
            if session.is_loading and seen == before:
                tried = seen
                self._load(session, seen)

    def _load(self, session: Session, version: _Version) -> None:
        session.notify(f"{self._path.name} has changed. Loading it.")
        try:
            session.use(load_model(self._path, session.report, require_steering, self._options))
            self._remember(version)
            session.notify(f"The new {self._path.name} is driving.")
        except (GhostlapError, OSError) as error:
            if self._contents:
                # If it cannot be saved, no command will name it.
                with suppress(OSError):
                    session.stored_model = self._saved_again(session.model)
            kept = [f"It is saved as {name}." for name in session.stored_model.named_as[:1]]
            session.refusal = " ".join([str(error), "The old model drives on.", *kept])
            session.is_loading = False
            session.report(session.refusal)

    def _remember(self, version: _Version) -> None:
        self._driving_version = version
        self._contents = {}
        with suppress(OSError):
            contents = {path: path.read_bytes() for path in version}
            if _version_of(version) == version:
                self._contents = contents

    def _saved_again(self, model: Model) -> Model:
        """The model that drives has lost its file, and may now be the only good one."""
        copy = free_name(self._path.with_stem(f"{self._path.stem}-old"))
        for path, content in self._contents.items():
            # A JSON file and its weights find each other by their name.
            with path.with_stem(copy.stem).open("xb") as file:
                file.write(content)
        self._contents = {}
        trainable_file = copy if model.trainable_file == self._path else model.trainable_file
        return replace(model, named_as=(copy, *model.named_as[1:]), trainable_file=trainable_file)


@contextmanager
def _built_in_simulator(server: DriveServer, demo: Demo, where: TrackSettings) -> Iterator[None]:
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
            demo.outcome = DemoOutcome(child.returncode == 0, line.rstrip())
        server.stop()

    watcher = threading.Thread(target=relay, daemon=True)
    watcher.start()
    try:
        yield
    finally:
        child.kill()
        watcher.join()
