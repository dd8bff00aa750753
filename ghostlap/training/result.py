"""What a training run gives back."""

import html
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ghostlap.errors import GhostlapError
from ghostlap.evaluation import Evaluation
from ghostlap.evaluation.acceleration import AccelerationScores
from ghostlap.networks.model_info import ModelInfo
from ghostlap.sim.replay import ReplayCourse
from ghostlap.training.progress import Progress


@dataclass(frozen=True, repr=False)
class TrainResult:
    """It can stand wherever the model file's path can. As the last line of a notebook's cell, it shows its page."""

    path: Path
    info: ModelInfo
    # The stretches that were validated on, ready for `evaluate`.
    held_out: ReplayCourse
    interrupted: bool
    # False on a cluster's other workers, which write nothing.
    is_saved: bool = True
    plots: tuple[Path, ...] = ()
    # Its errors are on the held-out rows. None after Ctrl-C, and for a model that learned from all rows.
    evaluation: Evaluation | AccelerationScores | None = None
    folds: tuple["TrainResult", ...] = ()
    # Against the model that this one replaced.
    progress: Progress | None = None
    # The page's file and its content. None if it could not be drawn.
    page: Path | None = None
    page_content: str | None = None

    def __fspath__(self) -> str:
        return str(self.path)

    def __repr__(self) -> str:
        verdict = f". {self.evaluation.verdict.headline}" if isinstance(self.evaluation, Evaluation) else ""
        return f"<{self.path}: {self.info.architecture}, trained for {self.info.training['epochs']} epochs{verdict}>"

    def _repr_html_(self) -> str:
        return f"<p>Wrote <code>{html.escape(str(self.path))}</code></p>{self.page_content or ''}"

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
