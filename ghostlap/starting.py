"""Importing large libraries quickly."""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def collector_paused() -> Iterator[None]:
    """An import makes many objects and frees few, so looking for garbage among them wastes a fifth of its time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        # This moves the new objects to the oldest generation, which is seldom searched.
        gc.freeze()
        gc.unfreeze()
        if was_enabled:
            gc.enable()


@contextmanager
def hidden(library: str) -> Iterator[None]:
    """What is imported in the block takes that optional library to be missing, and so does not load it."""
    is_unloaded = library not in sys.modules
    if is_unloaded:
        sys.modules[library] = None  # type: ignore[assignment]
    try:
        yield
    finally:
        if is_unloaded:
            del sys.modules[library]
