"""Several models on the same road."""

import math
from dataclasses import replace

from ghostlap.api.evaluating import evaluate
from ghostlap.evaluation.acceleration import score_acceleration
from ghostlap.evaluation.comparison import Row, acceleration_row, latency_ms, steering_row
from ghostlap.evaluation.open_loop import frames_trained_on
from ghostlap.pilot import Model
from ghostlap.sim.replay import ReplayCourse


def score_for_comparison(name: str, model: Model, parameters: int, course: ReplayCourse) -> tuple[Row, str | None]:
    """Its row, and its verdict's headline."""
    if model.window.target == "acceleration":
        row, headline = acceleration_row(name, score_acceleration(model, course.examples)), None
    else:
        evaluation = evaluate(model, course)
        row, headline = steering_row(name, evaluation), evaluation.verdict.headline
    trained = frames_trained_on(model, course.examples)
    training_s = model.info.training.seconds if model.info and model.info.training else None
    row = replace(
        row,
        parameters=parameters,
        latency_ms=latency_ms(model, course.examples),
        training_s=training_s if isinstance(training_s, int | float) and math.isfinite(training_s) else None,
        trained_share=None if trained is None else trained / len(course.examples),
    )
    return row, headline
