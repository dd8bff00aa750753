import re

import numpy as np
import pytest

from ghostlap.pilot import load_model
from ghostlap.recordings import load_recordings
from ghostlap.server.page_server import PageAddress
from ghostlap.server.review import Review
from ghostlap.server.review_server import ReviewServer
from tests.helpers import eventually, running, write_grey_recording
from tests.pages import LAPTOP, SIDEWAYS, UPRIGHT, assert_in_view, box, drag, expect, picture, says

pytestmark = pytest.mark.slow


@pytest.fixture
def review(open_page, tmp_path):
    """Ten rows a second. The car stands for the first second, and the model differs only at row 121."""
    folder = write_grey_recording(tmp_path / "it's &amp;", [0] * 10 + [3] * 140)
    answers = iter(np.where(np.arange(150) == 120, 0.9, 0))
    with running(ReviewServer(Review([folder], load_model(lambda _: next(answers))), PageAddress(), print)) as server:
        page = open_page(server.port)
        says(page, "link", "Cuts are saved")
        yield page, folder


def test_it_plays_scrubs_and_jumps_to_the_largest_difference(review):
    page, _ = review
    says(page, "subject", "it's &amp;, 150 rows")
    says(page, "fate", "Left out: you stood")
    expect(page.locator("#left-camera")).to_be_visible()
    first = picture(page), picture(page, "map")
    page.keyboard.press("ArrowRight")
    says(page, "row", "row 2 ")
    page.keyboard.press("m")
    says(page, "row", "row 121 ")
    says(page, "model-now", "+0.90")
    assert first[0] != picture(page) and first[1] != picture(page, "map")
    page.keyboard.press("f")
    page.keyboard.press("Space")
    says(page, "row", "row 150 ")
    says(page, "play", "Play")
    page.locator("#scrub").click()
    says(page, "row", re.compile("row 7[4-7] "))
    for size in (LAPTOP, UPRIGHT, SIDEWAYS):
        page.set_viewport_size(size)
        assert_in_view(page, "#screen", ".controls button", "#chart", "#scrub")


def test_a_stretch_is_cut_or_kept_and_that_is_undone(review):
    page, folder = review
    expect(page.locator("#cut")).to_be_disabled()
    # The chart shows 30 s.
    drag(page, "#chart", 5.05 / 30, box(page, "#chart")["width"] * 2 / 30)
    page.mouse.up()
    says(page, "selection", "21 rows")
    page.keyboard.press("x")
    says(page, "totals", "21 rows cut")
    assert load_recordings(folder).runs() == [slice(0, 50), slice(50, 129)]
    page.get_by_role("button", name="Left out: you stood").click()
    says(page, "selection", "10 rows")
    page.keyboard.press("k")
    says(page, "totals", "129 rows learned")
    page.reload()
    for totals in ("129 rows learned", "119 rows learned"):
        says(page, "totals", totals)
        expect(page.locator("#undo")).to_be_enabled()
        page.keyboard.press("Control+z")
    eventually(lambda: not list(folder.glob("*.json")))
    for key in ("i", "ArrowRight", "ArrowRight", "o", "x"):
        page.keyboard.press(key)
    says(page, "totals", "3 rows cut")
