"""How long training takes, against the stock way and against plain Keras's bare train steps."""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.harness import ROOT, cost_of
from ghostlap.recordings import load_recordings
from ghostlap.road.survey import Survey, make_survey
from ghostlap.training import planning
from ghostlap.training.settings import RECIPES

_SAMPLES = 3200
_STOCK_TRAINING_SAMPLES = 200_000
_ROUNDS = 3


def stock_samples_per_s(path: Path) -> tuple[float, float]:
    """The usual training, and its bare train step."""
    command = [sys.executable, "-m", "benchmarks.stock_training", str(path), str(2 * _SAMPLES)]
    whole, bare = map(float, subprocess.check_output(command, cwd=ROOT, stderr=subprocess.DEVNULL).split())
    return whole, bare


def own_samples_per_s(survey: Survey, recipe_name: str) -> tuple[float, float]:
    """The whole loop, and the train step alone on a batch that is already in memory."""
    from ghostlap.networks.backend import keras
    from ghostlap.networks.parts import remade
    from ghostlap.training.devices import OneDevice, policy_for
    from ghostlap.training.fit import schedule_for
    from ghostlap.training.losses import loss_for
    from ghostlap.training.muon import Muon

    request, rng = planning.make_request(recipe=recipe_name), np.random.default_rng(0)
    pipeline = planning.plan_pipeline(request, survey)
    (network, pipeline, _), settings = planning.make_network(request, pipeline), pipeline.settings
    optimiser = (Muon if settings.optimiser == "muon" else keras.optimizers.Adam)(schedule_for(settings, 2000))
    network = remade(network, policy=policy_for(settings.precision, network, OneDevice()))
    step = OneDevice().stepper(network, optimiser, loss_for(settings.loss, pipeline.window.outputs))
    feed, size = pipeline.training_feed(rng), settings.batch_size
    order, batch = np.arange(min(_SAMPLES, feed.size)), feed.batch(np.arange(size), (0,))
    step(*batch)
    rates = []
    for _ in range(_ROUNDS):
        started_s = time.perf_counter()
        for each in feed.batches(size, (0,), order):
            step(*each)
        between_s = time.perf_counter()
        for _ in range(_SAMPLES // size):
            step(*batch)
        rates.append((len(order) / (between_s - started_s), _SAMPLES / (time.perf_counter() - between_s)))
    whole, bare = np.median(rates, axis=0)
    return whole, bare


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recordings", type=Path, nargs="+", metavar="REC", help="the rates are measured on the first")
    parser.add_argument("--public", type=Path, nargs="*", default=[], metavar="MODEL", help="models to time importing")
    arguments = parser.parse_args()
    first, *_ = paths = [path.resolve() for path in arguments.recordings]
    stock, stock_bare = stock_samples_per_s(first)
    bare_s = _STOCK_TRAINING_SAMPLES / stock_bare
    print(f"stock: {stock:.0f} samples/s; its bare steps {stock_bare:.0f}, so {bare_s:.0f} s for the usual samples")
    for path in paths:
        with tempfile.TemporaryDirectory() as folder:
            # Another seed, so that the second run has a new model to compile, and an earlier one to compare with.
            new, again = (cost_of([ROOT / "train.py", path, "--seed", seed], Path(folder)).seconds for seed in (0, 1))
        print(f"train.py {path.name}: {new:.1f} s, {bare_s / new:.1f}x; again {again:.1f} s, {bare_s / again:.1f}x")
    for model in arguments.public:
        with tempfile.TemporaryDirectory() as folder:
            options = ["--import", "--recording", first, "-o", "imported.h5"]
            seconds = cost_of([ROOT / "model.py", model.resolve(), *options], Path(folder)).seconds
        print(f"importing {model.parent.name}, with the search: {seconds:.1f} s")
    survey = make_survey(load_recordings(first))
    for name in RECIPES:
        whole, bare = own_samples_per_s(survey, name)
        print(f"{name}: {whole:.0f} samples/s, {whole / stock:.2f}x stock, {whole / bare:.0%} of the bare {bare:.0f}")


if __name__ == "__main__":
    main()
