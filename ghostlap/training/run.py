"""One training run, from a recording to a model file and its plots."""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from ghostlap.errors import GhostlapError
from ghostlap.evaluation.evaluate import why_no_replay
from ghostlap.files import check_output
from ghostlap.networks.imagenet import find_weights
from ghostlap.networks.inspection import MODEL_SUFFIXES
from ghostlap.networks.model_info import ModelInfo
from ghostlap.recordings import Recording
from ghostlap.recordings.route import Route, survey
from ghostlap.samples.split import Split, split_by_stretches
from ghostlap.sim.replay import ReplayCourse
from ghostlap.training.checkpoint import Checkpoint, checkpoint_path
from ghostlap.training.lineage import Parent, provenance, run_id
from ghostlap.training.plots import plot_loss, plot_predictions
from ghostlap.training.recipes import Recipe, choose_recipe
from ghostlap.training.settings import CLASSIC, TrainSettings


@dataclass(frozen=True)
class TrainResult:
    info: ModelInfo
    # The stretches that this run did not train on, ready for `evaluate`.
    held_out: ReplayCourse
    # Mean squared errors on those rows, in the data set's units: the model's, and that of always answering 0.
    held_out_mse: float
    straight_mse: float
    # Empty on a cluster's other workers, which write nothing.
    plots: tuple[Path, ...]
    interrupted: bool


def train(
    laps: Recording | Route,
    output: str | Path,
    settings: TrainSettings | None = None,
    *,
    parent: str | Path | None = None,
    weights: str | Path | None = None,
    split: Split | None = None,
    must_resume: bool = False,
    report: Callable[[str], None] = lambda _: None,
    progress: bool = False,
) -> TrainResult:
    """Train and save a model, going on from a checkpoint of the same run if one lies beside `output`.

    `weights` is a folder with ImageNet weights, which are otherwise downloaded.
    """
    output, settings = Path(output), settings or TrainSettings()
    check_output(output, *MODEL_SUFFIXES)
    recording = laps.recording if isinstance(laps, Route) else laps
    start = None if parent is None else Parent(parent, settings, output, recording.data_set)
    split = split or split_by_stretches(recording, settings.fit.held_out)
    report(f"Training on {split.training.sum():,} rows, validating on {split.validation.sum():,} held-out rows.")
    route = laps if isinstance(laps, Route) else survey(recording)
    held_out = ReplayCourse(route.within(split.validation), recording.select(split.validation))
    recipe = choose_recipe(route, split, settings, start.info if start else None)
    _check_recipe(recipe, start, held_out)
    checkpoint = _find_checkpoint(output, run_id(recording, split, recipe.settings, start), must_resume, report)
    report(recipe.summary)
    if start and start.info.preprocessing != recipe.preprocessing:
        report("From here on it learns and drives with a plain resize, without its author's blur or averaging.")
    backbone = None if start else recipe.architecture.backbone
    if not backbone and (weights or settings.fit.backbone == "trained"):
        raise GhostlapError("This run loads no ImageNet weights. Drop --weights and --backbone, or choose --arch.")
    weights_file = find_weights(backbone, Path(weights) if weights else None) if backbone else None

    # Keras takes seconds to import, so every quick refusal comes first.
    from ghostlap.networks.model_file import save_model
    from ghostlap.training.devices import find_devices
    from ghostlap.training.fit import Fitter
    from ghostlap.training.held_out import answers_to
    from ghostlap.training.trainee import Trainee

    devices, started_s = find_devices(), time.perf_counter()
    is_chief, trainee = devices.worker == 0, Trainee(recipe, start, weights_file, devices)
    if devices.replicas > 1 or trainee.is_mixed:
        place = f"Worker {devices.worker + 1} of {devices.workers}; devices in all: {devices.replicas}"
        report(f"{place}; {'mixed' if trainee.is_mixed else 'full'} precision.")
    _check_workers_agree(devices.mean, checkpoint, output)
    fitter, interrupted = Fitter(trainee, recipe, checkpoint, devices), False
    judged_on = held_out if recipe.settings.fit.choose_by == "driving" else None
    try:
        report(f"Stopped: {fitter.run(judged_on, checkpoint_path(output) if is_chief else None, report, progress)}.")
    except KeyboardInterrupt:
        if not fitter.checkpoint.history:
            report("No epoch had finished, so no model was written.")
            raise
        interrupted = True
        report("Interrupted. Saving the best model so far.")
    # A resumed run cannot tell how long its earlier part took.
    seconds = None if checkpoint.history else round(time.perf_counter() - started_s, 1)

    trainee.stepped.set_weights(fitter.checkpoint.best_weights)
    network, bend_head = trainee.finished()
    answers = answers_to(network, recording, split.validation, recipe.preprocessing, recipe.window)
    results = answers.errors() | {"seconds": seconds, "interrupted": interrupted}
    history = {"recipe": recipe.name, **provenance(recording, recipe.settings, start, fitter.checkpoint), **results}
    info = replace(_describe(recording, split, recipe, start), bend_head=bend_head, training=history)
    result = TrainResult(info, held_out, plots=(), interrupted=interrupted, **answers.errors())
    if not is_chief:
        return result
    save_model(network, output, info)
    if not interrupted:
        checkpoint_path(output).unlink(missing_ok=True)
    plots = (output.with_suffix(".loss.png"), output.with_suffix(".predictions.png"))
    plot_loss(fitter.checkpoint, recipe.settings.fit.loss, plots[0])
    plot_predictions(held_out.examples, *answers, plots[1])
    return replace(result, plots=plots)


def _describe(recording: Recording, split: Split, recipe: Recipe, parent: Parent | None) -> ModelInfo:
    frames = recording.fingerprint[split.training]
    # An inherited output that these samples had no labels for has drifted, and must not be believed.
    outputs = ["unused" if np.isnan(recipe.validation.label(name)).all() else name for name in recipe.window.outputs]
    return ModelInfo(
        parent.info.architecture if parent else recipe.architecture.name,
        recipe.preprocessing,
        recording.pace_mph,
        trained_frames=np.union1d(parent.info.trained_frames if parent else frames, frames),
        trained_elsewhere=bool(parent and parent.info.trained_elsewhere),
        window=replace(recipe.window, outputs=tuple(outputs)),
        data_set=recording.data_set,
    )


def _check_recipe(recipe: Recipe, parent: Parent | None, held_out: ReplayCourse) -> None:
    fit = recipe.settings.fit
    foresees_bends = parent and (parent.info.bend_head or "bend_ahead" in parent.info.window.outputs)
    if parent and foresees_bends and recipe.name == CLASSIC and fit.recipe is None:
        raise GhostlapError(
            f"These laps alone would spoil {parent.file.path}. "
            "Name the laps that it learned from as well, or a whole new lap."
        )
    drives_in_training = fit.choose_by == "driving" or recipe.settings.viewpoints.own_states
    if drives_in_training and (recipe.architecture.backbone or not recipe.window.is_single_frame):
        raise GhostlapError("--choose-by driving and --own-states are for the single-frame PilotNets. Drop them.")
    if fit.choose_by == "driving" and (reason := why_no_replay(held_out.route)):
        raise GhostlapError(f"--choose-by driving cannot be used: {reason}")


def _check_workers_agree(mean: Callable[[float], float], checkpoint: Checkpoint, output: Path) -> None:
    """Workers that disagree would wait for each other for ever."""
    mark = int(checkpoint.run_id[:4], 16) + len(checkpoint.history)
    if mean(abs(mean(mark) - mark)) > 0.01:
        raise GhostlapError(
            f"The workers differ in their data, their options or {checkpoint_path(output).name}. "
            "Give all the same, and copy the chief's checkpoint to the others or delete it."
        )


def _find_checkpoint(output: Path, run_id: str, must_resume: bool, report: Callable[[str], None]) -> Checkpoint:
    path = checkpoint_path(output)
    found = Checkpoint.load(path)
    if found and found.run_id == run_id:
        report(f"Resuming after epoch {len(found.history)}. Delete {path} to start afresh instead.")
        return found
    if must_resume:
        reason = "was made with other data or settings" if found else "is missing or damaged"
        raise GhostlapError(f"Cannot resume: {path} {reason}. Repeat the first command, or drop --resume.")
    if found:
        report(f"{path} is from a run with other data or settings, so this run starts afresh.")
    return Checkpoint(run_id)
