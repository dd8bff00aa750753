"""Rewriting a model of any Keras for Keras 3: old layers get today's words, and built-in layers replace code."""

import hashlib
import io
import json
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from ghostlap.errors import GhostlapError
from ghostlap.importing.code_layers import CODE_LAYERS, MAX_CODE_LAYERS, Entry, replace_code
from ghostlap.importing.contents import StoredModel
from ghostlap.importing.sources import Sources
from ghostlap.networks.guards import dicts_in, refuse_code
from ghostlap.networks.lazy import h5py, keras
from ghostlap.networks.model_file import CONFIG_MEMBER, WEIGHTS_MEMBER, ModelFile, Shape, zip_of

# It also marks kernels that have been turned already.
_UPGRADED_VERSION = "3.0.0"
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


def upgraded(stored: StoredModel, lambdas: Mapping[str, str], assumed_shape: Shape) -> ModelFile:
    """It is rewritten in memory. `assumed_shape` fills in what the file does not store of its input's size."""
    config = stored.checked_config()
    if not (isinstance(config, dict) and config.get("class_name") in ("Sequential", "Model", "Functional")):
        raise GhostlapError("it is not a Sequential or functional Keras model. Rebuild it as one of those.")
    entries = list(dicts_in(config))
    stored_shape = _stored_input_shape(config)
    if any(each.get("class_name") == "StandIn" for each in entries):
        raise GhostlapError("it has a layer of the class StandIn, a name that ghostlap keeps for itself. Rename it.")
    output_first = {each["name"] for each in entries if "nb_row" in each and each.get("dim_ordering") == "th"}
    # Only Keras 3 has `batch_shape` and writes a layer's dtype as a policy.
    is_keras_3 = any("batch_shape" in each or each.get("class_name") == "DTypePolicy" for each in entries)
    shape = _completed(stored_shape, assumed_shape)
    is_tensorflow_1 = not is_keras_3 and old_keras_version(stored) is not None
    _upgrade_config(config, is_keras_3, is_tensorflow_1, lambdas, shape, Sources(stored.path, stored.project))
    refuse_code(config)
    if stored.suffix == ".keras":
        content = zip_of({CONFIG_MEMBER: json.dumps(config).encode(), WEIGHTS_MEMBER: stored.weights})
    else:
        if config["class_name"] == "Sequential":
            # From an .h5 file, Keras builds a Sequential only if one of its layers is written in the older way.
            config["config"]["layers"][0].pop("module", None)
        content = _as_hdf5(config, stored.weights, output_first)
    return ModelFile(
        stored.path,
        content,
        stored.suffix,
        sha256=hashlib.sha256(json.dumps(config).encode() + stored.weights).hexdigest(),
        info=None,
        sources=stored.sources,
        input_shape=shape,
        shape_is_stored=shape == stored_shape,
        keras_reader=_read_upgraded,
    )


def _read_upgraded(path: Path) -> "keras.Model":
    # That module loads Keras, and a process that only drives must be able to name this function.
    from ghostlap.importing.stand_ins import read_with_stand_ins

    return read_with_stand_ins(path)


def old_keras_version(stored: StoredModel) -> tuple[int, int] | None:
    """None unless it is of TensorFlow 1's time, which ended with Keras 2.2. The copy in TensorFlow ends with -tf."""
    if stored.suffix != ".h5":
        return None
    with h5py.File(io.BytesIO(stored.weights)) as file:
        version = _text(stored.checked_config().get("keras_version") or file.attrs.get("keras_version", "1.0.0"))
    found = re.fullmatch(r"(\d)\.(\d\d?)\.\d+", version)
    return numbers if found and (numbers := (int(found[1]), int(found[2]))) < (2, 3) else None


def _completed(stored: tuple[int | None, ...] | None, assumed: Shape) -> Shape:
    """The stored shape, with the assumed one's sizes where it has none."""
    if stored is None:
        return assumed
    if len(stored) != len(assumed):
        raise GhostlapError(f"its input of shape {stored} is not one picture. Use a model that takes a single frame.")
    return tuple(int(size or other) for size, other in zip(stored, assumed, strict=True))


def _upgrade_config(
    model: Entry,
    is_keras_3: bool,
    is_tensorflow_1: bool,
    stated: Mapping[str, str],
    input_shape: Shape,
    sources: Sources,
) -> None:
    """`stated` says, by name, what layers do. `input_shape` is written in as the model's own."""
    layers = list(_layers_of(model))
    if sum(layer["class_name"] in CODE_LAYERS for layer in layers) > MAX_CODE_LAYERS:
        raise GhostlapError(f"it has over {MAX_CODE_LAYERS} layers with code. Use a smaller model.")
    for number, entry in enumerate([*layers, model]):
        if isinstance(entry["config"], list):
            entry["config"] = {"name": entry.get("name") or f"sequential_of_{number}", "layers": entry["config"]}
    if unknown := set(stated) - {layer["config"].get("name") for layer in layers}:
        raise GhostlapError(f"it has no layer {min(unknown)[:60]!r}. Check the name before the = of --lambda.")
    for entry in [*layers, model]:
        config = entry["config"]
        if entry["class_name"] in CODE_LAYERS or config.get("name") in stated:
            replace_code(entry, stated.get(config["name"]), is_tensorflow_1, sources)
        elif entry["class_name"] == "InputLayer":
            if "batch_input_shape" in config:
                entry["config"] = {"name": config["name"], "batch_shape": config["batch_input_shape"]}
        elif not is_keras_3:
            upgrade_layer(entry)
    _set_input(model, input_shape)
    _drop_slashes(model, {str(entry["config"].get("name")) for entry in [*layers, model]})


def _set_input(model: Entry, shape: Shape) -> None:
    layers = model["config"]["layers"]
    inputs = [layer for layer in layers if layer["class_name"] == "InputLayer"]
    if len(inputs) > 1:
        raise GhostlapError(
            "it has several inputs, and the simulator gives one frame. Use a model with a single input."
        )
    if not inputs:
        inputs = [{"class_name": "InputLayer"} | ({"module": "keras.layers"} if "module" in model else {})]
        layers.insert(0, inputs[0] | {"config": {"name": "stated_input"}})
        inputs = layers[:1]
    inputs[0]["config"] = {"name": inputs[0]["config"]["name"], "batch_shape": [None, *shape]}
    model["config"].pop("build_input_shape", None)
    if "build_config" in model:
        model["build_config"] = {"input_shape": [None, *shape]}


def _layers_of(model: Entry) -> Iterator[Entry]:
    """Those of nested models too, each before the model that holds it."""
    config = model["config"]
    for layer in config if isinstance(config, list) else config.get("layers", ()):
        yield from _layers_of(layer)
        yield layer


def _stored_input_shape(model: Entry) -> tuple[int | None, ...] | None:
    """Without the batch's axis."""
    configs = [layer["config"] for layer in _layers_of(model) if isinstance(layer["config"], dict)]
    shapes = [config.get(key) for config in configs[:1] for key in ("batch_shape", "batch_input_shape")]
    shapes.append(model["config"].get("build_input_shape") if isinstance(model["config"], dict) else None)
    shape = next(filter(None, shapes), None)
    return tuple(shape["items"] if isinstance(shape, dict) else shape)[1:] if shape else None


def _drop_slashes(model: Entry, names: set[str]) -> None:
    """Keras 3 allows none in a name. Weights are matched to layers by their order, so theirs can stay."""
    new_names = {}
    for name in sorted(name for name in names if "/" in name):
        new_names[name] = name.replace("/", "_")
        while new_names[name] in names:
            new_names[name] += "_"
        names.add(new_names[name])

    def rename(value: Any) -> None:
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            if isinstance(item, dict | list):
                rename(item)
            elif isinstance(item, str):
                value[key] = new_names.get(item, item)

    rename(model)


def upgrade_layer(entry: Entry) -> None:
    kind: str = entry["class_name"]
    kind = _CLASS_NAMES.get(kind, kind)
    old = entry["config"]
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
        kind = "Dropout"
        config = {"name": config["name"], "rate": config["rate"]}
    elif kind == "Functional":
        _count_calls_from_zero(config)
        entry |= {"module": "keras.src.models.functional"} if "module" in entry else {}
    elif kind == "ReLU":
        config = {key: value["value"] if isinstance(value, dict) else value for key, value in config.items()}
    elif kind == "ThresholdedReLU":
        kind = "ReLU"
        config = {"name": config["name"], "threshold": config["theta"]}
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


def _count_calls_from_zero(model: Entry) -> None:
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


def _gone(config: Entry, what: str) -> GhostlapError:
    return GhostlapError(f"its layer {str(config.get('name'))[:60]!r} {what}, which Keras 3 cannot. Train a new model.")


def _as_hdf5(config: Entry, weights: bytes, output_first_layers: set[str]) -> bytes:
    """`weights` is a whole model or its weights alone. The named layers' kernels are in Keras 1's "th" order."""
    buffer = io.BytesIO()
    with h5py.File(io.BytesIO(weights)) as source, h5py.File(buffer, "w") as target:
        source.copy(source.get("model_weights", source), target, "model_weights")
        target.attrs["model_config"] = json.dumps(config)
        target.attrs["keras_version"] = _UPGRADED_VERSION
        group = target["model_weights"]
        kernels: dict[str, h5py.Dataset] = {}
        group.visititems(lambda name, item: kernels.update({name: item}) if getattr(item, "ndim", 0) == 4 else None)
        # Keras 1 names no backend, but TensorFlow's names end in :0.
        is_theano = _text(source.attrs.get("backend", "")) == "theano" or any(name.endswith("_W") for name in kernels)
        if _text(source.attrs.get("keras_version", "")) == _UPGRADED_VERSION:
            is_theano = False
        if is_theano and any(map(_pads_unevenly, dicts_in(config))):
            raise GhostlapError("Theano padded its strided layers otherwise than Keras 3 can. Train a new model.")
        for name, dataset in kernels.items():
            kernel = dataset[()]
            path = name.removesuffix(":0").removesuffix("_W")
            if any(path.endswith(f"/{layer}") for layer in output_first_layers):
                kernel = kernel.transpose(2, 3, 1, 0)
            del group[name]
            # Theano's convolution turns its kernel round.
            group[name] = kernel[::-1, ::-1] if is_theano else kernel
    return buffer.getvalue()


def _pads_unevenly(layer: Entry) -> bool:
    return layer.get("padding") == "same" and max(layer.get("strides") or [1]) > 1


def _text(value: str | bytes) -> str:
    return value.decode() if isinstance(value, bytes) else str(value)
