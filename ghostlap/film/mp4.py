from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import av

from ghostlap.arrays import Image
from ghostlap.files import writing


class Film:
    """H.264 in 4:2:0, which every browser plays."""

    def __init__(self, container: Any, fps: int) -> None:
        self.frames = 0
        self._container, self._fps = container, fps
        self._stream = container.add_stream("libx264", rate=fps, options={"preset": "veryfast", "crf": "20"})
        self._seconds = 0.0

    def add(self, picture: Image, seconds: float | None = None) -> None:
        """Show it for one frame, or for that long, repeating or dropping it as the frame rate needs."""
        if not self.frames:
            self._stream.height, self._stream.width = picture.shape[:2]
            self._stream.pix_fmt = "yuv420p"
        self._seconds += 1 / self._fps if seconds is None else seconds
        while self.frames < max(1, round(self._seconds * self._fps)):
            self._container.mux(self._stream.encode(av.VideoFrame.from_ndarray(picture, format="rgb24")))
            self.frames += 1

    def finish(self) -> None:
        self._container.mux(self._stream.encode())


@contextmanager
def filming(path: Path, fps: int) -> Iterator[Film]:
    with writing(path) as scratch, av.open(str(scratch), "w", options={"movflags": "faststart"}) as container:
        film = Film(container, fps)
        yield film
        film.finish()
