"""Whether the verdict on a recording agrees with truly driving that track. See `model_set` for FOLDER.

Every third pair was set aside before the verdict's rules were made, and is reported apart.
"""

import argparse
import importlib
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.model_set import MODELS, model_path, rank_correlation, route_of, true_lap
from ghostlap import evaluate
from ghostlap.arrays import Floats
from ghostlap.geometry.signals import smoothed
from ghostlap.recordings.route import Route
from ghostlap.sim.replay import ReplayCourse

RECORDINGS = {
    "lake": ("lake-udacity", "lake-sloppy", "lake-keyboard", "lake-slow-right", "lake-public"),
    "jungle": (
        "jungle-sloppy-middle",
        "jungle-public",
        "jungle-keyboard-lane",
        "jungle-sloppy-lane",
        "jungle-keyboard-middle",
    ),
}
# Most models fail the jungle, so those that were made for it get two more recordings each.
_MADE_FOR_THE_JUNGLE = (
    "jungle",
    "anywhere",
    "jungle-default",
    "jungle-sloppy-default",
    "jungle-keyboard-default",
    "jungle-8000",
)
_NEAR_M = 30
_FEW_EXITS = 10


class Pair(NamedTuple):
    model: str
    track: str
    recording: str


def _pair(model: str, track: str, skip: int = 0) -> Pair:
    return Pair(model, track, RECORDINGS[track][(MODELS.index(model) + skip) % len(RECORDINGS[track])])


PAIRS = [_pair(model, track) for model in MODELS for track in RECORDINGS]
PAIRS += [_pair(model, "jungle", skip) for model in _MADE_FOR_THE_JUNGLE for skip in (2, 4)]
SET_ASIDE = PAIRS[::3]


@cache
def places_on_track_m(folder: Path, recording: str, track: str) -> dict[str, float]:
    """For each centre image, its place on the reference track, found by matching the bends along the way."""
    route, table = route_of(folder, recording), importlib.import_module("reference_tracks.track").load_track(track)
    true_per_m = smoothed(np.tile(table.road().curvature, 3), 4).reshape(3, -1)[1]
    places_m = np.full(len(route.recording), np.nan)
    for rows in route.road.stretches:
        along_m = np.arange(route.distance_m[rows.start], route.distance_m[rows.stop - 1])
        seen_per_m = smoothed(np.interp(along_m, route.distance_m[rows], route.road.curvature_per_m[rows]), 3)
        places_m[rows] = np.interp(route.distance_m[rows], along_m, _matched(seen_per_m, true_per_m)) % len(true_per_m)
    return dict(zip((Path(path).name for path in route.recording.image_paths[:, 0]), places_m, strict=True))


def _matched(seen: Floats, loop: Floats) -> Floats:
    """Dynamic time warping: each metre that was seen goes on round the loop by 0, 1 or 2 places."""
    totals, moves, penalty = np.zeros(len(loop)), [], 0.1 * loop.var()
    for value in seen:
        ways = np.array([totals + penalty, np.roll(totals, 1), np.roll(totals, 2) + penalty])
        moves.append(ways.argmin(axis=0))
        totals = ways.min(axis=0) + (loop - value) ** 2
    path = [int(totals.argmin())]
    for move in moves[:0:-1]:
        path.append(path[-1] - move[path[-1] % len(loop)])
    return np.array(path[::-1], float)
