"""Writing a recording as the simulator does."""

import os
from collections.abc import Sequence
from pathlib import Path

from ghostlap.recordings.driving_log import LOG_NAME
from ghostlap.recordings.frame_names import CORRECTION_MARK, stamp_for

_CAMERA_NAMES = ("center", "left", "right")


def append_row(
    folder: Path,
    time_ms: int,
    jpegs: Sequence[bytes],
    steering: float,
    pedal: float,
    speed_mph: float,
    correction: bool = False,
) -> None:
    """`jpegs` holds the centre image, or all three. A negative pedal is the brake."""
    (folder / "IMG").mkdir(parents=True, exist_ok=True)
    mark = f"{CORRECTION_MARK}_" if correction else ""
    names = [f"IMG/{camera}_{mark}{stamp_for(time_ms)}.jpg" for camera in _CAMERA_NAMES[: len(jpegs)]]
    for name, jpeg in zip(names, jpegs, strict=True):
        with (folder / name).open("xb") as image:
            image.write(jpeg)
    numbers = [f"{number:.7G}" for number in (steering, max(0.0, pedal), max(0.0, -pedal), speed_mph)]
    row = ",".join([*names, *[""] * (len(_CAMERA_NAMES) - len(names)), *numbers])
    with (folder / LOG_NAME).open("a+b") as log:
        # An editor or a crash may have left the last line without its end.
        log.seek(max(0, log.seek(0, os.SEEK_END) - 1))
        start = "" if log.read(1) in (b"", b"\n") else "\n"
        log.write(f"{start}{row}\n".encode())
