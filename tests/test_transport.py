"""The simulator's dialect. These fail if an upgrade of eventlet or python-socketio breaks a workaround."""

import base64
import ctypes
import queue
import socket
import sys
from types import SimpleNamespace

import pytest
import requests
import socketio
import websocket
from hypothesis import given
from hypothesis import strategies as st

from ghostlap.errors import GhostlapError
from ghostlap.server import transport
from ghostlap.server.drive_server import Address, DriveServer
from ghostlap.sim.wire import SimulatorWire
from tests.helpers import ask, grey_jpeg, serving, stream


@pytest.fixture
def server():
    with serving(lambda _: -0.25) as running:
        yield running


def test_a_client_that_never_joins_is_served_and_its_ping_answered(server):
    with SimulatorWire(server.port) as wire:
        assert [answer.steering for answer in stream(wire, [grey_jpeg()] * 50)] == [-0.25] * 50
        assert wire.receive(1.3) is None
        wire.send("2")
        # A WebSocket text frame of one byte, which is Engine.IO's pong.
        assert wire.tcp.recv(100) == b"\x81\x013"


def test_a_client_that_waits_for_the_server_is_nudged(server):
    with SimulatorWire(server.port) as wire:
        assert wire.receive(10).event == "manual"
        assert ask(wire, grey_jpeg()).steering == -0.25


@pytest.mark.parametrize("transports", [["polling"], ["websocket"], ["polling", "websocket"]])
def test_standard_clients_are_served(server, transports):
    client, answers = socketio.Client(reconnection=False, handle_sigint=False), queue.Queue()
    client.on("steer", answers.put)
    client.connect(f"http://127.0.0.1:{server.port}", transports=transports, wait_timeout=10)
    client.emit("telemetry", {"speed": 3, "image": base64.b64encode(grey_jpeg()).decode()})
    assert float(answers.get(timeout=10)["steering_angle"]) == -0.25
    client.eio.disconnect(abort=True)


@given(st.binary(max_size=50), st.tuples(*[st.integers(0, 255)] * 4), st.integers(0, 9))
def test_unmasking_follows_the_standard(data, mask, offset):
    assert transport.unmask(data, mask, len(data), offset) == bytes(
        byte ^ mask[(offset + n) % 4] for n, byte in enumerate(data)
    )


def test_eventlet_really_uses_the_fast_unmasking(monkeypatch):
    unmasked, real = [], transport.unmask
    monkeypatch.setattr(transport, "unmask", lambda data, *a, **k: unmasked.append(data) or real(data, *a, **k))
    with serving(lambda _: 0) as server, SimulatorWire(server.port) as wire:
        ask(wire, grey_jpeg())
    assert sum(map(len, unmasked)) > len(grey_jpeg())


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux forgets the option")
def test_quick_ack_is_armed_again_for_every_frame(monkeypatch):
    options, real = [], transport.QuickSocket.__init__

    def spy(quick, connection):
        set_option = connection.setsockopt
        connection.setsockopt = lambda *option: options.append(option) or set_option(*option)
        real(quick, connection)

    monkeypatch.setattr(transport.QuickSocket, "__init__", spy)
    with serving(lambda _: 0) as server, SimulatorWire(server.port) as wire:
        for _ in range(10):
            ask(wire, grey_jpeg())
    assert options.count((socket.IPPROTO_TCP, socket.TCP_QUICKACK, 1)) >= 10


@pytest.mark.parametrize("outcome", [0, -1, OSError()], ids=["works", "refused", "raises"])
def test_windows_is_asked_once_to_acknowledge_every_segment_and_may_refuse(monkeypatch, outcome):
    calls = []

    def ioctl(handle, code, value, size, *_):
        calls.append((code.value, ctypes.string_at(value, size)))
        if isinstance(outcome, OSError):
            raise outcome
        return outcome

    monkeypatch.setattr(transport, "sys", SimpleNamespace(platform="win32"))
    monkeypatch.setattr(ctypes, "WinDLL", {"ws2_32": SimpleNamespace(WSAIoctl=ioctl)}.get, raising=False)
    with serving(lambda _: 0.25) as server, SimulatorWire(server.port) as wire:
        assert [ask(wire, grey_jpeg()).steering for _ in range(3)] == [0.25] * 3
    assert calls == [(0x98000017, b"\1\0\0\0")]


def test_an_oversized_message_ends_only_its_own_connection(server):
    with SimulatorWire(server.port) as wire, pytest.raises(ConnectionError):
        ask(wire, bytes(2 * transport.MAX_MESSAGE_BYTES))
    with SimulatorWire(server.port) as wire:
        assert ask(wire, grey_jpeg()).is_valid


def test_a_used_port_is_refused(server):
    with pytest.raises(GhostlapError, match=f"Port {server.port} is already in use"):
        DriveServer(server.session, Address(port=server.port))


@pytest.mark.parametrize(
    "headers",
    [
        {"Origin": "http://site.example"},
        {"Origin": "null"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "http://site.example", "Host": "site.example"},
        {"Sec-Fetch-Site": "cross-site"},
    ],
)
def test_other_sites_are_refused(server, headers):
    url = f"http://127.0.0.1:{server.port}/socket.io/?EIO=4&transport=polling"
    assert requests.get(url, headers=headers, timeout=10).status_code == 403
    assert requests.get(url, timeout=10).status_code == 200


def test_other_sites_cannot_open_a_websocket(server):
    url = f"ws://127.0.0.1:{server.port}/socket.io/?EIO=4&transport=websocket"
    with pytest.raises(websocket.WebSocketBadStatusException):
        websocket.create_connection(url, origin="http://site.example")
