"""The figures of the classic recipe's article, drawn with the run's own balance and augment."""

from collections.abc import Iterator
from dataclasses import fields

import numpy as np
from matplotlib.figure import Figure

from ghostlap.arrays import Floats, Image
from ghostlap.geometry.camera import Camera
from ghostlap.reports.charts import MODEL_COLOUR, NARROW_PX, page_chart
from ghostlap.reports.training_plots import HISTOGRAM_BINS, augmented_labels
from ghostlap.training.pipeline import Pipeline
from ghostlap.training.recipe import Samples
from ghostlap.training.settings import AugmentSettings

# The keyword of `augment` that turns each change on.
_SWITCHES = {"flip": "flip_chance", "shift": "shift_share", "brightness": "brightness", "shadow": "shadow_share"}
# These say how far a shift goes, and not whether there is one.
_SHIFT_SIZES = ("shift_px", "shift_steering_per_px")
# A random change may be too slight to see, so the plainest of several is shown.
_TRIES = 24


def article_stages(pipeline: Pipeline) -> dict[str, Floats]:
    """An epoch's labels as each stage is added to those before it. The last are those that the network learns from."""
    among, recipe = pipeline.split.training, pipeline.recipe

    def balanced(table: Samples, **changes: float) -> Samples:
        return pipeline.balanced(table, among, pipeline.rng_for(1), **changes)

    # A stage inside the user's own function shows only if it can be turned off.
    has_stages = all(map(pipeline.balance.takes, ("zero_drop", "outlier_limit", "trim")))

    def after_zero_drop(table: Samples) -> Samples:
        return balanced(table, outlier_limit=np.inf, trim=0) if has_stages else table

    centre = Samples.as_recorded(np.flatnonzero(among), recipe.labels(among))
    table = recipe.table(among, pipeline.rng_for(1))
    stages = {"recorded": pipeline.survey.recording.steering[among]}
    if has_stages:
        stages["zero drop"] = after_zero_drop(centre).steering
    stages["side cameras"] = after_zero_drop(recipe.validation_table(among)).steering
    if pipeline.augment.takes("shift_share"):
        stages["flip"] = augmented_labels(pipeline, after_zero_drop(table), shift_share=0)
    stages["shift" if "flip" in stages else "augment"] = augmented_labels(pipeline, after_zero_drop(table))
    if has_stages:
        stages["outliers"] = augmented_labels(pipeline, balanced(table, trim=0))
    stages["trim" if has_stages else "balance"] = augmented_labels(pipeline, balanced(table))
    return stages


def stage_histograms(stages: dict[str, Floats]) -> Iterator[tuple[str, Figure]]:
    reach = max(float(np.abs(steering).max(initial=1.0)) for steering in stages.values())
    for number, (name, steering) in enumerate(stages.items(), start=1):
        figure, (panel,) = page_chart(NARROW_PX, 220)
        panel.stairs(*np.histogram(steering, HISTOGRAM_BINS, (-reach, reach)), fill=True, color=MODEL_COLOUR)
        panel.set_title(f"{number}. {name.capitalize()}: {len(steering):,} samples", loc="left", size=11)
        panel.set(xlabel="steering (negative is left)", ylabel="samples")
        panel.locator_params(nbins=4)
        yield f"histogram {number} {name}", figure


def each_change(pipeline: Pipeline) -> dict[str, dict[str, Image]]:
    """For the crop and each change that the run made, a picture before and after, by their titles."""
    recording = pipeline.survey.recording
    rows = np.flatnonzero(pipeline.split.training)
    # In a clear bend, a mirror image is easy to tell.
    row = int(rows[np.argsort(np.abs(recording.steering[rows]))[len(rows) * 9 // 10]])
    steering = float(recording.steering[row])
    frame = recording.frame(row, Camera.CENTRE)
    picture = pipeline.preprocessing.crop_and_resize(frame)
    changes = {"crop": {"The camera's frame": frame, "Cropped and resized": picture}}

    rng = pipeline.rng_for(0)
    all_off = {spec.name: 0.0 for spec in fields(AugmentSettings) if spec.name not in _SHIFT_SIZES}
    all_off |= {"flip_chance": all_off.pop("flip_share")}

    def plainest(keywords: dict[str, float]) -> tuple[Image, float]:
        tries = (pipeline.augmented(picture.copy(), steering, row, rng, **keywords) for _ in range(_TRIES))
        return max(tries, key=lambda each: np.abs(each[0].astype(int) - picture).sum())

    # The user's own function may make changes that cannot be turned off. Then none can be shown by itself.
    if not np.array_equal(plainest(all_off)[0], picture):
        return changes
    for name, switch in _SWITCHES.items():
        changed, label = plainest({keyword: 0.0 for keyword in all_off if keyword != switch})
        if not np.array_equal(changed, picture):
            before, after = f"Before: steering {steering:+z.2f}", f"After the {name}: steering {label:+z.2f}"
            changes[name] = {before: picture, after: changed}
    return changes


def change_chart(pictures: dict[str, Image]) -> Figure:
    heights_px = [NARROW_PX * picture.shape[0] / picture.shape[1] for picture in pictures.values()]
    figure, panels = page_chart(NARROW_PX, 2 * max(heights_px) + 56, rows=2)
    for panel, (title, picture) in zip(panels, pictures.items(), strict=True):
        panel.imshow(picture)
        panel.set_title(title, loc="left", size=11)
        panel.set_axis_off()
    return figure
