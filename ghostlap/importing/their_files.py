# SHIM
from pathlib import Path

from ghostlap.importing import open_model, require_raw_frame  # noqa: F401
from ghostlap.importing.reading import read_stored


def read_model(path: Path) -> tuple[None, None, tuple[Path, ...]]:
    return None, None, read_stored(path).sources
