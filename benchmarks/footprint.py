"""Time to the first steering with a compiled model, and memory over 100,000 frames, against the stock server."""

import numpy as np

from benchmarks.harness import model_and_frames, round_trips_ms, running


def main() -> None:
    model, jpegs = model_and_frames(__doc__)
    ready_s = {}
    for kind in ("stock", "ghostlap"):
        starts = []
        for _ in range(3):
            with running(kind, model, jpegs[0]) as server:
                starts.append((server.ready_s, server.memory_mb))
        ready_s[kind], memory_mb = np.median(starts, axis=0)
        print(f"{kind}: ready in {ready_s[kind]:.2f} s, {memory_mb:.0f} MB")
    print(f"ghostlap is ready {ready_s['stock'] / ready_s['ghostlap']:.1f}x sooner")
    with running("ghostlap", model, jpegs[0]) as server:
        frames = 0
        for count in (10_000, 90_000):
            round_trips_ms(server.port, jpegs, count)
            frames += count
            print(f"after {frames:,} frames: {server.memory_mb:.1f} MB")


if __name__ == "__main__":
    main()
