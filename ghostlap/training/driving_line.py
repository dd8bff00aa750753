"""What the default recipe teaches on each track: the line to follow, how far ahead to aim, and the pace."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ghostlap.arrays import Flags, Floats
from ghostlap.geometry.car import MPS_PER_MPH, TOP_SPEED_MPH
from ghostlap.recordings.data_sets import SIMULATOR
from ghostlap.recordings.tracks import LEAST_TRACK_M
from ghostlap.road.survey import Survey
from ghostlap.training.look_ahead import tight_bend_per_m

# The next five were tuned on the reference tracks.
# Looking far evens out key presses and keeps the car calm. On a winding road it would cut the corners.
_LOOK_AHEAD_RANGE_M = (6.0, 12.0)
_LOOK_AHEAD_TURN_RAD = 0.45
# The middle of the road leaves room to cut a corner a little.
_LEAST_LOOK_AHEAD_IN_THE_MIDDLE_M = 8.0
# The pace is the speed at which the road's tight bends would push the car sideways this hard.
_PACE_SIDEWAYS_MPS2 = 4.5
_HILLY_HORIZON_ROW = 52
_SKY_KEPT_ROWS = 8
_LANES = {-1: "the left-hand lane", 0: "the road's middle", 1: "the right-hand lane"}


class TrackPlan(NamedTuple):
    look_ahead_m: float
    crop_top_px: int
    pace_mph: float


class DrivingLine:
    """Arrays have one entry a row. `mirror` and `look_ahead_m` are the user's options."""

    def __init__(self, survey: Survey, mirror: str, look_ahead_m: float | None) -> None:
        self._survey, road = survey, survey.road
        # A correction shows the way back, so its own path is the lesson.
        self.follows_the_road: Flags = road.has_seen_edges & ~survey.recording.is_correction
        is_known_track = np.isin(road.track, road.track[self.follows_the_road])
        # A mirror image of a person who keeps to one lane would teach the other lane.
        self.is_mirrored: Flags = is_known_track & (road.lane == 0)
        if mirror != "auto":
            self.is_mirrored[:] = mirror == "on"
        # To the right of the car. Only the road's middle is the same line in a mirror.
        self.right_m: Floats = (road.middle_m + road.usual_m * ~self.is_mirrored) * self.follows_the_road
        plans = self._plans()
        self.look_ahead_m: Floats = np.array([look_ahead_m or plan.look_ahead_m for plan in plans])[road.track]
        self.pace_mph = min(plan.pace_mph for plan in plans)
        # One network has one crop, and it must show the road of every track.
        self.crop_top_px = min(plan.crop_top_px for plan in plans)

    def wander_m(self, among: Flags) -> float:
        """The deviation of the person from the line, on the track where it is largest."""
        track = self._survey.road.track
        rows = among & self._survey.driving
        return max((float(self.right_m[rows & (track == each)].std()) for each in np.unique(track[rows])), default=0)

    def summary(self) -> Iterator[str]:
        """A line for each recording on each track."""
        survey = self._survey
        for number, name in enumerate(survey.recording.names):
            own = (survey.recording.source == number) & survey.driving
            parts = [own & (survey.parts == part) for part in dict.fromkeys(survey.parts[own])]
            if not parts:
                yield f"{name}: not learned from, because it holds no continuous driving."
            for count, rows in enumerate(parts, start=1):
                which = f", track {count} ({rows.sum():,} rows)" if len(parts) > 1 else ""
                yield f"{name}{which}: {self._lesson(rows)}"

    def _lesson(self, rows: Flags) -> str:
        road, first = self._survey.road, rows.argmax()
        lane = 0 if self.is_mirrored[first] else road.lane[first]
        line = _LANES[lane] if lane or self.is_mirrored[first] else "the driver's usual line"
        followed = rows & self.follows_the_road
        if not followed.any():
            line = "the path as it was driven"
        mirroring = "mirrored" if self.is_mirrored[first] else "not mirrored"
        lesson = f"following {line}, {mirroring}, aiming {self.look_ahead_m[first]:.0f} m ahead."
        for other in np.unique(road.own_lane[followed & (road.own_lane != road.lane)]):
            kept = _LANES[other] if other else "no lane"
            count = np.sum(followed & (road.own_lane == other))
            lesson += f" In {count:,} rows the driver keeps to {kept}, but one track is taught one line."
        return lesson

    def _plans(self) -> list[TrackPlan]:
        survey, found = self._survey, {}
        tracks = range(survey.road.track.max() + 1)
        laps = ~survey.recording.is_correction
        for track in tracks:
            own = survey.within((survey.road.track == track) & laps)
            if sum(map(own.length_m, own.stretches)) >= LEAST_TRACK_M:
                found[track] = self._plan_for(own)
        # Scraps are too short to tell, and take the most careful plan of the others.
        careful = TrackPlan(*map(min, zip(*found.values(), strict=True))) if found else self._plan_for(survey)
        return [found.get(track, careful) for track in tracks]

    def _plan_for(self, survey: Survey) -> TrackPlan:
        # On hills the road climbs above the flat horizon, so more of the picture is kept.
        highest_row = np.percentile(survey.planes[survey.driving, 0], 5)
        crop_top_px = SIMULATOR.crop_px[0] if highest_row > _HILLY_HORIZON_ROW else round(highest_row) - _SKY_KEPT_ROWS
        bend_per_m = tight_bend_per_m(survey, self.right_m)
        look_ahead_m = float(np.clip(_LOOK_AHEAD_TURN_RAD / bend_per_m, *_LOOK_AHEAD_RANGE_M))
        if (self.follows_the_road & (survey.road.lane == 0))[survey.driving].mean() > 0.5:
            look_ahead_m = max(look_ahead_m, _LEAST_LOOK_AHEAD_IN_THE_MIDDLE_M)
        pace_mph = min(math.sqrt(_PACE_SIDEWAYS_MPS2 / bend_per_m) / MPS_PER_MPH, TOP_SPEED_MPH)
        return TrackPlan(look_ahead_m, max(0, crop_top_px), pace_mph)
