"""The simulator's messages. It writes and reads numbers in the culture of the machine that it runs on."""

import binascii
import math
from dataclasses import dataclass

from ghostlap.pilot import Command
from ghostlap.sim.wire import PARKED_KEY, TrackPlace

_UNICODE_MINUS = "\N{MINUS SIGN}"
_TO_PYTHON = str.maketrans(
    {",": ".", "/": ".", "\N{ARABIC DECIMAL SEPARATOR}": ".", _UNICODE_MINUS: "-"}
    | dict.fromkeys(" \N{NO-BREAK SPACE}\N{LEFT-TO-RIGHT MARK}\N{RIGHT-TO-LEFT MARK}\N{ARABIC LETTER MARK}", "")
)
_DECIMAL_MARKS = ".,/\N{ARABIC DECIMAL SEPARATOR}"
# The simulator's car stays far within these. A larger number is taken as unreadable.
_MOST = {"steering_angle": 90, "throttle": 2, "speed": 200}
_MOST_ON_A_TRACK = 1e7


@dataclass(frozen=True)
class Telemetry:
    """A number that cannot be read is NaN, and an image that cannot be read is empty."""

    steering_deg: float
    throttle: float
    speed_mph: float
    jpeg: bytes
    track: TrackPlace | None = None


def read_telemetry(message: object) -> Telemetry:
    fields = message if isinstance(message, dict) else {}
    try:
        jpeg = binascii.a2b_base64(fields.get("image", ""))
    except (ValueError, TypeError):
        jpeg = b""
    steering_deg, throttle, speed = (read_number(fields.get(key), most) for key, most in _MOST.items())
    return Telemetry(steering_deg, throttle, abs(speed), jpeg, _read_track(fields.get("track")))


def _read_track(fields: object) -> TrackPlace | None:
    if not (isinstance(fields, dict) and isinstance(fields.get("name"), str)):
        return None
    numbers = [read_number(fields.get(name), _MOST_ON_A_TRACK) for name in TrackPlace._fields[1:]]
    return None if math.isnan(sum(numbers)) else TrackPlace(fields["name"][:40], *numbers)


def read_number(value: object, most: float = 1000) -> float:
    """Reads `-3.5000`, `-3,5000`, `3.5000-`, `- 3,5000` and `3/5000-` alike. Anything else is NaN."""
    text = str(value).translate(_TO_PYTHON) if isinstance(value, str | int | float) else ""
    try:
        number = float("-" + text[:-1] if text.endswith("-") else text)
    except ValueError:
        return math.nan
    return number if abs(number) <= most else math.nan


class ReplyWriter:
    """Writes numbers so that one client will read them rightly."""

    def __init__(self) -> None:
        # Set once the client shows that it is of a culture that rejects the ASCII minus, even in an exponent.
        self._decimal_mark: str | None = None

    def learn_from(self, message: object) -> None:
        steering = message.get("steering_angle") if isinstance(message, dict) else None
        if isinstance(steering, str) and _UNICODE_MINUS in steering:
            self._decimal_mark = next((char for char in steering if char in _DECIMAL_MARKS), ".")

    def steer(self, command: Command, parked: bool = False) -> dict[str, str]:
        """Only the built-in simulator has a parking brake."""
        fields = {"steering_angle": self._number(command.steering), "throttle": self._number(command.throttle)}
        return fields | {PARKED_KEY: "1"} if parked else fields

    def _number(self, value: float) -> str:
        if self._decimal_mark is None:
            # With no decimal mark to misread, this form means the same in every culture.
            return f"{round(value * 10_000)}e-4"
        return f"{value:.4f}".replace(".", self._decimal_mark).replace("-", _UNICODE_MINUS)
