"""Refusing a model file that would run code or take all the memory.

These checks need no Keras. Sizes that only Keras can work out are checked as it works, in `compiling`.
"""

import importlib.util
import io
import math
import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

from ghostlap.errors import BrokenInstall, GhostlapError, how_to_install
from ghostlap.networks.lazy import h5py

MAX_MODEL_BYTES = 1_000_000_000
MAX_CONFIG_BYTES = 20_000_000
# Each use of a shared layer counts, and each step of an unrolled one.
MAX_LAYER_CALLS = 5000
# For one frame: in the largest tensor, and in all of them together.
MAX_TENSOR_VALUES = 64_000_000
MAX_TOTAL_VALUES = 500_000_000
MAX_MULTIPLICATIONS = 100_000_000_000
_MAX_UPSAMPLING = 128 * 128
# Learned weights hardly compress. The slack is for untrained ones, and for JSON.
_MAX_UNPACKING_RATIO = 10
_UNPACKING_SLACK_BYTES = 50_000_000

_CODE_HOLDERS = {"Lambda", "TFSMLayer", "TorchModuleWrapper", "JaxLayer", "FlaxLayer"}
_PLAIN_VALUES = {"__keras_tensor__", "__tensor__", "__numpy__", "__tuple__", "__slice__", "__ellipsis__"}
_BUILT_IN_MODULE = re.compile(
    r"keras|keras(\.src)?\.(layers|models|activations|initializers|regularizers|constraints|dtype_policies"
    r"|mixed_precision|quantizers|optimizers|losses|metrics)(\.\w+)*|keras\.src\.(applications|legacy)\.\w+"
)
_OPERATION_MODULES = {f"keras.src.ops.{name}" for name in ("numpy", "nn", "math", "image", "linalg", "einops", "core")}
# These operations call functions.
_CONTROL_FLOW = {"Map", "Scan", "AssociativeScan", "Switch", "WhileLoop", "ForiLoop", "Cond", "VectorizedMap"}


def dicts_in(value: Any) -> Iterator[dict[str, Any]]:
    """Walk a model's JSON, outer dicts first. A dict may be changed while it is the current one."""
    if isinstance(value, dict):
        yield value
        value = list(value.values())
    if isinstance(value, list | tuple):
        for item in value:
            yield from dicts_in(item)


def refuse_code(config: dict[str, Any]) -> None:
    # The model's own loss and optimiser are never loaded.
    for entry in dicts_in(config | {"compile_config": None}):
        if "class_name" in entry and not _is_built_in(entry):
            inner = entry.get("config")
            name = inner.get("name", "") if isinstance(inner, dict) else inner
            raise GhostlapError(
                f"its {str(entry['class_name'])[:60]} {str(name)[:60]!r} needs Python code, and ghostlap never runs "
                "code from a model file. Rebuild that part from built-in Keras layers."
            )


def _is_built_in(entry: dict[str, Any]) -> bool:
    # Older formats name no module. Keras writes None for a class of the user's own.
    kind = str(entry["class_name"])
    module = str(entry.get("module", "keras"))
    if ">" in str(entry.get("registered_name")) or kind in _CODE_HOLDERS:
        return False
    if module in _OPERATION_MODULES:
        return kind in _classes_defined_in(module) - _CONTROL_FLOW
    if kind == "function":
        is_activation_or_loss = re.match(r"builtins$|keras(\.src)?\.(activations|losses|metrics)(\.\w+)*$", module)
        return bool(is_activation_or_loss) and str(entry.get("config")).isidentifier()
    return kind in _PLAIN_VALUES or bool(_BUILT_IN_MODULE.fullmatch(module) and re.fullmatch(r"[A-Z]\w*", kind))


@cache
def _classes_defined_in(module: str) -> set[str]:
    """Not those that it imports. They are read from its source, since importing Keras takes seconds."""
    try:
        package = importlib.util.find_spec("keras")
        source = Path(str(package and package.origin)).parent.joinpath(*module.split(".")[1:]).with_suffix(".py")
        return set(re.findall(r"^class ([A-Z]\w*)\(", source.read_text(encoding="utf-8"), re.MULTILINE))
    except OSError as error:
        raise BrokenInstall(f"The installed Keras has no {module}. {how_to_install(again=True)}") from error


def refuse_outside_data(file: "h5py.File", packed_bytes: int) -> None:
    links: dict[str, Any] = {}
    file.visititems_links(links.__setitem__)
    has_links = not all(isinstance(link, h5py.HardLink) for link in links.values())
    datasets = [] if has_links else [file[name] for name in links if isinstance(file[name], h5py.Dataset)]
    if has_links or any(each.external or each.is_virtual or each.dtype.hasobject for each in datasets):
        raise GhostlapError("it points to data elsewhere, which ghostlap never follows. Save it as one file.")
    # A chunk is unpacked whole, however little of it is used, and a weight takes four bytes once it is loaded.
    sizes = (max(each.size or 0, math.prod(each.chunks or ())) * max(each.dtype.itemsize, 4) for each in datasets)
    refuse_unpacked_size(sum(sizes), packed_bytes)


def refuse_unpacked_size(size_bytes: int, packed_bytes: int) -> None:
    limit_bytes = min(MAX_MODEL_BYTES, _UNPACKING_SLACK_BYTES + _MAX_UNPACKING_RATIO * packed_bytes)
    if size_bytes > limit_bytes:
        raise GhostlapError(
            f"it unpacks to over {limit_bytes // 10**6:,} MB, the limit for a file of its size. Use a smaller model."
        )


def stored_values(weights: bytes) -> int:
    sizes: list[int] = []
    with h5py.File(io.BytesIO(weights)) as file:
        file.visititems(lambda _, item: sizes.append(getattr(item, "size", 0) or 0))
    return sum(sizes)


def refuse_vast_layers(config: Any, weights: bytes) -> None:
    """A first look, at the settings that state a size outright."""
    limits = dict.fromkeys(("units", "filters", "output_dim", "nb_filter", "kernel_size"), stored_values(weights))
    limits |= dict.fromkeys(("batch_shape", "batch_input_shape", "build_input_shape"), MAX_TENSOR_VALUES)
    limits["size"] = _MAX_UPSAMPLING
    for entry in dicts_in(config):
        for key in limits.keys() & entry.keys():
            sizes = entry[key] if isinstance(entry[key], list) else [entry[key]]
            if math.prod(size for size in sizes[:8] if isinstance(size, int)) > max(limits[key], 1):
                raise GhostlapError(
                    f"the {key} of its layer {str(entry.get('name'))[:60]!r} is {sizes[:8]}, far more than it can be. "
                    "Copy the file again, or use a smaller model."
                )
    refuse_many_calls(_layer_calls(config))


def refuse_many_calls(count: int) -> None:
    if count > MAX_LAYER_CALLS:
        raise GhostlapError(f"it runs over {MAX_LAYER_CALLS:,} layers for one frame. Use a smaller model.")


def _layer_calls(value: Any) -> int:
    """A model that uses an inner model twice, at each of many depths, is small to store and vast to run."""
    if isinstance(value, list):
        return sum(map(_layer_calls, value))
    if not isinstance(value, dict):
        return 0
    inner = value.get("config")
    parts = [inner.get("layers"), inner.get("layer")] if isinstance(inner, dict) else inner
    return max(1, len(value.get("inbound_nodes") or ())) * (1 + _layer_calls(parts))
