"""Long work: on several threads, and with its progress shown."""

import os
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from tqdm import tqdm

Item = TypeVar("Item")
Result = TypeVar("Result")
_MOST_THREADS = 4
_QUIET_S = 0.5


def progress(items: Iterable[Item], label: str | None, unit: str, total: int | None = None) -> Iterable[Item]:
    """A bar on the error stream, once the work has lasted long enough to need one. Without a label there is none."""
    if label is None:
        return items
    # All bars share one line, because a notebook cannot move the cursor up.
    return tqdm(items, label, total, leave=False, unit=f" {unit}", delay=_QUIET_S, mininterval=_QUIET_S, position=0)


def map_in_threads(
    work: Callable[[Item], Result], items: Sequence[Item], chunk: int = 64, label: str | None = None
) -> list[Result]:
    """For work that is mostly OpenCV, JPEG or LiteRT calls, which let other threads run."""
    pool = ThreadPoolExecutor(min(os.cpu_count() or 1, _MOST_THREADS))
    try:
        starts = range(0, len(items), chunk)
        done = pool.map(lambda start: [work(item) for item in items[start : start + chunk]], starts)
        return list(progress((result for results in done for result in results), label, "done", len(items)))
    finally:
        # On Ctrl-C, do not wait for the whole queue.
        pool.shutdown(cancel_futures=True)
