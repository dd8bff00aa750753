"""For the tests of the three pages in a browser."""

from contextlib import contextmanager

import pytest

expect = pytest.importorskip("playwright.sync_api").expect

LAPTOP = {"width": 1366, "height": 657}
UPRIGHT = {"width": 360, "height": 640}
SIDEWAYS = {"width": 667, "height": 320}
# A test moves the gamepad's `pad.axes` and `pad.buttons`, and reads in `sent` what the page has posted.
MOCKS = """
window.sent = [];
const standardSend = XMLHttpRequest.prototype.send;
XMLHttpRequest.prototype.send = function (body) {
  if (body) sent.push(JSON.parse(body));
  standardSend.call(this, body);
};
window.pad = { axes: [0, 0], buttons: Array.from({ length: 16 }, () => ({ pressed: false, value: 0 })) };
navigator.getGamepads = () => [null, pad];
"""


@contextmanager
def opening_pages(browser):
    pages, faults = [], []

    def open_one(port, viewport=LAPTOP, script=""):
        url, page = f"http://127.0.0.1:{port}/", browser.new_page(viewport=viewport)
        pages.append(page)
        page.set_default_timeout(60_000)
        page.on("pageerror", lambda error: faults.append(error))
        page.on("request", lambda request: request.url.startswith((url, "data:")) or faults.append(request.url))
        page.add_init_script(MOCKS + script)
        page.goto(url)
        return page

    expect.set_options(timeout=60_000)
    try:
        yield open_one
    finally:
        for page in pages:
            page.close()
    assert not faults


def says(page, id, words):
    expect(page.locator(f"#{id}")).to_contain_text(words)


def picture(page, id="camera"):
    return page.evaluate("id => document.getElementById(id).toDataURL()", id)


def box(page, selector):
    return page.locator(selector).first.bounding_box()


def assert_in_view(page, *selectors):
    """Each lies whole on the first screen, and the page does not scroll sideways."""
    size = page.viewport_size
    assert page.evaluate("document.documentElement.scrollWidth") <= size["width"]
    for selector in selectors:
        for each in page.locator(selector).all() or [None]:
            at = each.bounding_box()
            assert min(at["x"], at["y"]) >= 0 and at["height"] > 0, selector
            assert at["x"] + at["width"] <= size["width"] and at["y"] + at["height"] <= size["height"], selector


def drag(page, selector, from_share, by_px):
    """The button stays down."""
    at = box(page, selector)
    x, y = at["x"] + from_share * at["width"], at["y"] + at["height"] / 2
    page.mouse.move(x, y)
    page.mouse.down()
    page.mouse.move(x + by_px, y, steps=2)
