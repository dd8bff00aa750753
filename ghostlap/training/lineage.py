"""Where a model comes from: its parent, its data and its settings."""

import hashlib
import json
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np

from ghostlap.errors import GhostlapError
from ghostlap.networks.inspection import ModelFile, inspect_model
from ghostlap.networks.model_info import ModelInfo
from ghostlap.recordings import Recording
from ghostlap.recordings.data_sets import DataSet
from ghostlap.samples.split import Split
from ghostlap.training.checkpoint import Checkpoint, checkpoint_path
from ghostlap.training.settings import FitSettings, TrainSettings


class Parent:
    def __init__(self, path: str | Path, settings: TrainSettings, output: Path, data_set: DataSet) -> None:
        self.file: ModelFile = inspect_model(path)
        if self.file.info is None:
            raise GhostlapError(f"{path} was not made by ghostlap. Import it first: python model.py {path} --import")
        self.info: ModelInfo = self.file.info
        if self.info.data_set != data_set:
            raise GhostlapError(f"{path} learned from {self.info.data_set.title}, not {data_set.title}. Drop --from.")
        fit, usual = settings.fit, FitSettings()
        if fit.arch != self.info.architecture and (fit.arch != usual.arch or "arch" in settings.typed):
            raise GhostlapError(f"{path} is a {self.info.architecture}, not a {fit.arch}. Drop --arch, or drop --from.")
        if fit.input_px not in (None, self.info.preprocessing.input_shape[:2]) or (fit.backbone, fit.preset) != (
            usual.backbone,
            usual.preset,
        ):
            raise GhostlapError(
                f"--from keeps the network of {path} as it is. Drop --input-size, --backbone and --preset."
            )
        if settings.preprocessing not in (
            None,
            self.info.preprocessing,
            replace(self.info.preprocessing, stretched=False),
        ):
            raise GhostlapError(
                f"{path} learned with another crop or colour space. Drop those options, or drop --from."
            )
        self.identity = {"name": self.file.path.name, "sha256": self.file.sha256}
        # Ctrl-C while retraining in place has replaced the file that the run began from.
        in_place = self.file.path.resolve() == output.resolve() and checkpoint_path(output).exists()
        if in_place and self.info.training.get("interrupted"):
            self.identity = self.info.training.get("parent") or self.identity


def run_id(recording: Recording, split: Split, settings: TrainSettings, parent: Parent | None) -> str:
    """The same for two runs that differ at most in when they stop."""
    digest = hashlib.sha256(
        json.dumps(asdict(settings) | {"stop": None, "typed": None, "parent": parent and parent.identity}).encode()
    )
    for values in (recording.fingerprint, recording.steering, recording.speed_mph, recording.time_s, *split):
        digest.update(values.tobytes())
    digest.update((recording.image_paths != "").tobytes())
    return digest.hexdigest()


def provenance(
    recording: Recording, settings: TrainSettings, parent: Parent | None, checkpoint: Checkpoint
) -> dict[str, Any]:
    # Names without their paths: people share model files, and a path names its owner.
    return {
        "recordings": [
            {"name": log.resolve().parent.name, "rows": int(np.sum(recording.source == number))}
            for number, log in enumerate(recording.logs)
        ],
        "parent": parent and parent.identity,
        "settings": {
            group: values for group, values in asdict(settings).items() if group not in ("preprocessing", "typed")
        },
        "epochs": len(checkpoint.history),
        "best_epoch": checkpoint.best_epoch,
        "samples_seen": sum(epoch.samples for epoch in checkpoint.history),
        "validation_loss": checkpoint.history[checkpoint.best_epoch - 1].validation_loss,
    }
