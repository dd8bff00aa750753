"""What two open cockpits, with the attention overlay on, cost the round trip."""

import numpy as np

from benchmarks.browser import headless
from benchmarks.harness import FRAME_PAUSE_S, model_and_frames, round_trips_ms, running

_ROUNDS = 4
_FRAMES = 400


def main() -> None:
    model, jpegs = model_and_frames(__doc__)
    alone, watched = [], []
    with running("ghostlap", model, jpegs[0]) as server, headless() as browser:
        for _ in range(_ROUNDS):
            alone.append(round_trips_ms(server.port, jpegs, _FRAMES, pause_s=FRAME_PAUSE_S))
            pages = [browser.new_page() for _ in range(2)]
            for page in pages:
                page.goto(f"http://127.0.0.1:{server.port}/")
                page.wait_for_selector("#attention:enabled")
                # Attention is on for all pages at once.
                if page.get_attribute("#attention", "aria-pressed") == "false":
                    page.click("#attention")
                page.wait_for_selector("#attention[aria-pressed=true]")
            watched.append(round_trips_ms(server.port, jpegs, _FRAMES, pause_s=FRAME_PAUSE_S))
            for page in pages:
                page.close()
    for name, times_ms in (("alone", alone), ("watched", watched)):
        print(f"{name}: median {np.median(times_ms):.2f} ms, p99 {np.percentile(times_ms, 99):.2f} ms")
    median, p99 = np.percentile(watched, (50, 99)) / np.percentile(alone, (50, 99))
    print(f"watched against alone: median {median:.2f}x, p99 {p99:.2f}x")


if __name__ == "__main__":
    main()
