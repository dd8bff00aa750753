"""Whether the verdict on a recording agrees with truly driving that track. See `model_set` for FOLDER."""

import argparse
import csv
import importlib
import re
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks.model_set import MODELS, model_path, rank_correlation, survey_of, true_lap
from ghostlap import evaluate
from ghostlap.arrays import Floats
from ghostlap.evaluation.verdict import failures
from ghostlap.geometry.signals import smoothed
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


class Outcome(NamedTuple):
    will_drive: bool | None
    failures_per_km: float
    # The centre images of the places that the verdict names.
    images: list[str]
    # On the recording's frames, against its recorded steering.
    mse: float


def judged(folder: Path, pair: Pair) -> Outcome:
    survey = survey_of(folder, pair.recording)
    result = evaluate(model_path(folder, pair.model), ReplayCourse(survey, survey.recording))
    assert result.drive
    causes = " ".join(finding.cause for finding in result.verdict.findings)
    images = re.findall(r"center_[\d_]+\.jpg", causes)
    return Outcome(
        result.verdict.will_drive,
        failures(result.drive) / result.drive.km,
        images,
        result.open_loop.errors.mse,
    )


def summary(folder: Path, outcomes: dict[Pair, Outcome]) -> str:
    laps = {pair: true_lap(folder, pair.model, pair.track) for pair in outcomes}
    counts = {pair: lap["interventions"] for pair, lap in laps.items()}
    on_bad = [outcome.will_drive for pair, outcome in outcomes.items() if counts[pair] >= 2]
    on_clean = [outcome.will_drive for pair, outcome in outcomes.items() if counts[pair] == 0]
    hits = [
        (counts[pair], _is_near(places_on_track_m(folder, pair.recording, pair.track)[image], pair.track, laps[pair]))
        for pair, outcome in outcomes.items()
        for image in outcome.images
    ]
    # With many exits, every place is near one.
    hard = [is_near for count, is_near in hits if count <= _FEW_EXITS]
    lines = [
        f"passed {on_bad.count(True)} of {len(on_bad)} with two interventions or more",
        f"false alarms: {on_clean.count(False)} of {len(on_clean)} with none",
        f"cannot tell: {[outcome.will_drive for outcome in outcomes.values()].count(None)} of {len(outcomes)}",
        f"named places within {_NEAR_M} m of a true exit: {sum(is_near for _, is_near in hits)} of {len(hits)}",
        f"the same, for models with at most {_FEW_EXITS} exits: {sum(hard)} of {len(hard)}",
    ]
    for track in RECORDINGS:
        rows = [(counts[pair], o.failures_per_km, o.mse) for pair, o in outcomes.items() if pair.track == track]
        truth, replay, mse = np.array(rows).T
        lines.append(
            f"{track}, rank correlation with the true interventions: "
            f"replay {rank_correlation(replay, truth):.2f}, MSE {rank_correlation(mse, truth):.2f}"
        )
    return "\n".join(f"  {line}" for line in lines)


def _is_near(place_m: float, track: str, lap: dict[str, Any]) -> bool:
    length_m = len(_true_curvature_per_m(track))
    gaps_m = [(place_m - stop["at_m"]) % length_m for stop in lap["intervention_places"]]
    return any(min(gap_m, length_m - gap_m) <= _NEAR_M for gap_m in gaps_m)


@cache
def _true_curvature_per_m(track: str) -> Floats:
    curvature = importlib.import_module("reference_tracks.track").load_track(track).road().curvature
    return smoothed(np.tile(curvature, 3), 4).reshape(3, -1)[1]


@cache
def places_on_track_m(folder: Path, recording: str, track: str) -> dict[str, float]:
    """For each centre image, its place on the reference track. A real lap's is found by matching its bends."""
    if (truth := folder / "recordings" / recording / "truth.csv").exists():
        return {row["image"]: float(row["at_m"]) for row in csv.DictReader(truth.read_text().splitlines())}
    survey, true_per_m = survey_of(folder, recording), _true_curvature_per_m(track)
    places_m = np.full(len(survey.recording), np.nan)
    for rows in survey.passable_stretches:
        along_m = np.arange(survey.distance_m[rows.start], survey.distance_m[rows.stop - 1])
        seen_per_m = smoothed(np.interp(along_m, survey.distance_m[rows], survey.road.curvature_per_m[rows]), 3)
        places_m[rows] = np.interp(survey.distance_m[rows], along_m, _matched(seen_per_m, true_per_m)) % len(true_per_m)
    return dict(zip((Path(path).name for path in survey.recording.image_paths[:, 0]), places_m, strict=True))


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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, metavar="FOLDER")
    folder, outcomes = parser.parse_args().folder, {}
    for pair in PAIRS:
        outcomes[pair] = outcome = judged(folder, pair)
        truth = true_lap(folder, pair.model, pair.track)["interventions"]
        print(f"{pair.model} on {pair.recording}: truly {truth} interventions; {outcome}", flush=True)
    print(summary(folder, outcomes))


if __name__ == "__main__":
    main()
