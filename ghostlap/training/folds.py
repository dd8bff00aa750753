"""Cross-validation: one training run for each fold."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ghostlap.recordings.route import Route
from ghostlap.samples.split import folds_by_stretches
from ghostlap.training.run import TrainResult, train
from ghostlap.training.settings import TrainSettings


def cross_validate(
    route: Route, output: Path, folds: int, settings: TrainSettings, **options: Any
) -> Iterator[tuple[Path, TrainResult]]:
    """Each fold's model is written as NAME.fold-N. `options` are those of `train`."""
    for number, split in enumerate(folds_by_stretches(route.recording, folds), start=1):
        path = output.with_name(f"{output.stem}.fold-{number}{output.suffix}")
        result = train(route, path, settings, split=split, **options)
        yield path, result
        if result.interrupted:
            return
