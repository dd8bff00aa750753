"""Writing files so that a crash, a full disk or a second run never costs the user what was there."""

import errno
import filecmp
import itertools
import logging
import os
import re
import shutil
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import platformdirs

from ghostlap.errors import GhostlapError, explaining_broken_install

CACHE_VARIABLE = "GHOSTLAP_CACHE_DIR"
PREVIOUS_FOLDER = "previous"
DISK_IS_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_UNFINISHED = re.compile(r"ghostlap-unfinished-(\d{1,9})-[0-9a-f]{8}(\.\w+)?")
# On Windows, a virus scanner or OneDrive holds a file for a moment after it changes.
_RETRY_PAUSES_S = (0.05, 0.2, 0.5, 1.0)
_log = logging.getLogger(__name__)
# The files that this run has replaced, each with the time that stands in the name of its kept copy.
_replaced_at: dict[Path, str] = {}


def cache_folder() -> Path:
    """For what can be made again."""
    return Path(os.environ.get(CACHE_VARIABLE) or platformdirs.user_cache_path("ghostlap"))


def shipped_models_folder() -> Path:
    """In a wheel the models are inside the package, and in a checkout beside it."""
    package = Path(__file__).parent
    return package / "models" if (package / "models").is_dir() else package.parent / "models"


@contextmanager
def writing(path: Path) -> Iterator[Path]:
    """`replacing` for the user's outputs. A file that was there is kept in the folder `previous`."""
    with replacing(path, rescue=True) as scratch:
        yield scratch
        if path.is_file() and not filecmp.cmp(path, scratch, shallow=False):
            _keep_previous(path, scratch)


@contextmanager
def replacing(path: Path, rescue: bool = False) -> Iterator[Path]:
    """Yield a scratch path, which takes the place of `path` in one step if the block succeeds.

    With `rescue`, a finished file that cannot take that place is kept under another name.
    """
    # Through a link, it is the file that is replaced, and not the link.
    target = Path(os.path.realpath(path))
    with _scratch_beside(target, path) as scratch:
        yield scratch
        with scratch.open("rb+") as written:
            os.fsync(written.fileno())
        if target.is_file():
            with suppress(OSError):  # A memory stick's file system has no modes.
                shutil.copymode(target, scratch)
        try:
            replace_patiently(scratch, target)
        except PermissionError as error:
            if not rescue:
                raise
            raise _rescued(scratch, path, "another program holds it. Close that program") from error


def check_output(path: Path, *suffixes: str) -> None:
    """Refuse a bad output path now, before the work that would be lost on it."""
    if path.suffix not in suffixes:
        raise GhostlapError(f"Cannot write {path}: give it a name that ends in {' or '.join(suffixes)}.")
    if path.is_dir():
        raise GhostlapError(f"Cannot write {path}: it is a folder. Choose another name.")
    with _scratch_beside(Path(os.path.realpath(path)), path) as scratch:
        scratch.write_bytes(b"\0")


def cannot_write(path: Path, error: OSError) -> GhostlapError:
    reason = os.strerror(error.errno) if error.errno else str(error)
    if error.errno in DISK_IS_FULL:
        return GhostlapError(f"Cannot write {path}: {reason}. Free some space, or choose another disk.")
    if error.errno in (errno.EACCES, errno.EPERM, errno.EROFS):
        return GhostlapError(f"Cannot write {path}: {reason}. Choose a folder that you are allowed to write in.")
    return GhostlapError(f"Cannot write {path}: {reason}. Choose another name or folder.")


@contextmanager
def _scratch_beside(target: Path, shown_as: Path) -> Iterator[Path]:
    scratch = target.with_name(f"ghostlap-unfinished-{os.getpid()}-{uuid.uuid4().hex[:8]}{target.suffix}")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        _remove_leftovers(target.parent)
        yield scratch
    except OSError as error:
        raise cannot_write(shown_as, error) from error
    finally:
        with suppress(OSError):
            scratch.unlink()


def _remove_leftovers(folder: Path) -> None:
    """A run that was killed could not remove its own scratch file."""
    for path in folder.glob("ghostlap-unfinished-*"):
        with explaining_broken_install():
            import psutil

        if (found := _UNFINISHED.fullmatch(path.name)) and not psutil.pid_exists(int(found[1])):
            with suppress(OSError):
                path.unlink()


def replace_patiently(scratch: Path, target: Path) -> None:
    """Rename a file or a folder."""
    for pause_s in _RETRY_PAUSES_S:
        with suppress(PermissionError):
            scratch.replace(target)
            return
        time.sleep(pause_s)
    scratch.replace(target)


def _keep_previous(path: Path, scratch: Path) -> None:
    kept = free_name(path.parent / PREVIOUS_FOLDER / f"{_time_of_this_run(path)}_{path.name}")
    try:
        with replacing(kept) as copy:
            shutil.copyfile(path, copy)
        with suppress(OSError):
            shutil.copystat(path, kept)
    except GhostlapError as error:
        problem = f"the earlier one cannot be copied into {kept.parent}. Move the earlier one away"
        raise _rescued(scratch, path, problem) from error
    _log.warning("The earlier %s is kept as %s", path.name, kept)


def _time_of_this_run(replaced: Path) -> str:
    """One for all of its files. A run replaces a file once, so in a notebook a second time begins the next run."""
    if replaced in _replaced_at:
        _replaced_at.clear()
    now = time.strftime("%Y-%m-%d_%H-%M-%S")
    return _replaced_at.setdefault(replaced, next(iter(_replaced_at.values()), now))


def _rescued(scratch: Path, path: Path, problem: str) -> GhostlapError:
    other = free_name(scratch.with_name(f"{path.stem}.new{path.suffix}"))
    replace_patiently(scratch, other)
    return GhostlapError(
        f"The new file is saved as {other}. It cannot replace {path}: {problem}, and rename the new one."
    )


def free_name(path: Path) -> Path:
    numbered = (path.with_stem(f"{path.stem}-{number}") for number in itertools.count(2))
    return next(name for name in itertools.chain([path], numbered) if not name.exists())
