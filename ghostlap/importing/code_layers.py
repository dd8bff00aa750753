"""Taking the code out of one layer of a model's JSON. What it does is read from the code, or stated by the user."""

import json
from typing import Any

import numpy as np

from ghostlap.errors import GhostlapError
from ghostlap.importing.arithmetic import Affine, NotPlain
from ghostlap.importing.steps import Step, read_steps
from ghostlap.importing.tracing import Name, Program, Tensor, calculate, call, index, program_of
from ghostlap.samples.preprocessing import HUE_SPACES, Preprocessing

MAX_CODE_LAYERS = 200
# The last three are what Keras 2 saved for operations that were written straight on a tensor.
CODE_LAYERS = ("Lambda", "TFOpLambda", "SlicingOpLambda", "TensorFlowOpLayer")
_GRAPH_OPERATORS = {"Add": "+", "AddV2": "+", "Sub": "-", "Mul": "*", "RealDiv": "/"}
_WORDS = "crop TOP:BOTTOM, columns LEFT:RIGHT, resize HEIGHTxWIDTH, a colour space, channel N, arithmetic on x, none"
_MOST_NAMES_SHOWN = 8
_ALL = slice(None)

# One layer, or one model, in that JSON.
Entry = dict[str, Any]


def replace_code(entry: Entry, stated: str | None, is_tensorflow_1: bool) -> None:
    name = entry["config"]["name"]
    try:
        program = _own_program(entry, is_tensorflow_1) if stated is None else _stated_program(stated, is_tensorflow_1)
    except NotPlain as error:
        names = ", ".join(str(each)[:40] for each in error.args[:_MOST_NAMES_SHOWN])
        raise GhostlapError(
            f"its layer {name[:60]!r} is Python code that ghostlap cannot follow{names and f' (it uses {names})'}, and "
            "ghostlap never runs code from a model file. Find that layer in the author's script, and state what it "
            f'does: --lambda "{name[:60]}=STEPS". The steps are: {_WORDS}.'
        ) from error
    if entry["class_name"].endswith("OpLambda"):
        entry["inbound_nodes"] = [[[*node[:3], {}]] for node in entry["inbound_nodes"]]
    for stale in ("build_config", "registered_name"):
        entry.pop(stale, None)
    match program:
        case [["scale", _, settings]]:
            entry.update(class_name="Rescaling", config=settings | {"name": name})
        case _:
            entry.update(class_name="StandIn", config={"program": json.dumps(program), "name": name})
    if "module" in entry:
        entry["module"] = "keras.layers"


def _own_program(entry: Entry, is_tensorflow_1: bool) -> Program:
    config = entry["config"]
    given = Tensor([], is_tensorflow_1)
    if entry["class_name"] == "Lambda":
        from ghostlap.importing.bytecode import read_function

        return read_function(config.get("function"), config.get("arguments") or {}, is_tensorflow_1)
    match entry.get("inbound_nodes"), config:
        case [[[str(), *_]]], {"node_def": {"op": str(kind)}, "constants": {"1": number}} if kind in _GRAPH_OPERATORS:
            return program_of(calculate(_GRAPH_OPERATORS[kind], given, _plain(number)))
        case [[str(source), _, _, dict(options)]], {"function": str(function)} if source != "_CONSTANT_VALUE":
            options = {name: _plain(value) for name, value in options.items()}
            if function == "__operators__.getitem":
                return program_of(index(given, options.get("slice_spec")))
            try:
                return program_of(call(Name(f"tf.{function}"), [given], options))
            except NotPlain as error:
                raise NotPlain(function) from error
    raise NotPlain


def _plain(value: Any) -> Any:
    match value:
        case list(items) | {"class_name": "__tuple__", "items": items}:
            return tuple(map(_plain, items))
        case {"start": start, "stop": stop, "step": step}:
            return slice(start, stop, step)
        case {"class_name": "__ellipsis__"}:
            return ...
    return value


def _stated_program(text: str, is_tensorflow_1: bool) -> Program:
    tensor = Tensor([], is_tensorflow_1)
    for step in read_steps(text):
        match step:
            case Step("scale", Affine(scale, offset)):
                tensor = calculate("+", calculate("*", tensor, scale), offset)
            case Step("resize", size):
                tensor = call(Name("tf.image.resize"), [tensor, size], {})
            case Step("crop", ends):
                tensor = index(tensor, (_ALL, slice(*ends)))
            case Step("columns", ends):
                tensor = index(tensor, (_ALL, _ALL, slice(*ends)))
            case Step("channel", number):
                tensor = index(tensor, (..., slice(number, number + 1)))
            case Step("colour", space) if space in HUE_SPACES:
                tensor = tensor.then("hue space", space=space)
            case Step("colour", space):
                matrix = Preprocessing(colour=space, gain=(1.0,), bias=(0.0,)).colour_matrix.astype(np.float64)
                tensor = calculate("+", tensor.then("mix", matrix=matrix[:, :3].tolist()), tuple(matrix[:, 3]))
            case _:
                raise GhostlapError(f"--lambda takes only these steps: {_WORDS}. State any other in --preprocess.")
    return program_of(tensor)
