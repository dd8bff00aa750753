"""What was measured in a recording's images, kept so that the next command on the same laps need not measure again."""

import hashlib
import io
import json
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from ghostlap.cache import Cache
from ghostlap.recordings.recording import Recording

_CACHE = Cache("surveys", most_entries=20)
_PACKAGE = Path(__file__).parent.parent


def entry_for(recording: Recording) -> str:
    """The entry's key. It changes with any row, cut or image, and with the code that measures."""
    digest = hashlib.sha256(_measuring_code())
    for name, values in sorted((recording.arrays | recording.signals).items()):
        digest.update(name.encode() + (b"" if name == "image_paths" else values.tobytes()))
    # The centre images' contents are in the fingerprints.
    digest.update(json.dumps([_stamp(path) for path in recording.image_paths[:, 1:].flat]).encode())
    return digest.hexdigest()


def read(entry: str) -> dict[str, Any] | None:
    """None if it is missing or damaged."""
    stored = _CACHE.read(entry)
    return dict(np.load(io.BytesIO(stored), allow_pickle=False)) if stored else None


def write(entry: str, arrays: dict[str, Any]) -> None:
    np.savez(stored := io.BytesIO(), **arrays)
    _CACHE.write(entry, stored.getvalue())


def _stamp(path: str) -> tuple[str, int, int] | None:
    try:
        status = Path(path).stat()
    except OSError:
        return None
    return (path, status.st_size, status.st_mtime_ns) if path else None


@cache
def _measuring_code() -> bytes:
    sources = (
        path for folder in ("geometry", "recordings", "road") for path in sorted((_PACKAGE / folder).glob("*.py"))
    )
    return b"".join(path.read_bytes() for path in sources)
