"""The pages and the films, as Chromium and Firefox really show them."""

import numpy as np
import pytest

from ghostlap import evaluate, train
from ghostlap.cli import run_command
from ghostlap.reports.charts import NARROW_PX, WIDE_PX
from ghostlap.reports.films import Film
from tests.helpers import LAKE_MODEL, grey_jpeg, write_recording
from tests.reports import CURE, NAME, bends_of, failing, tiny_network

pytestmark = pytest.mark.slow
SMALLEST_TEXT = """Math.min(...[...document.querySelectorAll('.ghostlap *')]
    .map(each => parseFloat(getComputedStyle(each).fontSize)))"""
CHARTS = """[...document.querySelectorAll('.chart img')]
    .map(each => [each.clientWidth, each.currentSrc !== each.src, each.naturalWidth])"""
# Plays to the end, and notes the time and the brightness of each frame that the browser shows.
PLAY = """async video => {
    const canvas = document.createElement('canvas').getContext('2d'), seen = [];
    const look = () => {
        canvas.drawImage(video, 0, 0, 1, 1);
        seen.push([video.currentTime, canvas.getImageData(0, 0, 1, 1).data[1]]);
    };
    video.muted = true;
    video.ontimeupdate = look;
    await new Promise((resolve, reject) => {
        video.onended = resolve;
        video.onerror = () => reject(new Error(video.error.message));
        video.play().catch(reject);
    });
    look();
    return {seconds: video.duration, width: video.videoWidth, seen};
}"""


@pytest.fixture(scope="module")
def failed(lake_survey):
    return failing(bends_of(lake_survey))


@pytest.fixture(scope="module")
def pages(failed, lake_survey, laps, tmp_path_factory):
    folder = tmp_path_factory.mktemp("pages")
    undriven = evaluate(np.std, lake_survey.recording.select(slice(100, 130)))
    for _ in range(2):
        trained = train(laps, folder / "it's &amp;.h5", model=tiny_network, epochs=2)
    return {
        "Fail": failed.save_report(folder / "fail.html"),
        "Pass": evaluate(LAKE_MODEL, "lake").save_report(folder / "pass.html"),
        "Cannot tell": undriven.save_report(folder / "unknown.html"),
        "training": trained.page,
    }


@pytest.fixture
def tab(browser):
    tab, problems = browser.new_page(), []
    tab.on("pageerror", lambda error: problems.append(error))
    tab.on("dialog", lambda dialog: (problems.append(dialog.message), dialog.dismiss()))
    tab.on("request", lambda sent: sent.url.startswith(("file:", "data:")) or problems.append(sent.url))
    yield tab
    tab.close()
    assert not problems


@pytest.mark.parametrize("kind", ["Pass", "Fail", "Cannot tell", "training"])
def test_a_page_fits_a_phone_and_a_laptop_with_legible_charts(tab, pages, kind):
    for width_px in (390, 1280):
        tab.set_viewport_size({"width": width_px, "height": 800})
        tab.goto(pages[kind].as_uri())
        tab.evaluate("document.querySelectorAll('details').forEach(each => each.open = true)")
        assert tab.evaluate("document.documentElement.scrollWidth") <= width_px
        assert tab.evaluate("[...document.images].every(each => each.naturalWidth > 0 && each.alt)")
        assert tab.evaluate(SMALLEST_TEXT) >= 13 and tab.locator(".headline").bounding_box()["y"] < 400
        charts = tab.evaluate(CHARTS)
        # A chart's text is 12 px or more at the width that it was laid out for.
        assert min(shown_px / (WIDE_PX if is_wide else NARROW_PX) for shown_px, is_wide, _ in charts) > 0.9
        assert any(is_wide for _, is_wide, _ in charts) == (width_px > 390)
    if kind == "training":
        assert tab.inner_text("h1") == "it's &amp;.h5" and "the run before" in tab.inner_text(".progress")
    else:
        assert tab.locator(".verdict .tag").first.inner_text() == kind


def test_names_stay_text_and_a_command_is_shown_whole_and_copied_as_one_line(tab, pages):
    tab.set_viewport_size({"width": 390, "height": 800})
    tab.goto(pages["Fail"].as_uri())
    assert tab.inner_text("h1") == NAME and tab.title().startswith(NAME) and "<b>new</b>" in tab.inner_text(".verdict")
    command = tab.locator(".next pre")
    assert command.evaluate("each => each.clientHeight > 50 && each.scrollWidth <= each.clientWidth")
    command.click()
    assert tab.evaluate("getSelection().toString()").strip() == CURE


def test_later_failures_open_with_a_click(tab, pages, failed):
    tab.goto(pages["Fail"].as_uri())
    assert tab.locator(".failure:visible").count() == 6
    tab.locator("summary", has_text="more").click()
    numbers = tab.locator(".failure:visible .number").all_inner_texts()
    assert numbers == [str(number + 1) for number in range(len(failed.drive.exits))]


def test_printing_shows_the_closed_sections(tab, pages):
    tab.goto(pages["Fail"].as_uri())
    hidden = "[...document.querySelectorAll('.failure, table')].filter(each => !each.checkVisibility()).length"
    assert tab.evaluate(hidden) > 0
    # Not every browser can be told to pretend that it prints, so the rules for paper are applied to the screen.
    tab.set_content(pages["Fail"].read_text(encoding="utf-8").replace("@media print", "@media screen"))
    assert tab.evaluate(hidden) == 0


def test_in_a_dark_notebook_it_is_legible_and_changes_nothing_else(tab, failed):
    host = """<body style="background: #111; color: #eee"><div id="host"><h1>a</h1><p class="quiet box">b</p>
        <pre>c</pre><table><tr><td>d</td></tr></table></div>"""
    styles = """[...document.querySelectorAll('body, #host *')].map(each => getComputedStyle(each))
        .map(style => [style.color, style.backgroundColor, style.fontSize, style.margin, style.padding])"""
    tab.set_content(host)
    before = tab.evaluate(styles)
    tab.set_content(host + failed._repr_html_())
    assert tab.evaluate(styles) == before
    assert tab.locator(".ghostlap h1").evaluate("each => getComputedStyle(each).color") == "rgb(27, 34, 44)"


def played(tab, film):
    tab.set_content(film._repr_html_())
    return tab.locator("video").evaluate(PLAY)


def test_a_recordings_film_plays_in_order_at_its_true_pace(tab, tmp_path):
    laps = write_recording(tmp_path / "laps", np.zeros(15))
    for number, path in enumerate(sorted(laps.glob("IMG/center*"))):
        path.write_bytes(grey_jpeg(40 + 12 * number))
    assert run_command("video", [str(laps)]) == 0
    film = played(tab, Film(tmp_path / "laps.mp4"))
    assert (film["seconds"], film["width"]) == (pytest.approx(1.5, abs=0.11), 320)
    # A busy machine may drop frames, but never shows them out of order.
    levels = [level for _, level in film["seen"] if level]
    assert levels == sorted(levels) and levels[-1] > 40


def test_an_evaluations_film_plays_for_as_long_as_the_drive(tab, tmp_path):
    evaluation = evaluate(lambda _: 0.0, "lake", laps=0.01, speed_mph=30)
    film = played(tab, evaluation.film(tmp_path / "drive.mp4"))
    assert (film["seconds"], film["width"]) == (pytest.approx(evaluation.scores.seconds, abs=0.15), 960)
    assert film["seen"][-1][1] > 20
