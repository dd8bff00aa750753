import shutil
import sys

import pytest

from ghostlap.recordings import load_recordings
from tests.helpers import LAKE_MODEL, drive_process

expect = pytest.importorskip("playwright.sync_api").expect

pytestmark = pytest.mark.slow
NAME = "it's &amp;.h5" if sys.platform == "win32" else "<img src=x onerror=alert(1)>.h5"
PIXELS = "document.getElementById('camera').toDataURL()"


@pytest.fixture(scope="module")
def demo(browser, tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo")
    shutil.copy(LAKE_MODEL, folder / NAME)
    with drive_process(NAME, "--demo", "--laps", 20, cwd=folder) as (_, port):
        yield browser, f"http://127.0.0.1:{port}/", folder


@pytest.fixture
def page(demo):
    browser, url, _ = demo
    page, errors = browser.new_page(), []
    page.on("pageerror", lambda error: errors.append(error))
    page.on("request", lambda request: request.url.startswith((url, "data:")) or errors.append(request.url))
    expect.set_options(timeout=30_000)
    page.goto(url)
    expect(page.locator("#link")).to_have_text("Model driving")
    yield page
    page.close()
    assert not errors


def test_frames_arrive_with_the_map_and_names_stay_text(page):
    expect(page.locator("#model")).to_have_text(NAME)
    expect(page.locator("#map")).to_be_visible()
    pictures = set()
    for _ in range(50):
        pictures.add(page.evaluate(PIXELS))
        page.wait_for_timeout(50)
    assert len(pictures) > 3
    with page.expect_response(lambda response: "attention" in response.url and "jpeg" in response.json()["attention"]):
        page.keyboard.press("a")
    page.set_viewport_size({"width": 360, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") <= 360


def test_controls_act_from_the_keyboard(page, demo):
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    expect(page.locator("#link")).to_have_text("Stopped")
    expect(page.locator("#target-now")).to_have_text("target 0 mph")
    page.keyboard.press("s")
    page.keyboard.press("r")
    expect(page.locator("#notices")).to_contain_text("Recording to")
    page.get_by_label("More smoothing").click()
    page.reload()
    expect(page.locator("#smoothing")).to_have_text("0.05 s")
    assert list(demo[2].glob("runs/*/*.jpg"))


def test_a_takeover_is_recorded_and_ends_on_blur_and_on_close(page, demo):
    browser, url, folder = demo
    page.keyboard.down("ArrowLeft")
    expect(page.locator("#link")).to_have_text("You are steering")
    expect(page.locator("#corrections")).not_to_have_text("0")
    with page.expect_request(lambda request: "wheel" in request.url and request.post_data_json["steering"] is None):
        page.evaluate("dispatchEvent(new Event('blur'))")
    expect(page.locator("#link")).to_have_text("Model driving")
    assert load_recordings(folder / "demo-corrections").steering.max() < 0

    other = browser.new_page()
    other.add_init_script("navigator.getGamepads = () => [{ axes: [0.56] }]")
    other.goto(url)
    expect(page.locator("#link")).to_have_text("You are steering")
    expect(page.locator("#steering-now")).to_have_text("+0.50")
    other.close()
    expect(page.locator("#link")).to_have_text("Model driving")
