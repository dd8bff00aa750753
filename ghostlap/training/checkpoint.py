"""All that a killed run needs in order to go on exactly as it would have. Arrays and JSON; no pickle."""

import hashlib
import json
import re
import zipfile
from collections.abc import Callable
from dataclasses import asdict, astuple, dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from ghostlap.errors import GhostlapError
from ghostlap.files import replacing
from ghostlap.networks.training_record import Epoch, SourceFile, TrainingRecord
from ghostlap.recordings.recording import RowFlag
from ghostlap.training.pipeline import Pipeline
from ghostlap.training.split import Split
from ghostlap.training.stopping import best_epoch

if TYPE_CHECKING:
    import keras

# A callback's attributes, by their names: numbers, texts and arrays, and lists and dictionaries of those.
CallbackState = dict[str, Any]

FORMAT_VERSION = 1
_STOPPING = ("patience", "stop_loss")
_EXAMPLES_HASHED = 48
# In the JSON, {_ARRAY: 3} stands for the array of that number.
_ARRAY = "ghostlap array"


@dataclass(frozen=True)
class Checkpoint:
    # See `data_id` and `code_id`.
    data_id: str
    code_id: str
    history: list[Epoch] = field(default_factory=list)
    best_weights: list[np.ndarray] = field(default_factory=list)
    # The weights, the optimiser's moments and dropout's random state after the last epoch.
    variables: list[np.ndarray] = field(default_factory=list)
    callbacks: list[CallbackState] = field(default_factory=list)

    @property
    def best_epoch(self) -> int:
        return best_epoch(self.history)

    def after(
        self, result: Epoch, weights: list[np.ndarray], variables: list[np.ndarray], callbacks: list[CallbackState]
    ) -> Self:
        copies = [np.array(each) for each in variables]
        later = replace(self, history=[*self.history, result], variables=copies, callbacks=callbacks)
        return replace(later, best_weights=weights) if later.best_epoch == len(later.history) else later

    def save(self, path: Path) -> None:
        arrays = [*self.best_weights, *self.variables]

        def set_aside(array: np.ndarray) -> dict[str, int]:
            arrays.append(array)
            return {_ARRAY: len(arrays) - 1}

        header = {
            "version": FORMAT_VERSION,
            "ids": [self.data_id, self.code_id],
            "history": [astuple(epoch) for epoch in self.history],
            "weights": len(self.best_weights),
            "variables": len(self.variables),
            "callbacks": self.callbacks,
        }
        text = json.dumps(header, default=set_aside)
        with replacing(path) as scratch:
            np.savez(scratch, np.array(text), *arrays)

    @classmethod
    def load(cls, path: Path) -> Self | None:
        """None if there is no usable checkpoint."""
        try:
            with np.load(path, allow_pickle=False) as saved:
                text, *arrays = (saved[f"arr_{index}"] for index in range(len(saved.files)))
            header = json.loads(str(text), object_hook=lambda it: arrays[it[_ARRAY]][()] if _ARRAY in it else it)
            if header["version"] != FORMAT_VERSION:
                return None
            data, code = header["ids"]
            history = [Epoch(*epoch) for epoch in header["history"]]
            weights, variables = arrays[: header["weights"]], arrays[header["weights"] :][: header.get("variables")]
            return cls(data, code, history, weights, variables, header.get("callbacks", []))
        except (OSError, ValueError, LookupError, TypeError, EOFError, zipfile.BadZipFile):
            return None


def checkpoint_path(model_path: Path) -> Path:
    return model_path.with_name(model_path.name + ".checkpoint.npz")


def resumed_or(fresh: Checkpoint, path: Path, must_resume: bool, report: Callable[[str], None]) -> Checkpoint:
    """The checkpoint at `path` if it is of this same run, and otherwise the fresh one."""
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


def data_id(pipeline: Pipeline, parent: SourceFile | None) -> str:
    """The same for two runs on the same rows whose settings differ at most in when they stop."""
    recording = pipeline.survey.recording
    settings = asdict(pipeline.settings) | dict.fromkeys(_STOPPING)
    # A run with no stated length has shorter epochs, so neither kind can go on as the other.
    settings["epochs"] = None if pipeline.settings.epochs else "open"
    digest = hashlib.sha256(json.dumps([settings, parent and {"name": parent.name, "sha256": parent.sha256}]).encode())
    cameras = [recording.has_camera(camera) for camera in range(3)]
    for values in (recording.fingerprint, recording.steering, recording.speed_mph, recording.time_s, *cameras):
        digest.update(values.tobytes())
    # Keeping rows changes what is learned, though the rows are the same.
    if recording.flagged(RowFlag.REVIEWED).any():
        digest.update(pipeline.survey.driving.tobytes())
    return digest.hexdigest()


def code_id(pipeline: Pipeline, network: "keras.Model", record: TrainingRecord, method_fingerprint: str) -> str:
    """Changes with the user's files, and with what their code does, since a notebook's functions have no file."""
    # Keras numbers its layers and objects, and the numbers depend on what else this process has built.
    layout = re.sub(r'_\d+_*"|"shared_object_id": \d+', '"', json.dumps(network.get_config(), default=str))
    file_hashes = [code.file and code.file.sha256 for code in record.code.values()]
    digest = hashlib.sha256((json.dumps([layout, file_hashes]) + method_fingerprint).encode())
    # Not the run's own split, which shifts a little if Ctrl-C has replaced the model that is being retrained.
    feed = replace(pipeline, split=Split.of_all(len(pipeline.survey.recording))).training_feed(pipeline.rng_for(0))
    inputs, labels = feed.batch(np.arange(min(feed.size, _EXAMPLES_HASHED)), pipeline.seed_for(0))
    for values in (*inputs, labels):
        digest.update(values.tobytes())
    return digest.hexdigest()
