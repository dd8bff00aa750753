"""Closing the terminal while the car drives."""

import ctypes
import os
import re
import signal
import subprocess
import sys
import threading
from contextlib import suppress
from types import SimpleNamespace

import pytest

from ghostlap.commands import child_environment
from ghostlap.server import terminal
from ghostlap.sim.wire import SimulatorWire
from tests.helpers import LAKE_MODEL, ask, grey_jpeg, script

needs_sighup = pytest.mark.skipif(sys.platform == "win32", reason="Windows has no SIGHUP")


@needs_sighup
def test_closing_the_terminal_brakes_the_car_and_then_lets_go(tmp_path):
    window, inside = os.openpty()
    words = script("drive", LAKE_MODEL, "run", "--speed", 30, "--port", 0)
    options = {"cwd": tmp_path, "env": child_environment(), "preexec_fn": lambda: os.login_tty(inside)}
    with subprocess.Popen(words, **options) as process:
        try:
            os.close(inside)
            said = b""
            while not (found := re.search(rb"127.0.0.1:(\d+)/", said)):
                said += os.read(window, 1000)
            with SimulatorWire(int(found[1])) as wire, suppress(ConnectionError):
                throttles = [ask(wire, grey_jpeg(), 15).throttle]
                os.close(window)
                while True:
                    throttles.append(ask(wire, grey_jpeg(), 15 if min(throttles) >= 0 else 4).throttle)
                    if min(throttles) < 0:
                        # As the shell does, after the system.
                        process.send_signal(signal.SIGHUP)
            assert throttles[0] > 0 > min(throttles)
            assert throttles[-1] == 0
            assert process.wait(60) > 0
        finally:
            process.kill()
    assert len(list(tmp_path.glob("run/*.jpg"))) == 1


@needs_sighup
@pytest.mark.parametrize("before", [signal.SIG_DFL, signal.SIG_IGN], ids=["usual", "nohup"])
def test_nohup_is_respected_and_no_handler_is_left_behind(before):
    original = signal.signal(signal.SIGHUP, before)
    try:
        with terminal.stopping_on_close(print):
            assert (signal.getsignal(signal.SIGHUP) == before) == (before == signal.SIG_IGN)
        assert signal.getsignal(signal.SIGHUP) == before
    finally:
        signal.signal(signal.SIGHUP, original)


def test_windows_is_kept_waiting_when_its_console_closes_and_ctrl_c_is_left_to_python(monkeypatch):
    handlers, stopped, ctrl_c, close = [], threading.Event(), 0, 2
    kernel = SimpleNamespace(SetConsoleCtrlHandler=lambda handler, _: handlers.append(handler))
    monkeypatch.setattr(terminal, "sys", SimpleNamespace(platform="win32"))
    monkeypatch.setattr(ctypes, "WinDLL", {"kernel32": kernel}.get, raising=False)
    monkeypatch.setattr(ctypes, "WINFUNCTYPE", ctypes.CFUNCTYPE, raising=False)
    with pytest.raises(SystemExit), terminal.stopping_on_close(stopped.set):
        assert not handlers[0](ctrl_c) and not stopped.is_set()
        (windows := threading.Thread(target=handlers[0], args=[close], daemon=True)).start()
        assert stopped.wait(20)
        held = windows.is_alive()
    assert held and stopped.is_set()
