"""The limits on a child process."""

import os
import subprocess
import sys
from contextlib import closing
from unittest.mock import Mock

import psutil
import pytest

from ghostlap.commands import child_environment
from ghostlap.grading.limits import Ending, Launch, ProcessLimits, run_limited, wait_for_end
from tests.helpers import eventually

AMPLE = ProcessLimits(processor_s=60, memory_bytes=1e9)
SLEEP = "import time; time.sleep(600)"


def launches(folder, *sources):
    return [(n, Launch([sys.executable, "-c", it], dict(os.environ), folder / f"{n}")) for n, it in enumerate(sources)]


def in_a_child(source):
    """It prints the child's process id."""
    start = f"import subprocess, sys; child = subprocess.Popen([sys.executable, '-c', {source!r}])"
    return f"{start}; print(child.pid, flush=True); child.wait()"


def is_gone(pid):
    try:
        return psutil.Process(int(pid)).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.parametrize(
    ("source", "limit", "excess"),
    [
        ("while True: pass", {"processor_s": 1}, "time"),
        (f"held = b'x' * 100_000_000; {SLEEP}", {"memory_bytes": 90e6}, "memory"),
    ],
)
def test_a_childs_own_child_counts_and_is_stopped_with_it(tmp_path, source, limit, excess):
    def until_it_has_its_child():
        eventually((tmp_path / "0").read_text)

    started = launches(tmp_path, in_a_child(source))
    [(_, ending)] = run_limited(started, AMPLE._replace(**limit), 1, until_it_has_its_child)
    assert ending.excess == excess
    eventually(lambda: is_gone((tmp_path / "0").read_text()))


def test_one_that_hangs_is_stopped_and_the_next_starts(tmp_path):
    endings = run_limited(launches(tmp_path, SLEEP, SLEEP), AMPLE._replace(idle_s=0.3), 1)
    assert [(key, ending.excess) for key, ending in endings] == [(0, "idle"), (1, "idle")]


def test_waiting_for_the_processor_does_not_use_up_the_time(tmp_path, monkeypatch):
    monkeypatch.setattr(psutil.Process, "cpu_times", lambda _: (0.0, 0.0))
    waits = launches(tmp_path, "import time; time.sleep(1); raise SystemExit(3)")
    assert list(run_limited(waits, AMPLE._replace(processor_s=0.01), 1)) == [(0, Ending(3, None))]


def test_they_run_side_by_side_and_closing_stops_the_rest(tmp_path):
    with closing(run_limited(launches(tmp_path, in_a_child(SLEEP), "pass"), AMPLE, 2)) as endings:
        assert next(endings) == (1, Ending(0, None))
        eventually((tmp_path / "0").read_text)
    eventually(lambda: is_gone((tmp_path / "0").read_text()))


def test_a_child_ends_when_its_parent_is_killed():
    child = (
        f"import os; from ghostlap.grading.limits import end_with; end_with(os.getppid()); print(flush=True); {SLEEP}"
    )
    command = [sys.executable, "-c", in_a_child(child)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=child_environment()) as parent:
        pid = int(parent.stdout.readline() + parent.stdout.readline())
        parent.kill()
        eventually(lambda: is_gone(pid))


def test_on_windows_the_end_of_the_parent_is_waited_for_and_no_zombie_is_expected(monkeypatch):
    monkeypatch.setattr(psutil, "WINDOWS", True)
    parent = Mock(spec=["wait"])
    wait_for_end(parent)
    parent.wait.assert_called_once_with()
