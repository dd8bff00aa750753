"""Pictures of a run: what it learns from, and how it went."""

import base64
import io
import math
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from ghostlap.arrays import Floats
from ghostlap.charts import ACCENT_COLOUR, MODEL_COLOUR, PERSON_COLOUR, new_chart, save_chart
from ghostlap.geometry.camera import Camera
from ghostlap.recordings import Recording
from ghostlap.training.checkpoint import Checkpoint
from ghostlap.training.pipeline import Pipeline
from ghostlap.training.samples import Classic, Samples

_MOST_ROWS_PLOTTED = 1500
_MOST_PICTURES_DRAWN = 10_000
_SAMPLES_ACROSS = 3
_HISTOGRAMS_ACROSS = 4
_HISTOGRAM_BINS = 100
_NEEDLE_DEG_AT_FULL_LOCK = 60


def plot_loss(checkpoint: Checkpoint, kept_epoch: int, loss: str, is_unseen: bool, path: Path) -> None:
    figure, (panel,) = new_chart(1, 1, (8, 4.5))
    epochs = range(1, len(checkpoint.history) + 1)
    training = [epoch.training_loss for epoch in checkpoint.history]
    validation = [epoch.validation_loss for epoch in checkpoint.history]
    panel.plot(epochs, training, ".-", color=PERSON_COLOUR, label="training (augmented samples)")
    road = "held-out road" if is_unseen else "road that it trains on"
    panel.plot(epochs, validation, ".-", color=MODEL_COLOUR, label=f"validation ({road})")

    panel.plot(kept_epoch, validation[kept_epoch - 1], "o", color=ACCENT_COLOUR, label=f"saved: epoch {kept_epoch}")
    panel.set(xlabel="epoch", ylabel=f"loss ({loss.upper()})", ylim=(0, None))
    panel.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    panel.legend(frameon=False)
    save_chart(figure, path)


def plot_predictions(validation: Recording, recorded: Floats, predicted: Floats, quantity: str, path: Path) -> None:
    figure, (panel,) = new_chart(1, 1, (12, 4))
    shown = validation.select(slice(_MOST_ROWS_PLOTTED))
    for run in shown.runs():
        rows, first = np.arange(run.start, run.stop), run.start == 0
        panel.plot(rows, recorded[run], color=PERSON_COLOUR, linewidth=1, label="recorded" * first)
        panel.plot(rows, predicted[run], color=MODEL_COLOUR, label="predicted" * first)
        if not first:
            panel.axvline(run.start - 0.5, color="black", linewidth=0.5, linestyle=":")
    panel.set(
        xlabel=f"held-out frames ({len(shown):,} of {len(validation):,}); dotted lines separate the stretches",
        ylabel=quantity,
    )
    panel.legend(frameon=False, ncols=2)
    save_chart(figure, path)


def contact_sheet(pipeline: Pipeline, count: int) -> Figure:
    """The first epoch's first samples: the camera's frame, and beside it what the network is shown."""
    rng, recording = pipeline.rng_for(1), pipeline.route.recording
    samples = pipeline.training_samples(rng)
    count = min(count, len(samples))
    rows = math.ceil(count / _SAMPLES_ACROSS)
    figure, panels = new_chart(rows, 2 * _SAMPLES_ACROSS, (5.4 * _SAMPLES_ACROSS, 1.75 * rows + 0.7))
    figure.suptitle(
        f"The first training samples of the {pipeline.settings.recipe} recipe\n"
        "Left: the camera's frame. Right: the picture after drawing and augment(), with its label as a needle."
    )
    for panel in panels:
        panel.set_axis_off()
    for index, original, shown in zip(range(count), panels[::2], panels[1::2], strict=False):
        row, camera, label = samples.row[index], Camera(samples.camera[index]), samples.steering[index]
        picture, steering = pipeline.augmented(pipeline.draw(samples, index), np.nan_to_num(label), row, rng)
        original.imshow(recording.frame(row, camera))
        original.set_title(
            f"row {row + 1}, {camera.name.lower()} camera\nsteered {recording.steering[row]:+.2f}", size=9
        )
        pose = f"moved {samples.offset_m[index]:+.1f} m, turned {math.degrees(samples.heading_rad[index]):+.0f}°\n"
        shown.imshow(picture)
        shown.set_title(f"{pose * samples.is_moved(index)}label {label:+.2f}, after augment {steering:+.2f}", size=9)
        (height, width, _), angle = picture.shape, math.radians(steering * _NEEDLE_DEG_AT_FULL_LOCK)
        needle = (
            width / 2 + np.array([0, 0.7 * height * math.sin(angle)]),
            height * np.array([1, 1 - 0.7 * math.cos(angle)]),
        )
        shown.plot(*needle, color="#3ddc84", linewidth=2.5, scalex=False, scaley=False)
    return figure


def steering_by_stage(pipeline: Pipeline, with_augment: bool) -> dict[str, Floats]:
    """The first epoch's labels after each stage. A stage inside the user's function shows if it can be turned off."""
    among, recipe, balance, augment = pipeline.split.training, pipeline.recipe, pipeline.balance, pipeline.augment
    stages = {"recorded": pipeline.route.recording.steering[among]}
    if isinstance(recipe, Classic) and pipeline.settings.smooth_labels_s:
        stages["smoothed"] = recipe.driven(among)[among]

    def table_and_balanced(**changes: Any) -> tuple[Samples, Samples]:
        table = recipe.table(among, rng := pipeline.rng_for(1))
        return table, pipeline.balanced(table, among, rng, **changes)

    table, balanced = table_and_balanced()
    if isinstance(recipe, Classic):
        stages["side cameras"] = recipe.table(among, None).steering
    stages["copies to flip" if isinstance(recipe, Classic) else "moved views"] = table.steering
    if all(map(balance.takes, ("zero_drop", "outlier_limit", "trim"))):
        stages["zero drop"] = table_and_balanced(outlier_limit=np.inf, trim=0)[1].steering
        stages["outliers"] = table_and_balanced(trim=0)[1].steering
    stages["balanced"] = balanced.steering
    if with_augment and len(balanced):
        # Pictures take time to draw, so a large epoch is shown by some of its samples.
        some = np.linspace(0, len(balanced) - 1, min(len(balanced), _MOST_PICTURES_DRAWN)).astype(int)
        variants: dict[str, dict[str, Any]] = {"flip": {"shift_share": 0}} if augment.takes("shift_share") else {}
        variants["augmented"] = {}
        labels, rng = [], pipeline.rng_for(0)
        for index in some.tolist():
            picture, label, row = pipeline.draw(balanced, index), balanced.steering[index], balanced.row[index]
            labels.append(
                [pipeline.augmented(picture.copy(), label, row, rng, **each)[1] for each in variants.values()]
            )
        for name, steering in zip(variants, np.transpose(labels), strict=True):
            stages[name] = steering[np.arange(len(balanced)) * len(some) // len(balanced)]
    return stages


def histograms(stages: dict[str, Floats], pipeline: Pipeline) -> Figure:
    rows = math.ceil(len(stages) / _HISTOGRAMS_ACROSS)
    figure, panels = new_chart(rows, _HISTOGRAMS_ACROSS, (3.4 * _HISTOGRAMS_ACROSS, 2.8 * rows + 0.4))
    for number, (panel, (name, steering)) in enumerate(zip(panels, stages.items(), strict=False), start=1):
        reach = max(1.0, np.abs(steering).max(initial=0))
        panel.hist(
            steering, _HISTOGRAM_BINS, range=(-reach, reach), color=MODEL_COLOUR if number > 1 else PERSON_COLOUR
        )
        panel.set_title(f"{number}. {name}: {len(steering):,}", loc="left")
    for unused in panels[len(stages) :]:
        unused.set_visible(False)
    figure.suptitle(f"One epoch's labels in the {pipeline.settings.recipe} recipe. The network learns from the last.")
    figure.supxlabel("steering (negative is left)")
    figure.supylabel("samples")
    return figure


def as_png(figure: Figure) -> bytes:
    figure.savefig(picture := io.BytesIO(), format="png", dpi=70)
    return picture.getvalue()


def as_html(paths: Iterable[Path]) -> str:
    encoded = [base64.b64encode(path.read_bytes()).decode() for path in paths if path.is_file()]
    return "".join(f'<img alt="A plot of the training" width="560" src="data:image/png;base64,{it}">' for it in encoded)
