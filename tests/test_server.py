import csv
import errno
import math
import re
import socket
import time
from pathlib import Path

import numpy as np
import pytest
import simplejpeg
from hypothesis import given
from hypothesis import strategies as st

from ghostlap.pilot import Command, PilotSettings
from ghostlap.server.recorders import CorrectionRecorder, RunRecorder
from ghostlap.server.takeovers import Takeovers
from ghostlap.server.telemetry import ReplyWriter, Telemetry, read_number
from ghostlap.sim.wire import CULTURES, Culture, SimulatorWire
from tests.helpers import MANUAL_TELEMETRY, ask, grey_jpeg, serving, stream

EVERY_CULTURE = CULTURES | {"unicode minus": Culture(",", " ", "\N{MINUS SIGN}")}


def brightness(frame):
    return frame.mean() / 255


@pytest.mark.parametrize(
    ("text", "expected"),
    [("0.25", [0.25, 25, None]), ("0,25", [25, 0.25, 0.25]), ("nan", [None] * 3), (0.3, [None] * 3)],
)
def test_the_test_client_misreads_as_the_simulator_does(text, expected):
    assert [CULTURES[name].read(text) for name in ("en-US", "de-DE", "fr-FR")] == expected


@given(st.floats(-1, 1), st.sampled_from(list(EVERY_CULTURE.values())))
def test_numbers_survive_every_culture_in_both_directions(value, culture):
    assert read_number(culture.write(25 * value)) == pytest.approx(25 * value, abs=1e-4)
    writer = ReplyWriter()
    writer.learn_from({"steering_angle": culture.write(-3.5)})
    assert culture.read(writer.steer(Command(value, 0))["steering_angle"]) == pytest.approx(value, abs=1e-4)


@pytest.mark.parametrize("name", EVERY_CULTURE)
def test_every_culture_drives(name):
    with serving(lambda _: -0.25) as server, SimulatorWire(server.port, EVERY_CULTURE[name]) as wire:
        answers = stream(wire, [grey_jpeg()] * 10, speed_mph=12.5)
        assert server.session.monitor.speed_mph == 12.5
    assert [answer.steering for answer in answers] == [-0.25] * 10
    assert all(0 < answer.throttle <= 1 for answer in answers)


def test_whatever_is_wrong_gets_exactly_one_valid_reply():
    with serving(brightness) as server, SimulatorWire(server.port) as wire:
        good = wire.telemetry(grey_jpeg(), 10)
        broken = [
            *(f'42["telemetry",{data}]' for data in ("null", "{}", "7", '"x"', "[]", '{"image":5}', "{},{}")),
            '42["telemetry"]',
            '42["telemetry",{"image":"é","speed":"1"}]',
            '42["telemetry",' + "[" * 5000,
            good[:200],
            good.replace("10.0000", "NaN"),
            wire.telemetry(grey_jpeg()[:700], 10),
        ]
        for message in broken:
            wire.send(message)
            assert wire.receive(10).is_valid, message
        assert ask(wire, grey_jpeg(51)).steering == 0.2
        assert wire.receive(0.2) is None


@pytest.mark.parametrize(("model", "cause"), [(lambda _: math.nan, "output is nan"), (lambda _: 1 / 0, "division")])
def test_a_failing_model_stops_the_car_and_says_why(model, cause):
    with serving(model) as server, SimulatorWire(server.port) as wire:
        answers = [ask(wire, grey_jpeg(), 25) for _ in range(20)]
        assert answers[-1].throttle < 0
        assert ask(wire, grey_jpeg(), 4).throttle == 0
    assert sum("Stopping the car" in line and cause in line for line in server.lines) == 1


def test_a_wrong_frame_size_is_named_and_good_frames_drive_on():
    with serving(brightness) as server, SimulatorWire(server.port) as wire:
        stream(wire, [simplejpeg.encode_jpeg(np.zeros((480, 640, 3), np.uint8))] * 10)
        assert ask(wire, grey_jpeg(), 2).throttle > 0
    assert any("640x480, not the simulator's 320x160" in line for line in server.lines)


def test_state_is_per_connection_and_resets_after_manual_driving():
    with serving(brightness, PilotSettings(smoothing_s=5)) as server, SimulatorWire(server.port) as lingering:
        assert ask(lingering, grey_jpeg(255)).steering == 1
        with SimulatorWire(server.port) as wire:
            assert ask(wire, grey_jpeg(0)).steering == 0
            assert ask(wire, grey_jpeg(255)).steering < 0.2
            wire.send(MANUAL_TELEMETRY)
            assert wire.receive(10).event == "manual"
            assert ask(wire, grey_jpeg(255)).steering == 1
        assert lingering.receive(0.2) is None


def test_a_slow_model_computes_on_the_newest_frame():
    seen = []

    def slow(frame):
        time.sleep(0.2)
        seen.append(frame)
        return brightness(frame)

    with serving(slow) as server, SimulatorWire(server.port) as wire:
        wire.tcp.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        for message in [wire.telemetry(grey_jpeg(level), 10) for level in [0] * 19 + [255]]:
            wire.send(message)
        answers = [wire.receive(10) for _ in range(20)]
    assert answers[-1].steering == 1
    assert len(seen) <= 4


def test_a_burst_past_the_queue_limit_is_all_answered():
    with serving(brightness) as server, SimulatorWire(server.port) as wire:
        for _ in range(1000):
            wire.send(MANUAL_TELEMETRY)
        assert all(wire.receive(10).event == "manual" for _ in range(1000))


def test_shutting_down_brakes_the_car_and_then_lets_go():
    with serving(brightness, PilotSettings(speed_mph=30)) as server, SimulatorWire(server.port) as wire:
        throttles = [ask(wire, grey_jpeg(0), 25).throttle]
        server.stop()
        with pytest.raises(ConnectionError):
            while True:
                throttles.append(ask(wire, grey_jpeg(0), 25 if min(throttles) >= 0 else 6).throttle)
    assert throttles[0] > 0 > min(throttles)
    assert throttles[-1] == 0


def test_frames_never_share_a_name_or_replace_a_file(tmp_path):
    (tmp_path / "2020_09_13_12_26_40_001.jpg").write_text("mine")
    clock_going_back_s = iter(1_600_000_000.0 - np.array([0, 0, 1, 2]))
    recorder = RunRecorder(tmp_path, print, clock_s=lambda: next(clock_going_back_s))
    for number in range(3):
        recorder.add(Telemetry(2.5, 0.2, 12, b"%d" % number), Command(-0.25, 0.5))
    recorder.close()
    assert [path.read_text() for path in sorted(tmp_path.glob("*.jpg"))] == ["0", "mine", "1", "2"]
    rows = list(csv.DictReader(next(tmp_path.glob("*.csv")).read_text().splitlines()))
    assert [row["commanded_steering"] for row in rows] == ["-0.2500"] * 3
    assert all(re.fullmatch(r"2020_09_13_12_26_40_00\d\.jpg", row["image"]) for row in rows)


@pytest.mark.parametrize(("drawn_per_s", "in_take", "in_takeover"), [(8, 16, 16), (40, 80, 32), (400, 120, 32)])
def test_a_frame_that_is_sent_twice_is_saved_once_and_the_rate_is_bounded(tmp_path, drawn_per_s, in_take, in_takeover):
    now_s = 1_600_000_000.0
    take = RunRecorder(tmp_path / "run", print, lambda: now_s)
    takeover, takeovers = CorrectionRecorder(tmp_path / "corrections", print, lambda: now_s), Takeovers()
    for message in range(2 * 2 * drawn_per_s):
        now_s = 1_600_000_000.0001 + message / (2 * drawn_per_s)
        frame = Telemetry(0, 0, 12, b"%d" % (message // 2)), Command(0.1, 0.5)
        take.add(*frame)
        takeovers.teach(takeover, *frame, now_s)
    for recorder, expected in ((take, in_take), (takeover, in_takeover)):
        recorder.close()
        saved = [path.read_bytes() for path in recorder.folder.rglob("*.jpg")]
        assert len(saved) == len(set(saved)) == pytest.approx(expected, abs=1)


def test_a_full_disk_does_not_stop_the_car(tmp_path, monkeypatch):
    def full(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    with serving(brightness, image_folder=tmp_path) as server, SimulatorWire(server.port) as wire:
        monkeypatch.setattr(Path, "open", full)
        for level in range(30):
            assert ask(wire, grey_jpeg(8 * level)).is_valid
            time.sleep(0.02)
    assert server.session.takes[0].lost_frames == 30
    assert sum("No space left" in line for line in server.lines) == 1
