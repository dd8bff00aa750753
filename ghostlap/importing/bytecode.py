"""Turning a `Lambda` layer's bytecode into a syntax tree. No real code object is made, let alone called."""

import ast
import base64
import contextlib
import io
from collections.abc import Iterator
from pathlib import PureWindowsPath
from typing import Any, NamedTuple

from xdis import get_opcode
from xdis.magics import magic2int, magics
from xdis.unmarshal import load_code
from xdis.version_info import PythonImplementation

from ghostlap.importing.arithmetic import NotPlain
from ghostlap.importing.operations import PYTHON_2_DIVISION

MAX_FUNCTION_BYTES = 20_000
# The file does not say which Python wrote it. These are the ones whose formats differ in what is read here.
_PYTHONS = ((2, 7), (3, 5), (3, 7), (3, 9), (3, 10), (3, 11), (3, 12), (3, 13), (3, 14))
_IDLE = {"RESUME", "CACHE", "NOP", "COPY_FREE_VARS", "UNARY_POSITIVE", "PUSH_NULL", "PRECALL"}
_NAMED_OPERATORS: dict[str, type[ast.operator]] = {
    "ADD": ast.Add, "SUBTRACT": ast.Sub, "MULTIPLY": ast.Mult, "TRUE_DIVIDE": ast.Div, "FLOOR_DIVIDE": ast.FloorDiv,
}  # fmt: skip
# The argument of BINARY_OP, from Python 3.11. Adding 13 gives the in-place form.
_NUMBERED_OPERATORS: dict[int, type[ast.operator]] = {
    0: ast.Add,
    2: ast.FloorDiv,
    5: ast.Mult,
    10: ast.Sub,
    11: ast.Div,
}
_NUMBERED_SUBSCRIPT = 26


class _WholeReads(io.BytesIO):
    """A damaged length must end the reading, and not start a loop over nothing."""

    def read(self, size: int | None = -1) -> bytes:
        data = super().read(size)
        if len(data) != size:
            raise EOFError
        return data


class Decompiled(NamedTuple):
    # One for each way in which the bytes can be read. None can be, if the function branches or loops.
    functions: list[ast.FunctionDef]
    # The function's own name, the file that it was written in, and the names from outside that it uses.
    name: str = ""
    file_name: str = ""
    names: tuple[str, ...] = ()


def decompile(saved: Any) -> Decompiled:
    """Of a function as Keras saved it."""
    if isinstance(saved, dict) and isinstance(parts := saved.get("config") or saved.get("items"), dict | list | str):
        saved = [parts.get(name) for name in ("code", "defaults", "closure")] if isinstance(parts, dict) else parts
    text, defaults, closure = saved if isinstance(saved, list) and len(saved) == 3 else (saved, None, None)
    if not isinstance(text, str) or len(text) > MAX_FUNCTION_BYTES:
        raise NotPlain
    if text.isidentifier():
        # Keras saves a function that has a name by that name alone.
        return Decompiled([], text, names=(text,))
    functions = {}
    found = Decompiled([])
    for python in _PYTHONS:
        # Under the wrong version xdis raises almost anything, and may print.
        with (
            contextlib.suppress(Exception),
            contextlib.redirect_stderr(io.StringIO()),
            contextlib.redirect_stdout(io.StringIO()),
        ):
            code = _unmarshal(text, python)
            names = tuple(name for name in map(_plain, code.co_names) if name.isidentifier())
            found = Decompiled([], str(_plain(code.co_name)), PureWindowsPath(_plain(code.co_filename)).name, names)
            function = _Reader(code, python, _listed(closure)).function(_listed(defaults))
            functions[ast.dump(function)] = function
    return found._replace(functions=list(functions.values()))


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
    """Follows straight-line code. Its stack holds expressions."""

    def __init__(self, code: Any, python: tuple[int, int], closure: list[Any]) -> None:
        self._code = code
        self._python = python
        self._closure = closure
        self._locals = _plain(code.co_varnames)
        self._names = _plain(code.co_names)
        self._variables = {name: ast.Name(name) for name in self._locals[: code.co_argcount]}
        self._stack: list[Any] = []
        self._keywords: tuple[str, ...] = ()
        self._body: list[ast.stmt] = []

    def function(self, defaults: list[Any]) -> ast.FunctionDef:
        [function] = ast.parse("def layer(): pass").body
        assert isinstance(function, ast.FunctionDef)
        function.args.args = [ast.arg(name) for name in self._variables]
        function.args.defaults = [ast.Constant(value) for value in defaults]
        function.body = self._body
        for name, argument in _instructions(bytes(self._code.co_code), self._python):
            if name == "RETURN_VALUE":
                [result] = self._stack
                self._body.append(ast.Return(result))
                return function
            if name == "STORE_FAST":
                self._variables[self._locals[argument]] = self._kept(self._stack.pop())
            elif name == "POP_TOP":
                self._kept(self._stack.pop())
            elif name == "KW_NAMES":
                self._keywords = _plain(self._code.co_consts[argument])
            elif name == "UNPACK_SEQUENCE":
                whole = self._kept(self._stack.pop())
                self._stack += (ast.Subscript(whole, ast.Constant(place)) for place in reversed(range(argument)))
            elif name not in _IDLE:
                self._stack.append(self._expression(name, argument))
        raise NotPlain

    def _kept(self, value: ast.expr) -> ast.Name:
        """Each value gets a variable of its own, because the stack may still hold the one that it replaces."""
        variable = ast.Name(f"#{len(self._body)}")
        self._body.append(ast.Assign([variable], value))
        return variable

    def _kept_on_top(self) -> ast.Name:
        self._stack[-1] = variable = self._kept(self._stack[-1])
        return variable

    def _imported(self, dotted: str) -> ast.Name:
        variable = ast.Name(f"#{len(self._body)}")
        self._body.append(ast.Import([ast.alias(dotted, variable.id)]))
        return variable

    def _expression(self, name: str, argument: int) -> ast.expr:
        """What an instruction leaves on the stack."""
        python = self._python
        stack = self._stack
        match name.split("_", 1):
            case ["LOAD", "FAST"]:
                return self._variables[self._locals[argument]]
            case ["LOAD", "CONST"]:
                return ast.Constant(_plain(self._code.co_consts[argument]))
            case ["LOAD", "SMALL_INT"]:
                return ast.Constant(argument)
            case ["LOAD", "DEREF"]:
                return ast.Constant(self._closure[argument - (len(self._locals) if python >= (3, 11) else 0)])
            case ["LOAD", "GLOBAL"]:
                word = self._names[argument >> (python >= (3, 11))]
                # Python 2 looks these up by name.
                constants: dict[str, Any] = {"True": True, "False": False, "None": None, "Ellipsis": ...}
                return ast.Constant(constants[word]) if word in constants else ast.Name(word)
            case ["LOAD", "ATTR" | "METHOD"]:
                return ast.Attribute(stack.pop(), self._names[argument >> (python >= (3, 12))])
            case ["IMPORT", "NAME"]:
                _, wanted = self._pop(2)
                dotted = self._names[argument]
                return self._imported(dotted if wanted.value else dotted.partition(".")[0])
            case ["IMPORT", "FROM"]:
                return ast.Attribute(self._kept_on_top(), self._names[argument])
            case ["BUILD", "TUPLE" | "LIST"]:
                return ast.Tuple(self._pop(argument))
            case ["LIST", "EXTEND"]:
                return ast.Tuple([ast.Starred(part) for part in self._pop(2)])
            case ["BUILD", "SLICE"]:
                return ast.Slice(*self._pop(argument))
            case ["UNARY", "NEGATIVE"]:
                return ast.UnaryOp(ast.USub(), stack.pop())
            case ["BINARY" | "INPLACE", operation]:
                return self._combined(operation, argument, *self._pop(2))
            case ["CALL", *_] if name in ("CALL", "CALL_KW", "CALL_METHOD", "CALL_FUNCTION", "CALL_FUNCTION_KW"):
                return self._called(name.endswith("_KW"), argument)
        raise NotPlain

    def _combined(self, operation: str, argument: int, left: ast.expr, right: ast.expr) -> ast.expr:
        if operation == "SUBSCR" or (operation, argument) == ("OP", _NUMBERED_SUBSCRIPT):
            return ast.Subscript(left, right)
        if operation == "DIVIDE":
            return ast.Call(ast.Name(PYTHON_2_DIVISION), [left, right], [])
        return ast.BinOp(
            left, (_NUMBERED_OPERATORS[argument % 13] if operation == "OP" else _NAMED_OPERATORS[operation])(), right
        )

    def _called(self, has_keywords: bool, count: int) -> ast.Call:
        if self._python < (3, 6):
            if has_keywords:
                raise NotPlain
            pairs = self._pop(2 * (count >> 8))
            count &= 255
            keywords = tuple(each.value for each in pairs[::2])
            values = pairs[1::2]
        else:
            keywords = self._stack.pop().value if has_keywords else self._keywords
            self._keywords = ()
            values = self._pop(len(keywords))
            count -= len(keywords)
        function, *given = self._pop(count + 1)
        return ast.Call(function, given, list(map(ast.keyword, keywords, values)))

    def _pop(self, count: int) -> list[Any]:
        return [self._stack.pop() for _ in range(count)][::-1]
