"""Hiding what native libraries print."""

import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

_ONE_AT_A_TIME = threading.RLock()


@contextmanager
def native_logs_hidden() -> Iterator[None]:
    """TensorFlow and LiteRT write notices straight to the error stream, past every log setting."""
    with _ONE_AT_A_TIME, Path(os.devnull).open("w") as nowhere, _python_errors_dropped():
        original = os.dup(2)
        os.dup2(nowhere.fileno(), 2)
        try:
            yield
        finally:
            os.dup2(original, 2)
            os.close(original)


@contextmanager
def _python_errors_dropped() -> Iterator[None]:
    """On a Windows console, Python's error stream raises WinError 6 while its descriptor points anywhere else.

    The stream itself is silenced, and not replaced, because log handlers keep whichever stream they first saw.
    """
    stream: Any = sys.__stderr__
    stream.flush()
    write = stream.write
    stream.write = len
    try:
        yield
    finally:
        stream.write = write
