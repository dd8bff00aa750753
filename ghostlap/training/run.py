"""One training run: plan the pipeline, build the network, fit it, and save it with the record of the run."""

import hashlib
import tempfile
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from ghostlap.errors import BrokenInstall, GhostlapError
from ghostlap.files import replacing
from ghostlap.networks import adopting
from ghostlap.networks.architecture import FEATURES_LAYER
from ghostlap.networks.catalogue import DEFAULT_ARCHITECTURE
from ghostlap.networks.model_info import ModelInfo
from ghostlap.networks.training_record import Code, RecordingSize, SourceFile, TrainingRecord
from ghostlap.pilot import Model, load_model
from ghostlap.road.survey import Survey
from ghostlap.training import planning
from ghostlap.training.checkpoint import Checkpoint, checkpoint_path, code_id, data_id, resumed_or
from ghostlap.training.pipeline import Pipeline, Predict
from ghostlap.training.planning import Request
from ghostlap.training.settings import KerasObjects, as_options, objects_of
from ghostlap.training.split import Split
from ghostlap.training.stopping import has_stopped_early

if TYPE_CHECKING:
    import keras

    from ghostlap.training.fit import Fitted
    from ghostlap.training.method import Method

Report = Callable[[str], None]


@dataclass(frozen=True)
class Run:
    path: Path
    info: ModelInfo
    pipeline: Pipeline
    network: "keras.Model"
    predict: Predict
    # False on a cluster's other workers, which write nothing.
    is_saved: bool
    # The model before its finishing epoch, if it had one. `predict` is this one's too.
    scored_model: Model | None = None

    @property
    def record(self) -> TrainingRecord:
        assert self.info.training
        return self.info.training


def train_one_model(request: Request, survey: Survey, output: Path, report: Report, split: Split | None = None) -> Run:
    pipeline = planning.plan_pipeline(request, survey, split)
    _report_plan(request, pipeline, report)
    trainer = _Trainer(request, pipeline, output, report)
    trainer.train()
    trainer.learn_the_held_out_road()
    return trainer.save()


class _Trainer:
    """Keras takes seconds to import, so it is imported in here, after the quick refusals."""

    def __init__(self, request: Request, pipeline: Pipeline, output: Path, report: Report) -> None:
        from ghostlap.networks.bend_head import bend_head_weights, with_bend_head
        from ghostlap.training.callbacks import Snapshots
        from ghostlap.training.devices import IN_WORDS, find_devices, policy_for
        from ghostlap.training.method import choose_method

        self._request = request
        self._output = output
        self._report = report
        self._devices = find_devices()
        # In a cluster every worker trains, but only the chief writes files.
        self._is_chief = self._devices.worker == 0
        self._started_s = time.perf_counter()
        network, pipeline, source = planning.make_network(request, pipeline)
        _report_network(network, pipeline, report)
        info = planning.describe(request, pipeline)

        given = request.given | request.stopping
        method = choose_method(pipeline.settings, given, request.keras_objects, source, pipeline.window.outputs, report)
        record = _record_before_training(request, pipeline, method, output)
        pipeline = replace(pipeline, resolved=pipeline.resolved._replace(settings=method.settings))
        record = replace(record, validation_id=_validation_id(pipeline, method))
        if (source and source.compiled) or request.keras_objects != KerasObjects():
            report(
                f"Loss: {record.loss_title}. Optimiser: {record.optimiser_title}. Learning rate: {record.rate_title}."
            )
        _report_objects_not_kept(request, record, report)

        # What trains is the learner: the network's own layers, and perhaps a second output that foresees bends.
        # That output's few weights are saved in the description, so that the model file has only its own outputs.
        learner = network
        if pipeline.has_labels_for("bend_ahead") and any(layer.name == FEATURES_LAYER for layer in network.layers):
            learner = with_bend_head(network, request.parent_info.bend_head if request.parent_info else None)
            info = replace(info, bend_head=bend_head_weights(learner))
            pipeline = pipeline.with_outputs((*pipeline.window.outputs, "bend_ahead"))
        precision = IN_WORDS[policy_for(pipeline.settings.precision, learner, self._devices)]
        report(f"Device: {self._devices.name}, in {precision}.")
        if "build_model" in record.edited:
            # So that no training is lost on a network that cannot be used.
            adopting.refuse_code(network, output.suffix)
            _as_driven(network, replace(info, trained_frames=info.trained_frames[:0], pace_mph=None), output.suffix)

        self._network = network
        self._learner = learner
        self._pipeline = pipeline
        self._method = method
        self._info = info
        self._record = record
        self._snapshots = Snapshots(network, source or network, self._write_snapshot)
        # These two stay as they were before the finishing epoch.
        self._scored = learner
        self._scored_model: Model | None = None
        self._was_resumed = False

    def train(self) -> None:
        pipeline, record, path = self._pipeline, self._record, checkpoint_path(self._output)
        code = code_id(pipeline, self._learner, record, self._method.fingerprint)
        fresh = Checkpoint(data_id(pipeline, record.parent), code)
        start = resumed_or(fresh, path, self._request.must_resume, self._report)
        self._was_resumed = bool(start.history)
        self._devices.check_agreement(_mark_of(start, record))
        fitted = self._fit(pipeline, start, path if self._is_chief else None, self._report)
        if fitted.left_the_schedule:
            schedule = f"a callback (in place of {record.settings['schedule']})"
            record = replace(record, settings={**record.settings, "schedule": schedule})
            self._report(f"The learning rate was set by {schedule}.")
        history = fitted.checkpoint.history
        self._record = replace(
            record,
            history=tuple(history),
            epochs=len(history),
            best_epoch=fitted.kept_epoch,
            stopped_early=not fitted.interrupted and has_stopped_early(history, pipeline.settings),
            samples_seen=sum(epoch.samples for epoch in history),
            validation_loss=history[fitted.kept_epoch - 1].validation_loss,
            interrupted=fitted.interrupted,
        )

    def learn_the_held_out_road(self) -> None:
        from ghostlap.networks.parts import remade

        finishing = planning.finishing_for(self._request, self._pipeline, self._record.history)
        # Callbacks and a schedule of the user's own have had the last word on the weights.
        if not finishing or self._record.interrupted or self._method.callbacks or self._method.own_schedule:
            return
        self._scored = remade(self._learner)
        try:
            self._scored_model = _as_driven(self._network, self._described(), self._output.suffix)
            self._report("Now that it has been scored, one more epoch learns the held-out road too.")
            fitted = self._fit(finishing, Checkpoint("", ""), None, lambda _: None)
        except KeyboardInterrupt:
            self._learner.set_weights(self._scored.get_weights())
            self._record = replace(self._record, interrupted=True)
            self._report("Interrupted. Saving the model as it was scored.")
            return
        self._record = replace(self._record, finishing_samples=fitted.checkpoint.history[0].samples)
        self._info = replace(self._info, trained_frames=planning.describe(self._request, finishing).trained_frames)

    def save(self) -> Run:
        from ghostlap.networks.saving import save_model

        if not self._was_resumed:
            self._record = replace(self._record, seconds=round(time.perf_counter() - self._started_s, 1))
        info = self._described()
        if self._is_chief:
            save_model(self._network, self._output, info)
            if not self._record.interrupted:
                checkpoint_path(self._output).unlink(missing_ok=True)
            self._report(f"Wrote {self._output}")
        if self._request.keras_model:
            adopting.remember(info, self._request.keras_model)
        predict = partial(self._devices.predict, self._scored)
        return Run(self._output, info, self._pipeline, self._network, predict, self._is_chief, self._scored_model)

    def _fit(self, pipeline: Pipeline, start: Checkpoint, file: Path | None, report: Report) -> "Fitted":
        from ghostlap.training.fit import fit

        return fit(self._learner, pipeline, self._method, start, file, self._snapshots, self._devices, report)

    def _described(self) -> ModelInfo:
        from ghostlap.networks.bend_head import bend_head_weights

        bend_head = self._info.bend_head and bend_head_weights(self._learner)
        return replace(self._info, bend_head=bend_head, training=self._record)

    def _write_snapshot(self, path: Path) -> None:
        from ghostlap.networks.saving import save_model

        # A callback writes one file again and again, so the earlier ones are not kept.
        if self._is_chief:
            with replacing(path) as scratch:
                save_model(self._network, scratch, self._described())


def _report_network(network: "keras.Model", pipeline: Pipeline, report: Report) -> None:
    window = pipeline.window
    sees = f" It sees {pipeline.preprocessing.in_words}." if window.has_pictures else ""
    report(f"Network: {network.count_params():,} weights.{sees}")
    if not window.is_single_frame or window.works_the_pedals:
        report(f"  Inputs and outputs: {window.in_words} -> {', '.join(window.outputs)}.")


def _report_plan(request: Request, pipeline: Pipeline, report: Report) -> None:
    training, validation = (rows.sum() for rows in pipeline.used_split)
    report(f"Training on {training:,} rows, validating on {validation:,}.")
    report(pipeline.recipe.summary)
    kept = as_options({name: getattr(pipeline.settings, name) for name in pipeline.resolved.kept})
    if request.parent and kept:
        report(f"Kept from {request.parent.path.name}: {' '.join(map(' '.join, kept.items()))}")
    if pipeline.may_mirror_a_lane:
        report(
            "Warning: these laps should not be mirrored, but ghostlap cannot stop it. A mirror image teaches the other "
            "lane. Keep the flip_chance parameter in augment, or use --mirror on."
        )
    if request.parent_info and request.parent_info.preprocessing != pipeline.preprocessing:
        report("From here on it learns and drives with a plain resize, without its author's blur or averaging.")


def _report_objects_not_kept(request: Request, record: TrainingRecord, report: Report) -> None:
    earlier = request.parent_info and request.parent_info.training
    for name, value in objects_of(earlier).items() if earlier else ():
        if name not in (record.options or {}):
            report(
                f"Not kept: the {name} {value}, because a model file holds no code. This run has "
                f"{record.settings[name]}. To keep it, give it to ghostlap.train."
            )


def _as_driven(network: "keras.Model", info: ModelInfo, suffix: str) -> Model:
    """Saved, loaded and compiled, with no file left behind."""
    from ghostlap.networks.saving import save_model

    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        path = Path(folder, "network" + suffix)
        try:
            save_model(network, path, info)
            return load_model(path)
        except BrokenInstall:
            raise
        except Exception as error:  # Keras raises many kinds for a layer that it cannot save.
            reason = str(error).replace(f"Cannot use {path}: ", "").replace(str(path), "it")
            raise GhostlapError(
                f"This network could not be saved and driven, so it was not trained: {reason}"
            ) from error


def _record_before_training(request: Request, pipeline: Pipeline, method: "Method", output: Path) -> TrainingRecord:
    """`pipeline` still has the settings that were planned before the network was built."""
    recording, settings = pipeline.survey.recording, pipeline.settings
    assert settings.recipe
    # A program names its network, and asks for the full run, in other ways than train.py does.
    options = dict(request.given)
    differing = dict.fromkeys(pipeline.resolved.differing)
    if not request.parent and request.architecture.name not in (DEFAULT_ARCHITECTURE, planning.YOUR_OWN):
        options["arch"] = request.architecture.name
        differing["arch"] = None
    if request.in_full and "folds" not in options:
        options["epochs"] = settings.epochs
    as_run = method.as_recorded
    differing |= {name: None for name, value in as_run.items() if value != getattr(settings, name, None)}
    objects = request.keras_objects
    stand_for = {"loss": objects.loss, "callbacks": objects.callbacks}
    stand_for |= dict.fromkeys(("optimiser", "learning_rate", "schedule"), objects.optimiser)
    options |= {name: value for name, value in as_run.items() if stand_for.get(name)}
    rows = np.bincount(recording.source, minlength=len(recording.names)).tolist()
    functions = filter(None, (request.build_model, request.augment, request.balance))
    return TrainingRecord(
        settings.recipe,
        recordings=tuple(map(RecordingSize, (Path(name).name for name in recording.names), rows)),
        parent=_parent_file(request, output),
        code={function.name: Code.of_own(function) for function in functions},
        options=options,
        settings=as_run,
        differing=tuple(differing),
        is_mirrored=pipeline.recipe.mirrors_any,
    )


def _validation_id(pipeline: Pipeline, method: "Method") -> str:
    if method.own_loss is None:
        return pipeline.validation_id
    return hashlib.sha256((pipeline.validation_id + method.own_loss.fingerprint).encode()).hexdigest()[:16]


def _parent_file(request: Request, output: Path) -> SourceFile | None:
    if not (request.parent and request.parent_info):
        return None
    path, earlier = request.parent.path, request.parent_info.training
    # Ctrl-C while retraining in place has replaced the file that the run began from.
    is_in_place = path.resolve() == output.resolve() and checkpoint_path(output).exists()
    if is_in_place and earlier and earlier.interrupted and earlier.parent:
        return earlier.parent
    return SourceFile(path.name, request.parent.sha256, path)


def _mark_of(start: Checkpoint, record: TrainingRecord) -> int:
    """A number that the workers of a cluster share only if they have the same data, code and checkpoint."""
    hashes = [start.data_id, *(code.file.sha256 for code in record.code.values() if code.file)]
    return sum(int(each[:3], 16) for each in hashes) + len(start.history)
