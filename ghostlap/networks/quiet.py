import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

_ONE_AT_A_TIME = threading.RLock()


@contextmanager
def native_logs_hidden() -> Iterator[None]:
    """TensorFlow and LiteRT write notices straight to the error stream, past every log setting."""
    with _ONE_AT_A_TIME, Path(os.devnull).open("w") as nowhere:
        sys.stderr.flush()
        original = os.dup(2)
        os.dup2(nowhere.fileno(), 2)
        try:
            yield
        finally:
            os.dup2(original, 2)
            os.close(original)
