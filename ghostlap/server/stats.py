from collections import deque

import numpy as np

_LATENCIES_KEPT = 10_000


class DriveStats:
    """Counts for the status line, in constant memory."""

    def __init__(self) -> None:
        self.frames = 0
        self.bad_frames = 0
        self.speed_mph = 0.0
        self._latencies_s: deque[float] = deque(maxlen=_LATENCIES_KEPT)

    def count_frame(self, latency_s: float) -> None:
        self.frames += 1
        self._latencies_s.append(latency_s)

    def latency_ms(self) -> dict[str, float]:
        """From a frame's arrival to its reply, over the latest frames."""
        values = np.percentile(np.array(self._latencies_s or [0.0]), (50, 95, 99)) * 1000
        return dict(zip(("p50", "p95", "p99"), values.tolist(), strict=True))

    def latency_text(self) -> str:
        return "latency " + ", ".join(f"{name} {ms:.1f} ms" for name, ms in self.latency_ms().items())
