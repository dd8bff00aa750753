"""Long jobs that are mostly Python, beside the work of this process. Threads would only take turns at them."""

import os
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, partial
from typing import TypeVar

from ghostlap.commands import child_command, child_environment

Result = TypeVar("Result")
Job = Callable[[], Result]


@contextmanager
def started(jobs: Sequence[Job[Result]], is_worth_it: bool) -> Iterator[Sequence[Job[Result]]]:
    """The block gets a function for each job's result. What no other process has done is done here, when asked."""
    if not (jobs and is_worth_it and (os.cpu_count() or 1) > 1):
        yield jobs
        return
    # Files, because a pipe would make each side wait for the other.
    with tempfile.TemporaryFile() as asked, tempfile.TemporaryFile() as answered:
        pickle.dump(jobs, asked)
        asked.seek(0)
        environment = child_environment(OPENCV_FOR_THREADS_NUM="1", OPENBLAS_NUM_THREADS="1")
        child = subprocess.Popen(
            child_command(__name__), stdin=asked, stdout=answered, stderr=subprocess.DEVNULL, env=environment
        )

        @cache
        def results() -> list[Result]:
            if child.wait():
                return []
            answered.seek(0)
            return list(pickle.load(answered))

        def result(number: int) -> Result:
            return results()[number] if results() else jobs[number]()

        try:
            yield [partial(result, number) for number in range(len(jobs))]
        finally:
            child.kill()
            child.wait()


if __name__ == "__main__":
    with os.fdopen(os.dup(1), "wb") as answers:
        # Whatever the libraries print must not mix with the answer.
        os.dup2(2, 1)
        pickle.dump([job() for job in pickle.load(sys.stdin.buffer)], answers)
