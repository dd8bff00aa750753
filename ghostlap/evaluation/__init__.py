"""Whether a model will drive: closed-loop scores, errors, a verdict and a report."""

from ghostlap.evaluation.closed_loop import Conditions
from ghostlap.evaluation.evaluate import evaluate
from ghostlap.evaluation.result import Evaluation

__all__ = ["Conditions", "Evaluation", "evaluate"]
