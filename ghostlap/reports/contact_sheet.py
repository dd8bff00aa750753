"""Training samples to look at: the camera's frame, and beside it what the network is shown."""

import io
import math
from collections.abc import Iterator
from copy import deepcopy
from typing import NamedTuple

import cv2
import numpy as np
import PIL.Image
from PIL import ImageDraw

from ghostlap.arrays import Image
from ghostlap.geometry.camera import Camera
from ghostlap.reports.lettering import font
from ghostlap.training.pipeline import Pipeline

_SAMPLES_ACROSS = 3
_PICTURE_WIDTH_PX = 290
_GAP_PX = 10
# For two lines of words.
_TITLE_PX, _CAPTION_PX = 56, 44
_NEEDLE_DEG_AT_FULL_LOCK = 60


class ShownSample(NamedTuple):
    row: int
    camera: Camera
    frame: Image
    recorded: float
    # How the picture that is shown was mirrored and moved, in words. Empty for a camera's own view.
    pose: str
    # After `augment`.
    picture: Image
    label: float
    label_after: float


def first_samples(pipeline: Pipeline, count: int) -> Iterator[ShownSample]:
    recording = pipeline.survey.recording
    rng = pipeline.rng_for(1)
    samples = pipeline.training_samples(rng)
    for index in range(min(count, len(samples))):
        row, camera, label = samples.row[index], Camera(samples.camera[index]), samples.steering[index]
        drawn = pipeline.draw(samples, index)
        side = -1 if _will_mirror(pipeline, drawn, row, rng) else 1
        picture, steering = pipeline.augmented(drawn, np.nan_to_num(label), row, rng)
        side *= -1 if samples.is_mirrored[index] else 1
        words = ["mirrored"] if side < 0 else []
        if samples.is_moved(index):
            words.append(f"moved {side * samples.offset_m[index]:+z.1f} m")
            words.append(f"turned {side * math.degrees(samples.heading_rad[index]):+z.0f}°")
        frame = recording.frame(row, camera)
        yield ShownSample(row, camera, frame, recording.steering[row], ", ".join(words), picture, label, steering)


def _will_mirror(pipeline: Pipeline, picture: Image, row: int, rng: np.random.Generator) -> bool:
    """With the same random numbers, only a mirror makes a label further right come out further left."""
    left, right = (pipeline.augmented(picture.copy(), label, row, deepcopy(rng))[1] for label in (-0.5, 0.5))
    return right < left


def enlarged(picture: Image, width_px: int, steering: float | None = None) -> Image:
    """With the steering as a needle."""
    scale = width_px / picture.shape[1]
    large = cv2.resize(np.ascontiguousarray(picture), None, fx=scale, fy=scale, interpolation=cv2.INTER_CUBIC)
    if steering is not None:
        angle_rad = math.radians(steering * _NEEDLE_DEG_AT_FULL_LOCK)
        foot = np.array([width_px // 2, len(large)])
        tip = foot + 0.7 * len(large) * np.array([math.sin(angle_rad), -math.cos(angle_rad)])
        cv2.line(large, foot.tolist(), np.rint(tip).astype(int).tolist(), (61, 220, 132), 4, cv2.LINE_AA)
    return large


def contact_sheet(pipeline: Pipeline, count: int) -> bytes:
    """A PNG file of the first epoch's first samples."""
    cells = []
    for sample in first_samples(pipeline, count):
        recorded = f"row {sample.row + 1}, {sample.camera.name.lower()} camera\nsteered {sample.recorded:+.2f}"
        shown = f"{sample.pose}\nlabel {sample.label:+.2f}, after augment {sample.label_after:+.2f}"
        cells.append((recorded, enlarged(sample.frame, _PICTURE_WIDTH_PX)))
        cells.append((shown, enlarged(sample.picture, _PICTURE_WIDTH_PX, sample.label_after)))
    columns = 2 * _SAMPLES_ACROSS
    width_px = _PICTURE_WIDTH_PX + _GAP_PX
    height_px = _CAPTION_PX + max(len(picture) for _, picture in cells)
    size_px = (columns * width_px + _GAP_PX, _TITLE_PX + math.ceil(len(cells) / columns) * height_px + _GAP_PX)
    sheet = PIL.Image.new("RGB", size_px, "white")
    pen = ImageDraw.Draw(sheet)
    title = (
        f"The first training samples of the {pipeline.settings.recipe} recipe\n"
        "Left: the camera's frame. Right: the picture after drawing and augment(), with its label as a needle."
    )
    pen.text((_GAP_PX, _GAP_PX), title, "black", font(18))
    for number, (caption, picture) in enumerate(cells):
        row, column = divmod(number, columns)
        left_px, top_px = _GAP_PX + column * width_px, _TITLE_PX + row * height_px
        pen.text((left_px, top_px + _GAP_PX), caption, "black", font(13))
        sheet.paste(PIL.Image.fromarray(picture), (left_px, top_px + _CAPTION_PX))
    sheet.save(content := io.BytesIO(), "png", compress_level=1)
    return content.getvalue()
