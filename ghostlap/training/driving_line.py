"""What the default recipe teaches on each track: the line to follow, and how much of the picture shows its road."""

from collections.abc import Iterator

import numpy as np

from ghostlap.arrays import Flags, Floats
from ghostlap.recordings.data_sets import SIMULATOR
from ghostlap.recordings.tracks import LEAST_TRACK_M
from ghostlap.road.survey import Survey
from ghostlap.training.settings import TrainSettings

# Both were tuned on the reference tracks.
_HILLY_HORIZON_ROW = 52
_SKY_KEPT_ROWS = 8
_LANES = {-1: "the left-hand lane", 0: "the road's middle", 1: "the right-hand lane"}


class DrivingLine:
    """Arrays have one entry a row."""

    def __init__(self, survey: Survey, settings: TrainSettings) -> None:
        self._survey, road = survey, survey.road
        # A correction shows the way back, so its own path is the lesson.
        self.follows_the_road: Flags = road.has_seen_edges & ~survey.recording.is_correction
        is_known_track = np.isin(road.track, road.track[self.follows_the_road])
        # A mirror image of a person who keeps to one lane would teach the other lane.
        self.is_mirrored: Flags = is_known_track & (road.lane == 0)
        if settings.mirror != "auto":
            self.is_mirrored[:] = settings.mirror == "on"
        # With a label of its own, such an image teaches the way back from the other lane.
        may_mirror = settings.mirror == "auto" and settings.flip_share != 0
        self.teaches_the_way_back: Flags = self.follows_the_road & (road.lane != 0) & may_mirror
        # To the right of the car. Only the road's middle is the same line in a mirror.
        self.right_m: Floats = (road.middle_m + road.usual_m * ~self.is_mirrored) * self.follows_the_road
        # One network has one crop, and it must show the road of every track.
        self.crop_top_px = min(map(_crop_top_px, self._tracks() or [survey]))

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
        if self.teaches_the_way_back[rows].any():
            mirroring = "mirrored only to show the way back to it"
        lesson = f"following {line}, {mirroring}."
        for other in np.unique(road.own_lane[followed & (road.own_lane != road.lane)]):
            kept = _LANES[other] if other else "no lane"
            count = np.sum(followed & (road.own_lane == other))
            lesson += f" In {count:,} rows the driver keeps to {kept}, but one track is taught one line."
        return lesson

    def _tracks(self) -> list[Survey]:
        """The laps on each track. Scraps are too short to tell anything."""
        survey = self._survey
        laps = ~survey.recording.is_correction
        tracks = [survey.within((survey.road.track == track) & laps) for track in np.unique(survey.road.track)]
        return [each for each in tracks if sum(map(each.length_m, each.stretches)) >= LEAST_TRACK_M]


def _crop_top_px(survey: Survey) -> int:
    """On hills the road climbs above the flat horizon, so more of the picture is kept."""
    highest_row = np.percentile(survey.planes[survey.driving, 0], 5)
    return SIMULATOR.crop_px[0] if highest_row > _HILLY_HORIZON_ROW else max(0, round(highest_row) - _SKY_KEPT_ROWS)
