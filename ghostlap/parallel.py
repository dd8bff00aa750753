import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")
_MOST_THREADS = 4


def map_in_threads(work: Callable[[Item], Result], items: Sequence[Item], chunk: int = 64) -> list[Result]:
    """For work that is mostly OpenCV, JPEG or LiteRT calls, which let other threads run."""
    pool = ThreadPoolExecutor(min(os.cpu_count() or 1, _MOST_THREADS))
    try:
        starts = range(0, len(items), chunk)
        done = pool.map(lambda start: [work(item) for item in items[start : start + chunk]], starts)
        return [result for results in done for result in results]
    finally:
        # On Ctrl-C, do not wait for the whole queue.
        pool.shutdown(cancel_futures=True)
