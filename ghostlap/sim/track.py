"""Closed roads: the simulator's two, and seeded random ones."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ghostlap.arrays import Floats
from ghostlap.errors import GhostlapError
from ghostlap.geometry.car import TURN_SHARE, Pose, relative_to, steering_for
from ghostlap.geometry.signals import smoothed
from ghostlap.pilot.speed import FORESIGHT_M, bends_ahead
from ghostlap.settings import Settings, setting
from ghostlap.sim.scene import DEFAULT_LIGHT, LIGHTS
from ghostlap.sim.varied.loop import varied_loop

TRACK_NAMES = "lake, jungle, random:SEED (flat), hilly:SEED or varied:SEED. Add -reverse to drive it the other way"
_REVERSE = "-reverse"
_RANDOM_NAME = re.compile(r"(random|hilly|varied)(?::(\d{1,9}))?")
_SEED_RANGE = re.compile(r"(random|hilly|varied):(\d{1,9})-(\d{1,9})((?:-reverse)?)")
MOST_TRACKS = 200
_SEARCH_POINTS = 12


class Theme(NamedTuple):
    name: str
    # The usual one. `Track.half_width_m` has that of each point.
    half_width_m: float
    # The line to drive, right of the centre. Non-zero on a road with two lanes.
    lane_offset_m: float
    # How fast the scripted driver goes on the straight.
    pace_mph: float


LAKE = Theme("lake", 4.5, 0.0, 30.0)
JUNGLE = Theme("jungle", 5.0, 2.5, 24.0)
# Each varied road has its own width. The name is that of the shipped model that drives them.
VARIED = Theme("anywhere", 4.5, 0.0, 20.0)
_VARIED_HALF_WIDTHS_M = (2.7, 6.3)
# Autonomous mode starts this far right of the middle.
_START_OFFSETS_M = {LAKE.name: 0.78, JUNGLE.name: 2.57}


class Track:
    def __init__(self, name: str, theme: Theme, loop: Floats, seed: int = 0) -> None:
        """`loop` holds (x, height, z) points, with or without a half width. The last joins the first."""
        self.name = name
        self.theme = theme
        self.seed = seed
        # The same road in its usual direction. The scenery belongs to that one.
        self.forward = self
        self.start_offset_m = _START_OFFSETS_M.get(name, theme.lane_offset_m)
        if loop.shape[1] == 3:
            loop = np.column_stack([loop, np.full(len(loop), theme.half_width_m)])
        closed = np.vstack([loop, loop[:1]])
        along_m = np.concatenate([[0], np.cumsum(np.hypot(*np.diff(closed[:, ::2], axis=0).T))])
        self.length_m = float(along_m[-1])
        # A multiple of twelve points, about a metre apart, so that pieces of 2, 4 or 6 close the loop.
        count = 12 * round(self.length_m / 12)
        self.step_m = self.length_m / count
        self.along_m = np.arange(count) * self.step_m
        *axes, self.half_width_m = (np.interp(self.along_m, along_m, column) for column in closed.T)
        self.points = np.column_stack(axes)
        east, _, north = (np.roll(self.points, -1, axis=0) - np.roll(self.points, 1, axis=0)).T
        self.heading_rad = np.arctan2(east, north)
        self.right = np.column_stack([np.cos(self.heading_rad), np.zeros(count), -np.sin(self.heading_rad)])

    def __len__(self) -> int:
        return len(self.points)

    def reversed(self) -> "Track":
        """The same road from the same start, driven the other way. Its lane is on the right of that direction."""
        if self.forward is not self:
            return self.forward
        loop = np.column_stack([self.points, self.half_width_m])[-np.arange(len(self))]
        track = Track(self.name + _REVERSE, self.theme, loop, self.seed)
        track.forward = self
        return track

    @cached_property
    def curvature_per_m(self) -> Floats:
        turn_rad = wrapped_rad(np.roll(self.heading_rad, -1) - np.roll(self.heading_rad, 1)) / 2
        # The real lake's bends are made of straight pieces, whose corners no driver follows.
        blur_points = 5 if self.forward.name == LAKE.name else 1.5
        return smoothed(np.tile(turn_rad / self.step_m, 3), blur_points)[len(self) : 2 * len(self)]

    @cached_property
    def lane_steering(self) -> Floats:
        """The steering that follows the line to drive, at each point."""
        return steering_for(self.curvature_per_m / (1 - self.theme.lane_offset_m * self.curvature_per_m) / TURN_SHARE)

    @cached_property
    def bend_ahead(self) -> Floats:
        """The bend to choose the speed for, at each point."""
        steering = self.lane_steering.take(np.arange(len(self) + FORESIGHT_M), mode="wrap")
        return bends_ahead(steering)

    def index(self, along_m: float) -> int:
        return round(along_m / self.step_m) % len(self)

    def point(self, along_m: float, offset_m: float = 0.0) -> Floats:
        whole, part = divmod(along_m / self.step_m, 1)
        pair = [int(whole) % len(self), (int(whole) + 1) % len(self)]
        return np.array([1 - part, part]) @ (self.points[pair] + offset_m * self.right[pair])

    def pose(self, along_m: float, offset_m: float) -> Pose:
        x_m, _, z_m = self.point(along_m, offset_m).tolist()
        return Pose(x_m, z_m, float(self.heading_rad[self.index(along_m)]))

    def locate(self, x_m: float, z_m: float, near_m: float) -> tuple[float, float]:
        """How far along the road a place is, counting on past a lap, and how far right of its centre.

        Only the road around `near_m` is searched, since the jungle's crosses itself.
        """
        around = round(near_m / self.step_m) + np.arange(-_SEARCH_POINTS, _SEARCH_POINTS + 1)
        east_m, north_m = ((x_m, z_m) - self.points[around % len(self), ::2]).T
        best = int(np.argmin(east_m**2 + north_m**2))
        index = around[best] % len(self)
        right_m, ahead_m = relative_to(east_m[best], north_m[best], self.heading_rad[index])
        stretch = max(0.3, 1 - right_m * self.curvature_per_m[index])
        return float(around[best] * self.step_m + ahead_m / stretch), float(right_m)


def wrapped_rad(angle_rad: Floats | float) -> Floats:
    return np.asarray((angle_rad + np.pi) % (2 * np.pi) - np.pi)


def is_track_name(name: str) -> bool:
    name = name.removesuffix(_REVERSE)
    return name in (LAKE.name, JUNGLE.name) or bool(_RANDOM_NAME.fullmatch(name))


def expand_track_names(names: Iterable[str]) -> list[str]:
    """Each name once, with a range of seeds such as random:1-20 written out."""
    expanded: list[str] = []
    for name in names:
        if found := _SEED_RANGE.fullmatch(name):
            seeds = range(int(found[2]), int(found[3]) + 1)
            if not 0 < len(seeds) <= MOST_TRACKS:
                raise GhostlapError(f"{name} must count upward, over at most {MOST_TRACKS} seeds. Try {found[1]}:1-20.")
            expanded += [f"{found[1]}:{seed}{found[4]}" for seed in seeds]
        elif is_track_name(name):
            expanded.append(name)
        else:
            raise GhostlapError(f"There is no track {name!r}. Choose {TRACK_NAMES}.")
    if len(expanded) > MOST_TRACKS:
        raise GhostlapError(f"That is {len(expanded):,} tracks. Name at most {MOST_TRACKS} at a time.")
    return list(dict.fromkeys(expanded))


def load_track(name: str) -> Track:
    if name.endswith(_REVERSE) and is_track_name(name):
        return load_track(name.removesuffix(_REVERSE)).reversed()
    if name in (LAKE.name, JUNGLE.name):
        loop = np.loadtxt(Path(__file__).parent / "tracks" / f"{name}.csv", delimiter=",")
        return Track(name, LAKE if name == LAKE.name else JUNGLE, loop)
    if found := _RANDOM_NAME.fullmatch(name):
        seed = int(found[2] or 0)
        hilly = found[1] == "hilly"
        if found[1] == "varied":
            rng = np.random.default_rng(seed)
            theme = VARIED._replace(half_width_m=rng.uniform(*_VARIED_HALF_WIDTHS_M))
            return Track(name, theme, varied_loop(theme.half_width_m, rng), seed)
        return Track(name, JUNGLE if hilly else LAKE, _random_loop(np.random.default_rng(seed), hilly), seed + 1)
    raise GhostlapError(f"There is no track {name!r}. Choose {TRACK_NAMES}.")


def _random_loop(rng: "np.random.Generator", hilly: bool) -> Floats:
    """A circle with waves on it, which cannot cross itself. The waves shrink until every bend can be driven."""
    angle = np.linspace(0, 2 * np.pi, 2000, endpoint=False) * rng.choice([-1, 1])

    def waves(orders: range, falloff: float) -> Floats:
        return np.sum([rng.normal() / n**falloff * np.sin(n * angle + rng.uniform(0, 7)) for n in orders], axis=0)

    wobble, hills = waves(range(2, 12 if hilly else 8), 1), waves(range(2, 14), 0.7)
    wobble *= 0.5 / np.abs(wobble).max()
    while True:
        radius_m = 130 * (1 + wobble)
        loop = np.column_stack([radius_m * np.sin(angle), np.zeros(len(angle)), radius_m * np.cos(angle)])
        if np.abs(Track("", LAKE, loop).curvature_per_m).max() < 1 / (14 if hilly else 22):
            break
        wobble *= 0.9
    steepest = np.max(np.abs(np.diff(hills)) / np.linalg.norm(np.diff(loop, axis=0), axis=1))
    loop[:, 1] = hills * (0.22 / steepest if hilly else 0)
    return loop


@dataclass(frozen=True)
class TrackSettings(Settings):
    track: str = setting("lake", TRACK_NAMES)
    laps: float = setting(1.0, "how many laps", (0.01, 1000))
    light: str = setting(DEFAULT_LIGHT, "the time of day", choices=tuple(LIGHTS))
