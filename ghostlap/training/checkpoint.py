"""All that a killed run needs in order to go on exactly as it would have. Arrays and JSON; no pickle."""

import json
import zipfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from ghostlap.files import replacing


class EpochResult(NamedTuple):
    samples: int
    training_loss: float
    validation_loss: float
    # The epoch with the least is the one that is kept.
    demerit: float


@dataclass(frozen=True)
class Checkpoint:
    # Identifies the data and every setting but those for stopping.
    run_id: str
    history: list[EpochResult] = field(default_factory=list)
    best_weights: list[np.ndarray] = field(default_factory=list)
    # The weights, the optimiser's moments and dropout's random state after the last epoch.
    variables: list[np.ndarray] = field(default_factory=list)

    @property
    def best_epoch(self) -> int:
        """Counted from 1."""
        return int(np.argmin([epoch.demerit for epoch in self.history])) + 1

    def save(self, path: Path) -> None:
        header = {"run_id": self.run_id, "history": self.history, "weights": len(self.best_weights)}
        with replacing(path) as scratch:
            np.savez(scratch, np.array(json.dumps(header)), *self.best_weights, *self.variables)

    @classmethod
    def load(cls, path: Path) -> Self | None:
        """None if there is no usable checkpoint."""
        try:
            with np.load(path, allow_pickle=False) as saved:
                text, *arrays = (saved[f"arr_{index}"] for index in range(len(saved.files)))
            header = json.loads(str(text))
            history = [EpochResult(*epoch) for epoch in header["history"]]
            return cls(header["run_id"], history, arrays[: header["weights"]], arrays[header["weights"] :])
        except (OSError, ValueError, KeyError, TypeError, EOFError, zipfile.BadZipFile):
            return None


def checkpoint_path(model_path: Path) -> Path:
    return model_path.with_name(model_path.name + ".checkpoint.npz")
