"""Taking the code out of one layer of a model's JSON. What it does is read from the code, or stated by the user."""

import ast
import json
from collections.abc import Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from ghostlap.errors import GhostlapError
from ghostlap.importing.arithmetic import NotPlain
from ghostlap.importing.operations import FAILURES, Name, calculate, call, index
from ghostlap.importing.sources import Sources, Unreadable
from ghostlap.importing.steps import after_step, read_steps
from ghostlap.importing.tensors import Layer, Program
from ghostlap.importing.tracing import Tracer
from ghostlap.importing.values import Fields, Function, Place, Scope

if TYPE_CHECKING:
    from ghostlap.importing.bytecode import Decompiled

MAX_CODE_LAYERS = 200
# The last three are what Keras 2 saved for operations that were written straight on a tensor.
CODE_LAYERS = ("Lambda", "TFOpLambda", "SlicingOpLambda", "TensorFlowOpLayer")
_GRAPH_OPERATORS = {"Add": "+", "AddV2": "+", "Sub": "-", "Mul": "*", "RealDiv": "/"}
_WORDS = "crop TOP:BOTTOM, columns LEFT:RIGHT, resize HEIGHTxWIDTH, a colour space, channel N, arithmetic on x, none"
_MOST_NAMES_SHOWN = 8

# One layer, or one model, in that JSON.
Entry = dict[str, Any]


def replace_code(entry: Entry, stated: str | None, is_tensorflow_1: bool, sources: Sources | None = None) -> None:
    name = entry["config"]["name"]
    try:
        program = (
            _own_program(entry, is_tensorflow_1, sources)
            if stated is None
            else _stated_program(stated, is_tensorflow_1)
        )
    except FAILURES as error:
        used = error.args if isinstance(error, NotPlain) else ()
        names = ", ".join(str(each)[:40] for each in used[:_MOST_NAMES_SHOWN])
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


def _own_program(entry: Entry, is_tensorflow_1: bool, sources: Sources | None) -> Program:
    config = entry["config"]
    if entry["class_name"] == "Lambda":
        return read_function(config.get("function"), config.get("arguments") or {}, is_tensorflow_1, sources)
    match entry.get("inbound_nodes"), config:
        case [[[str(), *_]]], {"node_def": {"op": str(kind)}, "constants": {"1": number}} if kind in _GRAPH_OPERATORS:
            return calculate(_GRAPH_OPERATORS[kind], Layer([]), _plain(number)).finished()
        case [[str(source), _, _, dict(options)]], {"function": str(function)} if source != "_CONSTANT_VALUE":
            options = {name: _plain(value) for name, value in options.items()}
            if function == "__operators__.getitem":
                return index(Layer([]), options.get("slice_spec")).finished()
            try:
                return call(Name(f"tf.{function}"), [Layer([])], options, is_tensorflow_1).finished()
            except FAILURES as error:
                raise NotPlain(function) from error
    raise NotPlain


def read_function(
    saved: Any, arguments: dict[str, Any], is_tensorflow_1: bool = False, sources: Sources | None = None
) -> Program:
    """What a function that Keras saved does to its input. Raises `NotPlain`, with the names that the function uses.

    The file holds no global variables. If the function needs any, they are looked for in the author's files.
    """
    # xdis is slow to import.
    from ghostlap.importing.bytecode import decompile

    code = decompile(saved)
    if "image_ops" in code.file_name and code.name.startswith("rgb_to_"):
        # Lambda(tf.image.rgb_to_grayscale) stores TensorFlow's own code.
        return call(Name(f"tf.image.{code.name}"), [Layer([])], {}, is_tensorflow_1).finished()
    options = {name: _plain(value) for name, value in arguments.items()}
    with suppress(Unreadable, RecursionError):
        programs = set(_programs(code, options, Tracer(None, is_tensorflow_1), Scope("", None)))
        if sources and not programs:
            files = [file for group in sources.nearest_first() for file in group]
            homes = [file for file in files if file.name == code.file_name][:1] or [
                file for file in files if any(name.encode() in sources.text(file) for name in code.names)
            ]
            for home in homes:
                tracer = Tracer(sources, is_tensorflow_1)
                scope = Scope("", home.parent, Fields(tracer.module(home, "__main__").fields))
                programs.update(_programs(code, options, tracer, scope))
        if len(programs) == 1:
            return json.loads(programs.pop())
    raise NotPlain(*code.names)


def _programs(code: "Decompiled", options: dict[str, Any], tracer: Tracer, scope: Scope) -> Iterator[str]:
    """As JSON. Where the bytecode cannot be read, the function of that name in the author's file is."""
    functions: list[Any] = [tracer.define(node, scope) for node in code.functions] or [scope.variables.get(code.name)]
    for function in functions:
        if isinstance(function, Function):
            result = tracer.call(function, [Layer([])], options, Place("", ast.Pass()))
            if isinstance(result, Layer):
                with suppress(NotPlain):
                    yield json.dumps(result.finished())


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
    layer = Layer([])
    for step in read_steps(text):
        try:
            layer = after_step(layer, step, "tf1-linear" if is_tensorflow_1 else "linear")
        except FAILURES as error:
            raise GhostlapError(
                f"--lambda takes only these steps: {_WORDS}. State any other in --preprocess."
            ) from error
    return layer.finished()
