"""The built-in simulator as a child process, which reaches the server through the socket like the real one."""

import subprocess
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from ghostlap.commands import child_command, child_environment
from ghostlap.server.drive_server import DriveServer
from ghostlap.sim.track import load_track
from ghostlap.sim.track_world import TrackSettings

_PACKAGE = Path(__file__).parent.parent


def shipped_model(where: TrackSettings) -> Path:
    """In a wheel the models are inside the package, and in a checkout beside it."""
    folder = _PACKAGE / "models" if (_PACKAGE / "models").is_dir() else _PACKAGE.parent / "models"
    return folder / f"{load_track(where.track).theme.name}.h5"


@contextmanager
def simulator_for(
    server: DriveServer, where: TrackSettings, report: Callable[[str], None]
) -> Iterator[subprocess.Popen[str]]:
    """Stops the server when the laps are done."""
    options = ("--port", server.port, "--track", where.track, "--laps", where.laps, "--light", where.light)
    child = subprocess.Popen(
        child_command("ghostlap", "sim", *options),
        env=child_environment(),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )

    def relay() -> None:
        for line in child.stdout or ():
            report(line.rstrip())
        child.wait()
        server.stop()

    watcher = threading.Thread(target=relay, daemon=True)
    watcher.start()
    try:
        yield child
    finally:
        child.kill()
        watcher.join()
