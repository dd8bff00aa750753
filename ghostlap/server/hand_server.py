"""The page for driving by hand. Each request moves the car on by the page's own time, and gets the new picture."""

import math
import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import asdict
from pathlib import Path
from typing import Any

import flask
from flask.typing import ResponseReturnValue

from ghostlap.commands import command
from ghostlap.geometry.camera import TRAINING_PITCH_DEG
from ghostlap.geometry.car import TOP_SPEED_MPH
from ghostlap.server import web
from ghostlap.server.hand_drive import POINTS_IN_A_PIECE, HandDrive
from ghostlap.server.page_server import Advice, Console, Ending, PageAddress, PageServer, serve_page
from ghostlap.sim.hands import Controls
from ghostlap.sim.track import TrackSettings
from ghostlap.sim.track_world import FRAMES_PER_S

_DRIVER_IS_GONE_S = 1.0
_SLOWEST_CRUISE_MPH = 5.0
_STEP = {
    "page": web.is_text,
    "seconds": web.number(0, math.inf),
    "steering_key": web.whole_number(-1, 1),
    "pedal_key": web.whole_number(-1, 1),
    "wheel": web.number(-1, 1, or_null=True),
    "pedal": web.number(-1, 1, or_null=True),
}


def record_by_hand(
    folder: Path, where: TrackSettings, cruise_mph: float, address: PageAddress, report: Callable[[str], None] = print
) -> None:
    """Serve the page until an interrupt."""
    console = Console(report)
    drive = HandDrive(folder, where, cruise_mph, console.say)
    with closing(drive.writer):
        welcome = f"Open this address and drive. Laps are saved in {folder} as you go."
        serve_page(HandServer(drive, address, console.say), console, welcome)


class HandServer(PageServer):
    def __init__(self, drive: HandDrive, address: PageAddress, report: Callable[[str], None]) -> None:
        super().__init__("driving", address, report)
        self.drive = drive
        # One page drives, and any others watch.
        self._driver, self._driver_heard_s = "", -math.inf
        self._next_step = Advice("To train on it:", (command("train", drive.writer.folder),))
        self._actions: dict[str, Callable[[], None]] = {
            "pause": drive.pause,
            "resume": drive.resume,
            "cruise": drive.switch_cruise,
            "slower": lambda: self._change_cruise(-1),
            "faster": lambda: self._change_cruise(+1),
            "put-back": drive.put_back,
            "turn-round": drive.turn_round,
            "erase": drive.erase,
        }
        self.app.post("/api/step")(self._step)
        self.app.post("/api/action")(self._act)
        self.app.get("/api/track")(self._outline)

    def ending(self) -> Ending:
        drive, writer = self.drive, self.drive.writer
        if not writer.saved_frames:
            return Ending("Nothing was recorded.", went_well=False)
        lost = f" {writer.lost_frames:,} could not be saved." if writer.lost_frames else ""
        title = f"Wrote {writer.saved_frames:,} rows to {writer.folder}, which is {drive.laps:.2f} laps.{lost}"
        review = Advice("To look at it, and cut mistakes:", (command("review", writer.folder),))
        missing = [] if self._is_enough() else [Advice(f"That is too little to train on. {self._what_is_missing()}")]
        faults = [Advice(writer.erase_problem), *missing] if writer.erase_problem else missing
        return Ending(title, advice=[*faults, review, self._next_step], went_well=not faults)

    def _serve_until_stopped(self) -> None:
        super()._serve_until_stopped()
        self.drive.writer.close()

    def _step(self) -> ResponseReturnValue:
        fields = web.posted(_STEP)
        page, seconds, controls = fields.pop("page"), fields.pop("seconds"), Controls(**fields)
        is_free = time.monotonic() - self._driver_heard_s > _DRIVER_IS_GONE_S
        if page != self._driver and (is_free or controls.wanted_pedal > 0):
            self._hand_over(page)
        if page == self._driver:
            self._driver_heard_s = time.monotonic()
            self.drive.advance(controls, seconds)
        return self._state() | {"is_driver": page == self._driver}

    def _act(self) -> ResponseReturnValue:
        fields = web.posted({"page": web.is_text, "action": web.one_of(*self._actions)})
        if fields["page"] != self._driver:
            self._hand_over(fields["page"])
        self._actions[fields["action"]]()
        return {"is_paused": self.drive.is_paused}

    def _hand_over(self, page: str) -> None:
        self._driver, self._driver_heard_s = page, time.monotonic()
        if not self.drive.is_paused:
            self.drive.pause()

    def _change_cruise(self, mph: float) -> None:
        self.drive.cruise_mph = min(max(self.drive.cruise_mph + mph, _SLOWEST_CRUISE_MPH), TOP_SPEED_MPH)

    def _outline(self) -> ResponseReturnValue:
        return flask.jsonify(self.drive.car.track.points[::POINTS_IN_A_PIECE, ::2].round(1).tolist())

    def _state(self) -> dict[str, Any]:
        drive, car, shares = self.drive, self.drive.car, self.drive.recorded_shares
        return {
            "jpeg": web.picture_text(drive.picture()),
            "wheel_paths": web.wheel_paths(drive.command.steering, TRAINING_PITCH_DEG),
            **drive.command._asdict(),
            "speed_mph": car.speed_mph,
            "is_paused": drive.is_paused,
            "is_recording": drive.is_recording,
            "message": drive.message,
            "problem": drive.writer.problem,
            "is_cruising": drive.is_cruising,
            "cruise_mph": drive.cruise_mph,
            "track": car.track.name,
            "place": car.centre,
            "recorded_pieces": "".join("01"[piece] for piece in drive.recorded_pieces(car.track).tolist()),
            "folder": str(drive.writer.folder),
            "rows": drive.writer.saved_frames,
            "seconds": drive.rows / FRAMES_PER_S,
            "laps": drive.laps,
            "road_share": max(shares),
            "missing": self._what_is_missing(),
            "next_step": asdict(self._next_step) if self._is_enough() else None,
        }

    def _is_enough(self) -> bool:
        return max(self.drive.recorded_shares) == 1 and not self.drive.writer.lost_frames

    def _what_is_missing(self) -> str:
        least, most = sorted(self.drive.recorded_shares)
        if lost := self.drive.writer.lost_frames:
            return f"{lost:,} rows could not be saved, so the laps have holes."
        if most < 1:
            return f"One whole lap is needed, and {math.ceil(100 * (1 - most))}% of the road is missing."
        if self.drive.laps < 2:
            return "A second lap would make the model steadier."
        return "A lap in the other direction would teach it other bends." if least < 1 else "Nothing is missing."
