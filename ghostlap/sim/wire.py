"""The simulator's end of the socket, with its quirks. See docs/simulator.md."""

import base64
import json
import re
import socket
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple, Self

import websocket

SIMULATOR_PORT = 4567
FRAGMENT_BYTES = 1016
# The simulator sends this many frames unprompted, and afterwards one for each valid reply.
FRAMES_IN_FLIGHT = 2
# An extra key of `steer`, while the cockpit has stopped the car. The real simulator ignores extra keys.
PARKED_KEY = "parked"
_LARGEST_FLOAT32 = 3.4e38


@dataclass(frozen=True)
class Culture:
    """How the simulator writes and reads numbers in the machine's culture, mistakes included."""

    decimal_mark: str = "."
    # Skipped when reading, which is how "0.25" becomes 25 in German.
    group_mark: str = ","
    minus: str = "-"
    negative_pattern: str = "{minus}{number}"

    def write(self, value: float) -> str:
        number = f"{abs(value):.4f}".replace(".", self.decimal_mark)
        return self.negative_pattern.format(minus=self.minus, number=number) if round(value, 4) < 0 else number

    def read(self, text: object) -> float | None:
        """None where the simulator would throw."""
        if not isinstance(text, str):
            return None
        sign = f"[+{re.escape(self.minus)}]?"
        group, decimal = re.escape(self.group_mark), re.escape(self.decimal_mark)
        if not re.fullmatch(rf"{sign}\d[\d{group}]*({decimal}\d*)?([eE]{sign}\d+)?", text.strip()):
            return None
        value = float(text.replace(self.group_mark, "").replace(self.decimal_mark, ".").replace(self.minus, "-"))
        return value if abs(value) < _LARGEST_FLOAT32 else None


# One for each form of number that the simulator's runtime knows.
CULTURES = {
    "en-US": Culture(),
    "de-DE": Culture(",", "."),
    "fr-FR": Culture(",", "\N{NO-BREAK SPACE}"),
    "ar-SA": Culture(negative_pattern="{number}{minus}"),
    "km-KH": Culture(negative_pattern="{minus} {number}"),
    "hr-HR": Culture(",", ".", negative_pattern="{minus} {number}"),
    "fa-IR": Culture("/", ",", negative_pattern="{number}{minus}"),
}


class TrackPlace(NamedTuple):
    """An extra field of the built-in simulator's telemetry, for the cockpit. The real one reports no position."""

    name: str
    x_m: float
    z_m: float
    offset_m: float
    laps: float
    interventions: float


class Answer(NamedTuple):
    """A `steer` or `manual` event. A number that the simulator could not read is None."""

    event: str
    steering: float | None = None
    throttle: float | None = None
    parked: bool = False

    @property
    def is_valid(self) -> bool:
        """Only a valid answer makes the simulator send another frame."""
        return self.event == "manual" or None not in (self.steering, self.throttle)


class SimulatorWire:
    """Goes straight to WebSocket, never joins the namespace, fragments, and leaves Nagle's algorithm on."""

    def __init__(self, port: int, culture: Culture = CULTURES["en-US"]) -> None:
        self.culture = culture
        self.tcp = socket.create_connection(("127.0.0.1", port), timeout=30)
        try:
            self._websocket = websocket.create_connection(
                f"ws://127.0.0.1:{port}/socket.io/?EIO=4&transport=websocket",
                socket=self.tcp,
                suppress_origin=True,
                skip_utf8_validation=True,
                header={"User-Agent": "websocket-sharp/1.0"},
            )
        except websocket.WebSocketException as error:
            self.tcp.close()
            raise ConnectionError("the server does not speak Socket.IO") from error
        self.send("2")

    def telemetry(
        self,
        jpeg: bytes,
        speed_mph: float,
        steering_deg: float = 0,
        throttle: float = 0,
        track: TrackPlace | None = None,
    ) -> str:
        fields: dict[str, object] = {
            "steering_angle": self.culture.write(steering_deg),
            "throttle": self.culture.write(throttle),
            "speed": self.culture.write(speed_mph),
            "image": base64.b64encode(jpeg).decode(),
        }
        if track:
            fields["track"] = track._asdict()
        return "42" + json.dumps(["telemetry", fields], separators=(",", ":"), ensure_ascii=False)

    def send(self, message: str) -> None:
        self.send_fragments(fragment(message))

    def send_fragments(self, fragments: list[bytes]) -> None:
        for piece in fragments:
            self.tcp.sendall(piece)

    def receive(self, timeout_s: float) -> Answer | None:
        """The next answer, or None after that much silence. Raises ConnectionError when the line drops."""
        self.tcp.settimeout(timeout_s)
        try:
            while True:
                message = self._websocket.recv()
                text = message.decode() if isinstance(message, bytes) else message
                if text in ("", "1"):
                    raise ConnectionError("the server closed the connection")
                if text == "2":
                    self.send("3")
                if text.startswith("42") and (answer := self._read_event(text[2:])):
                    return answer
        except (websocket.WebSocketTimeoutException, TimeoutError):
            return None
        except websocket.WebSocketException as error:
            raise ConnectionError("the server closed the connection") from error
        finally:
            with suppress(OSError):
                self.tcp.settimeout(30)

    def close(self) -> None:
        with suppress(OSError, websocket.WebSocketException):
            self.send("41")
            self.send("1")
            self._websocket.send(b"", websocket.ABNF.OPCODE_CLOSE)
        self.tcp.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _read_event(self, text: str) -> Answer | None:
        try:
            event, *arguments = json.loads(text)
        except (ValueError, TypeError) as error:
            raise ConnectionError("the server sent an event that is not JSON") from error
        if len(arguments) > 1 or not all(isinstance(argument, dict) for argument in arguments):
            raise ConnectionError("the server sent an event that makes the simulator hang up")
        if event == "steer":
            fields = arguments[0] if arguments else {}
            steering, throttle = (self.culture.read(fields.get(key)) for key in ("steering_angle", "throttle"))
            return Answer(event, steering, throttle, PARKED_KEY in fields)
        return Answer(event) if event == "manual" else None


def fragment(message: str) -> list[bytes]:
    """The masked WebSocket frames that carry a message."""
    data = message.encode()
    frame = websocket.ABNF
    return [
        frame.create_frame(
            data[start : start + FRAGMENT_BYTES],
            frame.OPCODE_CONT if start else frame.OPCODE_TEXT,
            fin=int(start + FRAGMENT_BYTES >= len(data)),
        ).format()
        for start in range(0, len(data), FRAGMENT_BYTES)
    ]
