"""What fills the page of a training run, and its figures as files."""

import math
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ghostlap.files import writing
from ghostlap.networks.model_file import zip_of
from ghostlap.networks.training_record import TrainingRecord, is_keras_object
from ghostlap.recordings.images import encode_frame
from ghostlap.reports import article_figures
from ghostlap.reports import training_plots as plots
from ghostlap.reports.charts import Chart, at_both_widths, for_page
from ghostlap.reports.contact_sheet import enlarged, first_samples
from ghostlap.reports.evaluation_page import DriveSection, attention_png, date_text, drive_of
from ghostlap.reports.network_diagram import blocks_of, network_diagram
from ghostlap.reports.pages import render
from ghostlap.reports.progress import Progress
from ghostlap.reports.readings import held_out_remark
from ghostlap.reports.verdicts import Explained
from ghostlap.training.pipeline import Pipeline
from ghostlap.training.run import Run
from ghostlap.training.settings import CLASSIC, VIEWPOINTS, TrainSettings

_SAMPLES_SHOWN = 6
# A large network is slow to answer, so fewer of its answers are drawn.
_LARGE_FROM_WEIGHTS, _MOST_ANSWERS, _MOST_ANSWERS_IF_LARGE = 2_000_000, 800, 128
_SAMPLE_WIDTH_PX = 400


class TrainingPage(NamedTuple):
    content: str
    # Its pictures, by their file names.
    figures: dict[str, bytes]

    def save_figures(self, path: Path) -> None:
        """As one zip, so that they are replaced and kept together, and a later run changes no write-up."""
        with writing(path) as scratch:
            scratch.write_bytes(zip_of(self.figures))


def training_page(
    run: Run, answers: plots.HeldOutAnswers | None, evaluation: Explained | None, progress: Progress | None
) -> TrainingPage:
    info, pipeline = run.info, run.pipeline
    steers = info.window.steers
    learned, answers_chart = _what_it_learned(run)
    charts = {"network": for_page(network_diagram(blocks_of(run.network))), "answers": answers_chart}
    charts["loss"] = for_page(plots.loss_chart(run))
    if steers:
        charts["balancing"] = at_both_widths(partial(plots.balance_chart, plots.before_and_after(pipeline)))
    if answers:
        charts["predictions"] = at_both_widths(partial(plots.predictions_chart, answers, pipeline))
    stages, changes = _article_charts(pipeline) if run.record.recipe == CLASSIC and steers else ({}, {})
    samples = _samples(pipeline) if info.window.has_pictures else []
    drive = drive_of(evaluation) if evaluation else None
    attention = attention_png(evaluation) if evaluation else None
    content = render(
        "training.html",
        name=run.path.name,
        date=date_text(datetime.now()),
        info=info,
        steers=steers,
        interrupted=run.record.interrupted,
        is_unseen=pipeline.split.is_unseen,
        remark=held_out_remark(run.record),
        is_viewpoints=run.record.recipe == VIEWPOINTS,
        drive=drive,
        progress=progress,
        recipe=pipeline.recipe.summary.splitlines(),
        rows=_rows(pipeline),
        charts=charts,
        stages=stages,
        changes=changes,
        samples=samples,
        weights=f"{run.network.count_params():,}",
        settings=_settings(run.record, pipeline.settings),
        attention_png=attention,
        **learned,
    )
    charts |= stages | changes | ({"attention": Chart(attention)} if attention else {})
    return TrainingPage(content, _as_files(charts, samples, drive))


def _article_charts(pipeline: Pipeline) -> tuple[dict[str, Chart], dict[str, Chart]]:
    """The histogram after each stage, and each change to a picture."""
    histograms = article_figures.stage_histograms(article_figures.article_stages(pipeline))
    changes = article_figures.each_change(pipeline) if pipeline.window.has_pictures else {}
    return (
        {name: for_page(figure) for name, figure in histograms},
        {name: for_page(article_figures.change_chart(pictures)) for name, pictures in changes.items()},
    )


def _as_files(
    charts: dict[str, Chart], samples: list[dict[str, bytes]], drive: DriveSection | None
) -> dict[str, bytes]:
    photos = {f"sample {number}": pair for number, pair in enumerate(samples, start=1)}
    if drive and drive.road_chart and drive.map_chart:
        charts = charts | {"drive": drive.road_chart, "map": drive.map_chart}
        photos |= {f"failure {failure.number}": failure.pictures for failure in drive.failures}
    files = {f"{name}.png": chart.wide or chart.narrow for name, chart in charts.items()}
    for name, pictures in photos.items():
        # The last picture is always what the network saw.
        files |= dict(zip((f"{name} shown.jpg", f"{name} recorded.jpg"), reversed(pictures.values()), strict=False))
    return {name.replace(" ", "-"): content for name, content in files.items()}


def _what_it_learned(run: Run) -> tuple[dict[str, str], Chart]:
    """The validation loss as a typical miss, and the answers that it was measured on."""
    info, pipeline = run.info, run.pipeline
    most = _MOST_ANSWERS_IF_LARGE if run.network.count_params() > _LARGE_FROM_WEIGHTS else _MOST_ANSWERS
    feed = pipeline.validation_feed()
    some = np.linspace(0, feed.size - 1, min(feed.size, max(1, most // info.window.steps))).astype(int)
    labels, answers = pipeline.labels_and_answers(feed, run.predict, some)

    loss = run.record.settings["loss"]
    validation_loss = run.record.validation_loss or 0.0
    miss = math.sqrt(validation_loss) if loss == "mse" else validation_loss
    if is_keras_object(loss):
        miss = np.sqrt(np.mean((answers - labels) ** 2))
    miss_of_zero = np.abs(labels).mean() if loss == "mae" else np.sqrt(np.mean(labels**2))
    scale, unit = (info.data_set.full_lock, info.data_set.steering_unit) if info.window.steers else (1.0, "m/s²")
    words = {
        "loss": run.record.loss_title,
        "validation_loss": f"{validation_loss:.3g}",
        "typical_miss": f"{abs(scale) * miss:.3f}",
        "miss_of_zero": f"{abs(scale) * miss_of_zero:.3f}",
        "unit": unit,
        "answers": f"{len(labels):,}",
    }
    return words, for_page(plots.answers_chart(labels * scale, answers * scale))


def _rows(pipeline: Pipeline) -> list[tuple[str, ...]]:
    recording, split = pipeline.survey.recording, pipeline.used_split
    own = {name: recording.source == number for number, name in enumerate(recording.names)}
    return [(name, *(f"{(rows & each).sum():,}" for each in (rows, *split))) for name, rows in own.items()]


def _samples(pipeline: Pipeline) -> list[dict[str, bytes]]:
    """Pairs of JPEG files, by their captions."""
    pairs = []
    for sample in first_samples(pipeline, _SAMPLES_SHOWN):
        steered = f", steered {sample.recorded:+z.2f}" if math.isfinite(sample.recorded) else ""
        label = f"label {sample.label_after:+z.2f}" if pipeline.window.steers else ""
        seen = enlarged(sample.picture, _SAMPLE_WIDTH_PX, sample.label_after if label else None)
        pairs.append(
            {
                f"Recorded: {sample.camera.name.lower()} camera{steered}": encode_frame(sample.frame),
                f"Shown: {', '.join(filter(None, [sample.pose, label])) or 'augmented'}": encode_frame(seen),
            }
        )
    return pairs


def _settings(record: TrainingRecord, settings: TrainSettings) -> list[tuple[str, str]]:
    edited = [code.file.name if code.file else name for name, code in record.code.items() if code.is_edited]
    rows = {
        "Started from": record.parent and record.parent.name,
        "Your own code": ", ".join(edited),
        "Epochs": f"{record.epochs}, and epoch {record.best_epoch} is saved",
        "Finishing epoch": record.finishing_samples and f"{record.finishing_samples:,} more samples, from all rows",
        "Samples seen": f"{record.samples_seen:,}, in batches of {settings.batch_size}",
        "Optimiser": record.optimiser_title,
        "Learning rate": record.rate_title,
        "Loss": record.loss_title,
        "Throttle's loss": record.settings.get("throttle_loss"),
        "Loss weights": record.settings.get("loss_weights"),
        "Callbacks": record.settings.get("callbacks"),
        "Seed": str(settings.seed),
        "Time": record.seconds and f"{record.seconds:.0f} s",
    }
    return [(label, str(value)) for label, value in rows.items() if value]
