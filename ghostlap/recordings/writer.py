"""Writing a recording as the simulator does."""

from collections.abc import Sequence
from pathlib import Path

from ghostlap.recordings.driving_log import LOG_NAME
from ghostlap.recordings.frame_names import stamp_for

_CAMERA_NAMES = ("center", "left", "right")


def append_row(
    folder: Path, time_ms: int, jpegs: Sequence[bytes], steering: float, pedal: float, speed_mph: float
) -> None:
    """`jpegs` holds the centre image, or all three. A negative pedal is the brake."""
    (folder / "IMG").mkdir(parents=True, exist_ok=True)
    names = [f"IMG/{camera}_{stamp_for(time_ms)}.jpg" for camera in _CAMERA_NAMES[: len(jpegs)]]
    for name, jpeg in zip(names, jpegs, strict=True):
        with (folder / name).open("xb") as image:
            image.write(jpeg)
    numbers = [f"{number:.7G}" for number in (steering, max(0.0, pedal), max(0.0, -pedal), speed_mph)]
    with (folder / LOG_NAME).open("a", encoding="utf-8", newline="\n") as log:
        print(*names, *[""] * (len(_CAMERA_NAMES) - len(names)), *numbers, sep=",", file=log)
