"""Reading a `Lambda` layer's function as data. Nothing here makes a real code object, let alone calls one."""

import base64
import contextlib
import io
from collections.abc import Iterator
from typing import Any

from xdis import get_opcode
from xdis.magics import magic2int, magics
from xdis.unmarshal import load_code
from xdis.version_info import PythonImplementation

from ghostlap.foreign.steps import Affine, NotPlain, combine, constant, of_the_input

MAX_FUNCTION_BYTES = 20_000
# The file does not say which Python wrote it. These are the ones whose formats differ in what is read here.
_PYTHONS = ((2, 7), (3, 5), (3, 7), (3, 9), (3, 10), (3, 11), (3, 12), (3, 13), (3, 14))
_IDLE = {"RESUME", "CACHE", "NOP", "COPY_FREE_VARS", "UNARY_POSITIVE"}
_NAMED_OPERATORS = {"ADD": "+", "SUBTRACT": "-", "MULTIPLY": "*", "TRUE_DIVIDE": "/", "DIVIDE": "/"}
# The argument of BINARY_OP, from Python 3.11. The second of each is the in-place form.
_NUMBERED_OPERATORS = {0: "+", 13: "+", 5: "*", 18: "*", 10: "-", 23: "-", 11: "/", 24: "/"}


class _WholeReads(io.BytesIO):
    """A damaged length must end the reading, and not start a loop over nothing."""

    def read(self, size: int | None = -1) -> bytes:
        data = super().read(size)
        if len(data) != size:
            raise EOFError
        return data


def read_function(saved: Any, arguments: dict[str, Any]) -> Affine:
    """What a function that Keras saved does to its input. Raises `NotPlain` unless that is plain arithmetic."""
    if isinstance(saved, dict) and isinstance(parts := saved.get("config") or saved.get("items"), dict | list):
        saved = parts if isinstance(parts, list) else [parts.get(name) for name in ("code", "defaults", "closure")]
    text, defaults, closure = saved if isinstance(saved, list) and len(saved) == 3 else (saved, None, None)
    if not isinstance(text, str) or len(text) > MAX_FUNCTION_BYTES:
        raise NotPlain
    readings = set()
    for python in _PYTHONS:
        # Under the wrong version xdis raises almost anything, and may print.
        with (
            contextlib.suppress(Exception),
            contextlib.redirect_stderr(io.StringIO()),
            contextlib.redirect_stdout(io.StringIO()),
        ):
            readings.add(_follow(_unmarshal(text, python), python, _listed(defaults), _listed(closure), arguments))
    if len(readings) != 1:
        raise NotPlain
    return readings.pop()


def _listed(values: Any) -> list[Any]:
    """Keras has had three ways to write a tuple."""
    if isinstance(values, dict):
        values = values["items"] if "items" in values else values["config"]["value"]
    return list(values or ())


def _unmarshal(text: str, python: tuple[int, int]) -> Any:
    # Until Keras 2.0.8 the bytes were written as they are, and they always hold a zero.
    data = text.encode("raw_unicode_escape") if "\0" in text else base64.b64decode(text)
    stream = _WholeReads(data)
    code = load_code(stream, magic2int(magics["{}.{}".format(*python)]), code_objects={})
    if stream.tell() != len(data):
        raise NotPlain
    return code


def _instructions(code: bytes, python: tuple[int, int]) -> Iterator[tuple[str, int]]:
    opcodes, place = get_opcode(python, PythonImplementation.CPython), 0
    while place < len(code):
        size = 2 if python >= (3, 6) else 3 if code[place] >= opcodes.HAVE_ARGUMENT else 1
        name, argument = opcodes.opname[code[place]], int.from_bytes(code[place + 1 : place + size], "little")
        # From Python 3.13, two steps on local variables may share an instruction.
        first, paired, second = name.replace("_BORROW", "").partition("_FAST_")
        if paired and second.endswith("_FAST"):
            yield from ((first + "_FAST", argument >> 4), (second, argument & 15))
        else:
            yield first + paired + second, argument
        place += size


def _follow(
    code: Any, python: tuple[int, int], defaults: list[Any], closure: list[Any], arguments: dict[str, Any]
) -> Affine:
    """The stack holds numbers as they are, and whatever depends on the input as an `Affine`."""
    names = [str(name) for name in code.co_varnames]
    variables = dict(zip(reversed(names[: code.co_argcount]), reversed(defaults), strict=False)) | arguments
    variables[names[0]] = Affine()
    stack: list[Any] = []
    for name, argument in _instructions(bytes(code.co_code), python):
        kind, _, operation = name.partition("_")
        if name == "LOAD_FAST":
            stack.append(variables[names[argument]])
        elif name == "STORE_FAST":
            variables[names[argument]] = stack.pop()
        elif name in ("LOAD_CONST", "LOAD_SMALL_INT"):
            stack.append(code.co_consts[argument] if name == "LOAD_CONST" else argument)
        elif name == "LOAD_DEREF":
            stack.append(closure[argument - (len(names) if python >= (3, 11) else 0)])
        elif name == "UNARY_NEGATIVE":
            stack.append(combine("*", constant(-1), _as_affine(stack.pop())))
        elif kind in ("BINARY", "INPLACE"):
            symbol = _NUMBERED_OPERATORS[argument] if operation == "OP" else _NAMED_OPERATORS[operation]
            right, left = stack.pop(), stack.pop()
            if operation == "DIVIDE" and not any(
                isinstance(side, float) or _as_affine(side).scale for side in (left, right)
            ):
                raise NotPlain  # Python 2 may have rounded this down.
            stack.append(combine(symbol, _as_affine(left), _as_affine(right)))
        elif name == "RETURN_VALUE" and len(stack) == 1:
            return of_the_input(_as_affine(stack[0]))
        elif name not in _IDLE:
            break
    raise NotPlain


def _as_affine(value: Any) -> Affine:
    return value if isinstance(value, Affine) else constant(value)
