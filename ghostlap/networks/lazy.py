"""Libraries that are imported at their first use, so that `--help` and a compiled model do not wait for them."""

import pkgutil
from typing import TYPE_CHECKING, Any

__all__ = ["h5py", "keras"]


class _Lazy:
    def __init__(self, source: str) -> None:
        self._source = source

    def __getattr__(self, name: str) -> Any:
        return getattr(pkgutil.resolve_name(self._source), name)


if TYPE_CHECKING:
    import h5py
    import keras
else:
    keras = _Lazy("ghostlap.networks.backend:keras")
    h5py = _Lazy("h5py")
