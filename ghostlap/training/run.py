"""One training run, from a recording to a model file and its plots."""

import hashlib
import json
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from ghostlap.errors import GhostlapError
from ghostlap.files import check_output
from ghostlap.networks.catalogue import build_network
from ghostlap.networks.inspection import ModelFile, inspect_model
from ghostlap.networks.model_info import ModelInfo
from ghostlap.recordings import Recording
from ghostlap.samples.batches import plain_epoch
from ghostlap.samples.preprocessing import Preprocessing
from ghostlap.samples.split import Split, split_by_stretches
from ghostlap.training.checkpoint import Checkpoint, checkpoint_path
from ghostlap.training.plots import plot_loss, plot_predictions
from ghostlap.training.settings import TrainSettings

MODEL_SUFFIXES = (".h5", ".keras")


@dataclass(frozen=True)
class TrainResult:
    info: ModelInfo
    split: Split
    # Mean squared errors on the held-out rows, as recorded.
    held_out_mse: float
    straight_mse: float
    # Held-out rows that a parent model had already learned from.
    validation_rows_seen: int
    plots: tuple[Path, Path]
    previous_model: Path | None
    interrupted: bool


def train(
    recording: Recording,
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
    parent_file = None if parent is None else inspect_model(parent)
    start = _starting_info(settings, parent_file)
    ancestor = _ancestor(parent_file, output)
    split = split_by_stretches(recording, settings.fit.held_out)
    report(f"Training on {len(split.training):,} rows, validating on {len(split.validation):,} held-out rows.")
    checkpoint = _find_checkpoint(output, _run_id(recording, settings, ancestor), must_resume, report)

    # Keras takes seconds to import, so every quick refusal comes first.
    from ghostlap.networks.backend import seed_everything
    from ghostlap.networks.model_file import NETWORK_LAYER, load_model, save_model
    from ghostlap.training.fit import Fitter

    seed_everything(settings.fit.seed)
    network = build_network(start.architecture, start.preprocessing, settings.fit.dropout)
    if parent_file:
        network.set_weights(load_model(parent_file).get_layer(NETWORK_LAYER).get_weights())
    fitter = Fitter(network, start.preprocessing, settings, checkpoint)
    interrupted = False
    try:
        report(f"Stopped: {fitter.run(split, checkpoint_path(output), report, progress)}.")
    except KeyboardInterrupt:
        if not fitter.checkpoint.history:
            report("No epoch had finished, so no model was written.")
            raise
        interrupted = True
        report("Interrupted. Saving the best model so far.")

    checkpoint = fitter.checkpoint
    network.set_weights(checkpoint.best_weights)
    predicted = fitter.predict(plain_epoch(split.validation, start.preprocessing))
    held_out_mse = float(np.mean((predicted - split.validation.steering) ** 2))
    straight_mse = float(np.mean(split.validation.steering**2))
    info = replace(
        start,
        pace_mph=recording.pace_mph,
        training=_provenance(recording, settings, ancestor, checkpoint)
        | {"held_out_mse": held_out_mse, "straight_mse": straight_mse, "interrupted": interrupted},
        trained_frames=np.union1d(start.trained_frames, split.training.fingerprint),
    )
    previous_model = save_model(network, info, output)
    if not interrupted:
        checkpoint_path(output).unlink(missing_ok=True)
    plots = (output.with_suffix(".loss.png"), output.with_suffix(".predictions.png"))
    plot_loss(checkpoint, plots[0])
    plot_predictions(split.validation, predicted, plots[1])
    return TrainResult(
        info,
        split,
        held_out_mse,
        straight_mse,
        int(np.isin(split.validation.fingerprint, start.trained_frames).sum()),
        plots,
        previous_model,
        interrupted,
    )


def _starting_info(settings: TrainSettings, parent: ModelFile | None) -> ModelInfo:
    if parent is None:
        return ModelInfo(settings.fit.arch, settings.preprocessing or Preprocessing())
    if parent.info is None:
        raise GhostlapError(f"{parent.path} was not made by ghostlap, so --from cannot use it. Train afresh.")
    if settings.preprocessing not in (None, parent.info.preprocessing):
        raise GhostlapError(
            f"{parent.path} learned with another crop or colour space. Drop those options, or drop --from."
        )
    return parent.info


def _ancestor(parent: ModelFile | None, output: Path) -> dict[str, str] | None:
    """The model that this run began from. Ctrl-C while retraining in place has since replaced that file."""
    if parent is None or parent.info is None:
        return None
    in_place = parent.path.resolve() == output.resolve() and checkpoint_path(output).exists()
    if in_place and parent.info.training.get("interrupted") and parent.info.training.get("parent"):
        return parent.info.training["parent"]
    return {"name": parent.path.name, "sha256": hashlib.sha256(parent.content).hexdigest()}


def _run_id(recording: Recording, settings: TrainSettings, ancestor: dict[str, str] | None) -> str:
    digest = hashlib.sha256(json.dumps(asdict(settings) | {"stop": None}).encode())
    for values in (recording.fingerprint, recording.steering, recording.time_s, recording.image_paths != ""):
        digest.update(values.tobytes())
    digest.update(json.dumps(ancestor).encode())
    return digest.hexdigest()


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


def _provenance(
    recording: Recording,
    settings: TrainSettings,
    ancestor: dict[str, str] | None,
    checkpoint: Checkpoint,
) -> dict[str, Any]:
    # Names without their paths: people share model files, and a path names its owner.
    return {
        "recordings": [
            {"name": log.resolve().parent.name, "rows": int(np.sum(recording.source == number))}
            for number, log in enumerate(recording.logs)
        ],
        "parent": ancestor,
        "settings": {group: values for group, values in asdict(settings).items() if group != "preprocessing"},
        "epochs": len(checkpoint.history),
        "best_epoch": checkpoint.best_epoch,
        "samples_seen": sum(epoch.samples for epoch in checkpoint.history),
        "validation_loss": checkpoint.history[checkpoint.best_epoch - 1].validation_loss,
    }
