"""Whether the verdict on a recording agrees with truly driving that track. See `model_set` for FOLDER.

Every third pair was set aside before the verdict's rules were made, and is reported apart.
"""

import argparse
from collections import defaultdict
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
