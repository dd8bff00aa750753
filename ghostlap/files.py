"""Writing files so that a crash or a full disk never costs the user what was there."""

import itertools
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import platformdirs

from ghostlap.errors import GhostlapError

CACHE_VARIABLE = "GHOSTLAP_CACHE_DIR"


def cache_folder() -> Path:
    """For what can be made again."""
    return Path(os.environ.get(CACHE_VARIABLE) or platformdirs.user_cache_path("ghostlap"))


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a scratch path, which takes the place of `path` in one step if the block succeeds."""
    scratch = path.with_name(f".{uuid.uuid4().hex[:12]}{path.suffix}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield scratch
            with scratch.open("rb+") as written:
                os.fsync(written.fileno())
            scratch.replace(path)
        finally:
            scratch.unlink(missing_ok=True)
    except OSError as error:
        raise _cannot_write(path, error) from error


def keep_previous(path: Path) -> Path | None:
    """Copy an existing file to the first free NAME.previous-N, and return that path."""
    if not path.exists():
        return None
    names = (path.with_name(f"{path.stem}.previous-{n}{path.suffix}") for n in itertools.count(1))
    backup = next(name for name in names if not name.exists())
    with replacing(backup) as scratch:
        shutil.copyfile(path, scratch)
    return backup


def check_output(path: Path, *suffixes: str) -> None:
    """Refuse a bad output path now, before the work that would be lost on it."""
    if path.suffix not in suffixes:
        raise GhostlapError(f"Cannot write {path}: give it a name that ends in {' or '.join(suffixes)}.")
    if path.is_dir():
        raise GhostlapError(f"Cannot write {path}: it is a folder. Choose another name.")
    probe = path.with_name(f".{uuid.uuid4().hex[:12]}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        probe.touch()
        probe.unlink()
    except OSError as error:
        raise _cannot_write(path, error) from error


def _cannot_write(path: Path, error: OSError) -> GhostlapError:
    reason = os.strerror(error.errno) if error.errno else str(error)
    return GhostlapError(f"Cannot write {path}: {reason}. Free some space or choose another place.")
