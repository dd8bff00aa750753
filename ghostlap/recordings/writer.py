"""Writing a recording as the simulator does."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from ghostlap.errors import GhostlapError
from ghostlap.files import check_output, replacing
from ghostlap.recordings.driving_log import LOG_NAME
from ghostlap.recordings.frame_names import CORRECTION_MARK, stamp_for

_CAMERA_NAMES = ("center", "left", "right")
_OWN_IMAGE = re.compile(rf"IMG/[a-z]+_(?:{CORRECTION_MARK}_)?([0-9_]+)\.jpg".encode())


def claim(folder: Path) -> Path:
    """Start a new log. That is one step that only one run can win, so two runs never mix their rows."""
    log = folder / LOG_NAME
    check_output(log, ".csv")
    try:
        log.touch(exist_ok=False)
    except FileExistsError as error:
        raise GhostlapError(f"{folder} already holds a recording. Choose a new folder.") from error
    return log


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


def remove_rows(folder: Path, times_ms: Sequence[int]) -> int:
    """Take back rows that `append_row` wrote, and return how many there were. An empty log is removed."""
    log, stamps = folder / LOG_NAME, {stamp_for(time_ms).encode() for time_ms in times_ms}
    kept: list[bytes] = []
    removed: list[bytes] = []
    for line in log.read_bytes().splitlines(keepends=True):
        (removed if (found := _OWN_IMAGE.match(line)) and found[1] in stamps else kept).append(line)
    if kept:
        with replacing(log) as scratch:
            scratch.write_bytes(b"".join(kept))
    else:
        log.unlink()
    # The images go last, so that the log never names one that is missing.
    for image in _OWN_IMAGE.finditer(b"".join(removed)):
        (folder / image[0].decode()).unlink(missing_ok=True)
    return len(removed)
