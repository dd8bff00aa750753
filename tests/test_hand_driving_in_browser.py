import re
from contextlib import contextmanager
from urllib.parse import urlsplit

import numpy as np
import pytest

from ghostlap.cli import run_command
from ghostlap.evaluation.closed_loop import Conditions, run
from ghostlap.pilot import load_model
from ghostlap.recordings import load_recordings
from ghostlap.server.hand_drive import HandDrive
from ghostlap.server.hand_server import HandServer
from ghostlap.server.page_server import PageAddress
from ghostlap.sim.driver import ideal_steering
from ghostlap.sim.track import TrackSettings
from ghostlap.sim.track_world import TrackCourse
from tests.helpers import eventually, running
from tests.pages import LAPTOP, SIDEWAYS, UPRIGHT, assert_in_view, box, drag, expect, picture, says

pytestmark = pytest.mark.slow
# The page's clock moves only when the test moves it, so the car never runs away from a busy machine.
TESTS_CLOCK = "window.now_ms = 0; performance.now = () => now_ms;"
FRAME_S = 1 / 25


def has_colour(page, id, name):
    return page.evaluate(
        """([id, name]) => {
          const canvas = document.getElementById(id);
          const { data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
          const hex = getComputedStyle(canvas).getPropertyValue(`--${name}`);
          const wanted = hex.match(/\\w\\w/g).map((pair) => parseInt(pair, 16));
          const isWanted = (at) => wanted.every((level, part) => Math.abs(data[at + part] - level) < 30);
          return data.some((_, at) => at % 4 === 0 && isWanted(at));
        }""",
        [id, name],
    )


@contextmanager
def driving(open_page, folder):
    """Yields the page, the drive, and a function that lets time pass, a frame at a time."""
    drive = HandDrive(folder, TrackSettings(), 20, print)
    with running(HandServer(drive, PageAddress(), print)) as server:
        page = open_page(server.port, script=TESTS_CLOCK)
        says(page, "link", "Ready")

        def let_pass(seconds=FRAME_S):
            for _ in range(round(seconds / FRAME_S)):
                eventually(lambda: drive.writer.waiting_frames < 10)
                # A paused page asks only now and then.
                step_ms = 1000 if drive.is_paused else 1000 * FRAME_S
                with page.expect_response("**/api/step*"):
                    page.evaluate("ms => { now_ms += ms }", step_ms)

        yield page, drive, let_pass


@pytest.fixture
def hand(open_page, tmp_path):
    with driving(open_page, tmp_path / "laps") as started:
        yield started


def test_keys_drive_and_leaving_the_road_is_said(hand):
    page, drive, let_pass = hand
    before = picture(page)
    page.keyboard.down("w")
    let_pass(1.2)
    says(page, "link", "Recording")
    assert picture(page) != before
    page.keyboard.down("ArrowLeft")
    let_pass(0.2)
    assert drive.command == pytest.approx((-0.5, 1))
    while not drive.is_paused:
        let_pass()
    says(page, "hint", re.compile(r"You left the road. The last [\d.]+ s led off the road, and are erased"))
    says(page, "hint", "Let go of the throttle")
    says(page, "enough", "Not yet enough")


def test_a_tap_leaves_the_hint_and_a_short_drive_is_finished_with_advice(hand):
    page, drive, let_pass = hand
    page.keyboard.press("ArrowUp")
    let_pass(0.2)
    says(page, "link", "Not recording")
    expect(page.locator("#hint")).to_be_visible()
    says(page, "hint", "Hold \u2191")
    page.keyboard.down("ArrowUp")
    let_pass(0.8)
    expect(page.locator("#hint")).to_be_hidden()
    assert_in_view(page, "#finish", "#map")
    page.locator("#finish").click()
    page.evaluate("setInterval(() => { now_ms += 40 }, 40)")
    says(page, "ending", re.compile("too little to train on.*record .*laps-2.* --driver me"))
    expect(page.locator("#ending")).not_to_contain_text("To train on it")
    assert len(load_recordings(drive.writer.folder)) == drive.rows


def test_the_map_shows_both_directions_and_a_page_that_watches_changes_nothing(hand, open_page, monkeypatch):
    monkeypatch.setattr("ghostlap.server.hand_server.DRIVER_IS_GONE_S", 600)
    page, drive, let_pass = hand
    for _ in range(2):
        page.keyboard.down("ArrowUp")
        let_pass(2.4)
        page.keyboard.up("ArrowUp")
        with page.expect_response("**/api/action*"):
            page.keyboard.press("t")
        let_pass()
    # The car's dot would cover so short a drive.
    drive.car.place(300, 0)
    let_pass()
    for way in ("first-way", "other-way"):
        says(page, way, re.compile("^[12]%$"))
    eventually(lambda: has_colour(page, "map", "model") and has_colour(page, "map", "blue"))
    rows = drive.rows
    watcher = open_page(urlsplit(page.url).port)
    says(watcher, "link", "Watching")
    expect(watcher.locator("#erase")).to_be_disabled()
    watcher.keyboard.press("Backspace")
    with watcher.expect_response("**/api/step*"):
        pass
    assert drive.rows == rows and not any("action" in each for each in watcher.evaluate("sent"))


def test_the_mouse_the_buttons_and_a_gamepad_drive(hand):
    page, drive, let_pass = hand
    drag(page, "#screen", 0.5, LAPTOP["width"] / 12)
    page.keyboard.press("p")
    eventually(lambda: not drive.is_paused)
    let_pass()
    assert drive.command.steering == pytest.approx(0.5, abs=0.01)
    page.mouse.up()
    page.evaluate("pad.axes[0] = -0.56; pad.buttons[7].value = 1")
    let_pass()
    assert drive.command == pytest.approx((-0.5, 1))
    page.evaluate("pad.axes[0] = 0; pad.buttons[7].value = 0")
    let_pass()
    # Two thumbs at once.
    for finger, control in enumerate(("right", "throttle"), start=2):
        page.dispatch_event(f"[data-hold={control}]", "pointerdown", {"pointerId": finger, "pointerType": "touch"})
    let_pass(0.2)
    assert drive.command == pytest.approx((0.5, 0.6))
    page.evaluate("pad.buttons[0].pressed = true")
    let_pass()
    eventually(lambda: drive.is_cruising)
    for size in (LAPTOP, UPRIGHT, SIDEWAYS):
        page.set_viewport_size(size)
        assert_in_view(page, "#screen", ".controls button", "[data-hold]")
        assert box(page, "#screen")["width"] > size["width"] / 2


def test_each_action_is_said_and_a_closed_tab_leaves_a_whole_recording(hand):
    page, drive, let_pass = hand

    def press(key, words):
        with page.expect_response("**/api/action*"):
            page.keyboard.press(key)
        let_pass()
        says(page, "hint", words)

    page.keyboard.down("ArrowUp")
    let_pass(0.8)
    press("Backspace", "Erased the last")
    press("r", "back on its line")
    press("t", "faces the other way")
    says(page, "track-name", "lake-reverse")
    page.keyboard.up("ArrowUp")
    page.keyboard.press("Space")
    eventually(lambda: drive.is_cruising)
    let_pass(0.8)
    expect(page.locator("#cruise")).to_have_attribute("aria-pressed", "true")
    page.evaluate("dispatchEvent(new Event('blur'))")
    eventually(lambda: drive.is_paused)
    page.close()
    drive.writer.close()
    recording = load_recordings(drive.writer.folder)
    assert len(recording) == drive.rows > 0 and not recording.problems


@pytest.mark.parametrize("browser", ["chromium"], indirect=True)
def test_a_lap_on_the_keys_trains_a_model_that_laps_the_track(open_page, tmp_path):
    with driving(open_page, tmp_path / "laps") as (page, drive, let_pass):
        held, owed = None, 0.0
        for _ in range(round(120 / FRAME_S)):
            if max(drive.recorded_shares) == 1:
                break
            if drive.is_paused:
                # At the start, or after a machine so busy that the page took the server for hung.
                for key in ("ArrowLeft", "ArrowRight", "ArrowUp"):
                    page.keyboard.up(key)
                held = None
                let_pass()
                page.keyboard.down("ArrowUp")
            # Like a person, it taps a key whenever the turn that it still owes has grown large enough.
            owed += (ideal_steering(drive.car, 0, 8) - drive.command.steering) * FRAME_S
            short = owed - drive.command.steering * abs(drive.command.steering) / 6
            key = None if abs(short) < 0.015 else "ArrowRight" if short > 0 else "ArrowLeft"
            if held and key != held:
                page.keyboard.up(held)
            if key and key != held:
                page.keyboard.down(key)
            held = key
            let_pass()
        let_pass(0.4)
        says(page, "enough", "Enough to train on")
    recording = load_recordings(tmp_path / "laps")
    assert len(recording.runs()) == 1 and np.mean(recording.steering == 0) > 0.2

    assert run_command("train", [str(tmp_path / "laps"), "-o", str(tmp_path / "model.h5")]) == 0
    lap = run(load_model(tmp_path / "model.h5"), TrackCourse(TrackSettings()), Conditions())
    assert [stop.place for stop in lap.interventions] == []
