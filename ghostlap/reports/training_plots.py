"""Pictures of a run: what it learns from, and how it went."""

import math
from pathlib import Path
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from ghostlap.arrays import Floats
from ghostlap.parallel import map_in_threads
from ghostlap.reports.charts import (
    ACCENT_COLOUR,
    INK_COLOUR,
    MODEL_COLOUR,
    NARROW_PX,
    PERSON_COLOUR,
    WIDE_PX,
    add_legend,
    new_chart,
    page_chart,
    save_chart,
)
from ghostlap.reports.drive_charts import steering_chart
from ghostlap.training.pipeline import Pipeline
from ghostlap.training.recipe import Samples
from ghostlap.training.run import Run

_MOST_LABELS_AUGMENTED = 1500
_MOST_PICTURES_DRAWN = 50
_HISTOGRAMS_ACROSS = 4
HISTOGRAM_BINS = 100
_PAGE_HISTOGRAM_BINS = 41
_LOSS_PLOT_PX = 640


class HeldOutAnswers(NamedTuple):
    """For the real frame of each held-out row, in the data set's units."""

    recorded: Floats
    labels: Floats
    predicted: Floats

    @property
    def mse(self) -> float:
        return float(np.nanmean((self.predicted - self.recorded) ** 2))

    @property
    def straight_mse(self) -> float:
        """The error of always answering 0."""
        return float(np.nanmean(self.recorded**2))


def save_plots(run: Run, answers: HeldOutAnswers | None) -> tuple[Path, ...]:
    figures = {".loss.png": loss_chart(run, _LOSS_PLOT_PX)}
    if answers:
        figures[".predictions.png"] = predictions_chart(answers, run.pipeline, WIDE_PX)
    for suffix, figure in figures.items():
        save_chart(figure, run.path.with_suffix(suffix))
    return tuple(map(run.path.with_suffix, figures))


def loss_chart(run: Run, width_px: int = NARROW_PX) -> Figure:
    figure, (panel,) = page_chart(width_px, 340)
    training = [epoch.training_loss for epoch in run.record.history]
    validation = [epoch.validation_loss for epoch in run.record.history]
    epochs = range(1, len(training) + 1)
    panel.plot(epochs, training, ".-", color=PERSON_COLOUR, label="training")
    label = "validation" if run.pipeline.split.is_unseen else "seen rows"
    panel.plot(epochs, validation, ".-", color=MODEL_COLOUR, label=label)
    saved = run.record.best_epoch or len(validation)
    panel.plot(saved, validation[saved - 1], "o", color=ACCENT_COLOUR, label="saved")
    panel.set(xlabel="epoch", ylabel=f"loss ({run.record.loss_title.partition('(')[0]}); lower is better")
    panel.set_ylim(1.1 * min(0, *training, *validation), 1.1 * max(*training, *validation) or 1)
    panel.xaxis.set_major_locator(MaxNLocator(8, integer=True, min_n_ticks=1))
    add_legend(figure, 3)
    return figure


def answers_chart(labels: Floats, answers: Floats) -> Figure:
    figure, (panel,) = page_chart(NARROW_PX, 340)
    reach = 1.05 * float(np.abs([labels, answers]).max()) or 1
    panel.scatter(labels, answers, 9, MODEL_COLOUR, alpha=0.45, linewidths=0, label="sample")
    panel.axline((0, 0), slope=1, color=INK_COLOUR, linewidth=1, label="perfect")
    panel.set(xlabel="label", ylabel="the network's answer", xlim=(-reach, reach), ylim=(-reach, reach))
    panel.locator_params(nbins=5)
    add_legend(figure, 2)
    return figure


def predictions_chart(answers: HeldOutAnswers, pipeline: Pipeline, width_px: int) -> Figure:
    held_out = pipeline.held_out.examples
    differs = not np.allclose(answers.labels, answers.recorded, equal_nan=True)
    # A gap shows where one held-out stretch ends and the next begins.
    gaps = np.repeat([run.start for run in held_out.runs()[1:]], 3).astype(int)
    recorded, labels, predicted = (np.insert(each.astype(float), gaps, np.nan) for each in answers)
    quantity = held_out.data_set.axis_label if pipeline.window.steers else "acceleration (m/s²)"
    return steering_chart(recorded if differs else None, ("label", labels), predicted, quantity, width_px)


def before_and_after(pipeline: Pipeline) -> dict[str, Floats]:
    """The steering of the training rows, and the first epoch's labels."""
    among = pipeline.split.training
    rng = pipeline.rng_for(1)
    table = pipeline.recipe.table(among, rng)
    return {
        "As recorded": pipeline.survey.recording.steering[among],
        "Before balancing": table.steering,
        "After balancing": pipeline.balanced(table, among, rng).steering,
    }


def balance_chart(stages: dict[str, Floats], width_px: int) -> Figure:
    count = len(stages)
    figure, panels = page_chart(width_px, 240, 1, count) if width_px > NARROW_PX else page_chart(width_px, 460, count)
    reach = max(float(np.abs(steering).max(initial=0.1)) for steering in stages.values())
    for panel, colour, (name, steering) in zip(
        panels, (PERSON_COLOUR, PERSON_COLOUR, MODEL_COLOUR), stages.items(), strict=True
    ):
        panel.stairs(*np.histogram(steering, _PAGE_HISTOGRAM_BINS, (-reach, reach)), fill=True, color=colour)
        panel.set_title(f"{name}: {len(steering):,}", loc="left", size=11)
        panel.locator_params(nbins=4)
    figure.supxlabel("steering (negative is left)", size=10)
    figure.supylabel("samples", size=10)
    return figure


def steering_by_stage(pipeline: Pipeline, with_augment: bool) -> dict[str, Floats]:
    """The first epoch's labels after each stage. A stage inside the user's function shows if it can be turned off."""
    among = pipeline.split.training
    recipe, balance, augment = pipeline.recipe, pipeline.balance, pipeline.augment
    stages = {"recorded": pipeline.survey.recording.steering[among]}
    stages |= recipe.stages(among)

    def table_and_balanced(**changes: float) -> tuple[Samples, Samples]:
        table = recipe.table(among, rng := pipeline.rng_for(1))
        return table, pipeline.balanced(table, among, rng, **changes)

    table, balanced = table_and_balanced()
    stages[recipe.table_name] = table.steering
    if all(map(balance.takes, ("zero_drop", "outlier_limit", "trim"))):
        stages["zero drop"] = table_and_balanced(outlier_limit=np.inf, trim=0)[1].steering
        stages["outliers"] = table_and_balanced(trim=0)[1].steering
    stages["balanced"] = balanced.steering
    if with_augment and len(balanced):
        if augment.takes("shift_share"):
            stages["flip"] = augmented_labels(pipeline, balanced, shift_share=0)
        stages["augmented"] = augmented_labels(pipeline, balanced)
    return stages


def augmented_labels(pipeline: Pipeline, samples: Samples, **changes: float) -> Floats:
    """Pictures take time, so a few stand in for the others. In a large epoch, some of the samples stand for all."""
    some = np.linspace(0, len(samples) - 1, min(len(samples), _MOST_LABELS_AUGMENTED)).astype(int).tolist()
    pictures = [pipeline.draw(samples, index) for index in some[:_MOST_PICTURES_DRAWN]]

    def label(number: int) -> float:
        index, picture = some[number], pictures[number % len(pictures)].copy()
        rng = np.random.default_rng([*pipeline.seed_for(0), index])
        return pipeline.augmented(picture, samples.steering[index], samples.row[index], rng, **changes)[1]

    labels = np.array(map_in_threads(label, range(len(some))))
    return labels[np.arange(len(samples)) * len(some) // max(len(samples), 1)]


def histograms(stages: dict[str, Floats], pipeline: Pipeline) -> Figure:
    rows = math.ceil(len(stages) / _HISTOGRAMS_ACROSS)
    figure, panels = new_chart(rows, _HISTOGRAMS_ACROSS, (3.4 * _HISTOGRAMS_ACROSS, 2.8 * rows + 0.4))
    for number, (panel, (name, steering)) in enumerate(zip(panels, stages.items(), strict=False), start=1):
        reach = max(1.0, np.abs(steering).max(initial=0))
        bars = np.histogram(steering, HISTOGRAM_BINS, (-reach, reach))
        panel.stairs(*bars, fill=True, color=MODEL_COLOUR if number > 1 else PERSON_COLOUR)
        panel.locator_params(nbins=5)
        panel.set_title(f"{number}. {name}: {len(steering):,}", loc="left")
    for unused in panels[len(stages) :]:
        unused.set_visible(False)
    figure.suptitle(f"One epoch's labels in the {pipeline.settings.recipe} recipe. The network learns from the last.")
    figure.supxlabel("steering (negative is left)")
    figure.supylabel("samples")
    return figure
