"""Whether the losses of two runs can be compared."""

import hashlib

import numpy as np

from ghostlap.evaluation import Evaluation
from ghostlap.networks.inspection import ModelFile
from ghostlap.networks.model_info import ModelInfo
from ghostlap.reports import progress
from ghostlap.reports.progress import Progress, run_before
from ghostlap.training.pipeline import Pipeline

__all__ = ["Progress", "progress_since", "run_before", "validation_id"]


def validation_id(pipeline: Pipeline) -> str:
    """The validation losses of two runs can be compared if this is the same: frames, poses, labels and loss."""
    samples, window = pipeline.validation_samples(), pipeline.window
    values = np.round([samples.camera, samples.offset_m, samples.heading_rad, samples.steering], 4)
    frames = pipeline.survey.recording.fingerprint[samples.row]
    kind = (pipeline.settings.loss, window.target, window.steps)
    return hashlib.sha256(frames.tobytes() + values.tobytes() + repr(kind).encode()).hexdigest()[:16]


def progress_since(before: ModelFile, info: ModelInfo, pipeline: Pipeline, evaluation: Evaluation | None) -> Progress:
    return progress.progress_since(before, info, pipeline.held_out.examples, evaluation)
