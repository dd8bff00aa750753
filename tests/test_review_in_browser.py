import re

import numpy as np
import pytest

from ghostlap.pilot import load_model
from ghostlap.recordings import load_recordings
from ghostlap.server.page_server import PageAddress
from ghostlap.server.review import Review
from ghostlap.server.review_server import ReviewServer
from tests.helpers import eventually, running, write_grey_recording, write_recording
from tests.pages import LAPTOP, SIDEWAYS, UPRIGHT, assert_in_view, box, drag, expect, picture, says

pytestmark = pytest.mark.slow


@pytest.fixture
def review(open_page, tmp_path):
    """Ten rows a second. The car stands for the first second, and the model differs only at row 121."""
    folder = write_grey_recording(tmp_path / "it's &amp;", [0] * 10 + [3] * 140)
    answers = iter(np.where(np.arange(150) == 120, 0.9, 0))
    with running(ReviewServer(Review([folder], load_model(lambda _: next(answers))), PageAddress(), print)) as server:
        page = open_page(server.port)
        says(page, "link", "No cuts")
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
    says(page, "fate", "Mean of this second: you +0.00, model +0.09")
    expect(page.locator(".places [aria-current=true]")).to_have_text("0:12 \u00b7 0.09 further right")
    assert_in_view(page, ".places button", "#totals li", "#map")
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


def test_the_ends_are_set_in_either_order_and_a_double_click_is_one_cut(review):
    page, folder = review
    for keys in (("o", "ArrowRight", "ArrowRight", "i"), ("i", "ArrowLeft", "ArrowLeft", "o")):
        for key in keys:
            page.keyboard.press(key)
        says(page, "selection", "3 rows")
        page.locator("#cut").dblclick()
        says(page, "link", "Cuts are saved")
        page.keyboard.press("z")
        says(page, "link", "No cuts")
        assert not list(folder.glob("*.json"))


def test_only_what_is_in_view_is_cut(open_page, tmp_path):
    """It is 40 s long, and the chart shows 30. The model differs only near the end."""
    answers = iter(np.where(np.arange(400) == 380, 0.9, 0))
    write_grey_recording(tmp_path / "a", [0] * 10 + [3] * 190)
    write_grey_recording(tmp_path / "b", [3] * 200)
    with running(ReviewServer(Review([tmp_path], load_model(lambda _: next(answers))), PageAddress(), print)) as server:
        page = open_page(server.port)
        says(page, "link", "No cuts")
        page.get_by_role("button", name="you stood").click()
        page.locator("#scrub").press("End")
        says(page, "selection", "Out of view")
        expect(page.locator("#cut")).to_be_disabled()
        page.get_by_role("button", name="you stood").click()
        page.get_by_role("button", name="further right").click()
        page.keyboard.press("x")
        says(page, "totals", "10 rows cut")
    assert list(np.flatnonzero(Review([tmp_path]).marks)) == list(range(371, 381))


def test_the_page_follows_a_cuts_file_that_is_damaged_or_deleted(review):
    page, folder = review
    for key in "nx":
        page.keyboard.press(key)
    says(page, "link", "Cuts are saved")
    (folder / "driving_log.cuts.json").write_text("{")
    says(page, "link", "Cuts cannot be read")
    says(page, "problems", "is damaged")
    (folder / "driving_log.cuts.json").unlink()
    says(page, "link", "No cuts")
    says(page, "changed", "changed or deleted elsewhere")
    expect(page.locator("#cut-rows")).to_have_text("0 rows cut")


def test_a_refusal_to_keep_is_shown_and_the_map_goes_on_past_a_put_back(open_page, tmp_path):
    write_grey_recording(tmp_path, [20] * 20)
    write_recording(tmp_path, [0] * 20, start_ms=1_600_000_005_000, speeds_mph=[20] * 20)
    min(tmp_path.glob("IMG/center*")).unlink()
    with running(ReviewServer(Review([tmp_path]), PageAddress(), print)) as server:
        page = open_page(server.port)
        says(page, "link", "No cuts")
        for key in "nk":
            page.keyboard.press(key)
        says(page, "warnings", "Row 1 cannot be kept")
        # The path runs straight up the map.
        page.locator("#map").click(position={"x": box(page, "#map")["width"] / 2, "y": 1})
        says(page, "row", "row 40 ")
