"""What was measured in a recording's images, kept so that the next command on the same laps need not measure again."""

import hashlib
import json
import zipfile
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from ghostlap.errors import GhostlapError
from ghostlap.files import cache_folder, keep_newest, replacing
from ghostlap.recordings.recording import Recording

MAX_CACHED_SURVEYS = 20
_PACKAGE = Path(__file__).parent.parent


def entry_for(recording: Recording) -> Path:
    """Its name changes with any row, cut or image. The code that measures is its version, and is in the name too."""
    digest = hashlib.sha256(_measuring_code())
    for name, values in sorted((recording.arrays | recording.signals).items()):
        digest.update(name.encode() + (b"" if name == "image_paths" else values.tobytes()))
    # The centre images' contents are in the fingerprints.
    digest.update(json.dumps([_stamp(path) for path in recording.image_paths[:, 1:].flat]).encode())
    return cache_folder() / "surveys" / f"{digest.hexdigest()}.npz"


def read(entry: Path) -> dict[str, Any] | None:
    """None if it is missing or damaged."""
    try:
        with entry.open("rb") as file, np.load(file, allow_pickle=False) as saved:
            arrays = dict(saved)
    except (OSError, ValueError, EOFError, zipfile.BadZipFile):
        return None
    with suppress(OSError):
        entry.touch()
    return arrays


def write(entry: Path, arrays: dict[str, Any]) -> None:
    # A cache that cannot be written costs only time.
    with suppress(GhostlapError, OSError):
        with replacing(entry) as scratch:
            np.savez(scratch, **arrays)
        keep_newest(entry.parent, "?" * 64 + ".npz", MAX_CACHED_SURVEYS)


def _stamp(path: str) -> tuple[str, int, int] | None:
    try:
        status = Path(path).stat()
    except OSError:
        return None
    return (path, status.st_size, status.st_mtime_ns) if path else None


@cache
def _measuring_code() -> bytes:
    sources = (path for folder in ("geometry", "recordings") for path in sorted((_PACKAGE / folder).glob("*.py")))
    return b"".join(path.read_bytes() for path in sources)
