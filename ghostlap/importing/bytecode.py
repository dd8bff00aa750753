"""Reading a `Lambda` layer's function as data. Nothing here makes a real code object, let alone calls one."""

import base64
import contextlib
import io
import json
from collections.abc import Iterator
from typing import Any

from xdis import get_opcode
from xdis.magics import magic2int, magics
from xdis.unmarshal import load_code
from xdis.version_info import PythonImplementation

from ghostlap.importing.arithmetic import NotPlain
from ghostlap.importing.tracing import Name, Program, Tensor, calculate, call, index, program_of

MAX_FUNCTION_BYTES = 20_000
# The file does not say which Python wrote it. These are the ones whose formats differ in what is read here.
_PYTHONS = ((2, 7), (3, 5), (3, 7), (3, 9), (3, 10), (3, 11), (3, 12), (3, 13), (3, 14))
_IDLE = {"RESUME", "CACHE", "NOP", "COPY_FREE_VARS", "UNARY_POSITIVE", "PUSH_NULL", "PRECALL"}
_NAMED_OPERATORS = {
    "ADD": "+",
    "SUBTRACT": "-",
    "MULTIPLY": "*",
    "TRUE_DIVIDE": "/",
    "DIVIDE": "/",
    "FLOOR_DIVIDE": "//",
}
# The argument of BINARY_OP, from Python 3.11. The second of each is the in-place form.
_NUMBERED_OPERATORS = {0: "+", 13: "+", 5: "*", 18: "*", 10: "-", 23: "-", 11: "/", 24: "/", 2: "//", 15: "//"}
_NUMBERED_SUBSCRIPT = 26
_LONGEST_SEQUENCE = 16


class _WholeReads(io.BytesIO):
    """A damaged length must end the reading, and not start a loop over nothing."""

    def read(self, size: int | None = -1) -> bytes:
        data = super().read(size)
        if len(data) != size:
            raise EOFError
        return data


def read_function(saved: Any, arguments: dict[str, Any], is_tensorflow_1: bool = False) -> Program:
    """What a function that Keras saved does to its input. Raises `NotPlain`, with the names that the function uses."""
    if isinstance(saved, dict) and isinstance(parts := saved.get("config") or saved.get("items"), dict | list):
        saved = parts if isinstance(parts, list) else [parts.get(name) for name in ("code", "defaults", "closure")]
    text, defaults, closure = saved if isinstance(saved, list) and len(saved) == 3 else (saved, None, None)
    if not isinstance(text, str) or len(text) > MAX_FUNCTION_BYTES:
        raise NotPlain
    readings = set()
    names = []
    for python in _PYTHONS:
        # Under the wrong version xdis raises almost anything, and may print.
        with (
            contextlib.suppress(Exception),
            contextlib.redirect_stderr(io.StringIO()),
            contextlib.redirect_stdout(io.StringIO()),
        ):
            code = _unmarshal(text, python)
            names = [name for name in map(_plain, code.co_names) if name.isidentifier()]
            reader = _Reader(code, python, _listed(defaults), _listed(closure), arguments)
            readings.add(json.dumps(program_of(reader.result(Tensor([], is_tensorflow_1)))))
    if len(readings) != 1:
        raise NotPlain(*names)
    return json.loads(readings.pop())


def _listed(values: Any) -> list[Any]:
    return list(_plain(values) or ())


def _plain(value: Any) -> Any:
    """Python 2's text is bytes, and Keras has had three ways to write a tuple."""
    if isinstance(value, dict):
        return _plain(value["items"] if "items" in value else value["config"]["value"])
    if isinstance(value, list | tuple):
        return tuple(map(_plain, value))
    return value.decode() if isinstance(value, bytes) else value


def _unmarshal(text: str, python: tuple[int, int]) -> Any:
    # Until Keras 2.0.8 the bytes were written as they are, and they always hold a zero.
    data = text.encode("raw_unicode_escape") if "\0" in text else base64.b64decode(text)
    stream = _WholeReads(data)
    code = load_code(stream, magic2int(magics["{}.{}".format(*python)]), code_objects={})
    if stream.tell() != len(data):
        raise NotPlain
    return code


def _instructions(code: bytes, python: tuple[int, int]) -> Iterator[tuple[str, int]]:
    opcodes = get_opcode(python, PythonImplementation.CPython)
    place = 0
    while place < len(code):
        size = 2 if python >= (3, 6) else 3 if code[place] >= opcodes.HAVE_ARGUMENT else 1
        name = opcodes.opname[code[place]]
        argument = int.from_bytes(code[place + 1 : place + size], "little")
        # From Python 3.13, two steps on local variables may share an instruction.
        first, paired, second = name.replace("_BORROW", "").partition("_FAST_")
        if paired and second.endswith("_FAST"):
            yield from ((first + "_FAST", argument >> 4), (second, argument & 15))
        else:
            yield first + paired + second, argument
        place += size


class _Reader:
    """Follows straight-line code. Its stack holds values, `Name`s, and a `Tensor` for what depends on the input."""

    def __init__(
        self, code: Any, python: tuple[int, int], defaults: list[Any], closure: list[Any], arguments: dict[str, Any]
    ) -> None:
        self._code = code
        self._python = python
        self._closure = closure
        self._locals = _plain(code.co_varnames)
        self._names = _plain(code.co_names)
        self._variables = dict(zip(reversed(self._locals[: code.co_argcount]), reversed(defaults), strict=False))
        self._variables |= {name: _plain(value) for name, value in arguments.items()}
        self._stack: list[Any] = []
        self._keywords: tuple[str, ...] = ()

    def result(self, given: Tensor) -> Any:
        if "image_ops" in _plain(self._code.co_filename) and _plain(self._code.co_name).startswith("rgb_to_"):
            # Lambda(tf.image.rgb_to_grayscale) stores TensorFlow's own code.
            return call(Name(f"tf.image.{_plain(self._code.co_name)}"), [given], {})
        self._variables[self._locals[0]] = given
        for name, argument in _instructions(bytes(self._code.co_code), self._python):
            if name == "RETURN_VALUE":
                [result] = self._stack
                return result
            if name == "STORE_FAST":
                self._variables[self._locals[argument]] = self._stack.pop()
            elif name == "POP_TOP":
                self._stack.pop()
            elif name == "KW_NAMES":
                self._keywords = _plain(self._code.co_consts[argument])
            elif name == "UNPACK_SEQUENCE":
                self._stack += tuple(self._stack.pop())[::-1]
            elif name not in _IDLE:
                self._stack.append(self._value_of(name, argument))
        raise NotPlain

    def _value_of(self, name: str, argument: int) -> Any:
        """What an instruction leaves on the stack."""
        python = self._python
        stack = self._stack
        match name.split("_", 1):
            case ["LOAD", "FAST"]:
                return self._variables[self._locals[argument]]
            case ["LOAD", "CONST"]:
                return _plain(self._code.co_consts[argument])
            case ["LOAD", "SMALL_INT"]:
                return argument
            case ["LOAD", "DEREF"]:
                return self._closure[argument - (len(self._locals) if python >= (3, 11) else 0)]
            case ["LOAD", "GLOBAL"]:
                word = self._names[argument >> (python >= (3, 11))]
                # Python 2 looks these up by name.
                return {"True": True, "False": False, "None": None, "Ellipsis": ...}.get(word, Name(word))
            case ["LOAD", "ATTR" | "METHOD"]:
                return stack.pop().attribute(self._names[argument >> (python >= (3, 12))])
            case ["IMPORT", "NAME"]:
                _, wanted = self._pop(2)
                return Name(self._names[argument] if wanted else self._names[argument].partition(".")[0])
            case ["IMPORT", "FROM"]:
                return stack[-1].attribute(self._names[argument])
            case ["BUILD", "TUPLE" | "LIST"]:
                return self._pop(argument)
            case ["LIST", "EXTEND"]:
                return _short(tuple(item for part in self._pop(2) for item in part))
            case ["BUILD", "SLICE"]:
                return slice(*self._pop(argument))
            case ["UNARY", "NEGATIVE"]:
                return calculate("*", -1, stack.pop())
            case ["BINARY" | "INPLACE", operation]:
                return self._combined(operation, argument, *self._pop(2))
            case ["CALL", *_] if name in ("CALL", "CALL_KW", "CALL_METHOD", "CALL_FUNCTION", "CALL_FUNCTION_KW"):
                return self._called(name.endswith("_KW"), argument)
        raise NotPlain

    def _combined(self, operation: str, argument: int, left: Any, right: Any) -> Any:
        if operation == "SUBSCR" or (operation, argument) == ("OP", _NUMBERED_SUBSCRIPT):
            return index(left, right)
        if operation == "DIVIDE" and isinstance(left, int) and isinstance(right, int):
            return calculate("//", left, right)  # Python 2 rounds down.
        return calculate(
            _NUMBERED_OPERATORS[argument] if operation == "OP" else _NAMED_OPERATORS[operation], left, right
        )

    def _called(self, has_keywords: bool, count: int) -> Any:
        if self._python < (3, 6):
            if has_keywords:
                raise NotPlain
            pairs = self._pop(2 * (count >> 8))
            count &= 255
            options = dict(zip(pairs[::2], pairs[1::2], strict=True))
        else:
            keywords = self._stack.pop() if has_keywords else self._keywords
            self._keywords = ()
            options = dict(zip(keywords, self._pop(len(keywords)), strict=True))
            count -= len(keywords)
        function, *given = self._pop(count + 1)
        return call(function, given, options)

    def _pop(self, count: int) -> tuple[Any, ...]:
        return _short(tuple(self._stack.pop() for _ in range(count))[::-1])


def _short(values: tuple[Any, ...]) -> tuple[Any, ...]:
    if len(values) > _LONGEST_SEQUENCE:
        raise NotPlain
    return values
