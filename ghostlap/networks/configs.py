"""Walking a Keras model's JSON."""

from collections.abc import Iterator
from typing import Any


def dicts_in(value: Any) -> Iterator[dict[str, Any]]:
    """Outer ones first. A dict may be changed while it is the current one."""
    if isinstance(value, dict):
        yield value
        value = list(value.values())
    if isinstance(value, list | tuple):
        for item in value:
            yield from dicts_in(item)
