"""For people who call `model.fit` themselves: ghostlap's batches, and a way to save what was learned from them."""

import inspect
import math
import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ghostlap.arrays import Floats
from ghostlap.errors import GhostlapError
from ghostlap.files import check_output
from ghostlap.networks import adopting, saving
from ghostlap.networks.backend import keras
from ghostlap.networks.model_file import MODEL_SUFFIXES
from ghostlap.networks.model_info import ModelInfo
from ghostlap.own_code import Source
from ghostlap.reports import training_plots as plots
from ghostlap.reports.charts import as_png
from ghostlap.sim.replay import ReplayCourse
from ghostlap.training import planning
from ghostlap.training.pipeline import Pipeline
from ghostlap.training.settings import FitSettings, names_in


class Dataset(keras.utils.PyDataset):
    """Batches of prepared pictures and their steering. Each epoch has new samples."""

    def __init__(self, pipeline: Pipeline, info: ModelInfo, is_training: bool = True) -> None:
        super().__init__()
        self.info = info
        self.input_shape = pipeline.preprocessing.input_shape
        self._pipeline = pipeline
        self._is_training = is_training
        self._epoch = 1
        self._feed = pipeline.training_feed(pipeline.rng_for(1)) if is_training else pipeline.validation_feed()
        # Keras wants every epoch to be as long as the first.
        self._size = self._feed.size

    def __len__(self) -> int:
        return math.ceil(self._size / self._pipeline.settings.batch_size)

    def __getitem__(self, number: int) -> tuple[Floats, Floats]:
        settings = self._pipeline.settings
        number = range(len(self))[number]
        indices = np.arange(self._size)[number * settings.batch_size :][: settings.batch_size] % self._feed.size
        (pictures,), steering = self._feed.batch(
            indices, np.random.default_rng([settings.seed, self._epoch, number, 1])
        )
        adopting.note_served(self.info)
        return pictures, steering

    def __repr__(self) -> str:
        return f"<{self._size:,} samples in {len(self):,} batches: {self._pipeline.preprocessing.in_words}>"

    def _repr_png_(self) -> bytes | None:
        return as_png(plots.contact_sheet(self._pipeline, 8), dpi=70) if self._is_training else None

    def on_epoch_begin(self) -> None:
        # Keras tells neither the model nor the data set of the other, but it calls this from the model's `fit`.
        for caller in inspect.stack(context=0) if self._is_training else ():
            if caller.function == "fit" and isinstance(model := caller.frame.f_locals.get("self"), keras.Model):
                adopting.remember(self.info, model)
                return

    def on_epoch_end(self) -> None:
        if self._is_training:
            self._epoch += 1
            self._feed = self._pipeline.training_feed(self._pipeline.rng_for(self._epoch))

    @property
    def validation(self) -> "Dataset":
        """Samples of the held-out road, not augmented. Give it to `fit` as `validation_data`."""
        return Dataset(self._pipeline, self.info, is_training=False)

    @property
    def held_out(self) -> ReplayCourse:
        """The held-out road itself. Give it to `evaluate`."""
        return self._pipeline.held_out


def dataset(
    laps: planning.Laps,
    *,
    model: keras.Model | None = None,
    augment: Source = None,
    balance: Source = None,
    **settings: Any,
) -> Dataset:
    """The samples that `train` would learn from, with the same keywords.

    Give your Keras model as `model` if it has its own input size, or crops or scales by itself.
    """
    only_for_training = names_in(FitSettings) - {"recipe", "seed", "batch_size", "held_out"}
    if unused := sorted(settings.keys() & (only_for_training | {"weights", "must_resume", "in_full"})):
        raise GhostlapError(
            f"A data set does not train, so {unused[0]} would do nothing. Give it to fit, or use train."
        )
    if model is not None:
        _require_keras(model)
    request = planning.make_request(model, augment, balance, **settings)
    survey = planning.survey_of(laps)
    pipeline = planning.plan_pipeline(request, survey)
    if model is not None:
        pipeline = planning.make_network(request, pipeline).pipeline
    info = replace(planning.describe(request, pipeline), architecture=planning.YOUR_OWN, trained_elsewhere=True)
    if model is not None:
        adopting.remember(info, model)
    return Dataset(pipeline, info)


def save_model(model: keras.Model, path: str | os.PathLike[str], data: Dataset | None = None) -> Path:
    """Write a Keras model as a model file that drives. `data` is what it learned from, if not by `fit`."""
    _require_keras(model)
    check_output(path := Path(path), *MODEL_SUFFIXES)
    if data is not None:
        if not isinstance(data, Dataset) or adopting.input_shape_of(model) not in (None, data.input_shape):
            raise GhostlapError("This model cannot have learned from `data`. Give the dataset that you gave to fit.")
        adopting.remember(data.info, model)
    saving.save_model(model, path)
    return path


def _require_keras(model: object) -> None:
    if not isinstance(model, keras.Model):
        raise GhostlapError(
            f"This needs a Keras model, and got a {type(model).__name__}. A function or a model file can go straight "
            "to evaluate, serve or Pilot."
        )
