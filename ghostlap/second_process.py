"""Work in another process: to keep a library out of this one, or because threads would only take turns at it."""

import os
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from ghostlap.commands import child_command, child_environment

Result = TypeVar("Result")
Job = Callable[[], Result]


@contextmanager
def started(job: Job[Result], **environment: str) -> Iterator[Job[Result]]:
    """The block gets a function that waits for the result. It raises `CalledProcessError` if there is none."""
    # Files, because a pipe would make each side wait for the other.
    with tempfile.TemporaryFile() as asked, tempfile.TemporaryFile() as answered:
        pickle.dump(job, asked)
        asked.seek(0)
        command, variables = child_command(__name__), child_environment(**environment)
        child = subprocess.Popen(command, stdin=asked, stdout=answered, stderr=subprocess.DEVNULL, env=variables)

        def result() -> Result:
            if child.wait():
                raise subprocess.CalledProcessError(child.returncode, command)
            answered.seek(0)
            return pickle.load(answered)

        try:
            yield result
        finally:
            child.kill()
            child.wait()


@contextmanager
def ahead(job: Job[Result], is_worth_it: bool) -> Iterator[Job[Result]]:
    """Begun on another core. If it is not, or fails there, it is done here when asked, so its errors are raised."""
    if not (is_worth_it and (os.cpu_count() or 1) > 1):
        yield job
        return
    with started(job, OPENCV_FOR_THREADS_NUM="1", OPENBLAS_NUM_THREADS="1") as finished:

        def result() -> Result:
            try:
                return finished()
            except subprocess.CalledProcessError:
                return job()

        yield result


if __name__ == "__main__":
    with os.fdopen(os.dup(1), "wb") as answers:
        # Whatever the libraries print must not mix with the answer.
        os.dup2(2, 1)
        pickle.dump(pickle.load(sys.stdin.buffer)(), answers)
