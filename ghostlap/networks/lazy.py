"""Libraries that are imported at their first use, so that `--help` and a compiled model do not wait for them."""

import pkgutil
from typing import Any


class _Lazy:
    def __init__(self, source: str) -> None:
        self._source = source

    def __getattr__(self, name: str) -> Any:
        return getattr(pkgutil.resolve_name(self._source), name)


keras: Any = _Lazy("ghostlap.networks.backend:keras")
h5py: Any = _Lazy("h5py")
