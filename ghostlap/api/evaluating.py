"""The public `evaluate`, and its result."""

from typing import Any

from ghostlap.evaluation import Conditions, Evaluation, evaluate
from ghostlap.evaluation.closed_loop import Course, run
from ghostlap.evaluation.findings import Trial
from ghostlap.evaluation.open_loop import measure
from ghostlap.evaluation.scores import Scores
from ghostlap.evaluation.verdict import judge
from ghostlap.pilot import Model

__all__ = ["Evaluation", "evaluate", "evaluate_one_drive"]


class _OnlyDrive(Trial):
    def again(self, changes: list[dict[str, Any]], most_m: float) -> list[Scores]:
        return [self.scores] * len(changes)


def evaluate_one_drive(model: Model, course: Course, conditions: Conditions) -> Evaluation:
    """No other conditions are tried, so the verdict names only the causes that this one drive shows."""
    trial = _OnlyDrive(model, course, conditions, run(model, course, conditions), measure(model, course.examples))
    return Evaluation(model, course, conditions, trial.open_loop, judge(trial), trace=trial.trace)
