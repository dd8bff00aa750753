"""Writing an .h5 file's list of layers in the older form, which Keras 2.15 and Keras 3 both read."""

from typing import Any

from ghostlap.networks.guards import dicts_in

Entry = dict[str, Any]

_MODELS = {"Functional", "Sequential"}
_MERGES = {"Add", "Average", "Concatenate", "Maximum", "Minimum", "Multiply", "Subtract"}
# These do the same in both versions, and a slow test runs each in both. Others may not: hard_sigmoid changed its slope.
COMMON_LAYERS = _MERGES | {
    *("InputLayer", "Identity", "Flatten", "Reshape", "Permute"),
    *("Cropping2D", "ZeroPadding2D", "Resizing", "Rescaling"),
    *("Conv2D", "DepthwiseConv2D", "SeparableConv2D", "Dense"),
    *("MaxPooling2D", "AveragePooling2D", "GlobalMaxPooling2D", "GlobalAveragePooling2D"),
    *("Normalization", "BatchNormalization", "LayerNormalization"),
    *("Dropout", "SpatialDropout2D", "GaussianNoise"),
    *("Activation", "ReLU", "ELU", "LeakyReLU", "PReLU"),
}
COMMON_ACTIVATIONS = (
    *("linear", "relu", "leaky_relu", "elu", "selu", "gelu", "silu", "mish"),
    *("tanh", "sigmoid", "softplus", "softsign", "softmax"),
)
# Settings that Keras 2 lacks, with the value at which they do nothing. It refuses a file that keeps one.
_NEWER_SETTINGS: dict[str, Entry] = {
    "InputLayer": {"optional": False},
    "Dense": {"quantization_config": None},
    "LayerNormalization": {"rms_scaling": False},
    "Resizing": {
        "data_format": "channels_last",
        "antialias": False,
        "pad_to_aspect_ratio": False,
        "fill_mode": "constant",
        "fill_value": 0.0,
    },
}
_NEWER_INITIALIZER_SETTINGS = {"input_axes": None, "output_axes": None}
_OLDER_NAMES = {"batch_shape": "batch_input_shape", "negative_slope": "alpha"}


def suits_keras_2(entry: Entry) -> bool:
    """Whether this model or layer can be written in the older form, and would then steer alike in Keras 2."""
    calls = entry.get("inbound_nodes", [])
    if not all(_is_plain(call, entry["class_name"]) for call in calls):
        return False
    if entry["class_name"] in _MODELS:
        return len(calls) <= 1 and all(map(suits_keras_2, entry["config"]["layers"]))
    return entry["class_name"] in COMMON_LAYERS and entry["config"].get("activation", "linear") in COMMON_ACTIVATIONS


def _is_plain(call: Entry, kind: str) -> bool:
    """The older form has no place for options, and reads a list of one tensor as the tensor."""
    has_options = len(call["args"]) != 1 or any(call["kwargs"].values())
    return not has_options and (kind not in _MERGES or len(_sources(call)) > 1)


def _sources(call: Entry) -> list[list[Any]]:
    """Each is a layer's name, which of its calls, and which of that call's outputs."""
    return [each["keras_history"] for each in dicts_in(call["args"]) if "keras_history" in each]


def rewrite_for_keras_2(entry: Entry) -> None:
    """Change in place a model or layer that `suits_keras_2`."""
    kind, config = entry["class_name"], entry["config"]
    if isinstance(config.get("dtype"), dict):
        config["dtype"] = config["dtype"]["config"]["name"]
    if "inbound_nodes" in entry:
        entry["inbound_nodes"] = [[[*source, {}] for source in _sources(call)] for call in entry["inbound_nodes"]]
    if kind in _MODELS:
        for layer in config["layers"]:
            rewrite_for_keras_2(layer)
        if kind == "Functional":
            _number_inner_calls(config)
        return
    _drop_idle(config, _NEWER_SETTINGS.get(kind, {}))
    for key, value in config.items():
        if key.endswith("_initializer") and isinstance(value, dict):
            _drop_idle(value["config"], _NEWER_INITIALIZER_SETTINGS)
    if kind in ("InputLayer", "LeakyReLU"):
        entry["config"] = {_OLDER_NAMES.get(key, key): value for key, value in config.items()}


def _drop_idle(config: Entry, idle: Entry) -> None:
    for key, value in idle.items():
        if key in config and config[key] == value:
            del config[key]


def _number_inner_calls(model: Entry) -> None:
    """Keras 2 counts an inner model's calls from 1, and Keras 3 from 0.

    So the call is listed twice, and number 1 is right in both. The other is not part of the graph, and never runs.
    """
    sources = [source for layer in model["layers"] for call in layer["inbound_nodes"] for source in call]
    outputs = model["output_layers"]
    sources += [outputs] if isinstance(outputs[0], str) else outputs
    for layer in model["layers"]:
        from_zero = [source for source in sources if source[:2] == [layer["name"], 0]]
        if layer["class_name"] in _MODELS and from_zero:
            layer["inbound_nodes"] *= 2
            for source in from_zero:
                source[1] = 1
