"""Real browsers, for the tests and benchmarks of the pages."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager

from playwright.sync_api import Browser, sync_playwright

_PROGRAMS = {
    "chromium": ("chromium", "chromium-browser", "google-chrome", "chrome"),
    "firefox": ("firefox", "firefox-esr"),
}
BROWSERS = tuple(_PROGRAMS)


def find_browser(name: str) -> str | None:
    return next(filter(None, map(shutil.which, _PROGRAMS[name])), None)


@contextmanager
def headless(name: str = "chromium") -> Iterator[Browser]:
    """The browser on PATH."""
    with sync_playwright() as playwright:
        if name == "firefox":
            # This channel drives an ordinary Firefox, where the default needs Playwright's own build.
            browser = playwright.firefox.launch(channel="moz-firefox", executable_path=find_browser(name))
        else:
            browser = playwright.chromium.launch(executable_path=find_browser(name), args=["--disable-gpu"])
        with browser:
            yield browser
