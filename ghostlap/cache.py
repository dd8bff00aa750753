"""What can be made again, kept between runs. An entry appears whole or not at all, and is checked at every use."""

import atexit
import hashlib
import os
import re
import shutil
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from ghostlap.errors import GhostlapError
from ghostlap.files import CACHE_VARIABLE, cache_folder, check_output, replace_patiently, replacing

ROOM_ADVICE = f"Free some space, or set {CACHE_VARIABLE} to another folder."
_DIGEST_BYTES = hashlib.sha256().digest_size
_DIGEST_NAME = ".digest"
_DAY_S = 24 * 3600
_SCRATCH_PREFIX = "unfinished-"
# The cache's folder is the user's choice, so nothing with another kind of name is ever deleted.
_OURS = re.compile(rf"[0-9a-f]{{16,}}([-.][\w.]+)?|{_SCRATCH_PREFIX}\w{{8}}")


class Cache(NamedTuple):
    """One kind of entry. A key starts with a hex digest of everything that the entry is made from."""

    name: str
    # A cache whose entries a long run goes on reading must not limit their number.
    most_entries: int | None = None
    most_unused_days: int = 365

    def read(self, key: str) -> bytes | None:
        """None if the entry is missing or damaged."""
        entry = cache_folder() / self.name / key
        _mark_as_used(entry)
        return read_entry(entry)

    def write(self, key: str, content: bytes) -> None:
        # A cache that cannot be written costs only time.
        with suppress(GhostlapError):
            with replacing(cache_folder() / self.name / key) as scratch:
                scratch.write_bytes(hashlib.sha256(content).digest() + content)
            self._prune()

    def folder(self, key: str, fill: Callable[[Path], object]) -> Path:
        """An entry of files, only to be read. If it is missing or damaged, `fill` is given an empty folder to fill."""
        entry = cache_folder() / self.name / key
        _mark_as_used(entry)
        if _is_whole(entry):
            return entry
        self._prune()
        try:
            if not _is_writable(entry.parent):
                atexit.register(shutil.rmtree, for_this_run := tempfile.mkdtemp(), ignore_errors=True)
                entry = Path(for_this_run, key)
            _make(entry, fill)
        except OSError as error:
            raise GhostlapError(f"Cannot write in {entry.parent}: {error.strerror}. {ROOM_ADVICE}") from error
        return entry

    def _prune(self) -> None:
        """Delete the entries that were used longest ago, and what killed runs have left."""
        with suppress(OSError):
            ours = (path for path in (cache_folder() / self.name).iterdir() if _OURS.fullmatch(path.name))
            by_age = sorted((time.time() - path.stat().st_mtime, path) for path in ours)
            for newer, (unused_s, path) in enumerate(by_age):
                is_surplus = self.most_entries is not None and newer >= self.most_entries
                if is_surplus or unused_s > self.most_unused_days * _DAY_S:
                    shutil.rmtree(path, ignore_errors=True)
                    path.unlink(missing_ok=True)


def read_entry(entry: Path) -> bytes | None:
    """What `Cache.write` stored, wherever the file lies now. None if it is missing or damaged."""
    try:
        stored = entry.read_bytes()
    except OSError:
        return None
    content = stored[_DIGEST_BYTES:]
    return content if hashlib.sha256(content).digest() == stored[:_DIGEST_BYTES] else None


def _mark_as_used(entry: Path) -> None:
    with suppress(OSError):
        os.utime(entry)


def _make(entry: Path, fill: Callable[[Path], object]) -> None:
    with tempfile.TemporaryDirectory(prefix=_SCRATCH_PREFIX, dir=entry.parent, ignore_cleanup_errors=True) as scratch:
        made = Path(scratch, "made")
        made.mkdir()
        fill(made)
        (made / _DIGEST_NAME).write_bytes(_digest_of_files(made))
        try:
            # Another run may have made the same entry meanwhile, and be reading it.
            if not _is_whole(entry):
                with suppress(FileNotFoundError):
                    replace_patiently(entry, Path(scratch, "damaged"))
                replace_patiently(made, entry)
        except OSError:
            if not _is_whole(entry):
                raise


def _is_writable(folder: Path) -> bool:
    try:
        check_output(folder / "probe", "")
    except GhostlapError:
        return False
    return True


def _is_whole(entry: Path) -> bool:
    try:
        return (entry / _DIGEST_NAME).read_bytes() == _digest_of_files(entry)
    except OSError:
        return False


def _digest_of_files(folder: Path) -> bytes:
    """Hidden files do not count, since a file browser may leave one."""
    digest = hashlib.sha256()
    for parent, folders, names in os.walk(folder):
        folders.sort()
        inner = Path(parent).relative_to(folder).parts
        for name in sorted(name for name in names if not name.startswith(".")):
            with Path(parent, name).open("rb", buffering=0) as file:
                digest.update(ascii((inner, name)).encode() + hashlib.file_digest(file, "sha256").digest())
    return digest.digest()
