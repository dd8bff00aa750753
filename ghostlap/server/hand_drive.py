"""A person's drive on a built-in track, and its recording.

Time passes only when `advance` is called, so a page that is slow, hidden or closed leaves the car where it is.
"""

import copy
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ghostlap.arrays import Flags, Image
from ghostlap.commands import changed_options
from ghostlap.geometry.camera import TRAINING_PITCH_DEG, Camera
from ghostlap.pilot import Command
from ghostlap.pilot.speed import SpeedController
from ghostlap.recordings.driving_log import LOG_NAME
from ghostlap.recordings.images import encode_frame
from ghostlap.recordings.leaving_out import MOVING_MPH
from ghostlap.recordings.writer import append_row, claim
from ghostlap.reports.driving import RecordedLaps
from ghostlap.server.recorders import RowQueue
from ghostlap.sim.driver import Controls, Hands
from ghostlap.sim.record import MOST_LAPS
from ghostlap.sim.renderer import Renderer, renderer_for
from ghostlap.sim.track import Track, TrackSettings, load_track
from ghostlap.sim.track_world import FRAMES_PER_S
from ghostlap.sim.vehicle import PHYSICS_STEP_S, Vehicle

CRUISE_MPH = 20.0
ERASED_S = 5
RUN_UP_S = 3
# A car is swerving if it would put a wheel off the road within this time. A slow car is judged at this speed.
# That is so in 1% of the scripted keyboard driver's rows on the jungle, and in none on the lake.
_SWERVE_S = 0.7
_SWERVE_LEAST_MPS = 6.0
# The road is cut into pieces of this many points, each of which is recorded or not.
POINTS_IN_A_PIECE = 4
# A page that is slower than this sees slow motion.
_LONGEST_STEP_S = 0.1
_MOST_UNSAVED_ROWS = FRAMES_PER_S
# Two hours, however slowly the laps are driven.
_MOST_ROWS = 2 * 3600 * FRAMES_PER_S


class _Row(NamedTuple):
    # Frames since the start, recorded or not.
    tick: int
    car: Vehicle
    command: Command
    # Of this row and all before it.
    recorded_m: float

    @property
    def is_swerving(self) -> bool:
        later = _copy_of(self.car)
        later.velocity_mps = max(later.velocity_mps, _SWERVE_LEAST_MPS)
        later.advance(Command(self.command.steering, 0.0), _SWERVE_S)
        return self.car.has_wheel_off_road or later.has_wheel_off_road


class _LapWriter(RowQueue):
    """Draws the three cameras on the disk's thread, so that the page's picture never waits for them."""

    def __init__(self, folder: Path, report: Callable[[str], None], renderer: Renderer) -> None:
        # Only to refuse a folder now. A drive that never starts leaves no log behind.
        claim(folder).unlink()
        super().__init__(folder, report)
        self._renderer = renderer
        self._has_claimed = False

    def add(self, time_ms: int, car: Vehicle, command: Command) -> None:
        self._later(lambda: self._write(time_ms, car, command))

    def _write(self, time_ms: int, car: Vehicle, command: Command) -> None:
        jpegs = [encode_frame(self._renderer.draw(car, camera)) for camera in Camera]
        if not (self._has_claimed and (self.folder / LOG_NAME).exists()):
            claim(self.folder)
            self._has_claimed = True
        append_row(self.folder, time_ms, jpegs, *command, car.speed_mph)


class HandDrive:
    def __init__(self, folder: Path, where: TrackSettings, cruise_mph: float, report: Callable[[str], None]) -> None:
        track = load_track(where.track)
        self._where = where
        # The first direction, and the other.
        self.tracks = (track, track.reversed())
        self._renderer = renderer_for(track, where.light, TRAINING_PITCH_DEG)
        self.writer = _LapWriter(folder, report, self._renderer)
        self.car = Vehicle(track)
        self.command = Command(0.0, 0.0)
        self.is_paused = True
        self.is_recording = False
        self.is_cruising = False
        self.cruise_mph = cruise_mph
        # Why it is paused.
        self.message = "Recording starts when the car moves."
        self._hands = Hands()
        self._cruise_control = SpeedController()
        self._throttle_was_down = False
        self._rows: list[_Row] = []
        self._rows_in_piece = {each: np.zeros(len(each) // POINTS_IN_A_PIECE, int) for each in self.tracks}
        self._started_ms = int(time.time() * 1000)
        self._begin_tick(0)

    @property
    def rows(self) -> int:
        return len(self._rows)

    @property
    def laps(self) -> float:
        """Of recorded driving, in both directions together."""
        return self._rows[-1].recorded_m / self.car.track.length_m if self._rows else 0.0

    @property
    def recorded_shares(self) -> list[float]:
        """Of the road, in each direction."""
        return [float(self.recorded_pieces(track).mean()) for track in self.tracks]

    @property
    def recorded(self) -> RecordedLaps:
        return RecordedLaps(self.writer.saved, self.laps, self.recorded_shares, changed_options(self._where))

    def recorded_pieces(self, track: Track) -> Flags:
        return self._rows_in_piece[track] > 0

    def picture(self) -> Image:
        return self._renderer.draw(self.car)

    def advance(self, controls: Controls, seconds: float) -> None:
        # A throttle that was down already does not end a pause, so there is time to read its message.
        if self.is_paused and controls.wanted_pedal > 0 and not self._throttle_was_down:
            self.resume()
        self._throttle_was_down = controls.wanted_pedal > 0
        # The car waits for a slow disk, so that the recording has no holes. It waits for an erase too, because a
        # stretch that is driven again takes the names of the erased one.
        must_wait = self.writer.is_erasing or self.writer.waiting_frames >= _MOST_UNSAVED_ROWS
        if self.writer.erase_problem and not must_wait:
            self.pause("That stretch is not erased yet. Driving on tries again.")
        left_s = 0.0 if must_wait else min(seconds, _LONGEST_STEP_S)
        while left_s > 1e-9 and not self.is_paused:
            step_s = min(left_s, PHYSICS_STEP_S, self._until_tick_s)
            self._drive(controls, step_s)
            left_s -= step_s
            self._until_tick_s -= step_s
            if self.car.is_off_road:
                self._start_again("You left the road.")
            elif self._until_tick_s < 1e-9:
                self._record_if_moving()

    def pause(self, message: str = "Paused.") -> None:
        self.is_paused = True
        self.is_recording = False
        self.message = message

    def resume(self) -> None:
        self.writer.retry_erasing()
        self.is_paused = False
        self.message = ""

    def switch_cruise(self) -> None:
        self.is_cruising = not self.is_cruising
        self._cruise_control = SpeedController()
        if self.is_cruising:
            self.resume()

    def put_back(self) -> None:
        erased = self.erase_swerve()
        self._place(Vehicle(self.car.track, self.car.along_m))
        self.pause(f"{erased}The car is back on its line.")

    def turn_round(self) -> None:
        erased = self.erase_swerve()
        other = self.tracks[self.car.track is self.tracks[0]]
        self._place(Vehicle(other, -self.car.along_m % other.length_m))
        self.pause(f"{erased}The car now faces the other way.")

    def erase(self) -> None:
        if self._rows and self._rows[-1].car.track is self.car.track:
            self.pause(f"Erased the last {self._rewind(ERASED_S):.1f} s. The car is back where that began.")
        else:
            self.pause("There is nothing to erase since you turned round." if self._rows else "Nothing is recorded.")

    def erase_swerve(self) -> str:
        """A swerve that the person did not steer out of would teach leaving the road. Returns what to say, if any."""
        erased_s = 0.0
        while self._rows and self._rows[-1].is_swerving:
            erased_s += self._rewind(RUN_UP_S)
        return f"The last {erased_s:.1f} s led off the road, and are erased. " if erased_s else ""

    def _drive(self, controls: Controls, seconds: float) -> None:
        steering, pedal = self._hands.move(controls, seconds)
        self.is_cruising &= controls.wanted_pedal >= 0
        if self.is_cruising and controls.wanted_pedal == 0:
            pedal = self._cruise_control.throttle(self.cruise_mph, self.car.speed_mph, seconds)
        if pedal >= 0:
            # The real car's brake can stick, which nobody would want to learn the feel of.
            self.car.drivetrain.free_brake()
        self.command = Command(steering, pedal)
        self.car.advance(self.command, seconds)

    def _record_if_moving(self) -> None:
        car = self.car
        gained_m = self.car.along_m - self._along_at_tick_m
        self._begin_tick(self._tick + 1)
        self.is_recording = car.velocity_mps > 0 and car.speed_mph >= MOVING_MPH and gained_m > 0
        if self.laps >= MOST_LAPS or self.rows >= _MOST_ROWS:
            self.pause("This recording is full. To drive on, record into a new folder.")
        elif self.is_recording:
            recorded_m = gained_m + (self._rows[-1].recorded_m if self._rows else 0)
            row = _Row(self._tick, _copy_of(car), self.command, recorded_m)
            self._rows.append(row)
            self._count(row, +1)
            self.writer.add(self._time_ms(row), row.car, row.command)
        elif gained_m < 0 and self._rows and self._rows[-1].is_swerving:
            self._start_again("You went backward.")

    def _start_again(self, cause: str) -> None:
        """The person drives an erased piece again, so the hardest bends do not end up missing."""
        if erased := self.erase_swerve():
            self.pause(f"{cause} {erased}Drive that piece again.")
        else:
            self.put_back()
            self.pause(f"{cause} Nothing is erased, and the car is back on its line.")

    def _rewind(self, most_s: int) -> float:
        """Erase the newest rows, but none from before a break, and go back to that moment. Returns their seconds."""
        erased = [self._rows.pop()]
        while len(erased) < most_s * FRAMES_PER_S and self._leads_to(erased[-1]):
            erased.append(self._rows.pop())
        for row in erased:
            self._count(row, -1)
        self.writer.erase([self._time_ms(row) for row in erased])
        start = self._rows[-1] if self._leads_to(erased[-1]) else erased[-1]
        self._jump_to(_copy_of(start.car), start.tick)
        return len(erased) / FRAMES_PER_S

    def _leads_to(self, row: _Row) -> bool:
        """Whether the recording goes on to that row with no break."""
        return bool(self._rows) and self._rows[-1].tick == row.tick - 1

    def _place(self, car: Vehicle) -> None:
        """The second that is skipped shows in the recording as a break."""
        self._jump_to(car, self._tick + FRAMES_PER_S)

    def _jump_to(self, car: Vehicle, tick: int) -> None:
        self.car = car
        self._begin_tick(tick)
        self._hands = Hands()
        self.command = Command(0.0, 0.0)

    def _begin_tick(self, tick: int) -> None:
        self._tick = tick
        self._until_tick_s = 1 / FRAMES_PER_S
        self._along_at_tick_m = self.car.along_m

    def _count(self, row: _Row, change: int) -> None:
        self._rows_in_piece[row.car.track][row.car.track.index(row.car.along_m) // POINTS_IN_A_PIECE] += change

    def _time_ms(self, row: _Row) -> int:
        return self._started_ms + row.tick * 1000 // FRAMES_PER_S


def _copy_of(car: Vehicle) -> Vehicle:
    """On the same track, which is not copied."""
    return copy.deepcopy(car, {id(car.track): car.track})
