"""Long work: on several threads, and with its progress shown."""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence, Sized
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")
# Part of the work is Python, which runs on one thread at a time. So more threads would only wait.
_MOST_THREADS = 8
QUIET_S = 0.5
_listener: ContextVar[Callable[[str, float], None] | None] = ContextVar("listener", default=None)
_in_order = ContextVar("in_order", default=False)
_abandoned: ContextVar[threading.Event | None] = ContextVar("abandoned", default=None)


def progress(items: Iterable[Item], label: str | None, unit: str, total: int | None = None) -> Iterable[Item]:
    """A bar on the error stream, once the work has lasted long enough to need one. Without a label there is none."""
    if label is None:
        return items
    if listener := _listener.get():
        return _telling(listener, items, label, len(items) if isinstance(items, Sized) else total)
    from tqdm import tqdm

    # All bars share one line, because a notebook cannot move the cursor up.
    return tqdm(items, label, total, leave=False, unit=f" {unit}", delay=QUIET_S, mininterval=QUIET_S, position=0)


@contextmanager
def progress_told_to(listener: Callable[[str, float], None]) -> Iterator[None]:
    """On this thread, it is given each label and the share that is done, in place of a bar. It may raise, to cancel."""
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


def _telling(
    listener: Callable[[str, float], None], items: Iterable[Item], label: str, total: int | None
) -> Iterator[Item]:
    for done, item in enumerate(items):
        listener(label, done / total if total else 0.0)
        yield item


def map_in_threads(
    work: Callable[[Item], Result], items: Sequence[Item], chunk: int = 64, label: str | None = None
) -> list[Result]:
    """For work that is mostly OpenCV, JPEG or LiteRT calls, which let other threads run."""
    if _in_order.get():
        return [work(item) for item in progress(items, label, "done", len(items))]
    with _pool() as pool:
        starts = range(0, len(items), chunk)
        done = pool.map(lambda start: [work(item) for item in items[start : start + chunk]], starts)
        return list(progress((result for results in done for result in results), label, "done", len(items)))


def map_ahead(work: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """Like `map`. While the caller uses one result, other threads make the next few."""
    with _pool() as pool:
        ahead: deque[Future[Result]] = deque()
        for item in items:
            ahead.append(pool.submit(work, item))
            if len(ahead) > _thread_count():
                yield ahead.popleft().result()
        while ahead:
            yield ahead.popleft().result()


@contextmanager
def _pool() -> Iterator[ThreadPoolExecutor]:
    abandoned = threading.Event()
    pool = ThreadPoolExecutor(_thread_count(), initializer=_abandoned.set, initargs=(abandoned,))
    try:
        yield pool
    finally:
        # On Ctrl-C, do not wait for the whole queue.
        abandoned.set()
        pool.shutdown(cancel_futures=True)


def _thread_count() -> int:
    return min(os.cpu_count() or 1, _MOST_THREADS)


@contextmanager
def in_order(is_needed: bool) -> Iterator[None]:
    """If it is needed, `map_in_threads` takes one item after another, on this thread, while the block runs."""
    token = _in_order.set(is_needed)
    try:
        yield
    finally:
        _in_order.reset(token)


def stop_if_abandoned() -> None:
    """A long piece of work calls this now and then, so that `map_in_threads` need not wait for it after Ctrl-C."""
    if (abandoned := _abandoned.get()) and abandoned.is_set():
        raise CancelledError
