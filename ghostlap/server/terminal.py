"""Running a server from a terminal: its printed lines, Ctrl-C, and the closing of the window."""

import ctypes
import signal
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

_MOST_UNPRINTED_LINES = 1000
_PRINT_EVERY_S = 0.05
# Enough to brake the car and say goodbye. A model that hangs is not waited for.
_LONGEST_STOP_S = 10.0
_CTRL_C_EVENT = 0
# Windows ends the process this long after its console was closed, or as soon as the handler returns.
_WINDOWS_GRACE_S = 5.0
# As a shell reports a process that SIGHUP has ended.
_EXIT_HUNG_UP = 129
# Windows calls these from a thread of its own, so none may be freed while it is set.
_console_handlers: list[object] = []


class Console:
    """Selecting text in a Windows console blocks printing, which must not block the car. So lines wait here."""

    def __init__(self, report: Callable[[str], None] = print) -> None:
        self._report = report
        self._lines: deque[str] = deque(maxlen=_MOST_UNPRINTED_LINES)
        self.say = self._lines.append

    def flush(self) -> None:
        while self._lines:
            self._report(self._lines.popleft())


def run_until_stopped(run: Callable[[], None], stop: Callable[[], None], console: Console) -> bool:
    """Returns whether it was interrupted. The server has its own thread, so an interrupt never lands inside it."""
    thread = threading.Thread(target=run, daemon=True)
    interrupted = False
    with stopping_on_close(stop):
        thread.start()
        try:
            while thread.is_alive():
                time.sleep(_PRINT_EVERY_S)
                console.flush()
        except KeyboardInterrupt:
            interrupted = True
        finally:
            stop()
            deadline_s = time.monotonic() + _LONGEST_STOP_S
            while thread.is_alive() and time.monotonic() < deadline_s:
                # A second Ctrl-C must not leave the car at full throttle.
                with suppress(KeyboardInterrupt):
                    time.sleep(_PRINT_EVERY_S)
    return interrupted


@contextmanager
def stopping_on_close(stop: Callable[[], None]) -> Iterator[None]:
    """Closing the terminal ends a process at once, unless the process asks to be told first.

    Here `stop` is called, and the block may finish. The program then exits with no word.
    """
    closed = threading.Event()

    def on_close() -> None:
        closed.set()
        stop()

    watch = _watching_console if sys.platform == "win32" else _watching_hang_up
    try:
        with watch(on_close, closed):
            yield
    finally:
        if closed.is_set():
            # This takes the place of the error from a print that found the terminal gone.
            raise SystemExit(_EXIT_HUNG_UP)


@contextmanager
def _watching_hang_up(on_close: Callable[[], None], closed: threading.Event) -> Iterator[None]:
    # With nohup or a handler of their own, the user has chosen what happens.
    if threading.current_thread() is not threading.main_thread() or signal.getsignal(signal.SIGHUP) != signal.SIG_DFL:
        yield
        return

    def on_hang_up(*_: object) -> None:
        # The shell and the system each send one, and the second must not cut the saving short.
        signal.signal(signal.SIGHUP, signal.SIG_IGN)
        on_close()

    signal.signal(signal.SIGHUP, on_hang_up)
    try:
        yield
    finally:
        if not closed.is_set():
            signal.signal(signal.SIGHUP, signal.SIG_DFL)


@contextmanager
def _watching_console(on_close: Callable[[], None], closed: threading.Event) -> Iterator[None]:
    def on_event(event: int) -> bool:
        """Ctrl-C is left to Python. The others are Ctrl-Break, closing, signing out and shutting down."""
        if event == _CTRL_C_EVENT:
            return False
        on_close()
        time.sleep(_WINDOWS_GRACE_S)
        return True

    handler = ctypes.WINFUNCTYPE(ctypes.c_int, ctypes.c_ulong)(on_event)  # type: ignore[attr-defined]
    set_handler = ctypes.WinDLL("kernel32").SetConsoleCtrlHandler  # type: ignore[attr-defined]
    _console_handlers.append(handler)
    set_handler(handler, True)
    try:
        yield
    finally:
        # Removing a handler waits for it to return.
        if not closed.is_set():
            set_handler(handler, False)
            _console_handlers.remove(handler)
