"""Refusing a model file that Keras could not load safely."""

import io
from collections.abc import Iterator
from typing import Any

import h5py

from ghostlap.errors import GhostlapError

MAX_MODEL_BYTES = 1_000_000_000
MAX_CONFIG_BYTES = 20_000_000
_LARGEST_INPUT_SIDE = 8192
_CODE_HOLDERS = {"Lambda", "__lambda__", "TFSMLayer", "TorchModuleWrapper", "JaxLayer", "FlaxLayer"}


def dicts_in(value: Any) -> Iterator[dict[str, Any]]:
    """Outer ones first. A dict may be changed while it is the current one."""
    if isinstance(value, dict):
        yield value
        value = list(value.values())
    if isinstance(value, list | tuple):
        for item in value:
            yield from dicts_in(item)


def refuse_outside_data(file: h5py.File) -> None:
    links: dict[str, Any] = {}
    file.visititems_links(links.__setitem__)
    has_links = not all(isinstance(link, h5py.HardLink) for link in links.values())
    datasets = [] if has_links else [file[name] for name in links if isinstance(file[name], h5py.Dataset)]
    if has_links or any(dataset.external or dataset.is_virtual for dataset in datasets):
        raise GhostlapError("it points to data elsewhere, which ghostlap never follows. Save it as one file.")
    refuse_unpacked_size(sum(dataset.nbytes for dataset in datasets))


def refuse_unpacked_size(size_bytes: int) -> None:
    if size_bytes > MAX_MODEL_BYTES:
        raise GhostlapError(f"it unpacks to over {MAX_MODEL_BYTES // 10**9} GB. Use a smaller model.")


def refuse_code(config: Any) -> None:
    for entry in dicts_in(config):
        kind, module = entry.get("class_name"), str(entry.get("module") or "keras")
        if kind in _CODE_HOLDERS or module.partition(".")[0] not in ("keras", "builtins"):
            raise GhostlapError(
                f"its {str(kind)[:60]!r} part needs Python code, and ghostlap never runs code from a model file. "
                "Rebuild it from built-in Keras layers, or make a model with train.py."
            )


def refuse_vast_layers(config: Any, weights: bytes) -> None:
    """Keras sets memory aside for the layers before it compares them with the stored weights."""
    sides = [1]
    with h5py.File(io.BytesIO(weights)) as file:
        file.visititems(lambda _, item: sides.extend(getattr(item, "shape", None) or ()))
    limits = dict.fromkeys(("units", "filters", "output_dim", "nb_filter"), max(sides))
    limits |= dict.fromkeys(
        ("height", "width", "batch_shape", "batch_input_shape", "build_input_shape"), _LARGEST_INPUT_SIDE
    )
    for entry in dicts_in(config):
        for key in limits.keys() & entry.keys():
            sizes = entry[key] if isinstance(entry[key], list) else [entry[key]]
            if any(isinstance(size, int) and size > limits[key] for size in sizes):
                raise GhostlapError(f"a layer's {key} is {entry[key]}, far more than it can be. Copy the file again.")
