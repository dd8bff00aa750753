"""No client keeps another out, makes the server grow, or draws a traceback from it."""

import json
import math
import socket
import threading
from contextlib import ExitStack, suppress

import pytest
import requests
from hypothesis import given
from hypothesis import strategies as st

from ghostlap.server import transport
from ghostlap.server.telemetry import read_telemetry
from ghostlap.sim.wire import SimulatorWire, TrackPlace, fragment
from tests.helpers import MANUAL_TELEMETRY, ask, eventually, grey_jpeg, serving, stream

CROWD = transport.MAX_CONNECTIONS + 10
NESTED = "[" * 100_000


@pytest.fixture
def server(capfd, caplog):
    with serving(lambda _: 0.25) as running:
        yield running
    assert capfd.readouterr().err == ""
    assert not [record for record in caplog.get_records("call") if record.exc_info]


def open_polling_session(server):
    url = f"{server.url}socket.io/?EIO=4&transport=polling"
    return f"{url}&sid={json.loads(requests.get(url, timeout=10).text[1:])['sid']}"


def abandoned_simulator(server):
    wire = SimulatorWire(server.port)
    assert ask(wire, grey_jpeg()).is_valid
    return wire


def raw_connection(server, text=""):
    connection = socket.create_connection(("127.0.0.1", server.port), timeout=10)
    connection.sendall(text.encode())
    return connection


def long_poll(server):
    path = open_polling_session(server).removeprefix(server.url)
    return raw_connection(server, f"GET /{path} HTTP/1.1\r\nHost: 127.0.0.1\r\n\r\n")


IDLERS = {
    "abandoned simulators": abandoned_simulator,
    "silent websockets": lambda server: SimulatorWire(server.port),
    "silent connections": raw_connection,
    "half a request": lambda server: raw_connection(server, "GET / HTTP/1.1\r\nHost: 127."),
    "kept alive": lambda server: raw_connection(server, "GET /api/state HTTP/1.1\r\nHost: 127.0.0.1\r\n\r\n"),
    "long polls": long_poll,
}


@pytest.mark.parametrize("kind", IDLERS)
def test_a_crowd_of_idlers_keeps_nobody_out_and_pushes_no_car_out(server, kind):
    with ExitStack() as stack:
        driving = stack.enter_context(SimulatorWire(server.port))
        for _ in range(CROWD):
            assert ask(driving, grey_jpeg()).is_valid
            stack.enter_context(IDLERS[kind](server))
        assert ask(stack.enter_context(SimulatorWire(server.port)), grey_jpeg()).steering == 0.25
        assert requests.get(f"{server.url}api/state", timeout=10).json()["link"] in ("driving", "silent")
        assert ask(driving, grey_jpeg()).is_valid
        assert server.session.connections <= transport.MAX_CONNECTIONS


def test_silent_websockets_do_not_push_out_a_car_between_its_frames(server, monkeypatch):
    monkeypatch.setattr(transport, "MAX_CONNECTIONS", 3)
    with abandoned_simulator(server) as driving, ExitStack() as stack:
        for _ in range(5):
            stack.enter_context(SimulatorWire(server.port))
        assert ask(driving, grey_jpeg()).is_valid


@pytest.mark.parametrize("message", [MANUAL_TELEMETRY, "2", "40/elsewhere,"])
def test_a_client_that_never_reads_is_disconnected_while_another_drives(server, message):
    # With small buffers at both ends, the replies soon pile up in the server itself.
    server.listener.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 4096)
    ending = []
    with SimulatorWire(server.port) as deaf, SimulatorWire(server.port) as wire:
        deaf.tcp.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)

        def flood():
            try:
                deaf.send_fragments([fragment(message)[0] * 1000] * 10_000)
            except OSError as error:
                ending.append(error)

        flooding = threading.Thread(target=flood, daemon=True)
        flooding.start()
        assert len(stream(wire, [grey_jpeg()] * 50)) == 50
        flooding.join(60)
        assert isinstance(ending[0], ConnectionError)
        eventually(lambda: server.session.connections == 1)


def test_a_polling_client_that_never_reads_is_disconnected(server):
    url, pings = open_polling_session(server), "\x1e".join("2" * 16)
    with requests.Session() as web:
        codes = [web.post(url, pings, timeout=10).status_code for _ in range(transport.MAX_UNREAD_REPLIES // 16 + 2)]
    assert (codes[0], codes[-1]) == (200, 400)


@pytest.mark.parametrize(
    "message",
    [f"4{NESTED}", f"2{NESTED}", f"40{NESTED}", f"42{NESTED}", "x", "9", "²", "bad", '4599999999-["telemetry"]'],
    ids=lambda message: ascii(message[:6]),
)
def test_a_malformed_packet_harms_only_its_sender(server, message):
    with abandoned_simulator(server) as wire, suppress(ConnectionError):
        wire.send(message)
        assert ask(wire, grey_jpeg()).is_valid
    assert requests.post(open_polling_session(server), message.encode(), timeout=10).status_code in (200, 400)
    abandoned_simulator(server).close()
    eventually(lambda: server.session.connections == 0)


@pytest.mark.parametrize("route", ["controls", "wheel"])
@pytest.mark.parametrize(
    ("body", "code"), [("[" * 1020, 400), ('{"a":' * 200, 400), (b"\xff", 400), (NESTED[:5000], 413)], ids=range(4)
)
def test_a_bad_post_to_the_cockpit_is_refused(server, route, body, code):
    headers = {"Origin": server.url.rstrip("/"), "Content-Type": "application/json"}
    assert requests.post(f"{server.url}api/{route}", body, headers=headers, timeout=10).status_code == code


@pytest.mark.parametrize("speed", ["1e308", "-1e308", "999", "Infinity"])
def test_an_absurd_speed_is_a_bad_frame_and_leaves_no_trace(server, speed):
    with SimulatorWire(server.port) as wire:
        wire.send(wire.telemetry(grey_jpeg(), 10).replace("10.0000", speed))
        assert wire.receive(10).throttle == 0
        assert ask(wire, grey_jpeg(), 10).throttle > 0
    monitor = server.session.monitor
    assert (monitor.totals.bad_frames, [sample.speed_mph for sample in monitor.samples]) == (1, [10])


@given(st.floats() | st.integers() | st.floats().map(str) | st.text() | st.lists(st.integers()) | st.booleans())
def test_no_number_of_the_telemetry_is_ever_absurd(value):
    track = dict.fromkeys(TrackPlace._fields, value) | {"name": "lake"}
    read = read_telemetry(dict.fromkeys(("steering_angle", "throttle", "speed"), value) | {"track": track})
    for number, most in ((read.steering_deg, 90), (read.throttle, 2), (read.speed_mph, 200)):
        assert math.isnan(number) or abs(number) <= most
    assert read.track is None or max(map(abs, read.track[1:])) <= 1e7
