"""Encoding H.264, in a process of its own.

On a Mac, av and OpenCV each bring a copy of libavdevice, and a process that loads both may crash.
So only the child imports av, and it never imports OpenCV.
"""

import pickle
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ghostlap.arrays import Image
from ghostlap.commands import child_command, child_environment
from ghostlap.errors import BrokenInstall, explaining_broken_install, first_line, how_to_install

# A quarter of the time of "veryfast". These two of its tools keep the file as small and as smooth.
_X264_OPTIONS = {"preset": "ultrafast", "x264-params": "deblock=1:cabac=1"}


@contextmanager
def encoding(path: Path, fps: int, crf: int) -> Iterator[Callable[[Image], None]]:
    """Yields a function that adds one frame, in the planes of I420. A higher `crf` gives a smaller and rougher film."""
    command, pipe = child_command(__name__, path, fps, crf), subprocess.PIPE
    child = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL, env=child_environment())

    def add(picture: Image) -> None:
        assert child.stdin
        try:
            pickle.dump(picture, child.stdin, pickle.HIGHEST_PROTOCOL)
        except OSError:
            _finish(child)
            raise

    try:
        yield add
        _finish(child)
    finally:
        # Windows cannot delete an unfinished film until the child has let go of it.
        child.kill()
        child.wait()
        for stream in filter(None, (child.stdin, child.stdout)):
            with suppress(OSError):
                stream.close()


def _finish(child: subprocess.Popen[bytes]) -> None:
    """Wait for the child, and raise the error that stopped it, if one did."""
    answer = child.communicate()[0]
    if child.returncode:
        raise _failure(f"exit code {child.returncode}")
    if answer:
        raise pickle.loads(answer)


def _failure(reason: str) -> BrokenInstall:
    return BrokenInstall(f"The package av could not encode the film ({reason}). {how_to_install(again=True)}")


def _encode_input(path: str, fps: int, crf: str) -> None:
    import av

    with av.open(path, "w", options={"movflags": "faststart"}) as container:
        stream = container.add_stream("libx264", fps, _X264_OPTIONS | {"crf": crf})
        for number, picture in enumerate(_pictures_from_parent()):
            if number == 0:
                # H.264 in 4:2:0 is what every browser plays.
                stream.height, stream.width, stream.pix_fmt = len(picture) * 2 // 3, picture.shape[1], "yuv420p"
            container.mux(stream.encode(av.VideoFrame.from_ndarray(picture, format="yuv420p")))
        container.mux(stream.encode())


def _pictures_from_parent() -> Iterator[Image]:
    with suppress(EOFError):
        while True:
            yield pickle.load(sys.stdin.buffer)


if __name__ == "__main__":
    try:
        with explaining_broken_install():
            _encode_input(sys.argv[1], int(sys.argv[2]), sys.argv[3])
    except BrokenInstall as error:
        pickle.dump(error, sys.stdout.buffer)
    except OSError as error:
        # The parent would import av to read one of av's own errors.
        pickle.dump(OSError(error.errno, error.strerror), sys.stdout.buffer)
    except Exception as error:
        pickle.dump(_failure(first_line(error)), sys.stdout.buffer)
