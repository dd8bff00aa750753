"""For people who call `model.fit` themselves: ghostlap's batches, and a way to save what was learned from them."""

import inspect
import math
import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ghostlap.errors import GhostlapError
from ghostlap.files import check_output
from ghostlap.networks import adopting, saving
from ghostlap.networks.backend import keras
from ghostlap.networks.model_file import MODEL_SUFFIXES
from ghostlap.networks.model_info import ModelInfo
from ghostlap.networks.signature import Signature, signature_of
from ghostlap.own_code import Source
from ghostlap.reports.contact_sheet import contact_sheet
from ghostlap.sim.replay import ReplayCourse
from ghostlap.training import planning
from ghostlap.training.pipeline import Pipeline
from ghostlap.training.sequences import pipeline_for
from ghostlap.training.settings import FitSettings, names_in


class Dataset(keras.utils.PyDataset):
    """Batches of a model's inputs and labels, or else of pictures and steering. Each epoch has new samples."""

    def __init__(
        self, pipeline: Pipeline, info: ModelInfo, signature: Signature | None, is_training: bool = True
    ) -> None:
        super().__init__()
        self.info = info
        self.input_shape = pipeline.preprocessing.input_shape
        self._pipeline = pipeline
        self._signature = signature
        self._is_training = is_training
        self._epoch = 1
        self._feed = pipeline.training_feed(pipeline.rng_for(1)) if is_training else pipeline.validation_feed()
        # Keras wants every epoch to be as long as the first.
        self._size = self._feed.size

    def __len__(self) -> int:
        return math.ceil(self._size / self._pipeline.settings.batch_size)

    def __getitem__(self, number: int) -> tuple[Any, Any]:
        settings = self._pipeline.settings
        number = range(len(self))[number]
        indices = np.arange(self._size)[number * settings.batch_size :][: settings.batch_size] % self._feed.size
        inputs, labels = self._feed.batch(indices, self._pipeline.seed_for(self._epoch))
        adopting.note_served(self.info)
        # Where a piece of the recording ends, no acceleration follows.
        return self._signature.for_fit(inputs, np.nan_to_num(labels)) if self._signature else (inputs[0], labels)

    def __repr__(self) -> str:
        return f"<{self._size:,} samples in {len(self):,} batches: {self._pipeline.preprocessing.in_words}>"

    def _repr_png_(self) -> bytes | None:
        return contact_sheet(self._pipeline, 6) if self._is_training else None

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
        return Dataset(self._pipeline, self.info, self._signature, is_training=False)

    @property
    def held_out(self) -> ReplayCourse:
        """The held-out road itself. Give it to `evaluate`."""
        return self._pipeline.held_out


def dataset(
    laps: planning.Laps,
    *,
    model: planning.Network = None,
    augment: Source = None,
    balance: Source = None,
    **settings: Any,
) -> Dataset:
    """The samples that `train` would learn from, with the same keywords.

    Give your Keras model, or its `build_model`, as `model` if it does more than steer by one usual picture.
    """
    only_for_training = names_in(FitSettings) - {"recipe", "seed", "batch_size", "held_out"}
    if unused := sorted(settings.keys() & (only_for_training | {"weights", "must_resume", "in_full"})):
        raise GhostlapError(
            f"A data set does not train, so {unused[0]} would do nothing. Give it to fit, or use train."
        )
    request = planning.make_request(model, augment, balance, **settings)
    if request.parent:
        raise GhostlapError(f"A data set is made for a Keras model, and not for the file {model}. Use train for that.")
    survey = planning.survey_of(laps)
    pipeline = planning.plan_pipeline(request, survey)
    if model is None:
        pipeline, signature = pipeline_for(pipeline.window, pipeline, request.given), None
    else:
        _, pipeline, source = planning.make_network(request, pipeline, is_pretrained=False)
        signature = signature_of(source, pipeline.preprocessing.input_shape)
    if missing := [name for name in pipeline.window.outputs if not pipeline.has_labels_for(name)]:
        raise GhostlapError(
            f"These laps have no {missing[0]} to learn. Remove that output from the model, or use train."
        )
    info = replace(planning.describe(request, pipeline), architecture=planning.YOUR_OWN, trained_elsewhere=True)
    if request.keras_model:
        adopting.remember(info, request.keras_model)
    return Dataset(pipeline, info, signature)


def save_model(model: keras.Model, path: str | os.PathLike[str], data: Dataset | None = None) -> Path:
    """Write a Keras model as a model file that drives. `data` is what it learned from, if not by `fit`."""
    _require_keras(model)
    check_output(path := Path(path), *MODEL_SUFFIXES)
    if data is not None:
        if not isinstance(data, Dataset) or not adopting.can_learn_from(model, data.info):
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
