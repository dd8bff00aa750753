"""Keras, imported at its first use, so that the networks can be listed in `--help` without waiting for it."""

from typing import Any


class _LazyKeras:
    def __getattr__(self, name: str) -> Any:
        from ghostlap.networks import backend

        return getattr(backend.keras, name)


keras: Any = _LazyKeras()
