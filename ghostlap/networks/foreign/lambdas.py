"""Putting built-in layers in the place of layers that hold code."""

from typing import Any

from ghostlap.errors import GhostlapError
from ghostlap.networks.foreign.affine import Affine, NotPlain, combine, constant, of_the_input
from ghostlap.networks.foreign.steps import Step, read_steps
from ghostlap.samples.preprocessing import COLOURS

CODE_LAYERS = ("Lambda", "TFOpLambda", "SlicingOpLambda", "TensorFlowOpLayer")
# What Keras 2 saved for arithmetic that was written straight on a tensor.
_TENSOR_OPERATORS = {
    "__operators__.add": "+",
    "math.add": "+",
    "math.subtract": "-",
    "math.multiply": "*",
    "math.truediv": "/",
}

Entry = dict[str, Any]


def replace_code(entry: Entry, stated: str | None) -> None:
    """Rewrite one layer of a model's JSON, as the user stated or else as its own arithmetic says."""
    name = entry["config"]["name"]
    try:
        steps = [Step("scale", _own_arithmetic(entry))] if stated is None else read_steps(stated)
    except NotPlain as error:
        raise GhostlapError(
            f"its layer {name[:60]!r} is Python code that is more than plain arithmetic, and ghostlap never runs "
            f'code from a model file. State what it does, as in --lambda "{name[:60]}=resize 66x200, x/255".'
        ) from error
    if entry["class_name"].endswith("OpLambda"):
        entry["inbound_nodes"] = [[[*node[:3], {}]] for node in entry["inbound_nodes"]]
    layers = [layer for step in steps for layer in _layers_for(step)] or [("Identity", {})]
    has_modules = "module" in entry
    parts = [
        {"class_name": kind, "config": config | {"name": f"{name}_{number}"}}
        | ({"module": "keras.layers"} if has_modules else {})
        for number, (kind, config) in enumerate(layers)
    ]
    whole = {"class_name": "Sequential", "config": {"layers": parts}} | ({"module": "keras"} if has_modules else {})
    for stale in ("build_config", "registered_name"):
        entry.pop(stale, None)
    entry |= parts[0] if len(parts) == 1 else whole
    entry["config"]["name"] = name


def _own_arithmetic(entry: Entry) -> Affine:
    config = entry["config"]
    if entry["class_name"] == "Lambda":
        from ghostlap.networks.foreign.bytecode import read_function

        return read_function(config.get("function"), config.get("arguments") or {})
    match entry.get("inbound_nodes"):
        case [[str(source), _, _, {"y": number}]] if source != "_CONSTANT_VALUE":
            return of_the_input(combine(_TENSOR_OPERATORS.get(config.get("function"), ""), Affine(), constant(number)))
    raise NotPlain


def _layers_for(step: Step) -> list[tuple[str, dict[str, Any]]]:
    """None of these has weights, so the file's own weights still line up with its layers."""
    match step:
        case Step("scale", Affine(scale, offset)):
            return [("Rescaling", {"scale": scale, "offset": offset})]
        case Step("resize", (height, width)):
            return [("Resizing", {"height": height, "width": width})]
        case Step("crop", (top, bottom)) if bottom <= 0:
            return [("Cropping2D", {"cropping": [[top, -bottom], [0, 0]]})]
        case Step("colour", "grey"):
            swap = ("Permute", {"dims": [1, 3, 2]})
            weighed = ("Rescaling", {"scale": (3 * COLOURS["grey"][0][0]).tolist(), "offset": 0.0})
            return [weighed, swap, ("AveragePooling2D", {"pool_size": [1, 3]}), swap]
    raise GhostlapError(
        "--lambda takes arithmetic on x, resize HEIGHTxWIDTH, grey, none, and a crop whose end counts from the "
        "bottom, as in crop 60:-25. State any other step in --preprocess."
    )
