"""What the names of images say, such as the time in center_2016_12_01_13_30_48_287.jpg."""

import re
import sys
from datetime import UTC, datetime

# A correction is marked in its image's name, which stays with the row when logs are joined or saved again.
CORRECTION_VERSION = 1
CORRECTION_MARK = f"correction-v{CORRECTION_VERSION}"
_CORRECTION = re.compile(r"center_correction-v(\d{1,6})_")
_STAMP = re.compile(r"(\d{4})_(\d\d)_(\d\d)_(\d\d)_(\d\d)_(\d\d)_(\d{3})(?!\d)")
_OLD_CORRECTION = re.compile(rf"IMG/center_{_STAMP.pattern}\.jpg")
_MIRRORED = re.compile(r"(?<![a-z])(?<!no.)(?<!no[nt].)(h?flip|mirror)")


def file_name(path: str) -> str:
    """Whichever system wrote the path."""
    return path.replace("\\", "/").rpartition("/")[2]


def time_in_name(path: str) -> float | None:
    """Seconds since 1970, reading the name as UTC: only differences between names matter."""
    stamp = _STAMP.search(file_name(path))
    if stamp is None:
        return None
    year, month, day, hour, minute, second, millisecond = map(int, stamp.groups())
    try:
        return datetime(year, month, day, hour, minute, second, millisecond * 1000, UTC).timestamp()
    except ValueError:
        return None


def stamp_for(time_ms: int) -> str:
    return f"{datetime.fromtimestamp(time_ms // 1000, UTC):%Y_%m_%d_%H_%M_%S}_{time_ms % 1000:03d}"


def correction_version(path: str) -> int:
    """0 for an image that is not marked as a correction."""
    return int(found[1]) if (found := _CORRECTION.search(file_name(path))) else 0


def is_named_like_old_correction(written_path: str) -> bool:
    return _OLD_CORRECTION.fullmatch(written_path) is not None


def name_pattern(path: str) -> str:
    """The folder and the name without its time and numbers, as in `img/center_#.jpg`."""
    tail = "/".join(path.replace("\\", "/").lower().split("/")[-2:])
    return sys.intern(re.sub(r"\d[\d_]*\d|\d", "#", tail))


def is_mirrored(pattern: str) -> bool:
    return _MIRRORED.search(pattern) is not None
