"""Work in another process: to keep a library out of this one, or because threads would only take turns at it."""

import os
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache, partial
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
def ahead(jobs: Sequence[Job[Result]], is_worth_it: bool) -> Iterator[Sequence[Job[Result]]]:
    """Shares the jobs among the other cores. The block gets a function for each result.

    A job that was not begun, or that failed there, is done here when it is asked for. So its error is raised.
    """
    count = min(len(jobs), (os.cpu_count() or 1) - 1) if is_worth_it else 0
    with ExitStack() as children:
        one_thread = {"OPENCV_FOR_THREADS_NUM": "1", "OPENBLAS_NUM_THREADS": "1"}
        shares = [partial(_in_turn, jobs[first::count]) for first in range(count)]
        finished = [cache(children.enter_context(started(share, **one_thread))) for share in shares]

        def result(number: int) -> Result:
            try:
                return finished[number % count]()[number // count]
            except subprocess.CalledProcessError:
                return jobs[number]()

        yield [partial(result, number) for number in range(len(jobs))] if count else jobs


def _in_turn(jobs: Sequence[Job[Result]]) -> list[Result]:
    return [job() for job in jobs]


if __name__ == "__main__":
    with os.fdopen(os.dup(1), "wb") as answers:
        # Whatever the libraries print must not mix with the answer.
        os.dup2(2, 1)
        pickle.dump(pickle.load(sys.stdin.buffer)(), answers)
