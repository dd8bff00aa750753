"""Running child processes side by side, and stopping those that take too much."""

import os
import subprocess
import threading
import time
from collections.abc import Callable, Generator, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Generic, Literal, NamedTuple, TypeVar

import psutil

Key = TypeVar("Key")
Excess = Literal["time", "memory", "idle"]
_LOOK_EVERY_S = 0.2
# Even on a very busy machine, a child that works gets more processor time than this while it is watched for `idle_s`.
_WORKING_S = 0.2


class ProcessLimits(NamedTuple):
    # Processor time does not count while other programs run, or while the laptop sleeps.
    processor_s: float
    memory_bytes: float
    idle_s: float = 120.0


class Launch(NamedTuple):
    command: list[str]
    environment: dict[str, str]
    # For all that it prints.
    log: Path


class Ending(NamedTuple):
    exit_code: int
    # The limit for which it was stopped.
    excess: Excess | None


class _Child(Generic[Key]):
    """Its own children count towards its limits, and are stopped with it."""

    def __init__(self, key: Key, launch: Launch, limits: ProcessLimits) -> None:
        self.key = key
        self._limits = limits
        with launch.log.open("wb") as log:
            self._popen = subprocess.Popen(
                launch.command, env=launch.environment, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )
        self._process = psutil.Process(self._popen.pid)
        # With the processor time that each had used when it was last seen.
        self._family = {self._process: 0.0}
        self._idle_s = self._used_before_idle_s = 0.0

    def look(self) -> Ending | None:
        """None while it runs within its limits."""
        excess = self._excess() if self._popen.poll() is None else None
        if self._popen.returncode is None and not excess:
            return None
        self.stop()
        return Ending(self._popen.returncode, excess)

    def stop(self) -> None:
        self._find_family()
        _kill(self._family)
        self._popen.wait()

    def _find_family(self) -> None:
        with suppress(psutil.Error):
            self._family = dict.fromkeys(self._process.children(recursive=True), 0.0) | self._family

    def _excess(self) -> Excess | None:
        self._find_family()
        memory_bytes = 0
        for process in self._family:
            with suppress(psutil.Error):
                if process.is_running():
                    self._family[process] = sum(process.cpu_times()[:2])
                    memory_bytes += process.memory_info().rss
        used_s = sum(self._family.values())
        # Looks are counted in place of the clock, which would run on under a closed lid.
        self._idle_s += _LOOK_EVERY_S
        if used_s > self._used_before_idle_s + _WORKING_S:
            self._idle_s = 0.0
            self._used_before_idle_s = used_s
        if memory_bytes > self._limits.memory_bytes:
            return "memory"
        if used_s > self._limits.processor_s:
            return "time"
        return "idle" if self._idle_s > self._limits.idle_s else None


def run_limited(
    launches: Iterable[tuple[Key, Launch]],
    limits: ProcessLimits,
    at_once: int,
    waiting: Callable[[], object] = lambda: None,
) -> Generator[tuple[Key, Ending]]:
    """Yields as each ends. Closing this stops those that still run. `waiting` is called several times a second."""
    queue = iter(launches)
    running: list[_Child[Key]] = []
    try:
        while True:
            while len(running) < at_once and (following := next(queue, None)):
                running.append(_Child(*following, limits))
            if not running:
                return
            time.sleep(_LOOK_EVERY_S)
            waiting()
            for child in list(running):
                if ending := child.look():
                    running.remove(child)
                    yield child.key, ending
    finally:
        for child in running:
            child.stop()


def end_with(parent_pid: int) -> None:
    """For the child to call. A parent that is killed cannot stop it, or hold it to any limit."""

    def watch() -> None:
        with suppress(psutil.NoSuchProcess):
            wait_for_end(psutil.Process(parent_pid))
        _kill(psutil.Process().children(recursive=True))
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def wait_for_end(process: psutil.Process) -> None:
    if psutil.WINDOWS:
        # Windows has no zombies, and lets any process wait for another.
        process.wait()
        return
    # Elsewhere `wait` would go on until the process's own parent had collected it.
    while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
        time.sleep(1)


def _kill(processes: Iterable[psutil.Process]) -> None:
    for process in processes:
        with suppress(psutil.Error):
            process.kill()
