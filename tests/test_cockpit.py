"""The cockpit's server side."""

import base64
import math
import socket
import time
from types import SimpleNamespace

import numpy as np
import pytest
import requests

from ghostlap.pilot import Command, PilotSettings, load_model
from ghostlap.pilot.attention import Attention
from ghostlap.recordings import load_recordings
from ghostlap.recordings.images import encode_frame
from ghostlap.reports.driving import Trouble, drive_figures
from ghostlap.server.monitoring import DriveMonitor, RoadWatch, Sample
from ghostlap.server.recorders import CorrectionRecorder
from ghostlap.server.takeovers import WHEEL_EXPIRES_S, Takeovers, Wheel
from ghostlap.server.telemetry import Telemetry
from ghostlap.sim.driver import ideal_steering
from ghostlap.sim.live import LinkSettings, LiveSimulator
from ghostlap.sim.track import TrackSettings, load_track
from ghostlap.sim.track_world import TrackCourse
from ghostlap.sim.vehicle import Vehicle
from ghostlap.sim.wire import SimulatorWire, TrackPlace
from tests.helpers import LAKE_MODEL, ask, eventually, get, grey_jpeg, post, serving, stream


def test_controls_act_on_the_car(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with serving(lambda _: 0.1) as server, SimulatorWire(server.port) as wire:
        assert ask(wire, grey_jpeg(), 20).throttle < 0
        post(server, "controls", speed_mph=28, recording=True)
        assert ask(wire, grey_jpeg(), 20).throttle > 0
        post(server, "controls", halted=True, recording=False)
        assert ask(wire, grey_jpeg(), 2)[1:] == (0.1, 0, False)
        state = requests.get(f"{server.url}api/state", timeout=10).json()
    assert (state["link"], base64.b64decode(state["frame"]["jpeg"])) == ("stopping", grey_jpeg())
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
    assert (server.session.settings, server.session.takes) == (PilotSettings(), [])


def test_only_the_persons_steering_becomes_a_label(tmp_path):
    folder = tmp_path / "corrections"
    with serving(lambda _: 0.9, PilotSettings(smoothing_s=2), corrections_folder=folder) as server:
        with SimulatorWire(server.port) as wire:
            for order, steering in enumerate([None, -0.3, -0.3, None, -0.3, None]):
                post(server, "wheel", page="a", order=order, steering=steering)
                assert (ask(wire, grey_jpeg(100 + order)).steering == -0.3) == (steering is not None)
                time.sleep(0.07)
        assert server.session.takeovers.count == 1
    corrections = load_recordings(folder)
    assert list(corrections.steering) == [-0.3] * 3
    assert corrections.runs()[-1] == slice(2, 3)


def test_a_takeover_ends_in_silence_and_a_late_request_does_not_revive_it():
    wheel = Wheel()
    wheel.hear("a", 1, 0.5, now_s=0)
    wheel.hear("b", 1, -0.5, now_s=0)
    assert (wheel.steering(0.1), wheel.steering(WHEEL_EXPIRES_S)) == (0.5, None)
    wheel.hear("a", 3, None, now_s=1)
    wheel.hear("a", 2, 0.5, now_s=1)
    assert wheel.steering(1) is None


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
        (lambda t: 0.3 * math.sin(4 * t), 20, 0.002, [Trouble.WEAVING]),
        (lambda t: 0.15 * math.sin(1.7 * t), 30, 0.002, [Trouble.WEAVING]),
        (lambda t: 0.1, 0.1, 0.002, [Trouble.STUCK]),
        (lambda t: 0.1, 20, 0.002, [Trouble.CONSTANT_STEERING]),
        (lambda t: 0.3 * math.sin(t / 2), 20, 0.09, [Trouble.SLOW_MODEL]),
    ],
)
def test_warnings(steering, speed_mph, latency_s, expected):
    monitor = DriveMonitor()
    for time_s in np.arange(0, 10, 0.02):
        monitor.count_frame(time_s, latency_s)
        monitor.observe(Sample(time_s, steering(time_s), 0.5, speed_mph, 20, False))
    assert monitor.troubles(10) == expected
    assert monitor.totals.distance_m == pytest.approx(10 * speed_mph * 0.44704, rel=0.02)


def test_attention_lies_on_the_roads_edges_and_moves_with_them():
    attention, world = Attention(load_model(LAKE_MODEL)), TrackCourse(TrackSettings(light="overcast")).start()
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
    monitor = DriveMonitor()
    for time_s in np.arange(0, 300, 0.1):
        monitor.observe(Sample(time_s, 0, 0.5, 20, 20, True))
    assert drive_figures(monitor.totals, 1, monitor.latency_ms())["Autonomy"] == "0%"


def test_later_takes_go_beside_the_named_folder(tmp_path):
    with serving(lambda _: 0.1, image_folder=tmp_path / "run") as server, SimulatorWire(server.port) as wire:
        for number, recording in enumerate((True, False, True, True)):
            post(server, "controls", recording=recording)
            ask(wire, grey_jpeg(50 * number))
            time.sleep(0.02)
    assert {path.name: len(list(path.glob("*.jpg"))) for path in tmp_path.iterdir()} == {"run": 1, "run-2": 2}


@pytest.mark.parametrize(("speed_mph", "halted"), [(0, False), (0, True), (25, True)])
def test_steering_a_car_that_stands_or_stops_is_no_takeover(tmp_path, monkeypatch, speed_mph, halted):
    monkeypatch.setattr("ghostlap.server.takeovers.WHEEL_EXPIRES_S", 60)
    with serving(lambda _: 0.1, corrections_folder=tmp_path) as server, SimulatorWire(server.port) as wire:
        post(server, "controls", halted=halted)
        post(server, "wheel", page="a", order=1, steering=1)
        assert ask(wire, grey_jpeg(), speed_mph).steering == 1
    assert (server.session.takeovers.count, list(tmp_path.iterdir())) == (0, [])


def test_steering_with_no_simulator_is_no_takeover():
    with serving(lambda _: 0.1) as server:
        post(server, "wheel", page="a", order=1, steering=1)
        assert get(server, "state")["takeovers"] == 0


def test_leaving_the_road_drops_the_end_of_a_takeover_and_discarding_spares_the_one_before(tmp_path):
    clock = SimpleNamespace(time_s=1.7e9)
    recorder, takeovers = CorrectionRecorder(tmp_path, print, lambda: clock.time_s), Takeovers()

    def steer(steering, frames):
        for number in range(frames):
            clock.time_s += 0.25
            takeovers.teach(recorder, Telemetry(0, 0, 20, grey_jpeg(8 * number)), Command(steering, 0.2), clock.time_s)

    steer(0.1, 24)
    takeovers.note_leaving_the_road(clock.time_s + 1)
    steer(0.2, 4)
    takeovers.let_go()
    steer(0.3, 4)
    takeovers.discard_last()
    takeovers.let_go()
    steer(0.4, 2)
    takeovers.note_leaving_the_road(clock.time_s + 3)
    recorder.close()
    assert list(load_recordings(tmp_path).steering) == [0.1] * 4 + [0.4] * 2
    assert (takeovers.count, recorder.saved_frames, len(list(tmp_path.glob("IMG/*")))) == (3, 6, 6)


def frames_at(track, places):
    """Each place is metres along the road, metres past its right edge, and radians to the right."""
    world = TrackCourse(TrackSettings(track)).start()
    for along_m, past_edge_m, turned_rad in places:
        world.car.place(along_m, world.car.half_width_m + past_edge_m, turned_rad)
        yield world.frame()


@pytest.mark.parametrize("track", ["lake", "jungle", "varied:1"])
def test_with_no_position_leaving_the_road_is_seen_once_in_the_picture_or_the_speed(track):
    def exits(frames, speeds_mph):
        watch = RoadWatch()
        return [n for n, each in enumerate(zip(frames, speeds_mph, strict=False)) if watch.has_just_left(*each, n / 10)]

    on_the_road = list(frames_at(track, [(along_m, -2.2, 0) for along_m in range(0, 600, 20)]))
    assert exits(on_the_road, [20] * 30) == []
    assert exits(on_the_road, [20] * 8 + [3] * 22) == [8]
    # The car's nose reaches the edge in frame 8, and its middle in frame 10.
    leaving = frames_at(track, [(20 + n, 0.3 * n - 3, 0.3) for n in range(16)])
    assert exits(leaving, [20] * 16) in ([7], [8], [9], [10])


def test_a_takeover_that_leaves_the_jungles_road_is_not_saved_and_is_warned_of(tmp_path, monkeypatch):
    monkeypatch.setattr("ghostlap.server.takeovers.WHEEL_EXPIRES_S", 60)
    jpegs = [encode_frame(frame) for frame in frames_at("jungle", [(20 + n, 0.3 * n - 3, 0.3) for n in range(20)])]
    with serving(lambda _: 0.1, corrections_folder=tmp_path) as server, SimulatorWire(server.port) as wire:
        post(server, "wheel", page="a", order=1, steering=0.4)
        for jpeg in jpegs:
            ask(wire, jpeg, 20)
            time.sleep(0.1)
        assert get(server, "state")["last_takeover"]["fate"] == "left the road"
        assert Trouble.SEEMS_OFF_ROAD in server.session.monitor.troubles(time.perf_counter())
    assert not list(tmp_path.rglob("*.jpg"))


@pytest.mark.parametrize("knows_offset", [True, False])
@pytest.mark.parametrize(
    ("track", "speed_mps", "smoothing_s", "weaves"),
    [("lake", 13.4, 1, True), ("lake", 13.4, 0, False), ("jungle", 8, 0, False)],
)
def test_steering_late_is_weaving_and_a_winding_road_is_not(track, speed_mps, smoothing_s, weaves, knows_offset):
    car, monitor, steering, step_s = Vehicle(load_track(track)), DriveMonitor(), 0.0, 0.1
    for time_s in np.arange(0, 70, step_s):
        wanted = ideal_steering(car, car.track.theme.lane_offset_m, 0.7 * speed_mps)
        steering += (wanted - steering) * (-math.expm1(-step_s / smoothing_s) if smoothing_s else 1)
        car.velocity_mps = speed_mps
        car.advance(Command(steering, 0.2), step_s)
        if car.is_off_road:
            car.place(car.along_m, 0)
        monitor.observe(Sample(time_s, steering, 0.2, car.speed_mph, 30, False), car.offset_m if knows_offset else None)
    assert monitor.totals.weaving_s > 10 if weaves else monitor.totals.weaving_s == 0


@pytest.mark.slow
def test_a_stopped_car_stands_on_a_hill_for_as_long_as_it_is_told(monkeypatch):
    clock, places_m, lines = SimpleNamespace(now_s=0.0), [], []

    def sleep(seconds):
        clock.now_s += seconds
        places_m.append(car.along_m)
        server.session.halted = clock.now_s < 40
        eventually(lambda: server.session.monitor.totals.frames)

    monkeypatch.setattr("ghostlap.sim.live.time", SimpleNamespace(monotonic=lambda: clock.now_s, sleep=sleep))
    course = TrackCourse(TrackSettings("hilly:1"))
    with serving(lambda _: ideal_steering(car, course.track.theme.lane_offset_m, 6)) as server:
        server.session.halted = True
        steepest_m = course.track.along_m[np.diff(course.track.points[:, 1]).argmax()]
        world = course.start(most_m=steepest_m + 8)
        car = world.car
        car.place(steepest_m, course.track.theme.lane_offset_m)
        car.velocity_mps = 5
        simulator = LiveSimulator(world, LinkSettings(server.port, fps=10, patience_s=3600), lines.append)
        assert simulator.run().interventions == 0
    assert places_m[200] == places_m[390] < places_m[-1] and lines == []


def test_the_built_in_simulators_exits_are_warned_of_and_counted():
    with serving(lambda _: 0.1) as server, SimulatorWire(server.port) as wire:
        for interventions in (2, 2, 3):
            assert server.session.monitor.troubles(time.perf_counter()) == []
            ask(wire, grey_jpeg(), 20, track=TrackPlace("lake", 0, 0, 0, 0, interventions))
        assert server.session.monitor.troubles(time.perf_counter()) == ["The car left the road."]
        # The first two were before this drive.
        assert server.session.monitor.totals.put_back == 1


def test_put_backs_count_to_the_end_when_another_simulator_has_connected():
    with serving(lambda _: 0.1) as server:
        for counts in ((0, 1, 2, 3), (0, 0)):
            with SimulatorWire(server.port) as wire:
                for count in counts:
                    ask(wire, grey_jpeg(), 20, track=TrackPlace("lake", 0, 0, 0, 0, count))
                    time.sleep(0.06)
    figures = server.ending().figures
    assert (figures["Put back"], figures["Autonomy"]) == ("3", "0%")


def test_the_end_of_a_take_is_told_once_with_its_count(tmp_path):
    with serving(lambda _: 0.1, image_folder=tmp_path / "run") as server, SimulatorWire(server.port) as wire:
        for level in (50, 100):
            ask(wire, grey_jpeg(level))
            time.sleep(0.02)
        post(server, "controls", recording=False)
        eventually(lambda: get(server, "state")["notices"] == [f"Saved 2 frames to {tmp_path / 'run'}."])
        post(server, "controls", recording=True)
    assert sum(line.startswith("Saved") for line in server.lines) == 1
