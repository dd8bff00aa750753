"""One survey of a recording, which serves training, the verdict and films. It is made whole, and then cached."""

import hashlib
import io
from dataclasses import asdict, dataclass, replace
from functools import cache, cached_property
from pathlib import Path
from typing import Self

import numpy as np

from ghostlap.arrays import Flags, Indices
from ghostlap.cache import Cache
from ghostlap.recordings.data_sets import SIMULATOR
from ghostlap.recordings.images import stamp_of
from ghostlap.recordings.recording import Recording
from ghostlap.recordings.tracks import part_numbers
from ghostlap.road.places import SECTION_M, is_first_visit
from ghostlap.road.road import Road, find_road
from ghostlap.road.route import Route, trace

# The jungle, the longer of the simulator's tracks, is 1,520 m round, and the lake 1,130 m.
LONG_LAP_M = 1600.0
SHORT_LAP_M = 1100.0
_CACHE = Cache("surveys", most_entries=20)
_ROUTE_ARRAYS = ("poses", "distance_m", "planes", "driving")


@dataclass(frozen=True)
class Survey(Route):
    """The person's route, and the road round it. Where there is none, `why_no_replay` gives the reason."""

    road: Road

    @cached_property
    def passable_stretches(self) -> list[slice]:
        """The unbroken pieces that a replay drives."""
        return replace(self, driving=self.road.is_passable).stretches

    @property
    def has_seen_edges(self) -> bool:
        return all(self.road.has_seen_edges[rows].all() for rows in self.passable_stretches)

    @cached_property
    def parts(self) -> Indices:
        return part_numbers(self.recording, self.road.track)

    def within(self, rows: Flags) -> Self:
        left_out = {reason: flags & rows for reason, flags in self.left_out.items()}
        road = replace(self.road, is_passable=self.road.is_passable & rows)
        return replace(self, driving=self.driving & rows, left_out=left_out, road=road)

    def shares_a_view_with(self, rows: Flags) -> Flags:
        """For each row, whether one of those was recorded on the same piece of road, in the same direction."""
        section = self.road.one_way_place_m // SECTION_M
        return np.isin(section, section[rows])

    def about_a_lap(self) -> Self:
        """The start of each recording on each track, without corrections. Repeated takes of one part make it longer."""
        lap = ~self.recording.is_correction
        passed_m = np.diff(self.distance_m, prepend=0) * self.road.is_passable
        for part in np.unique(self.parts):
            rows = np.flatnonzero(lap & (self.parts == part))
            step_m = passed_m[rows]
            driven_m = np.cumsum(step_m)
            new_m = np.cumsum(step_m * is_first_visit(self.road.place_m[rows], driven_m))
            lap[rows] = (driven_m <= LONG_LAP_M) | (new_m < min(SHORT_LAP_M, new_m.max(initial=0)))
        return self.within(lap)


def make_survey(recording: Recording) -> Survey:
    if recording.data_set != SIMULATOR:
        return _with_road(trace(recording), Road.unknown(len(recording)))
    key = _key_of(recording)
    if stored := _CACHE.read(key):
        return _unpacked(recording, stored)
    survey = _with_road(*find_road(trace(recording)))
    # Doubts must be told again each time.
    if not survey.doubts:
        _CACHE.write(key, _packed(survey))
    return survey


def _with_road(route: Route, road: Road) -> Survey:
    arrays = {name: getattr(route, name) for name in _ROUTE_ARRAYS}
    return Survey(
        route.recording, **arrays, yaw_scales=route.yaw_scales, left_out=route.left_out, doubts=route.doubts, road=road
    )


def _packed(survey: Survey) -> bytes:
    stored = io.BytesIO()
    np.savez(
        stored,
        **{name: getattr(survey, name) for name in _ROUTE_ARRAYS},
        **{f"road_{name}": values for name, values in asdict(survey.road).items()},
        yaw_scales=np.array(survey.yaw_scales, float),
        reasons=list(survey.left_out),
        left_out=list(survey.left_out.values()),
    )
    return stored.getvalue()


def _unpacked(recording: Recording, stored: bytes) -> Survey:
    arrays = np.load(io.BytesIO(stored), allow_pickle=False)
    return Survey(
        recording,
        **{name: arrays[name] for name in _ROUTE_ARRAYS},
        road=Road(**{name.removeprefix("road_"): arrays[name] for name in arrays if name.startswith("road_")}),
        yaw_scales=tuple(None if np.isnan(scale) else scale for scale in arrays["yaw_scales"].tolist()),
        left_out=dict(zip(arrays["reasons"].tolist(), arrays["left_out"], strict=True)),
        doubts=(),
    )


def _key_of(recording: Recording) -> str:
    """It changes with any row, cut or image, and with the code that measures. So no entry can be out of date."""
    digest = hashlib.sha256(_measuring_code())
    for name, values in sorted((recording.arrays | recording.signals).items()):
        digest.update(name.encode() + (b"" if name == "image_paths" else values.tobytes()))
    # The centre images' contents are in the fingerprints.
    digest.update(stamp_of(recording.image_paths[:, 1:]))
    return digest.hexdigest()


@cache
def _measuring_code() -> bytes:
    folders = [Path(__file__).parent.with_name(name) for name in ("geometry", "recordings", "road")]
    return b"".join(path.read_bytes() for folder in folders for path in sorted(folder.glob("*.py")))
