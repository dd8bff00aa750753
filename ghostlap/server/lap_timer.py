"""A stopwatch for one car's laps, and the race against its best one."""

import math
from collections.abc import Callable

import numpy as np

from ghostlap.arrays import Floats, Image
from ghostlap.recordings.recording import STANDING_BELOW_MPH
from ghostlap.reports.driving import DriveTotals, LapTimes, RunningLap, lap_line
from ghostlap.road.laps import LONGEST_SILENCE_S, LapFinder, Passage
from ghostlap.server.telemetry import Telemetry

# A lap is compared with the best one at so many places.
_MARKS = 500
# A simulator that is told to drive whole laps sends its last frame just before the line.
_LAST_FRAME_S = 0.5
# After this long with no known place, the gap to the best lap is out of date.
_GAP_KNOWN_S = 10.0


class LapTimer:
    """The start line is where the car first moves. Stops, takeovers and changes of model do not stop the clock."""

    def __init__(self, totals: DriveTotals, report: Callable[[str], None]) -> None:
        self._totals = totals
        self._report = report
        self._begin()

    def _begin(self) -> None:
        self.times = LapTimes()
        self._finder = LapFinder()
        # Of the built-in simulator, which says how many laps the car has driven.
        self._line_laps: float | None = None
        self._heard_s = -math.inf
        # The farthest passage, and the one before it.
        self._reached = self._before = Passage(0.0, math.nan)
        # When the car passed each mark of this lap, and of the best one. NaN where that is not known.
        self._marks_s = _no_marks()
        self._best_marks_s = _no_marks()
        self._behind_s = math.nan

    def observe(self, telemetry: Telemetry, frame: Image, steering: float, time_s: float) -> None:
        if self._finder.is_lost:
            self._report("The lap timer has lost the car's place, and starts again from here.")
            self._begin()
        if telemetry.track is None:
            passages = self._finder.observe(frame, telemetry.speed_mph, steering, time_s)
        else:
            if self._line_laps is None or (telemetry.speed_mph < STANDING_BELOW_MPH and not self._has_left_the_line):
                self._line_laps = telemetry.track.laps
            is_joined = time_s - self._heard_s < LONGEST_SILENCE_S
            passages = [Passage(telemetry.track.laps - self._line_laps, time_s, is_joined)]
            self._heard_s = time_s
        for passage in passages:
            self._pass(passage)

    def finish(self) -> None:
        """The simulator has gone."""
        for passage in self._finder.finish():
            self._pass(passage)
        before, last = self._before, self._reached
        if last.time_s > before.time_s:
            line = math.floor(last.laps) + 1
            to_line_s = (line - last.laps) * (last.time_s - before.time_s) / (last.laps - before.laps)
            if to_line_s < _LAST_FRAME_S:
                self._pass(Passage(line, last.time_s + to_line_s))
        self._marks_s = _no_marks()

    def running_lap(self, now_s: float) -> RunningLap | None:
        """None if the car was not seen to cross the line."""
        if math.isnan(self._marks_s[0]):
            return None
        is_known = now_s - self._reached.time_s < _GAP_KNOWN_S and not math.isnan(self._behind_s)
        return RunningLap(self.times.count + 1, now_s - float(self._marks_s[0]), self._behind_s if is_known else None)

    @property
    def _has_left_the_line(self) -> bool:
        return self._reached.laps >= 1 / _MARKS

    def _pass(self, passage: Passage) -> None:
        last = self._reached
        if passage.laps == 0 and not self._has_left_the_line:
            self._reached = passage
            self._marks_s[0] = passage.time_s
        if passage.laps <= self._reached.laps:
            return
        self._before, self._reached = last, passage
        if passage.laps - last.laps >= 1:
            # No car does that, and there would be no end of marks.
            self._marks_s = _no_marks()
            return
        for mark in range(math.floor(last.laps * _MARKS) + 1, math.floor(passage.laps * _MARKS) + 1):
            share = (mark / _MARKS - last.laps) / (passage.laps - last.laps)
            time_s = last.time_s + share * (passage.time_s - last.time_s) if passage.is_joined else math.nan
            self._pass_mark(mark % _MARKS, time_s)

    def _pass_mark(self, mark: int, time_s: float) -> None:
        if mark == 0:
            self._end_lap(time_s - float(self._marks_s[0]))
        self._marks_s[mark] = time_s
        self._behind_s = float(time_s - self._marks_s[0] - (self._best_marks_s[mark] - self._best_marks_s[0]))

    def _end_lap(self, lap_s: float) -> None:
        if not math.isnan(lap_s):
            self._report(lap_line(self.times.count + 1, lap_s, self.times.best_s))
            self.times.add(lap_s)
            if self.times.count == 1:
                self._totals.laps.append(self.times)
            if lap_s == self.times.best_s:
                self._best_marks_s = self._marks_s
        self._marks_s = _no_marks()


def _no_marks() -> Floats:
    return np.full(_MARKS, math.nan)
