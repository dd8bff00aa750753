"""One training run, from laps to a model file, its verdict and its page."""

import math
import os
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ghostlap.errors import BrokenInstall, GhostlapError, first_line
from ghostlap.evaluation import Evaluation, evaluate
from ghostlap.evaluation.acceleration import AccelerationScores, score_acceleration
from ghostlap.files import check_output
from ghostlap.networks import adopting
from ghostlap.networks.architecture import FEATURES_LAYER
from ghostlap.networks.imagenet import find_weights
from ghostlap.networks.inspection import MODEL_SUFFIXES, ModelFile
from ghostlap.networks.model_info import ModelInfo
from ghostlap.own_code import Source
from ghostlap.pilot import load_model
from ghostlap.reports import training_plots as plots
from ghostlap.reports.pages import save_page
from ghostlap.reports.training_page import page_content
from ghostlap.training import planning
from ghostlap.training.checkpoint import Checkpoint, checkpoint_path, code_id, data_id
from ghostlap.training.pipeline import Pipeline
from ghostlap.training.planning import Design, Laps
from ghostlap.training.progress import progress_since, run_before, validation_id
from ghostlap.training.recipe import FirstTry
from ghostlap.training.result import TrainResult
from ghostlap.training.split import Split, folds_by_stretches
from ghostlap.training.tensorflow_errors import explaining_tensorflow_errors

Report = Callable[[str], None]


def train(
    laps: Laps,
    output: str | os.PathLike[str] = "model.h5",
    *,
    model: Any = None,
    augment: Source = None,
    balance: Source = None,
    weights: str | os.PathLike[str] | None = None,
    must_resume: bool = False,
    in_full: bool = False,
    report: Report = print,
    **settings: Any,
) -> TrainResult:
    """Train a model on recorded laps, save it as `output`, try it, and write its page beside it.

    `model` is a `build_model` function, a Keras model (which is trained in place), a network's name, or a model file
    to retrain. `augment` and `balance` are functions like those in augment.py and balance.py. `weights` is a folder
    with ImageNet weights. The other keywords are train.py's options, such as `epochs=3`.
    `in_full` leaves out the short first try. A run that was stopped goes on from its checkpoint.
    """
    design, output = planning.design(model, augment, balance, **settings), Path(output)
    design = replace(design, in_full=in_full)
    check_output(output, *MODEL_SUFFIXES)
    folds, backbone = design.given.get("folds"), design.architecture.backbone
    if weights and not backbone:
        raise GhostlapError("This run loads no ImageNet weights. Drop --weights, or choose another --arch.")
    if folds and (design.parent or must_resume or "held_out" in design.given or planning.is_keras_model(model)):
        raise GhostlapError("--folds builds each model afresh, on its own split. Drop --from, --resume and --held-out.")
    survey = planning.survey_of(laps, report)
    split = planning.usual_split(survey.recording, design)
    weights_file = find_weights(backbone, Path(weights) if weights else None) if backbone else None

    def run(path: Path, split: Split, design: Design) -> TrainResult:
        pipeline = planning.plan_pipeline(survey, split, design)
        with explaining_tensorflow_errors():
            return _run(design, pipeline, path, weights_file, must_resume, report, is_fold=path != output)

    if not folds:
        result = run(output, split, design)
        if planning.is_keras_model(model):
            adopting.remember(result.info, model)
        return result

    results = []
    for number, fold in enumerate(folds_by_stretches(survey.recording, folds), start=1):
        report(f"\nFold {number} of {folds}.")
        results.append(run(output.with_name(f"{output.stem}.fold-{number}{output.suffix}"), fold, design))
        if results[-1].interrupted:
            return results[-1]
    report("\nThe final model learns from all rows, so its validation loss is on rows that it trains on.")
    # No unseen rows are left to stop by, so the folds say how long to train.
    epochs = round(np.median([result.info.training["best_epoch"] for result in results]))
    stopping = {"epochs": epochs, "patience": None, "stop_loss": None}
    every_row = Split(np.ones(len(survey.recording), bool), split.validation)
    return replace(run(output, every_row, replace(design, given=design.given | stopping)), folds=tuple(results))


def _run(
    design: Design,
    pipeline: Pipeline,
    output: Path,
    weights: Path | None,
    must_resume: bool,
    report: Report,
    is_fold: bool,
) -> TrainResult:
    split, parent = pipeline.split, design.parent_info
    report(f"Training on {split.training.sum():,} rows, validating on {split.validation.sum():,}.")
    report(pipeline.recipe.summary)
    if design.parent and (options := planning.kept_options(design, pipeline)):
        report(f"Kept from {design.parent.path.name}: {' '.join(options.values())}")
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
    from ghostlap.training.precision import IN_WORDS, policy_for

    devices, started_s = find_devices(), time.perf_counter()
    network, pipeline = planning.make_network(design, pipeline, weights)
    info, learner = planning.describe(design, pipeline), network
    report(f"Network: {network.count_params():,} weights. It sees {pipeline.preprocessing.in_words}.")
    if pipeline.recipe.bend_ahead is not None and any(layer.name == FEATURES_LAYER for layer in network.layers):
        learner = with_bend_head(network, parent.bend_head if parent else None)
        info = replace(info, bend_head=bend_head_weights(learner))
        pipeline = replace(pipeline, window=replace(pipeline.window, outputs=("steering", "bend_ahead")))
    report(f"Device: {devices.name}, in {IN_WORDS[policy_for(pipeline.settings.precision, learner, devices)]}.")
    if design.build_model:
        _check_it_will_drive(network, info, output.suffix)

    origin = _origin(design, pipeline, output)
    ids = data_id(pipeline, origin["parent"]), code_id(pipeline, learner, list(origin["code"].values()))
    planned = planning.first_try_for(design, pipeline)
    start = _find_checkpoint(checkpoint_path(output), Checkpoint(*ids, planned and planned[:2]), must_resume, report)
    # A resumed run keeps the shape that it began with. If its length has been stated since, it goes on in full.
    first_try = start.first_try and FirstTry(*start.first_try, planned.good_loss if planned else -math.inf)
    files = sum(int(sha256[:3], 16) for sha256 in origin["code"].values() if sha256)
    devices.check_agreement(int(start.data_id[:3], 16) + files + len(start.history))
    is_chief, samples_id = devices.worker == 0, validation_id(pipeline)
    checkpoint_file = checkpoint_path(output) if is_chief else None
    end, interrupted = fit(learner, pipeline, start, checkpoint_file, devices, report, first_try)

    kept = kept_epoch(end, pipeline.settings)
    results = {
        "epochs": len(end.history),
        "best_epoch": kept,
        "samples_seen": sum(epoch.samples for epoch in end.history),
        "validation_loss": end.history[kept - 1].validation_loss,
        "validation_id": samples_id,
        # A resumed run cannot tell how long its earlier part took.
        "seconds": None if start.history else round(time.perf_counter() - started_s, 1),
        "interrupted": interrupted,
        "first_try_epochs": first_try.epochs if first_try else 0,
        "is_first_try": bool(first_try and len(end.history) <= first_try.epochs),
    }
    info = replace(info, bend_head=info.bend_head and bend_head_weights(learner), training=origin | results)
    result = TrainResult(output, info, pipeline.held_out, interrupted, is_saved=is_chief)
    if not is_chief:
        return result
    before = run_before(output, design.parent)
    save_model(network, output, info)
    if not interrupted:
        checkpoint_path(output).unlink(missing_ok=True)
    report(f"Wrote {output}")

    if split.is_unseen and not interrupted:
        result = replace(result, evaluation=_scores(output, pipeline, is_fold))
    with _sparing_the_run("The plots could not be drawn", report):
        result = replace(result, plots=plots.save_plots(result, pipeline, end.history))
        report("Wrote " + " and ".join(map(str, result.plots)))
    if is_fold:
        return result
    if not interrupted:
        with _sparing_the_run("It could not be compared with the run before", report):
            drive = result.evaluation if isinstance(result.evaluation, Evaluation) else None
            progress = progress_since(before, info, pipeline, drive) if isinstance(before, ModelFile) else before
            result = replace(result, progress=progress)
    with _sparing_the_run("The page could not be written", report):
        page = output.with_suffix(".report.html")
        content = page_content(result, pipeline, end.history, network, partial(devices.predict, learner))
        save_page(content, f"{output.name}: training report", page)
        result = replace(result, page=page, page_content=content)
        report(f"Wrote {page}. Open it in a browser to see what was learned.")
    return result


def _check_it_will_drive(network: Any, info: ModelInfo, suffix: str) -> None:
    """Save, load and compile the untrained network, so that no training is lost on one that cannot be used."""
    from ghostlap.networks.model_file import save_model

    adopting.refuse_code(network, suffix)
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        path = Path(folder, "network" + suffix)
        try:
            save_model(network, path, replace(info, trained_frames=info.trained_frames[:0], pace_mph=None))
            load_model(path)
        except BrokenInstall:
            raise
        except Exception as error:  # Keras raises many kinds for a layer that it cannot save.
            reason = str(error).replace(f"Cannot use {path}: ", "").replace(str(path), "it")
            raise GhostlapError(
                f"This network could not be saved and driven, so it was not trained: {reason}"
            ) from error


def _origin(design: Design, pipeline: Pipeline, output: Path) -> dict[str, Any]:
    """Where the model comes from. Names come without their paths: people share models, and a path names its owner."""
    recording, parent = pipeline.survey.recording, None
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
        "chosen": sorted(design.given | planning.kept_options(design, pipeline)),
        "is_mirrored": pipeline.recipe.mirrors_any,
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


def _scores(path: Path, pipeline: Pipeline, is_fold: bool) -> Evaluation | AccelerationScores:
    model = load_model(path)
    if model.window.target != "steering":
        return score_acceleration(model, pipeline.held_out.examples)
    return evaluate(model, pipeline.held_out if is_fold else pipeline.trial)


@contextmanager
def _sparing_the_run(problem: str, report: Report) -> Iterator[None]:
    """The model is saved by now. What only describes it must not cost the user the result, or the next fold."""
    try:
        yield
    except Exception as error:  # Matplotlib, Keras and the user's own functions all run in here.
        report(f"{problem}, but the model is saved: {first_line(error)}")
