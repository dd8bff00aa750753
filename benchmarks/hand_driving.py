"""Frames a second, and the time from a key to its picture, while driving by hand and recording.

The browser has no GPU, and shares the cores with the server. A key's time runs from the browser's stamp on the key
press to the first animation frame after its picture was drawn. The screen's own delay is not included.
The baseline is the same browser's rate of animation frames on an empty page.
"""

import argparse
import re
import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
import psutil
from playwright.sync_api import Page

from benchmarks.browser import BROWSERS, headless
from ghostlap.arrays import Floats
from ghostlap.commands import child_command, child_environment

_PRESSES_IN_A_ROUND = 12
_EMPTY_RATE = """async () => {
  const started = await new Promise(requestAnimationFrame);
  for (let frame = 1; frame < 120; frame++) await new Promise(requestAnimationFrame);
  return 120_000 / (await new Promise(requestAnimationFrame) - started);
}"""
_WATCH = """
window.seen = { frames: [], delays: [] };
let pressedAt = null, carried = null;
addEventListener("keydown", (event) => ["KeyA", "KeyD"].includes(event.code) && (pressedAt = event.timeStamp), true);
const standardSend = XMLHttpRequest.prototype.send, standardDraw = CanvasRenderingContext2D.prototype.drawImage;
XMLHttpRequest.prototype.send = function (body) {
  if (pressedAt && body && JSON.parse(body).steering_key) [carried, pressedAt] = [pressedAt, null];
  standardSend.call(this, body);
};
CanvasRenderingContext2D.prototype.drawImage = function (...given) {
  standardDraw.apply(this, given);
  seen.frames.push(performance.now());
  const since = carried;
  carried = null;
  if (since) requestAnimationFrame(() => seen.delays.push(performance.now() - since));
};
"""


class Round(NamedTuple):
    between_frames_ms: Floats
    key_delays_ms: Floats
    # Of the server, and of the browser.
    cpu_s: Floats


def drive_a_round(page: Page, server: psutil.Process, rng: np.random.Generator) -> Round:
    """Taps left and right, from the middle of the road."""
    page.keyboard.press("r")
    page.wait_for_timeout(300)
    page.keyboard.down("w")
    page.wait_for_selector("#link:text-is('Recording')")
    page.evaluate("seen = { frames: [], delays: [] }")
    before_s = _cpu_s(server)
    for number in range(_PRESSES_IN_A_ROUND):
        page.keyboard.press("adda"[number % 4], delay=30)
        # Uneven, so that the keys fall anywhere within a frame.
        page.wait_for_timeout(rng.uniform(120, 170))
    seen, cpu_s = page.evaluate("seen"), _cpu_s(server) - before_s
    page.keyboard.up("w")
    return Round(np.diff(seen["frames"]), np.array(seen["delays"]), cpu_s)


def _cpu_s(server: psutil.Process) -> Floats:
    browser = [each for each in psutil.Process().children(recursive=True) if each != server]
    return np.array([sum(sum(each.cpu_times()[:2]) for each in group) for group in ([server], browser)])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--track", default="lake")
    parser.add_argument("--browser", choices=BROWSERS, default="chromium")
    parser.add_argument("--rounds", type=int, default=10)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, headless(arguments.browser) as browser:
        page = browser.new_page(viewport={"width": 1366, "height": 657})
        empty_rate = page.evaluate(_EMPTY_RATE)
        words = child_command("ghostlap", "record", Path(scratch, "laps"), "--driver", "me", "--track", arguments.track)
        with subprocess.Popen(words, stdout=subprocess.PIPE, text=True, env=child_environment()) as server:
            try:
                page.add_init_script(_WATCH)
                page.goto(next(found[0] for line in server.stdout or () if (found := re.search(r"http://\S+", line))))
                page.wait_for_selector("#link:text-is('Ready')")
                rng = np.random.default_rng(0)
                rounds = [drive_a_round(page, psutil.Process(server.pid), rng) for _ in range(arguments.rounds)]
            finally:
                server.terminate()
    gaps_ms, delays_ms, _ = (np.concatenate(each) for each in zip(*rounds, strict=True))
    rate = 1000 / gaps_ms.mean()
    print(f"{rate:.1f} frames a second, which is {rate / empty_rate:.0%} of an empty page's {empty_rate:.0f}")
    print(f"between frames: median {np.median(gaps_ms):.0f} ms, p99 {np.percentile(gaps_ms, 99):.0f} ms")
    median_ms, slow_ms = np.percentile(delays_ms, [50, 95])
    print(f"key to picture, over {len(delays_ms)} keys: median {median_ms:.0f} ms, p95 {slow_ms:.0f} ms")
    server_ms, browser_ms = 1000 * np.sum([each.cpu_s for each in rounds], axis=0) / len(gaps_ms)
    print(f"CPU for each frame: server {server_ms:.1f} ms, browser {browser_ms:.1f} ms")


if __name__ == "__main__":
    main()
