"""Loading a model file again when it changes, on a thread, while the old one drives."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ghostlap.errors import GhostlapError
from ghostlap.pilot import load_compiled, require_steering
from ghostlap.server.session import Session

_POLL_S = 0.3


def version_of(path: Path) -> tuple[int, int] | None:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_mtime_ns, status.st_size


@contextmanager
def following(path: Path, loaded: tuple[int, int] | None, session: Session) -> Iterator[None]:
    """`loaded` is the file's version from just before the session's model was read."""
    done = threading.Event()

    def watch() -> None:
        tried = seen = loaded
        while not done.wait(_POLL_S):
            seen, before = version_of(path), seen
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
