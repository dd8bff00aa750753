"""The layers of Keras 1 and 2, in the words of Keras 3."""

from collections.abc import Iterator
from typing import Any

from ghostlap.errors import GhostlapError

_CLASS_NAMES = {
    "Convolution2D": "Conv2D",
    "AtrousConvolution2D": "Conv2D",
    "Convolution1D": "Conv1D",
    "Model": "Functional",
}
_MERGES = {"concat": "Concatenate", "sum": "Add", "mul": "Multiply", "ave": "Average", "max": "Maximum"}
_KEYS = {
    "nb_filter": "filters",
    "filter_length": "kernel_size",
    "subsample": "strides",
    "subsample_length": "strides",
    "atrous_rate": "dilation_rate",
    "border_mode": "padding",
    "output_dim": "units",
    "bias": "use_bias",
    "p": "rate",
    "sigma": "stddev",
}
# These matter only for training from nothing, or have been dropped.
_IDLE_KEYS = {"init", "input_dim", "input_dtype", "input_length", "batch_input_shape", "ragged", "dtype", "time_major"}
_IDLE_ENDINGS = ("_initializer", "_regularizer", "_constraint", "_init")


def upgrade_layer(entry: dict[str, Any]) -> None:
    kind, old = _CLASS_NAMES.get(entry["class_name"], entry["class_name"]), entry["config"]
    config = {
        _KEYS.get(key, key): value
        for key, value in old.items()
        if not (key in _IDLE_KEYS or key.endswith(_IDLE_ENDINGS))
    }
    if "nb_row" in config:
        config["kernel_size"] = [config.pop("nb_row"), config.pop("nb_col")]
    if "dim_ordering" in config:
        config["data_format"] = "channels_first" if config.pop("dim_ordering") == "th" else "channels_last"
    if kind == "Merge" and str(config.get("mode")) in _MERGES:
        kind = _MERGES[config["mode"]]
        config = {"name": config["name"]} | ({"axis": config.get("concat_axis", -1)} if kind == "Concatenate" else {})
    elif kind == "BatchNormalization":
        if config.pop("mode", 0):
            raise _gone(config, "normalises by each batch even when it drives")
        if isinstance(config.get("axis"), list) and len(config["axis"]) == 1:
            config["axis"] = config["axis"][0]
    elif kind == "LeakyReLU" and "alpha" in config:
        config["negative_slope"] = config.pop("alpha")
    elif kind.startswith("SpatialDropout"):
        kind, config = "Dropout", {"name": config["name"], "rate": config["rate"]}
    elif kind == "Functional":
        _count_calls_from_zero(config)
        entry |= {"module": "keras.src.models.functional"} if "module" in entry else {}
    elif kind == "ReLU":
        config = {key: value["value"] if isinstance(value, dict) else value for key, value in config.items()}
    elif kind == "ThresholdedReLU":
        kind, config = "ReLU", {"name": config["name"], "threshold": config["theta"]}
    elif kind == "PReLU" and config.get("shared_axes") == [None]:
        config["shared_axes"] = None
    elif kind == "ZeroPadding2D" and len(padding := config["padding"]) == 4:
        config["padding"] = [padding[:2], padding[2:]]
    elif kind in ("DepthwiseConv2D", "SeparableConv2D", "Conv2DTranspose"):
        config.pop("groups", None)
    if old.get("time_major"):
        raise _gone(config, "takes time as its first axis")
    if "hard_sigmoid" in (config.get("activation"), config.get("recurrent_activation")):
        raise _gone(config, "uses the old hard sigmoid")
    if isinstance(config.get("activation"), dict) and isinstance(config["activation"].get("config"), dict):
        upgrade_layer(config["activation"])
    entry.update(class_name=kind, config=config)


def _count_calls_from_zero(model: dict[str, Any]) -> None:
    """Keras 2 counted a nested model's own graph as its first call. Keras 3 allows for that in one place only."""
    consumed = list(_references([layer["inbound_nodes"] for layer in model["layers"]]))
    outputs = list(_references(model["output_layers"]))
    for layer in model["layers"]:
        if layer["class_name"] in ("Functional", "Sequential"):
            candidates = consumed + (outputs if layer["class_name"] == "Sequential" else [])
            own = [reference for reference in candidates if reference[0] == layer["name"]]
            if all(reference[1] > 0 for reference in own):
                for reference in own:
                    reference[1] -= 1


def _references(value: Any) -> Iterator[list[Any]]:
    """Each is a layer's name, which of its calls, and which of that call's outputs."""
    if isinstance(value, list) and len(value) >= 3 and isinstance(value[0], str) and isinstance(value[1], int):
        yield value
    elif isinstance(value, list):
        for item in value:
            yield from _references(item)


def _gone(config: dict[str, Any], what: str) -> GhostlapError:
    return GhostlapError(
        f"its layer {str(config.get('name'))[:60]!r} {what}, which Keras 3 cannot. Make a model with train.py."
    )
