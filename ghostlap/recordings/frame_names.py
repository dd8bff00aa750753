"""The times in image names, such as center_2016_12_01_13_30_48_287.jpg."""

import re
from datetime import UTC, datetime

_STAMP = re.compile(r"(\d{4})_(\d\d)_(\d\d)_(\d\d)_(\d\d)_(\d\d)_(\d{3})\.\w+$")


def time_in_name(path: str) -> float | None:
    """Seconds since 1970, reading the name as UTC: only differences between names matter."""
    stamp = _STAMP.search(path[-32:])
    if stamp is None:
        return None
    year, month, day, hour, minute, second, millisecond = map(int, stamp.groups())
    try:
        return datetime(year, month, day, hour, minute, second, millisecond * 1000, UTC).timestamp()
    except ValueError:
        return None


def stamp_for(time_ms: int) -> str:
    return f"{datetime.fromtimestamp(time_ms // 1000, UTC):%Y_%m_%d_%H_%M_%S}_{time_ms % 1000:03d}"
