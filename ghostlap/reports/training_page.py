"""What fills the page of a training run."""

import math
from collections.abc import Callable
from datetime import datetime
from functools import partial
from typing import Any

import cv2
import numpy as np

from ghostlap.arrays import Floats, Image
from ghostlap.evaluation import Evaluation
from ghostlap.recordings.images import encode_frame
from ghostlap.reports import training_plots as plots
from ghostlap.reports.charts import at_both_widths, for_page
from ghostlap.reports.evaluation_page import attention_png, date_text, drive_of
from ghostlap.reports.network_diagram import blocks_of, network_diagram
from ghostlap.reports.pages import render
from ghostlap.training.checkpoint import EpochResult
from ghostlap.training.pipeline import Pipeline
from ghostlap.training.result import TrainResult
from ghostlap.training.settings import VIEWPOINTS

_SAMPLES_SHOWN = 6
# A large network is slow to answer, so fewer of its answers are drawn.
_LARGE_FROM_WEIGHTS, _MOST_ANSWERS, _MOST_ANSWERS_IF_LARGE = 2_000_000, 800, 128
_SAMPLE_WIDTH_PX = 400

Predict = Callable[[list[Floats]], Floats]


def page_content(
    result: TrainResult, pipeline: Pipeline, history: list[EpochResult], network: Any, predict: Predict
) -> str:
    """`predict` answers a batch as the trained network does."""
    info, split, evaluation = result.info, pipeline.split, result.evaluation
    steers, weights = info.window.target == "steering", network.count_params()
    most = _MOST_ANSWERS_IF_LARGE if weights > _LARGE_FROM_WEIGHTS else _MOST_ANSWERS
    labels, answers = _validation_answers(pipeline, predict, most)
    loss, kept_epoch = pipeline.settings.loss, info.training["best_epoch"]
    validation_loss, scale = info.training["validation_loss"], info.data_set.full_lock if steers else 1.0
    return render(
        "training.html",
        name=result.path.name,
        date=date_text(datetime.now()),
        info=info,
        steers=steers,
        interrupted=result.interrupted,
        is_unseen=split.is_unseen,
        is_viewpoints=pipeline.settings.recipe == VIEWPOINTS,
        drive=drive_of(evaluation) if isinstance(evaluation, Evaluation) else None,
        progress=result.progress,
        recipe=pipeline.recipe.summary.splitlines(),
        rows=_rows(pipeline),
        histograms=at_both_widths(partial(plots.balance_chart, plots.before_and_after(pipeline))) if steers else None,
        samples=_samples(pipeline) if info.window.streams != ("state",) else [],
        weights=f"{weights:,}",
        diagram=for_page(network_diagram(blocks_of(network))),
        settings=_settings(result, pipeline),
        loss=loss.upper(),
        loss_chart=for_page(plots.loss_chart(history, kept_epoch, loss, split.is_unseen)),
        validation_loss=f"{validation_loss:.3g}",
        typical_miss=f"{abs(scale) * (math.sqrt(validation_loss) if loss == 'mse' else validation_loss):.3f}",
        miss_of_zero=f"{abs(scale) * (np.abs(labels).mean() if loss == 'mae' else np.sqrt(np.mean(labels**2))):.3f}",
        unit=info.data_set.steering_unit if steers else "m/s²",
        answers=f"{len(labels):,}",
        answers_chart=for_page(plots.answers_chart(labels * scale, answers * scale)),
        predictions_chart=evaluation and at_both_widths(partial(plots.predictions_chart, result, pipeline)),
        attention_png=attention_png(evaluation) if isinstance(evaluation, Evaluation) else None,
    )


def _validation_answers(pipeline: Pipeline, predict: Predict, most: int) -> tuple[Floats, Floats]:
    """The labels that the validation loss is measured against, and the network's answers."""
    feed, pairs = pipeline.validation_feed(), []
    some = np.linspace(0, feed.size - 1, min(feed.size, max(1, most // pipeline.window.steps))).astype(int)
    for inputs, labels in feed.batches(pipeline.settings.batch_size, pipeline.rng_for(0), some):
        both = np.stack([labels[..., 0], predict(inputs)[..., 0]])
        # Of a window's answers, the last is the one that drives.
        pairs.append(both[:, :, -1] if both.ndim == 3 else both)
    labels, answers = np.concatenate(pairs, axis=1)
    return labels, answers


def _rows(pipeline: Pipeline) -> list[tuple[str, ...]]:
    recording, split = pipeline.survey.recording, pipeline.split
    own = {name: recording.source == number for number, name in enumerate(recording.names)}
    return [(name, *(f"{(rows & each).sum():,}" for each in (rows, *split))) for name, rows in own.items()]


def _samples(pipeline: Pipeline) -> list[dict[str, bytes]]:
    """Pairs of JPEG files, by their captions."""
    pairs = []
    for sample in plots.first_samples(pipeline, _SAMPLES_SHOWN):
        steered = f", steered {sample.recorded:+z.2f}" if math.isfinite(sample.recorded) else ""
        label = f"label {sample.label_after:+z.2f}" if pipeline.window.target == "steering" else ""
        seen = _enlarged(sample.picture, sample.label_after if label else None)
        pairs.append(
            {
                f"Recorded: {sample.camera.name.lower()} camera{steered}": encode_frame(sample.frame),
                f"Shown: {', '.join(filter(None, [sample.pose, label])) or 'augmented'}": encode_frame(seen),
            }
        )
    return pairs


def _enlarged(picture: Image, steering: float | None) -> Image:
    scale = _SAMPLE_WIDTH_PX / picture.shape[1]
    large = cv2.resize(np.ascontiguousarray(picture), None, fx=scale, fy=scale, interpolation=cv2.INTER_CUBIC)
    if steering is not None:
        foot, tip = np.rint(plots.needle_px(large, steering)).astype(int).T.tolist()
        cv2.line(large, foot, tip, (61, 220, 132), 4, cv2.LINE_AA)
    return large


def _settings(result: TrainResult, pipeline: Pipeline) -> list[tuple[str, str]]:
    training, settings = result.info.training, pipeline.settings
    rows = {
        "Started from": training["parent"] and training["parent"]["name"],
        "Epochs": f"{training['epochs']}, and epoch {training['best_epoch']} is saved",
        "First try": _first_try_text(training),
        "Samples seen": f"{training['samples_seen']:,}, in batches of {settings.batch_size}",
        "Optimiser": settings.optimiser.capitalize(),
        "Learning rate": f"{settings.learning_rate:g}, schedule: {settings.schedule}",
        "Loss": settings.loss.upper(),
        "Seed": str(settings.seed),
        "Time": training["seconds"] and f"{training['seconds']:.0f} s",
    }
    return [(label, value) for label, value in rows.items() if value]


def _first_try_text(training: dict[str, Any]) -> str | None:
    if not (epochs := training["first_try_epochs"]):
        return None
    then = "It stopped there." if training["is_first_try"] else "A full run followed, with a fresh learning rate."
    return f"{epochs} short epochs. {then}"
