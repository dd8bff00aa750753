import re
import shutil
import signal
import sys
import threading
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from ghostlap.pilot import PilotSettings
from ghostlap.recordings import load_recordings
from ghostlap.reports.driving import Demo, Trouble
from ghostlap.server.drive_server import Address, DriveServer
from ghostlap.server.session import Session
from ghostlap.server.telemetry import Telemetry
from ghostlap.sim.wire import SimulatorWire, TrackPlace
from tests.helpers import LAKE_MODEL, MANUAL_TELEMETRY, drive_process, eventually, grey_jpeg, running, serving
from tests.pages import LAPTOP, SIDEWAYS, UPRIGHT, assert_in_view, box, expect, picture, says

pytestmark = pytest.mark.slow
NAME = "it's &amp;.h5" if sys.platform == "win32" else "<img src=x onerror=alert(1)>.h5"
ON_THE_LAKE = TrackPlace("lake", 0, 0, 0, 0, 0)


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    # On a busy machine, a page may miss its turn without having gone.
    monkeypatch.setattr("ghostlap.server.takeovers.WHEEL_EXPIRES_S", 5)


@contextmanager
def simulator(port, **fields):
    """It keeps sending whatever the test puts in the object that it yields."""
    car = SimpleNamespace(**{"speed_mph": 20, "jpeg": grey_jpeg(), "track": None, "is_manual": False} | fields)
    done = threading.Event()

    def send_all():
        with suppress(OSError), SimulatorWire(port) as wire:
            while not done.wait(0.07):
                # A repeated frame is not saved. Bytes after a JPEG's end leave its picture as it is.
                frame = wire.telemetry(car.jpeg + b"%d" % time.monotonic_ns(), car.speed_mph, track=car.track)
                wire.send(MANUAL_TELEMETRY if car.is_manual else frame)
                wire.receive(60)

    thread = threading.Thread(target=send_all)
    thread.start()
    try:
        yield car
    finally:
        done.set()
        thread.join()


@pytest.fixture
def cockpit(open_page):
    """A model that holds a left bend, on a car that the test moves."""
    with serving(lambda _: -0.5) as server, simulator(server.port, track=ON_THE_LAKE) as car:
        page = open_page(server.port)
        says(page, "link", "Model driving")
        yield page, car, server.session


def hold_until_saved(page, key):
    page.keyboard.down(key)
    says(page, "last-takeover", re.compile(r"has \d\d+ frames saved in demo-corrections"))


def test_it_shows_the_frames_and_says_what_the_car_does(cockpit):
    page, car, _ = cockpit
    expect(page.locator("#map")).to_be_visible()
    before, car.jpeg = picture(page), grey_jpeg(30)
    eventually(lambda: picture(page) != before)
    page.keyboard.press("s")
    says(page, "link", "Stopping")
    car.speed_mph = 0
    says(page, "link", "Stopped")
    car.is_manual = True
    says(page, "link", "Driven in the simulator")
    expect(page.locator("[data-hold=left]")).to_be_disabled()
    says(page, "takeovers", "1")
    car.is_manual, car.jpeg = False, b"broken"
    says(page, "link", "Frames cannot be used")


def test_shortcuts_and_the_charts_time_scale_are_shown(cockpit):
    page, _, _ = cockpit
    assert page.locator(".controls kbd:visible").all_text_contents() == list("SRA←↑→-+[]")
    page.evaluate("window.labels = new Set()")
    page.evaluate("() => { CanvasRenderingContext2D.prototype.fillText = (text) => labels.add(text) }")
    eventually(lambda: page.evaluate("labels.has('now') && labels.has('\\u221220 s')"))


def test_each_take_has_a_new_folder_whose_name_and_count_are_in_view(cockpit):
    page, _, session = cockpit
    for number in (1, 2):
        page.keyboard.press("r")
        eventually(lambda number=number: len(session.takes) == number and session.takes[-1].saved_frames)
        page.keyboard.press("r")
        eventually(lambda: not session.is_recording)
        (take := session.takes[-1]).close()
        says(page, "take", re.compile(rf"^Saved {take.saved_frames} frames? in {re.escape(str(take.folder))}$"))
        says(page, "notices", f"Saved {take.saved_frames} frames to {take.folder}.")
        expect(page.locator("body")).not_to_contain_text("Recording")
        assert_in_view(page, "#take")
        assert len(list(Path("runs").glob("*/*.jpg"))) == take.saved_frames
        shutil.move("runs", f"moved-{number}")


def test_a_takeover_starts_from_the_models_angle_says_where_it_went_and_can_be_discarded(cockpit):
    page, _, _ = cockpit
    hold_until_saved(page, "ArrowRight")
    assert page.evaluate("sent[0].steering") == pytest.approx(-0.44)
    page.evaluate("dispatchEvent(new Event('blur'))")
    says(page, "link", "Model driving")
    says(page, "retraining", "train on demo-corrections")
    assert load_recordings("demo-corrections").is_correction.all()
    page.keyboard.press("d")
    says(page, "last-takeover", "discarded")
    eventually(lambda: not list(Path("demo-corrections").rglob("*.*")))


def test_up_alone_and_a_takeover_that_leaves_the_road_teach_nothing(cockpit):
    page, car, session = cockpit
    page.evaluate("addEventListener('keydown', (event) => (window.wasTaken = event.defaultPrevented))")
    page.keyboard.down("ArrowUp")
    page.wait_for_timeout(500)
    assert (session.takeovers.count, page.evaluate("wasTaken")) == (0, False)
    hold_until_saved(page, "ArrowLeft")
    page.keyboard.up("ArrowLeft")
    says(page, "steering-now", "+0.00")
    car.track = ON_THE_LAKE._replace(interventions=1)
    says(page, "warnings", "The car left the road")
    says(page, "last-takeover", "The car left the road")


def test_a_gamepad_steers_until_its_page_closes_and_buttons_work_from_the_keyboard(cockpit, open_page):
    page, _, session = cockpit
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    says(page, "halt", "Go")
    page.keyboard.press("Space")
    says(page, "halt", "Stop")
    page.locator("[data-hold=right]").focus()
    page.keyboard.down("Space")
    says(page, "steering-now", "+1.00")
    page.keyboard.up("Space")
    says(page, "link", "Model driving")
    page.evaluate("pad.axes[0] = 0.56")
    says(page, "steering-now", "+0.50")
    page.close()
    eventually(lambda: not session.latest.sample.by_person)


def test_with_no_simulator_an_arrow_does_nothing_and_a_high_setting_never_jumps_down(open_page):
    with serving(lambda _: 0.1, PilotSettings(50, 3)) as server:
        page = open_page(server.port)
        says(page, "hint", "AUTONOMOUS MODE")
        page.keyboard.down("ArrowLeft")
        for key in "+]--":
            page.keyboard.press(key)
        says(page, "target", "48 mph")
        page.wait_for_timeout(200)
        sent = page.evaluate("sent")
        assert sent == [{"speed_mph": 50}, {"smoothing_s": 3}, {"speed_mph": 49}, {"speed_mph": 48}]


def test_a_warning_moves_no_control_and_the_road_and_buttons_share_the_screen(cockpit):
    page, _, session = cockpit
    for size in (LAPTOP, UPRIGHT, SIDEWAYS):
        page.set_viewport_size(size)
        session.monitor.troubles = lambda *_: []
        expect(page.locator("#warnings")).to_be_hidden()
        before = box(page, "#halt")
        session.monitor.troubles = lambda *_: [Trouble.STUCK]
        says(page, "warnings", "stuck")
        assert box(page, "#halt") == before
        assert_in_view(page, "#screen", ".controls button", "#subject", "#link", "#warnings")


def test_a_refusal_leaves_the_road_clear_and_can_be_closed_until_the_next(cockpit):
    page, _, session = cockpit
    for size in (LAPTOP, UPRIGHT):
        page.set_viewport_size(size)
        before = box(page, "#halt")
        session.is_loading = True
        says(page, "subject", "Loading the new")
        session.is_loading, session.refusal = False, "The new file is damaged or cut off. Copy it again."
        expect(page.locator("#refusal")).to_be_visible()
        assert_in_view(page, "#refusal", "#close-refusal")
        assert box(page, "#halt") == before and "damaged" not in page.locator("#screen").text_content()
        page.click("#close-refusal")
        expect(page.locator("#refusal")).to_be_hidden()
        says(page, "subject", "Refused the new")


def test_the_readings_dim_when_the_simulator_ends(open_page):
    with serving(lambda _: 0.1) as server:
        page = open_page(server.port)
        for _ in range(2):
            with simulator(server.port, speed_mph=30):
                says(page, "speed", "30")
                expect(page.locator("#camera")).to_have_css("opacity", "1")
            says(page, "link", "Waiting for the simulator")
            for reading in ("#camera", ".speed", "figure"):
                expect(page.locator(reading).first).to_have_css("opacity", "0.4")
            expect(page.locator("#speed")).to_have_text("\N{EN DASH}")


def test_it_shows_each_lap_the_best_and_the_gap(open_page):
    with serving(lambda _: 0.1) as server:
        page = open_page(server.port)
        says(page, "no-laps", "first lap")
        # Laps of 50, 40 and 45 s, and half of one at the pace of 44 s.
        times_s = [0, 50, 90, 135, 157]
        began_s = time.perf_counter() - times_s[-1]
        for time_s in range(times_s[-1] + 1):
            place = ON_THE_LAKE._replace(laps=float(np.interp(time_s, times_s, [0, 1, 2, 3, 3.5])))
            server.session.lap_timer.observe(Telemetry(0, 0, 20, b"", place), None, 0, began_s + time_s)
        says(page, "lap", re.compile(r"^Lap 4: \d+\.\d s, 2\.0 s behind the best$"))
        says(page, "best-lap", "Best: 40.0 s")
        assert page.locator("#lap-times div").all_text_contents() == ["Lap 345.0 s", "Lap 240.0 s", "Lap 150.0 s"]
        for size in (LAPTOP, UPRIGHT):
            page.set_viewport_size(size)
            assert_in_view(page, "#lap", "#best-lap", "#lap-times")


def test_the_demo_says_that_it_is_starting_and_a_new_server_revives_the_page(open_page):
    with serving(lambda _: 0.1, demo=Demo("lake", False)) as server:
        page = open_page(server.port)
        says(page, "hint", "The built-in simulator is starting.")
    says(page, "link", re.compile("Finished|Server stopped"))
    with running(DriveServer(Session(lambda _: 0.1), Address(port=server.port))):
        says(page, "link", "Waiting for the simulator")


@pytest.mark.skipif(sys.platform == "win32", reason="it sends signals")
def test_a_real_models_attention_its_replacement_and_a_server_that_goes(open_page):
    shutil.copy(LAKE_MODEL, NAME)
    with drive_process(NAME) as (process, port), simulator(port):
        page = open_page(port)
        says(page, "subject", f"The model is {NAME}, since")
        started = page.locator("#subject").text_content()
        page.keyboard.press("a")
        says(page, "attention-legend", "The network looks")
        expect(page.locator("#attention")).to_have_attribute("aria-pressed", "true")
        page.reload()
        expect(page.locator("#attention-legend")).to_be_visible()

        Path(NAME).write_bytes(LAKE_MODEL.read_bytes()[:5000])
        says(page, "subject", f"Refused the new {NAME}. The old one drives")
        says(page, "refusal", "is damaged or cut off. ")
        page.wait_for_timeout(1000)
        shutil.copy(LAKE_MODEL, NAME)
        says(page, "subject", "The model is")
        assert page.locator("#subject").text_content() != started

        for name, words in (("SIGSTOP", "not answering"), ("SIGCONT", "Model driving"), ("SIGKILL", "Server stopped")):
            process.send_signal(getattr(signal, name))
            says(page, "link", words)
            expect(page.locator("#halt")).to_be_enabled(enabled=name == "SIGCONT")
        page.keyboard.press("s")
        says(page, "halt", "Stop")


def test_the_demo_ends_with_its_result_and_what_to_try_next(open_page):
    with drive_process("--demo", "--laps", 0.1) as (process, port):
        page = open_page(port, UPRIGHT)
        says(page, "ending-title", "The car stayed on the road.")
        assert_in_view(page, "#ending-title", "#ending-figures")
        says(page, "ending-advice", "record my_laps --driver me")
        assert "record my_laps --driver me" in process.communicate(timeout=60)[0] and process.returncode == 0
        page.wait_for_timeout(1500)
        says(page, "link", "Finished")
        page.click("#ending form button")
        assert_in_view(page, "#result", "#link")
        page.click("#result")
        assert_in_view(page, "#ending-title", "#ending-figures dd")
