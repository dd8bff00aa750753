"""One training run, from laps to a model file, its plots and its verdict."""

import html
import os
import tempfile
import time
import warnings
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from ghostlap.errors import BrokenInstall, GhostlapError
from ghostlap.evaluation import Evaluation, evaluate
from ghostlap.evaluation.acceleration import AccelerationScores, score_acceleration
from ghostlap.files import check_output
from ghostlap.networks import adopting
from ghostlap.networks.architecture import FEATURES_LAYER
from ghostlap.networks.imagenet import find_weights
from ghostlap.networks.inspection import MODEL_SUFFIXES
from ghostlap.networks.model_info import ModelInfo
from ghostlap.own_code import Source
from ghostlap.pilot import load_compiled
from ghostlap.sim.replay import ReplayCourse
from ghostlap.training import planning, plots
from ghostlap.training.checkpoint import Checkpoint, checkpoint_path, code_id, data_id
from ghostlap.training.pipeline import Pipeline
from ghostlap.training.planning import Design, Laps
from ghostlap.training.settings import VIEWPOINTS
from ghostlap.training.split import Split, folds_by_stretches

Report = Callable[[str], None]


@dataclass(frozen=True, repr=False)
class TrainResult:
    """It can stand wherever the model file's path can."""

    path: Path
    info: ModelInfo
    # The stretches that were validated on, ready for `evaluate`.
    held_out: ReplayCourse
    interrupted: bool
    # Empty on a cluster's other workers, which write nothing.
    plots: tuple[Path, ...] = ()
    # On the held-out road. None after Ctrl-C, and for a model that learned from all rows.
    evaluation: Evaluation | AccelerationScores | None = None
    folds: tuple["TrainResult", ...] = ()

    def __fspath__(self) -> str:
        return str(self.path)

    def __repr__(self) -> str:
        verdict = f". {self.evaluation.verdict.headline}" if isinstance(self.evaluation, Evaluation) else ""
        return f"<{self.path}: {self.info.architecture}, trained for {self.info.training['epochs']} epochs{verdict}>"

    def _repr_html_(self) -> str:
        scores = self.evaluation._repr_html_() if isinstance(self.evaluation, Evaluation) else ""
        return f"<p>Wrote <code>{html.escape(str(self.path))}</code></p>{plots.as_html(self.plots[:1])}{scores}"

    @property
    def held_out_mse(self) -> float:
        """In the data set's units."""
        return float(np.nanmean((self.answers[1] - self.answers[0]) ** 2))

    @property
    def straight_mse(self) -> float:
        """The error of always answering 0."""
        return float(np.nanmean(self.answers[0] ** 2))

    @property
    def answers(self) -> tuple[np.ndarray, np.ndarray]:
        """The recorded value and the model's, for each held-out row."""
        if self.evaluation is None:
            raise GhostlapError(f"{self.path} was not scored on held-out rows. Score it with evaluate, on other laps.")
        if isinstance(self.evaluation, AccelerationScores):
            return self.evaluation.recorded, self.evaluation.predicted
        open_loop, full_lock = self.evaluation.open_loop, self.info.data_set.full_lock
        return open_loop.recorded * full_lock, open_loop.predicted * full_lock


def train(
    laps: Laps,
    output: str | os.PathLike[str] = "model.h5",
    *,
    model: Any = None,
    augment: Source = None,
    balance: Source = None,
    weights: str | os.PathLike[str] | None = None,
    must_resume: bool = False,
    report: Report = print,
    **settings: Any,
) -> TrainResult:
    """Train a model on recorded laps, save it as `output`, and try it on the road that was held out.

    `model` is a `build_model` function, a Keras model (which is trained in place), a network's name, or a model file
    to retrain. `augment` and `balance` are functions like those in augment.py and balance.py. `weights` is a folder
    with ImageNet weights. The other keywords are train.py's options, such as `epochs=3`.
    A run that was stopped goes on from its checkpoint.
    """
    design, output = planning.design(model, augment, balance, **settings), Path(output)
    check_output(output, *MODEL_SUFFIXES)
    folds, backbone = design.given.get("folds"), design.architecture.backbone
    if weights and not backbone:
        raise GhostlapError("This run loads no ImageNet weights. Drop --weights, or choose another --arch.")
    if folds and (design.parent or must_resume or "held_out" in design.given or planning.is_keras_model(model)):
        raise GhostlapError("--folds builds each model afresh, on its own split. Drop --from, --resume and --held-out.")
    route = planning.route_of(laps, report)
    split = planning.usual_split(route.recording, design)
    weights_file = find_weights(backbone, Path(weights) if weights else None) if backbone else None

    def run(path: Path, split: Split, design: Design) -> TrainResult:
        return _run(design, planning.plan_pipeline(route, split, design), path, weights_file, must_resume, report)

    if not folds:
        result = run(output, split, design)
        if planning.is_keras_model(model):
            adopting.remember(result.info, model)
        return result

    results = []
    for number, fold in enumerate(folds_by_stretches(route.recording, folds), start=1):
        report(f"\nFold {number} of {folds}.")
        results.append(run(output.with_name(f"{output.stem}.fold-{number}{output.suffix}"), fold, design))
        if results[-1].interrupted:
            return results[-1]
    report("\nThe final model learns from all rows, so its validation loss is on rows that it trains on.")
    # No unseen rows are left to stop by, so the folds say how long to train.
    epochs = round(np.median([result.info.training["best_epoch"] for result in results]))
    stopping = {"epochs": epochs, "patience": None, "stop_loss": None}
    every_row = Split(np.ones(len(route.recording), bool), split.validation)
    return replace(run(output, every_row, replace(design, given=design.given | stopping)), folds=tuple(results))


def _run(
    design: Design, pipeline: Pipeline, output: Path, weights: Path | None, must_resume: bool, report: Report
) -> TrainResult:
    split, parent = pipeline.split, design.parent_info
    report(f"Training on {split.training.sum():,} rows, validating on {split.validation.sum():,}.")
    report(pipeline.recipe.summary)
    if pipeline.may_mirror_a_lane:
        report(
            "Warning: these laps should not be mirrored, but ghostlap cannot stop it. A mirror image teaches the other "
            "lane. Keep the flip_chance parameter in augment, and drop --flip-share. Or use --mirror on."
        )
    if parent and parent.preprocessing != pipeline.preprocessing:
        report("From here on it learns and drives with a plain resize, without its author's blur or averaging.")

    # Keras takes seconds to import, so the quick refusals have come first.
    from ghostlap.networks.bend_head import bend_head_weights, with_bend_head
    from ghostlap.networks.model_file import save_model
    from ghostlap.training.devices import find_devices
    from ghostlap.training.fit import fit, kept_epoch

    devices, started_s = find_devices(), time.perf_counter()
    network, pipeline = planning.make_network(design, pipeline, weights)
    info, learner = planning.describe(design, pipeline), network
    report(f"Network: {network.count_params():,} weights. It sees {pipeline.preprocessing.in_words}.")
    report(f"Device: {devices.name}, in {pipeline.settings.precision} precision.")
    if pipeline.settings.recipe == VIEWPOINTS and any(layer.name == FEATURES_LAYER for layer in network.layers):
        learner = with_bend_head(network, parent.bend_head if parent else None)
        info = replace(info, bend_head=bend_head_weights(learner))
        pipeline = replace(pipeline, window=replace(pipeline.window, outputs=("steering", "bend_ahead")))
    if design.build_model:
        _check_it_will_drive(network, info, output.suffix)

    origin = _origin(design, pipeline, output)
    fresh = Checkpoint(data_id(pipeline, origin["parent"]), code_id(pipeline, learner, list(origin["code"].values())))
    start = _find_checkpoint(checkpoint_path(output), fresh, must_resume, report)
    files = sum(int(sha256[:3], 16) for sha256 in origin["code"].values() if sha256)
    devices.check_agreement(int(start.data_id[:3], 16) + files + len(start.history))
    is_chief = devices.worker == 0
    end, interrupted = fit(learner, pipeline, start, checkpoint_path(output) if is_chief else None, devices, report)

    kept = kept_epoch(end, pipeline.settings)
    results = {
        "epochs": len(end.history),
        "best_epoch": kept,
        "samples_seen": sum(epoch.samples for epoch in end.history),
        "validation_loss": end.history[kept - 1].validation_loss,
        # A resumed run cannot tell how long its earlier part took.
        "seconds": None if start.history else round(time.perf_counter() - started_s, 1),
        "interrupted": interrupted,
    }
    info = replace(info, bend_head=info.bend_head and bend_head_weights(learner), training=origin | results)
    result = TrainResult(output, info, pipeline.held_out, interrupted)
    if not is_chief:
        return result
    save_model(network, output, info)
    if not interrupted:
        checkpoint_path(output).unlink(missing_ok=True)
    is_unseen = not (split.training & split.validation).any()
    result = replace(result, plots=(output.with_suffix(".loss.png"),))
    plots.plot_loss(end, kept, pipeline.settings.loss, is_unseen, result.plots[0])
    report(f"Wrote {output} and {result.plots[0]}")
    return _scored(result, report) if is_unseen and not interrupted else result


def _check_it_will_drive(network: Any, info: ModelInfo, suffix: str) -> None:
    """Save, load and compile the untrained network, so that no training is lost on one that cannot be used."""
    from ghostlap.networks.model_file import save_model

    adopting.refuse_code(network, suffix)
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        path = Path(folder, "network" + suffix)
        try:
            save_model(network, path, replace(info, trained_frames=info.trained_frames[:0], pace_mph=None))
            load_compiled(path)
        except BrokenInstall:
            raise
        except Exception as error:  # Keras raises many kinds for a layer that it cannot save.
            reason = str(error).replace(f"Cannot use {path}: ", "").replace(str(path), "it")
            raise GhostlapError(
                f"This network could not be saved and driven, so it was not trained: {reason}"
            ) from error


def _origin(design: Design, pipeline: Pipeline, output: Path) -> dict[str, Any]:
    """Where the model comes from. Names come without their paths: people share models, and a path names its owner."""
    recording, parent = pipeline.route.recording, None
    if design.parent and design.parent_info:
        parent, earlier = {"name": design.parent.path.name, "sha256": design.parent.sha256}, design.parent_info.training
        # Ctrl-C while retraining in place has replaced the file that the run began from.
        in_place = design.parent.path.resolve() == output.resolve() and checkpoint_path(output).exists()
        parent = (earlier.get("parent") if in_place and earlier.get("interrupted") else None) or parent
    rows = np.bincount(recording.source, minlength=len(recording.names)).tolist()
    return {
        "recipe": pipeline.settings.recipe,
        "recordings": [
            {"name": Path(name).name, "rows": count} for name, count in zip(recording.names, rows, strict=True)
        ],
        "parent": parent,
        "code": {each.name: each.sha256 for each in (design.build_model, design.augment, design.balance) if each},
        "settings": asdict(pipeline.settings),
    }


def _find_checkpoint(path: Path, fresh: Checkpoint, must_resume: bool, report: Report) -> Checkpoint:
    found = Checkpoint.load(path)
    if found and (found.data_id, found.code_id) == (fresh.data_id, fresh.code_id):
        report(f"Resuming after epoch {len(found.history)}. Delete {path} to start afresh instead.")
        return found
    if found is None:
        problem = "is damaged or from another version" if path.exists() else "is missing"
    else:
        problem = "was made with other " + ("data or settings" if found.data_id != fresh.data_id else "code")
    if must_resume:
        raise GhostlapError(f"Cannot resume: {path} {problem}. Repeat the first command, or drop --resume.")
    if path.exists():
        report(f"{path} {problem}, so this run starts afresh.")
    return fresh


def _scored(result: TrainResult, report: Report) -> TrainResult:
    model, course, path = load_compiled(result.path), result.held_out, result.path.with_suffix(".predictions.png")
    steers = model.window.target == "steering"
    scores = evaluate(model, course) if steers else score_acceleration(model, course.examples)
    result = replace(result, evaluation=scores, plots=(*result.plots, path))
    quantity = result.info.data_set.axis_label if steers else "acceleration (m/s²)"
    plots.plot_predictions(course.examples, *result.answers, quantity, path)
    report(f"Wrote {path}")
    return result
