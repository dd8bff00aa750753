"""Bringing a whole model's JSON up to Keras 3."""

from collections.abc import Iterator, Mapping

from ghostlap.errors import GhostlapError
from ghostlap.geometry.camera import FRAME_SHAPE
from ghostlap.networks.foreign.lambdas import CODE_LAYERS, Entry, replace_code
from ghostlap.networks.foreign.old_layers import upgrade_layer

MAX_LAYERS = 5000
MAX_CODE_LAYERS = 200
Shape = tuple[int, ...]


def layers_of(model: Entry) -> Iterator[Entry]:
    """Those of nested models too, each before the model that holds it."""
    config = model["config"]
    for layer in config if isinstance(config, list) else config.get("layers", ()):
        yield from layers_of(layer)
        yield layer


def stored_input_shape(model: Entry) -> tuple[int | None, ...] | None:
    """Without the batch's axis."""
    configs = [layer["config"] for layer in layers_of(model) if isinstance(layer["config"], dict)]
    shapes = [config.get(key) for config in configs[:1] for key in ("batch_shape", "batch_input_shape")]
    shapes.append(model["config"].get("build_input_shape") if isinstance(model["config"], dict) else None)
    shape = next(filter(None, shapes), None)
    return tuple(shape["items"] if isinstance(shape, dict) else shape)[1:] if shape else None


def upgrade(model: Entry, is_keras_3: bool, stated: Mapping[str, str], input_shape: Shape) -> None:
    """`stated` says, by name, what layers do. `input_shape` is written in as the model's own."""
    layers = list(layers_of(model))
    if len(layers) > MAX_LAYERS or sum(layer["class_name"] in CODE_LAYERS for layer in layers) > MAX_CODE_LAYERS:
        raise GhostlapError(f"it has over {MAX_LAYERS:,} layers, or {MAX_CODE_LAYERS} with code. Use a smaller model.")
    for number, entry in enumerate([*layers, model]):
        if isinstance(entry["config"], list):
            entry["config"] = {"name": entry.get("name") or f"sequential_of_{number}", "layers": entry["config"]}
    if unknown := set(stated) - {layer["config"]["name"] for layer in layers}:
        raise GhostlapError(f"it has no layer {min(unknown)[:60]!r}. Check the name before the = of --lambda.")
    for entry in [*layers, model]:
        config = entry["config"]
        if entry["class_name"] in CODE_LAYERS or config["name"] in stated:
            replace_code(entry, stated.get(config["name"]))
        elif entry["class_name"] == "InputLayer":
            if "batch_input_shape" in config:
                entry["config"] = {"name": config["name"], "batch_shape": config["batch_input_shape"]}
        elif not is_keras_3:
            upgrade_layer(entry)
    _set_input(model, input_shape)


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


def completed(stored: tuple[int | None, ...] | None, assumed: Shape = FRAME_SHAPE) -> Shape:
    """The stored shape, with the assumed one's sizes where it has none."""
    if stored is None:
        return assumed
    if len(stored) != len(assumed):
        raise GhostlapError(f"its input of shape {stored} is not one picture. Use a model that takes a single frame.")
    return tuple(int(size or other) for size, other in zip(stored, assumed, strict=True))
