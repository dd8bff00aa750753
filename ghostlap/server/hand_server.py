"""The page for driving by hand. Each request moves the car on by the page's own time, and gets the new picture."""

import math
import time
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import Any

import flask
import numpy as np
from flask.typing import ResponseReturnValue

from ghostlap.geometry.camera import TRAINING_PITCH_DEG
from ghostlap.geometry.car import TOP_SPEED_MPH
from ghostlap.reports.driving import Ending, hand_ending
from ghostlap.server import web
from ghostlap.server.hand_drive import POINTS_IN_A_PIECE, HandDrive
from ghostlap.server.page_server import PageAddress, PageServer, serve_page
from ghostlap.server.terminal import Console
from ghostlap.sim.driver import Controls
from ghostlap.sim.track import TrackSettings
from ghostlap.sim.track_world import FRAMES_PER_S

DRIVER_IS_GONE_S = 1.0
_SLOWEST_CRUISE_MPH = 5.0
# On the map, each direction lies so far to its own side, as a share of the track's size.
_MAP_LANE_SHARE = 0.014
_STEP = {
    "page": web.is_text,
    "seconds": web.number(0, math.inf),
    "steering_key": web.whole_number(-1, 1),
    "pedal_key": web.whole_number(-1, 1),
    "wheel": web.number(-1, 1, or_null=True),
    "pedal": web.number(-1, 1, or_null=True),
}


def record_by_hand(folder: Path, where: TrackSettings, cruise_mph: float, address: PageAddress) -> None:
    """Serve the page until an interrupt, or until its Finish button is pressed."""
    console = Console()
    drive = HandDrive(folder, where, cruise_mph, console.say)
    with closing(drive.writer):
        welcome = f"Open this address and drive. Laps are saved in {folder} as you go."
        serve_page(HandServer(drive, address, console.say), console, welcome)


class HandServer(PageServer):
    def __init__(self, drive: HandDrive, address: PageAddress, report: Callable[[str], None]) -> None:
        super().__init__("driving", address, report)
        self.drive = drive
        # One page drives, and any others watch.
        self._driver = ""
        self._driver_heard_s = -math.inf
        self._actions: dict[str, Callable[[], None]] = {
            "pause": drive.pause,
            "resume": drive.resume,
            "cruise": drive.switch_cruise,
            "slower": lambda: self._change_cruise(-1),
            "faster": lambda: self._change_cruise(+1),
            "put-back": drive.put_back,
            "turn-round": drive.turn_round,
            "erase": drive.erase,
            "finish": self.stop,
        }
        self.app.post("/api/step")(self._step)
        self.app.post("/api/action")(self._act)
        self.app.get("/api/track")(self._outlines)

    def ending(self) -> Ending:
        return hand_ending(self.drive.recorded)

    def _serve_until_stopped(self) -> None:
        super()._serve_until_stopped()
        if erased := self.drive.erase_swerve():
            self._report(erased)
        self.drive.writer.close()

    def _step(self) -> ResponseReturnValue:
        fields = web.posted(_STEP)
        page = fields.pop("page")
        seconds = fields.pop("seconds")
        controls = Controls(**fields)
        is_free = time.monotonic() - self._driver_heard_s > DRIVER_IS_GONE_S
        if page != self._driver and (is_free or controls.wanted_pedal > 0):
            self._hand_over(page)
        if page == self._driver:
            self._driver_heard_s = time.monotonic()
            self.drive.advance(controls, seconds)
        return self._state() | {"is_driver": page == self._driver}

    def _act(self) -> ResponseReturnValue:
        fields = web.posted({"page": web.is_text, "action": web.one_of(*self._actions)})
        if fields["page"] == self._driver:
            self._actions[fields["action"]]()
        return {"is_paused": self.drive.is_paused}

    def _hand_over(self, page: str) -> None:
        self._driver = page
        self._driver_heard_s = time.monotonic()
        if not self.drive.is_paused:
            self.drive.pause()

    def _change_cruise(self, mph: float) -> None:
        self.drive.cruise_mph = min(max(self.drive.cruise_mph + mph, _SLOWEST_CRUISE_MPH), TOP_SPEED_MPH)

    def _outlines(self) -> ResponseReturnValue:
        aside_m = _MAP_LANE_SHARE * np.ptp(self.drive.car.track.points, axis=0).max()
        lanes = [track.points + aside_m * track.right for track in self.drive.tracks]
        return flask.jsonify([lane[::POINTS_IN_A_PIECE, ::2].round(1).tolist() for lane in lanes])

    def _state(self) -> dict[str, Any]:
        drive, car = self.drive, self.drive.car
        recorded = drive.recorded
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
            "recorded_pieces": [
                "".join("01"[piece] for piece in drive.recorded_pieces(track).tolist()) for track in drive.tracks
            ],
            "folder": str(drive.writer.folder),
            "rows": drive.writer.saved_frames,
            "seconds": drive.rows / FRAMES_PER_S,
            "laps": drive.laps,
            "road_shares": recorded.road_shares,
            "missing": recorded.what_is_missing,
            "is_enough": recorded.is_enough,
        }
