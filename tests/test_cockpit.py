"""The cockpit's server side."""

import base64
import math
import socket
import time

import numpy as np
import pytest
import requests

from ghostlap.pilot import PilotSettings, load_compiled
from ghostlap.pilot.attention import Attention
from ghostlap.recordings import load_recordings
from ghostlap.server.session import TAKEOVER_EXPIRES_S, Takeover
from ghostlap.server.stats import DriveStats, Sample
from ghostlap.sim.track_world import TrackCourse, TrackSettings
from ghostlap.sim.wire import SimulatorWire
from tests.helpers import LAKE_MODEL, ask, grey_jpeg, serving, stream


def post(server, route, **fields):
    origin = f"http://127.0.0.1:{server.port}"
    return requests.post(f"{origin}/api/{route}", json=fields, headers={"Origin": origin}, timeout=10)


def test_controls_act_on_the_car(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with serving(lambda _: 0.1) as server, SimulatorWire(server.port) as wire:
        assert ask(wire, grey_jpeg(), 20).throttle < 0
        post(server, "controls", speed_mph=28, recording=True)
        assert ask(wire, grey_jpeg(), 20).throttle > 0
        post(server, "controls", halted=True, recording=False)
        assert ask(wire, grey_jpeg(), 2)[1:] == (0.1, 0)
        state = requests.get(f"{server.cockpit_url}api/state", timeout=10).json()
    assert (state["link"], base64.b64decode(state["frame"]["jpeg"])) == ("stopped", grey_jpeg())
    assert len(list(tmp_path.glob("runs/*/*.jpg"))) == 1


@pytest.mark.parametrize(
    ("route", "fields"),
    [
        ("controls", {"speed_mph": 500}),
        ("controls", {"speed_mph": "9"}),
        ("controls", {"recording": "../elsewhere"}),
        ("controls", {"model": "other.h5"}),
        ("wheel", {"page": "a", "order": 1, "steering": 2}),
        ("wheel", {"steering": 0.5}),
    ],
)
def test_bad_controls_change_nothing(route, fields):
    with serving(lambda _: 0.1) as server:
        assert post(server, route, **fields).status_code == 400
    assert (server.session.settings, server.session.recorder) == (PilotSettings(), None)


@pytest.mark.parametrize(
    "headers", [{}, {"Origin": "http://site.example"}, {"Origin": "http://a.example", "Host": "a.example"}]
)
def test_only_the_page_can_change_things(headers):
    with serving(lambda _: 0.1) as server:
        response = requests.post(
            f"{server.cockpit_url}api/controls", json={"halted": True}, headers=headers, timeout=10
        )
        assert (response.status_code, server.session.halted) == (403, False)


def test_beyond_loopback_the_printed_token_is_needed():
    with serving(lambda _: 0.1, host="0.0.0.0") as server:
        bare = f"http://127.0.0.1:{server.port}/"
        for url in (bare, f"{bare}api/state", f"{bare}api/state?token=wrong"):
            assert requests.get(url, timeout=10).status_code == 403
        assert post(server, "controls", halted=True).status_code == 403
        assert requests.get(server.cockpit_url, timeout=10).status_code == 200
        assert any(server.token in line for line in server.lines)


def test_only_the_persons_steering_becomes_a_label(tmp_path):
    folder = tmp_path / "corrections"
    with serving(lambda _: 0.9, PilotSettings(smoothing_s=2), corrections_folder=folder) as server:
        with SimulatorWire(server.port) as wire:
            for order, steering in enumerate([None, -0.3, -0.3, None, -0.3, None]):
                post(server, "wheel", page="a", order=order, steering=steering)
                assert (ask(wire, grey_jpeg()).steering == -0.3) == (steering is not None)
                time.sleep(0.07)
        assert server.session.stats.takeovers == 1
    corrections = load_recordings(folder)
    assert list(corrections.steering) == [-0.3] * 3
    assert corrections.runs()[-1] == slice(2, 3)


def test_a_takeover_ends_in_silence_and_a_late_request_does_not_revive_it():
    takeover = Takeover()
    takeover.hear("a", 1, 0.5, now_s=0)
    takeover.hear("b", 1, -0.5, now_s=0)
    assert (takeover.steering(0.1), takeover.steering(TAKEOVER_EXPIRES_S)) == (0.5, None)
    takeover.hear("a", 3, None, now_s=1)
    takeover.hear("a", 2, 0.5, now_s=1)
    assert takeover.steering(1) is None


def test_a_page_that_never_reads_does_not_hold_up_the_car():
    with serving(lambda _: 0.1) as server, SimulatorWire(server.port) as wire, socket.socket() as page:
        ask(wire, TrackCourse(TrackSettings()).start().jpeg())
        page.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1024)
        page.connect(("127.0.0.1", server.port))
        page.sendall(b"GET /api/state HTTP/1.1\r\nHost: 127.0.0.1\r\n\r\n" * 500)
        assert len(stream(wire, [grey_jpeg()] * 200)) == 200


@pytest.mark.parametrize(
    ("steering", "speed_mph", "latency_s", "expected"),
    [
        (lambda t: 0.3 * math.sin(t / 2), 20, 0.002, []),
        (lambda t: 0.3 * math.sin(4 * t), 20, 0.002, ["weaving"]),
        (lambda t: 0.1, 0.1, 0.002, ["stuck"]),
        (lambda t: 0.1, 20, 0.002, ["flat"]),
        (lambda t: 0.3 * math.sin(t / 2), 20, 0.09, ["slow"]),
    ],
)
def test_warnings(steering, speed_mph, latency_s, expected):
    stats = DriveStats()
    for time_s in np.arange(0, 10, 0.02):
        stats.count_frame(time_s, latency_s)
        stats.observe(Sample(time_s, steering(time_s), 0.5, speed_mph, 20, False))
    assert list(stats.warnings(10)) == expected
    assert stats.distance_m == pytest.approx(10 * speed_mph * 0.44704, rel=0.02)


def test_attention_lies_on_the_roads_edges_and_moves_with_them():
    attention, world = Attention(load_compiled(LAKE_MODEL)), TrackCourse(TrackSettings(light="overcast")).start()
    centres = []
    for offset_m in (-1.5, 0, 1.5):
        world.car.place(300, offset_m)
        mask = attention(world.frame()).astype(float)
        assert not mask[:50].any() and not mask[135:].any()
        centres.append(np.average(np.arange(320), weights=mask.sum(axis=0)))
        if offset_m == 0:
            assert mask[75:100, :90].mean() + mask[75:100, 230:].mean() > 4 * mask[95:125, 130:190].mean()
    assert abs(centres[0] - centres[2]) > 5


def test_a_run_that_a_person_steered_throughout_has_no_autonomy():
    stats = DriveStats()
    stats.takeovers = 1
    for time_s in np.arange(0, 300, 0.1):
        stats.observe(Sample(time_s, 0, 0.5, 20, 20, True))
    assert stats.summary()["Autonomy"] == "0%"
