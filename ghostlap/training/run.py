"""One training run, from a recording to a model file and its plots."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ghostlap.errors import GhostlapError
from ghostlap.evaluation.evaluate import why_no_replay
from ghostlap.files import check_output
from ghostlap.networks.catalogue import build_network
from ghostlap.networks.model_info import ModelInfo
from ghostlap.recordings import Recording
from ghostlap.recordings.route import Route, survey
from ghostlap.samples.batches import plain_epoch
from ghostlap.samples.split import split_by_stretches
from ghostlap.sim.replay import ReplayCourse
from ghostlap.training.checkpoint import Checkpoint, checkpoint_path
from ghostlap.training.lineage import Parent, provenance, run_id
from ghostlap.training.plots import plot_loss, plot_predictions
from ghostlap.training.recipes import Recipe, choose_recipe
from ghostlap.training.settings import CLASSIC, TrainSettings

MODEL_SUFFIXES = (".h5", ".keras")


@dataclass(frozen=True)
class TrainResult:
    info: ModelInfo
    # The stretches that this run did not train on, ready for `evaluate`.
    held_out: ReplayCourse
    # Mean squared errors on those rows, as recorded.
    held_out_mse: float
    straight_mse: float
    plots: tuple[Path, Path]
    previous_model: Path | None
    interrupted: bool


def train(
    laps: Recording | Route,
    output: str | Path,
    settings: TrainSettings | None = None,
    *,
    parent: str | Path | None = None,
    must_resume: bool = False,
    report: Callable[[str], None] = lambda _: None,
    progress: bool = False,
) -> TrainResult:
    """Train and save a model, going on from a checkpoint of the same run if one lies beside `output`."""
    output, settings = Path(output), settings or TrainSettings()
    check_output(output, *MODEL_SUFFIXES)
    start = None if parent is None else Parent(parent, settings, output)
    recording = laps.recording if isinstance(laps, Route) else laps
    split = split_by_stretches(recording, settings.fit.held_out)
    report(f"Training on {split.training.sum():,} rows, validating on {split.validation.sum():,} held-out rows.")
    checkpoint = _find_checkpoint(output, run_id(recording, settings, start), must_resume, report)
    route = laps if isinstance(laps, Route) else survey(recording)
    held_out = ReplayCourse(route.within(split.validation), recording.select(split.validation))
    recipe = choose_recipe(route, split, settings, start.info.preprocessing if start else None)
    if start and start.info.bend_head and recipe.name == CLASSIC and settings.fit.recipe is None:
        raise GhostlapError(
            f"These laps alone would spoil {parent}. Name the laps that it learned from as well, or a whole new lap."
        )
    report(recipe.summary)
    by_driving = settings.fit.choose_by == "driving"
    if by_driving and (reason := why_no_replay(held_out.route)):
        raise GhostlapError(f"--choose-by driving cannot be used: {reason}")

    # Keras takes seconds to import, so every quick refusal comes first.
    from ghostlap.networks.bend_head import bend_head_weights
    from ghostlap.networks.model_file import save_model
    from ghostlap.training.fit import Fitter

    network, trainee = _networks(recipe, settings, start)
    fitter, interrupted = Fitter(trainee, recipe, settings, checkpoint), False
    try:
        report(f"Stopped: {fitter.run(held_out if by_driving else None, checkpoint_path(output), report, progress)}.")
    except KeyboardInterrupt:
        if not fitter.checkpoint.history:
            report("No epoch had finished, so no model was written.")
            raise
        interrupted = True
        report("Interrupted. Saving the best model so far.")

    trainee.set_weights(fitter.checkpoint.best_weights)
    recorded, predicted = (
        held_out.examples.steering,
        fitter.predict(plain_epoch(held_out.examples, recipe.preprocessing)),
    )
    errors = {"held_out_mse": float(np.mean((predicted - recorded) ** 2)), "straight_mse": float(np.mean(recorded**2))}
    frames = recording.fingerprint[split.training]
    info = ModelInfo(
        start.info.architecture if start else settings.fit.arch,
        recipe.preprocessing,
        recording.pace_mph,
        None if trainee is network else bend_head_weights(trainee),
        {
            "recipe": recipe.name,
            **provenance(recording, settings, start, fitter.checkpoint),
            **errors,
            "interrupted": interrupted,
        },
        np.union1d(start.info.trained_frames if start else frames, frames),
    )
    previous_model = save_model(network, info, output)
    if not interrupted:
        checkpoint_path(output).unlink(missing_ok=True)
    plots = (output.with_suffix(".loss.png"), output.with_suffix(".predictions.png"))
    plot_loss(fitter.checkpoint, plots[0])
    plot_predictions(held_out.examples, predicted, plots[1])
    return TrainResult(
        info, held_out, errors["held_out_mse"], errors["straight_mse"], plots, previous_model, interrupted
    )


def _networks(recipe: Recipe, settings: TrainSettings, parent: Parent | None) -> tuple[Any, Any]:
    """The network to save, and the one to train, which also foresees bends if the recipe labels them."""
    from ghostlap.networks.backend import seed_everything
    from ghostlap.networks.bend_head import with_bend_head
    from ghostlap.networks.model_file import load_network

    seed_everything(settings.fit.seed)
    if parent is None:
        network = build_network(settings.fit.arch, recipe.preprocessing, recipe.dropout, recipe.activation)
    else:
        network = load_network(parent.file, recipe.dropout)
    if recipe.validation.bend_ahead is None:
        return network, network
    return network, with_bend_head(network, parent.info.bend_head if parent else None)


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
