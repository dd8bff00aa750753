"""Whether a model will drive, in numbers: drives, scores, errors, the decision and its causes."""

from typing import Any


def __getattr__(name: str) -> Any:
    """Until their callers import them from ghostlap.api.evaluating."""
    if name not in ("Conditions", "Evaluation", "evaluate"):
        raise AttributeError(name)
    from ghostlap.api import evaluating

    return getattr(evaluating, name)
