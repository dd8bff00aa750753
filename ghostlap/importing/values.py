"""What the tracer's variables hold, besides plain values, pictures and answers."""

import ast
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from ghostlap.importing.operations import MAX_ITEMS, Answer, Encoded, Name
from ghostlap.importing.tensors import Tensor

MISSING: Any = object()
_DEEPEST_NESTING = 2


class Fields(dict[str, Any]):
    """Variables or attributes. If only one arm of a branch sets one, a script that goes on to use it took that arm."""


class Place(NamedTuple):
    file: str
    node: ast.AST

    def __str__(self) -> str:
        return f"{self.file}, line {getattr(self.node, 'lineno', 1)}"


@dataclass(eq=False)
class Unknown:
    """A value that cannot be worked out. That matters only if it reaches the model or the steering."""

    place: Place
    # Whether the frame went into it.
    is_traced: bool = False


@dataclass(eq=False)
class Scope:
    file: str
    # Where its imports start from. None for a layer's code.
    folder: Path | None
    variables: Fields = field(default_factory=Fields)
    outer: "Scope | None" = None
    # The names that it declares global or nonlocal, and where they are kept.
    shared: dict[str, Fields] = field(default_factory=dict)
    # The class whose method this is, and the method's first argument.
    method_of: tuple[Any, ...] = ()

    def outward(self) -> Iterator[Fields]:
        yield self.variables
        if self.outer:
            yield from self.outer.outward()


@dataclass(eq=False)
class Record:
    """Anything with attributes of its own. Those that it lacks are looked for in its parents."""

    fields: Fields = field(default_factory=Fields)
    # In the order of the search, with no need to look further up. Those from libraries are not records.
    parents: tuple[Any, ...] = ()

    def find(self, word: str) -> tuple[Any, "Record"]:
        """The attribute, and whose it is."""
        owners = (each for each in (self, *self.parents) if isinstance(each, Record) and word in each.fields)
        owner = next(owners, self)
        return owner.fields.get(word, MISSING), owner

    @property
    def extends_a_library(self) -> bool:
        return any(not isinstance(each, Record) and each != Name("object") for each in self.parents)


@dataclass(eq=False, kw_only=True)
class Module(Record):
    # That of a package.
    folder: Path | None


@dataclass(eq=False, kw_only=True)
class Class(Record):
    # The arguments of a dataclass or a named tuple.
    annotated: tuple[str, ...]


@dataclass(eq=False, kw_only=True)
class Function(Record):
    node: ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
    scope: Scope
    defaults: dict[str, Any]
    # "staticmethod", "classmethod" or "property", if it is one.
    kind: str = ""


@dataclass(eq=False, kw_only=True)
class Listed(Record):
    """A list or a deque. Its one field is "items", which is a tuple or unknown."""

    longest: int | None = None


class Parser(Record):
    """One of argparse's. Its fields are the options' defaults, which is what the bare command would use."""


class Parent(NamedTuple):
    """What `super()` gives."""

    search: Record
    receiver: Any


class Bound(NamedTuple):
    function: Function
    owner: Record
    receiver: Any


class Member(NamedTuple):
    """An attribute that the script does not define. It may be a library's method."""

    owner: Any
    word: str


class Transform(NamedTuple):
    """One of torchvision's, as a function and the arguments that follow the picture."""

    function: Name
    given: list[Any]
    options: dict[str, Any]
    place: Place


class Chain(NamedTuple):
    """torchvision's `Compose`."""

    functions: Listed | tuple[Any, ...]


def listed(items: Any, longest: int | None = None) -> Listed:
    return Listed(Fields(items=items), longest=longest)


def plain(value: Any, depth: int = _DEEPEST_NESTING) -> Any:
    """With tuples for lists."""
    value = value.fields["items"] if isinstance(value, Listed) else value
    return tuple(plain(each, depth - 1) for each in value) if type(value) is tuple and depth else value


def leaves(values: Iterable[Any], depth: int = _DEEPEST_NESTING) -> Iterator[Any]:
    """The values, and the first few of what is in them."""
    for value in values:
        value = plain(value, 0)
        yield value
        if depth and type(value) in (tuple, dict):
            yield from leaves([*(value.values() if isinstance(value, dict) else value)][: MAX_ITEMS // 10], depth - 1)


def is_traced(value: Any) -> bool:
    if isinstance(value, Member):
        return isinstance(value.owner, Tensor | Answer)
    return isinstance(value, Tensor | Answer | Encoded) or (isinstance(value, Unknown) and value.is_traced)


def is_known(value: Any) -> bool:
    return not isinstance(value, Unknown | Member | Name)
