"""Following Python code through its syntax tree, without running any of it. It serves scripts and layers of code.

Plain values are worked out, and the frame is followed through `operations`. Everything else is `Unknown`. At a branch
on something unknown, both arms are followed, and what they leave different becomes unknown too.
"""

import ast
import operator
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ghostlap.importing import operations
from ghostlap.importing.arithmetic import NotPlain
from ghostlap.importing.operations import FAILURES, MAX_ITEMS, TRANSFORMS, Answer, Encoded, Name, computed
from ghostlap.importing.sources import Effort, Sources, Unreadable
from ghostlap.importing.tensors import Picture
from ghostlap.importing.values import (
    MISSING,
    Bound,
    Chain,
    Class,
    Fields,
    Function,
    Listed,
    Member,
    Module,
    Parent,
    Parser,
    Place,
    Record,
    Scope,
    Transform,
    Unknown,
    is_known,
    is_traced,
    leaves,
    listed,
    plain,
)

MAX_CALL_DEPTH = 20
_MOST_PARTS = 1000
SYMBOLS: dict[type, str] = {
    ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/", ast.FloorDiv: "//", ast.Mod: "%", ast.Pow: "**",
}  # fmt: skip
_COMPARISONS: dict[type, Callable[..., Any]] = {
    ast.Lt: operator.lt, ast.LtE: operator.le, ast.Gt: operator.gt, ast.GtE: operator.ge, ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
}  # fmt: skip
_PREDICTING = ("predict", "predict_on_batch", "forward", "run", "__call__")
# PyTorch's methods that give the network itself back.
_FLUENT = ("to", "cpu", "cuda", "eval", "train", "float")
_HANDLER_NAMES = ("telemetry", "on_telemetry")
# In a dict that has been given keys that are not known.
_MORE_KEYS = object()
_Journal = dict[tuple[int, Any], tuple[dict[Any, Any], Any]]


class _Jump(NamedTuple):
    """How a block ended early. It is "unsure" if that depends on something unknown."""

    kind: str
    value: Any = None


class _Arm(NamedTuple):
    result: Any
    # Each mapping that it changed, and the new value, by the mapping's id and the key.
    changes: _Journal
    # Whether it asked the model, and whether it sent an answer.
    progress: tuple[bool, bool]


class Tracer:
    def __init__(self, sources: Sources | None, is_old: bool) -> None:
        """`is_old` is for `operations.call`."""
        self._sources = sources
        self._is_old = is_old
        self._modules: dict[Path, Module] = {}
        self._journal: _Journal = {}
        self._count = (sources.effort if sources else Effort()).add
        self._depth = 0
        self._predictions = 0
        self._sendings = 0
        self.frame = 0
        # Whether a number goes up or down by one as frames come, so that later frames may be treated otherwise.
        self.counts_frames = False
        # The "handler" of the simulator's frames, the last "answer" of a model, and the steering that was "sent".
        self.found = Fields()

    def module(self, path: Path, name: str = "") -> Module:
        """Of a file or a package's folder. Its top level is followed once."""
        assert self._sources
        if path not in self._modules:
            file = path / "__init__.py" if path.is_dir() else path
            module = Module(Fields(__name__=name or path.stem), folder=path if path.is_dir() else None)
            self._modules[path] = module
            # It stays imported, whichever arm of a branch asked for it.
            journal, self._journal = self._journal, {}
            if file.is_file():
                self._block(self._sources.tree(file).body, Scope(self._sources.name(file), file.parent, module.fields))
            self._journal = journal
        return self._modules[path]

    # Changes, and branches

    def _store(self, mapping: dict[Any, Any], key: Any, value: Any) -> None:
        before = mapping.get(key, MISSING)
        self._journal.setdefault((id(mapping), key), (mapping, before))
        if self.frame and type(before) is type(value) is int and abs(value - before) == 1:
            self.counts_frames = True
        mapping[key] = value

    def _arm(self, follow: Callable[[], Any]) -> _Arm:
        """Follow it, and take back all that it changed."""
        outer, self._journal = self._journal, {}
        predictions, sendings = self._predictions, self._sendings
        result = follow()
        journal, self._journal = self._journal, outer
        changes = {place: (mapping, mapping.pop(place[1])) for place, (mapping, _) in journal.items()}
        for (_, key), (mapping, before) in journal.items():
            if before is not MISSING:
                mapping[key] = before
        return _Arm(result, changes, (self._predictions > predictions, self._sendings > sendings))

    def _either(self, test: Any, at: Place, if_true: Callable[[], Any], if_false: Callable[[], Any]) -> Any:
        truth = _truth(test)
        if truth is not None:
            return if_true() if truth else if_false()
        arms = [self._arm(if_true), self._arm(if_false)]
        if not isinstance(test, Answer) and arms[0].progress != arms[1].progress:
            # Frames on which the model does not steer are of no interest.
            arms = [max(arms, key=lambda arm: arm.progress)] * 2
        for place, (mapping, _) in (arms[0].changes | arms[1].changes).items():
            before = mapping, mapping.get(place[1], MISSING)
            values = [arm.changes.get(place, before)[1] for arm in arms]
            if isinstance(mapping, Fields):
                values = [value for value in values if value is not MISSING]
            self._store(mapping, place[1], self._merged(test, values[0], values[-1], at))
        return self._merged(test, arms[0].result, arms[1].result, at)

    def _merged(self, test: Any, first: Any, second: Any, at: Place) -> Any:
        if first is second:
            return first
        if isinstance(first, _Jump) or isinstance(second, _Jump):
            ends = [each or _Jump("continue") for each in (first, second)]
            kind = ends[0].kind if ends[0].kind == ends[1].kind else "unsure"
            return _Jump(kind, self._merged(test, ends[0].value, ends[1].value, at))
        if type(first) is type(second):
            if type(first) is tuple and len(first) == len(second):
                self._count(len(first))
                return tuple(self._merged(test, *pair, at) for pair in zip(first, second, strict=True))
            if isinstance(first, int | float | str | Name | Picture) and first == second:
                return first
        if isinstance(test, Answer):
            return self._attempt(at, computed, np.where, test, first, second)
        if isinstance(first, Answer) and isinstance(second, Answer):
            is_same = (first.picture, first.output or 0) == (second.picture, second.output or 0)
            if is_same and np.array_equal(first.values, second.values):
                return first
        return self._unknown(at, first, second)

    def _unknown(self, at: Place, *causes: Any) -> Unknown:
        """The first place where the frame was lost is the one to name."""
        traced = [each for each in leaves(causes) if is_traced(each)]
        return next((each for each in traced if isinstance(each, Unknown)), Unknown(at, bool(traced)))

    def _attempt(self, at: Place, operation: Callable[..., Any], *given: Any) -> Any:
        try:
            result = operation(*given)
        except FAILURES:
            return self._unknown(at, *(each for value in given for each in (value if type(value) is list else [value])))
        if isinstance(result, Picture) and None in result.places.values():
            return replace(result, places={kind: place or str(at) for kind, place in result.places.items()})
        if isinstance(result, Answer) and None in result.places:
            is_changed = not any(
                isinstance(each, Answer) and np.array_equal(each.values, result.values)
                for each in leaves(each for value in given for each in (value if type(value) is list else [value]))
            )
            return replace(result, places=(*result.places[:-1], *[str(at)] * is_changed))
        return result

    # Statements

    def _block(self, statements: Sequence[ast.stmt], scope: Scope) -> _Jump | None:
        """A script is taken to pass its own checks, so nothing in it raises."""
        pending = [*reversed(statements)]
        self._count(len(pending))
        while pending:
            match node := pending.pop():
                case ast.If(test=condition, body=body, orelse=orelse):
                    test = self._value(condition, scope)
                    truth = _truth(test)
                    if truth is None and _gives_up(body) != _gives_up(orelse):
                        truth = _gives_up(orelse)
                    if truth is not None:
                        pending += reversed(body if truth else orelse)
                    elif any(isinstance(each, ast.Return | ast.Break | ast.Continue) for each in self._within(node)):
                        return self._branch(test, condition, body + pending[::-1], orelse + pending[::-1], scope)
                    else:
                        self._branch(test, condition, body, orelse, scope)
                case ast.Try(body=body, orelse=orelse, finalbody=last):
                    pending += reversed(body + orelse + last)
                case ast.With(items=items, body=body) | ast.AsyncWith(items=items, body=body):
                    for item in items:
                        value = self._value(item.context_expr, scope)
                        if item.optional_vars:
                            self._assign(item.optional_vars, value, scope)
                    pending += reversed(body)
                case ast.For() | ast.AsyncFor() | ast.While():
                    if jump := self._loop(node, scope):
                        return jump
                    pending += reversed(node.orelse)
                case ast.Return(value=value):
                    return _Jump("return", value and self._value(value, scope))
                case ast.Raise():
                    return _Jump("return", Unknown(Place(scope.file, node)))
                case ast.Break() | ast.Continue():
                    return _Jump(type(node).__name__.lower())
                case _:
                    try:
                        self._statement(node, scope)
                    except FAILURES as error:
                        raise Unreadable(f"{Place(scope.file, node)} is not understood") from error
        return None

    def _within(self, node: ast.AST) -> list[ast.AST]:
        nodes = list(ast.walk(node))
        self._count(len(nodes) // 10)
        return nodes

    def _branch(self, test: Any, node: ast.AST, body: list[ast.stmt], orelse: list[ast.stmt], scope: Scope) -> Any:
        at = Place(scope.file, node)
        return self._either(test, at, lambda: self._block(body, scope), lambda: self._block(orelse, scope))

    def _loop(self, node: ast.For | ast.AsyncFor | ast.While, scope: Scope) -> _Jump | None:
        """A loop of unknown length is followed twice, so that whatever one round hands to the next becomes unknown."""
        at = Place(scope.file, node.test if isinstance(node, ast.While) else node.iter)
        items = plain(self._value(at.node, scope), 0)
        goes_on: Any = True
        if isinstance(node, ast.While) or type(items) not in (tuple, dict):
            goes_on = self._unknown(at, items)
            items = goes_on, goes_on
        for item in list(items):
            if not isinstance(node, ast.While):
                self._assign(node.target, item, scope)
            jump = self._branch(goes_on, at.node, node.body, [], scope)
            if jump and jump.kind == "break":
                break
            if jump and (jump.kind == "return" or jump.value is not None):
                return _Jump("return", jump.value)
            if jump and jump.kind == "unsure":
                goes_on = Unknown(at)
        return None

    def _statement(self, node: ast.stmt, scope: Scope) -> None:
        at = Place(scope.file, node)
        match node:
            case ast.Expr(value=expression):
                self._value(expression, scope)
            case ast.Assign(targets=targets, value=expression):
                value = self._value(expression, scope)
                for target in targets:
                    self._assign(target, value, scope)
            case ast.AnnAssign(target=target, value=ast.expr() as expression):
                self._assign(target, self._value(expression, scope), scope)
            case ast.AugAssign(target=target, op=symbol, value=expression):
                before = self._value(target, scope)
                value = self._calculated(at, symbol, before, self._value(expression, scope))
                self._spoil(before, at)
                self._assign(target, value, scope)
            case ast.FunctionDef(name=name) | ast.AsyncFunctionDef(name=name):
                self._set(name, self._decorated(node, scope), scope)
            case ast.ClassDef(name=name):
                self._set(name, self._class(node, scope), scope)
            case ast.Global(names=names):
                *_, top = scope.outward()
                scope.shared |= dict.fromkeys(names, top)
            case ast.Nonlocal(names=names):
                scope.shared |= {name: each for name in names for each in [*scope.outward()][:0:-1] if name in each}
            case ast.Import(names=aliases):
                for alias in aliases:
                    dotted = alias.name if alias.asname else alias.name.partition(".")[0]
                    self._set(alias.asname or dotted, self._imported(dotted, 0, at, scope), scope)
            case ast.ImportFrom(module=dotted, names=aliases, level=level):
                module = self._imported(dotted or "", level, at, scope)
                for alias in aliases:
                    if alias.name != "*":
                        self._set(alias.asname or alias.name, self._attribute(module, alias.name, at), scope)
                    elif isinstance(module, Module):
                        public = [name for name in module.fields if not name.startswith("_")]
                        chosen = plain(module.fields.get("__all__"))
                        for name in chosen if type(chosen) is tuple else public:
                            self._set(name, self._attribute(module, name, at), scope)
            case ast.Match() | ast.TryStar():
                for each in self._within(node):
                    if isinstance(each, ast.Name | ast.Attribute | ast.Subscript) and isinstance(each.ctx, ast.Store):
                        self._assign(each, Unknown(at), scope)

    def _set(self, name: str, value: Any, scope: Scope) -> None:
        self._store(scope.shared.get(name, scope.variables), name, value)

    def _assign(self, target: ast.expr, value: Any, scope: Scope) -> None:
        at = Place(scope.file, target)
        match target:
            case ast.Name(id=name):
                self._set(name, value, scope)
            case ast.Starred(value=part):
                self._assign(part, value, scope)
            case ast.Tuple(elts=parts) | ast.List(elts=parts):
                items = plain(value, 0)
                fits = isinstance(items, Answer) or (type(items) is tuple and len(items) == len(parts))
                if not fits or any(isinstance(part, ast.Starred) for part in parts):
                    items = self._unknown(at, value)
                for number, part in enumerate(parts):
                    self._assign(part, self._attempt(at, operations.index, items, number), scope)
            case ast.Attribute(value=expression, attr=word):
                self._set_attribute(self._value(expression, scope), word, value, at)
            case ast.Subscript(value=expression, slice=subscript):
                owner, key = self._value(expression, scope), self._value(subscript, scope)
                if type(owner) is dict and isinstance(key, str | int):
                    self._store(owner, key, value)
                    return
                self._spoil(owner, at)
                if isinstance(owner, Answer | np.ndarray):
                    self._assign(expression, self._unknown(at, owner), scope)

    def _set_attribute(self, owner: Any, word: Any, value: Any, at: Place) -> None:
        if not (isinstance(owner, Record) and isinstance(word, str)):
            self._spoil(owner.fields if isinstance(owner, Record) else None, at)
            return
        # A branch must see what the class had given it before.
        if (inherited := owner.find(word)[0]) is not MISSING:
            owner.fields.setdefault(word, inherited)
        self._store(owner.fields, word, value)

    def _spoil(self, value: Any, at: Place) -> None:
        """It has been changed in place, in a way that is not followed."""
        if isinstance(value, Picture):
            self._store(value.memory, "changed", Unknown(at, is_traced=True))
        elif isinstance(value, Listed):
            self._store(value.fields, "items", self._unknown(at, value))
        elif isinstance(value, dict):
            for key in [*value, _MORE_KEYS]:
                self._store(value, key, Unknown(at))

    def _imported(self, dotted: str, level: int, at: Place, scope: Scope) -> Any:
        first, *rest = dotted.split(".")
        path = self._sources and scope.folder and self._sources.module_path(first, scope.folder, level)
        if not path:
            return Name(dotted)
        module = self.module(path)
        for word in rest:
            module = self._attribute(module, word, at, prefer_file=True)
        return module

    def define(self, node: ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda, scope: Scope) -> Function:
        arguments = node.args
        pairs = [
            *zip(reversed(arguments.posonlyargs + arguments.args), reversed(arguments.defaults), strict=False),
            *zip(arguments.kwonlyargs, arguments.kw_defaults, strict=True),
        ]
        defaults = {argument.arg: self._value(default, scope) for argument, default in pairs if default}
        # A method does not see its class's variables.
        home = scope.outer if scope.outer and "__qualname__" in scope.variables else scope
        return Function(node=node, scope=home, defaults=defaults)

    def _decorated(self, node: ast.FunctionDef | ast.AsyncFunctionDef, scope: Scope) -> Any:
        """A library's decorator is taken to leave the function's result alone."""
        function: Any = self.define(node, scope)
        for expression in reversed(node.decorator_list):
            at = Place(scope.file, expression)
            decorator = self._value(expression, scope)
            if is_known(decorator):
                function = self.call(decorator, [function], {}, at)
            elif isinstance(decorator, Name) and decorator.last.endswith(("staticmethod", "classmethod", "property")):
                function = replace(function, kind=decorator.last.removeprefix("cached_"))
            else:
                self._notice_handler([function], at)
        return function

    def _class(self, node: ast.ClassDef, scope: Scope) -> Class:
        bases = [self._value(each, scope) for each in node.bases]
        parents = [each for base in bases for each in (base, *(base.parents if isinstance(base, Class) else ()))]
        inner = Scope(scope.file, scope.folder, Fields(__qualname__=node.name), scope)
        self._block(node.body, inner)
        annotated = [name for base in bases if isinstance(base, Class) for name in base.annotated]
        annotated += [ast.unparse(each.target) for each in node.body if isinstance(each, ast.AnnAssign)]
        return Class(inner.variables, tuple(parents[:MAX_ITEMS]), annotated=tuple(dict.fromkeys(annotated)))

    # Expressions

    def _value(self, node: ast.AST, scope: Scope) -> Any:
        self._count()
        value = self._evaluated(node, scope, Place(scope.file, node))
        if isinstance(value, tuple | slice) and not isinstance(value, Name) and self._is_vast(value):
            return Unknown(Place(scope.file, node))
        return value.memory.get("changed", value) if isinstance(value, Picture) else value

    def _is_vast(self, value: Any) -> bool:
        """A few lines can nest a tuple in itself until comparing it would never end."""
        parts = [value]
        for part in parts:
            if isinstance(part, tuple | slice):
                parts += (part.start, part.stop, part.step) if isinstance(part, slice) else part
            if len(parts) > _MOST_PARTS:
                break
        self._count(len(parts) // 10)
        return len(parts) > _MOST_PARTS

    def _evaluated(self, node: ast.AST, scope: Scope, at: Place) -> Any:
        def of(part: ast.AST) -> Any:
            return self._value(part, scope)

        match node:
            case ast.Constant(value=value):
                return value
            case ast.Name(id=name):
                if name == "super" and scope.method_of:
                    owner, receiver = scope.method_of
                    return Parent(Record(parents=owner.parents), receiver)
                return next((each[name] for each in scope.outward() if name in each), Name(name))
            case ast.Attribute(value=owner, attr=word):
                return self._attribute(of(owner), word, at)
            case ast.Subscript(value=owner, slice=subscript):
                return self._attempt(at, operations.index, plain(of(owner), 0), plain(of(subscript)))
            case ast.Slice(lower=lower, upper=upper, step=step):
                return slice(*(part and of(part) for part in (lower, upper, step)))
            case ast.Tuple(elts=parts):
                return self._items(parts, at, scope)
            case ast.List(elts=parts):
                return listed(self._items(parts, at, scope))
            case ast.Dict(keys=keys, values=values):
                return self._attempt(at, _joined, [key and of(key) for key in keys], list(map(of, values)))
            case ast.BinOp(left=left, op=symbol, right=right):
                return self._calculated(at, symbol, of(left), of(right))
            case ast.UnaryOp(op=ast.Not(), operand=operand):
                return self._either(of(operand), at, lambda: False, lambda: True)
            case ast.UnaryOp(op=ast.USub() | ast.UAdd() as sign, operand=operand):
                return self._calculated(at, ast.Mult(), -1 if isinstance(sign, ast.USub) else 1, of(operand))
            case ast.BoolOp(op=symbol, values=[first, *others]):
                value = of(first)
                rest = ast.copy_location(ast.BoolOp(symbol, others), node) if len(others) > 1 else others[0]
                arms = [lambda: of(rest), lambda: value]
                return self._either(value, at, *(arms if isinstance(symbol, ast.And) else arms[::-1]))
            case ast.IfExp(test=test, body=body, orelse=orelse):
                return self._either(of(test), at, lambda: of(body), lambda: of(orelse))
            case ast.Compare(left=left, ops=symbols, comparators=rights):
                return self._attempt(at, _compared, symbols, [plain(of(each)) for each in (left, *rights)])
            case ast.Call(func=function, args=arguments, keywords=keywords):
                called, given = of(function), self._items(arguments, at, scope)
                options = self._attempt(at, _joined, [each.arg for each in keywords], [of(it.value) for it in keywords])
                if isinstance(given, Unknown) or isinstance(options, Unknown):
                    return self._unknown(at, given, options)
                return self.call(called, list(given), options, at)
            case ast.Lambda():
                return self.define(node, scope)
            case ast.NamedExpr(target=target, value=expression):
                self._assign(target, value := of(expression), scope)
                return value
            case ast.Await(value=expression) | ast.JoinedStr(values=[ast.FormattedValue(value=expression)]):
                return of(expression)
        return self._unknown(at, *(of(each) for each in self._within(node) if isinstance(each, ast.Name)))

    def _items(self, parts: Iterable[ast.expr], at: Place, scope: Scope) -> tuple[Any, ...] | Unknown:
        items: list[Any] = []
        for part in parts:
            more = (
                plain(self._value(part.value, scope), 0)
                if isinstance(part, ast.Starred)
                else (self._value(part, scope),)
            )
            if type(more) is not tuple or len(items) + len(more) > MAX_ITEMS:
                return self._unknown(at, more)
            items += more
        return tuple(items)

    def _calculated(self, at: Place, symbol: ast.operator, left: Any, right: Any) -> Any:
        result = self._attempt(at, operations.calculate, SYMBOLS.get(type(symbol), ""), plain(left), plain(right))
        return listed(result) if isinstance(left, Listed) and type(result) is tuple else result

    def _attribute(self, owner: Any, word: str, at: Place, prefer_file: bool = False) -> Any:
        if isinstance(owner, Parent):
            search, owner = owner
        elif isinstance(owner, Record) and not isinstance(owner, Listed):
            search = owner
        elif isinstance(owner, Unknown) and owner.is_traced:
            return owner
        else:
            try:
                return operations.attribute(owner, word)
            except FAILURES:
                return Member(owner, word)
        value, holder = search.find(word)
        if isinstance(owner, Module) and owner.folder and self._sources and (prefer_file or value is MISSING):
            path = self._sources.module_path(word, owner.folder, level=1)
            return self.module(path) if path else Unknown(at)
        if value is MISSING:
            return owner.fields if word == "__dict__" else Member(owner, word)
        if not (isinstance(value, Function) and isinstance(holder, Class)) or value.kind == "staticmethod":
            return value
        if value.kind == "classmethod":
            return Bound(value, holder, owner if isinstance(owner, Class) else owner.parents[0])
        bound = value if isinstance(owner, Class) else Bound(value, holder, owner)
        return self.call(bound, [], {}, at) if value.kind == "property" else bound

    # Calls

    def call(self, function: Any, given: list[Any], options: dict[str, Any], at: Place) -> Any:
        if self._depth >= MAX_CALL_DEPTH:
            raise Unreadable(f"its calls are nested over {MAX_CALL_DEPTH} deep")
        self._depth += 1
        try:
            return self._called(function, given, options, at)
        except FAILURES:
            return self._unknown(at, function, *given, options)
        finally:
            self._depth -= 1

    def _called(self, function: Any, given: list[Any], options: dict[str, Any], at: Place) -> Any:
        match function:
            case Function():
                return self._entered(function, given, options, at, ())
            # What a network does inside is in its file.
            case Bound(Function(node=ast.FunctionDef(name="forward")), _, network) if network.extends_a_library:
                return self._predicted(network, given, options, at)
            case Bound(method, owner, receiver):
                return self._entered(method, [receiver, *given], options, at, (owner, receiver))
            case Class():
                return self._instance(function, given, options, at)
            case Record():
                return self._called(self._attribute(function, "__call__", at), given, options, at)
            case Parent():
                return function
            case Chain(functions):
                [value] = given
                for each in plain(functions, 0):
                    value = self.call(each, [value], {}, at)
                return value
            case Transform(name, rest, named, place):
                return self._of_a_library(name, [*given, *rest], named, place)
            case Name():
                self._notice(given, options, at)
                return self._named(function, given, options, at)
            case Member(owner, word):
                self._notice(given, options, at)
                return self._method(owner, word, given, options, at)
            case Unknown(is_traced=False):
                self._notice(given, options, at)
                return self._predicted(function, given, options, at)
        raise NotPlain

    def _entered(
        self, function: Function, given: list[Any], options: dict[str, Any], at: Place, method_of: tuple[Any, ...]
    ) -> Any:
        node, home = function.node, function.scope
        names = [each.arg for each in node.args.posonlyargs + node.args.args]
        all_names = names + [each.arg for each in node.args.kwonlyargs]
        variables = Fields({name: Unknown(at) for name in all_names} | function.defaults | options)
        variables.update(zip(names, given, strict=False))
        if node.args.vararg:
            variables[node.args.vararg.arg] = tuple(given[len(names) :])
        if node.args.kwarg:
            variables[node.args.kwarg.arg] = {name: value for name, value in options.items() if name not in all_names}
        scope = Scope(home.file, home.folder, variables, home, method_of=method_of)
        if isinstance(node, ast.Lambda):
            return self._value(node.body, scope)
        jump = self._block(node.body, scope)
        return jump and jump.value

    def _instance(self, kind: Class, given: list[Any], options: dict[str, Any], at: Place) -> Record:
        instance = Record(parents=(kind, *kind.parents))
        if kind.find("__init__")[0] is not MISSING:
            self.call(self._attribute(instance, "__init__", at), given, options, at)
        elif kind.annotated:
            defaults = {name: value for name in kind.annotated if (value := kind.find(name)[0]) is not MISSING}
            instance.fields.update(defaults | dict(zip(kind.annotated, given, strict=False)) | options)
            self.call(self._attribute(instance, "__post_init__", at), [], {}, at)
        return instance

    def _named(self, function: Name, given: list[Any], options: dict[str, Any], at: Place) -> Any:
        """The functions that need the tracer. The rest are operations."""
        match function.library, function.last, *given:
            case "python", "list" | "tuple", *items if type(items := plain(items[0] if items else (), 0)) is tuple:
                return listed(items) if function.last == "list" else items
            case "python", "dict":
                return dict(options)
            case "python", "vars", Record(fields=fields):
                return fields
            case "python", "setattr", owner, word, value:
                return self._set_attribute(owner, word, value, at)
            case "python", "hasattr", Record() as owner, str(word) if not owner.extends_a_library:
                return owner.find(word)[0] is not MISSING
            case "python", "getattr", owner, str(word), *default:
                is_absent = isinstance(owner, Record) and not owner.extends_a_library and owner.find(word)[0] is MISSING
                return default[0] if is_absent else self._attribute(owner, word, at)
            case "collections", "deque", *rest:
                return listed(plain(rest[0], 0) if rest else (), options.get("maxlen", rest[1] if rest[1:] else None))
            case "argparse", "ArgumentParser", *_:
                return Parser()
            case _, "SimpleNamespace" | "Namespace":
                return Record(Fields(options))
            case "dataclasses", "field":
                return options["default"] if "default" in options else self.call(options["default_factory"], [], {}, at)
            case "torchvision", "Compose", _:
                return Chain(given[0])
            case ("torchvision", "Lambda", own) | ("tf", "function", own) | ("torch", "compile", own):
                return own
            case _, "run" | "Fire", Function() as main:
                return self.call(main, [], {}, at)
            case _, _, *_ if any(isinstance(each, Function | Bound) for each in given):
                # What comes back may call the author's function, so it must not be taken for the model.
                return Unknown(at, is_traced=True)
            case "torchvision", kind, *_ if kind in TRANSFORMS:
                return Transform(Name(f"torchvision.{TRANSFORMS[kind]}"), given, options, at)
        return self._of_a_library(function, given, options, at)

    def _of_a_library(self, function: Name, given: list[Any], options: dict[str, Any], at: Place) -> Any:
        # PyTorch's div_ is div in place.
        usual = function if function.last.endswith("__") else Name(function.dotted.removesuffix("_"))
        named = {name: plain(value) for name, value in options.items()}
        result = self._attempt(at, operations.call, usual, list(map(plain, given)), named, self._is_old)
        for picture in operations.changed_in_place(function, given, options):
            self._spoil(picture, at)
        return result

    def _method(self, owner: Any, word: str, given: list[Any], options: dict[str, Any], at: Place) -> Any:
        match owner, word, *given:
            case Picture() | Answer() | Encoded() | np.ndarray() | int() | float(), *_:
                return self._of_a_library(operations.method_of(owner, word), [owner, *given], options, at)
            case Parser(), *_:
                return self._parsing(owner, word, given, options, at)
            case Listed(), "append" | "extend" | "pop" | "popleft", *_:
                return self._change_list(owner, word, given, at)
            case dict(), "get", str(key), *default:
                return owner.get(key, owner.get(_MORE_KEYS, default[0] if default else None))
            case dict(), "update", dict(more) if _MORE_KEYS not in more:
                for key, value in more.items():
                    self._store(owner, key, value)
            case Listed() | dict(), *_ if word not in ("get", "items", "keys", "values", "copy", "index", "count"):
                self._spoil(owner, at)
            case str(), "format", Answer() as answer:
                return answer
            case Record(), *_ if word in _FLUENT:
                return owner
            case _ if word in _PREDICTING:
                return self._predicted(owner, given, options, at)
        raise NotPlain

    def _change_list(self, owner: Listed, word: str, given: list[Any], at: Place) -> Any:
        items = owner.fields["items"]
        self._spoil(owner, at)
        if word.startswith("pop"):
            place = range(len(items))[given[0] if given else -1 if word == "pop" else 0]
            self._store(owner.fields, "items", items[:place] + items[place + 1 :])
            return items[place]
        longer = operations.calculate("+", items, tuple(given) if word == "append" else plain(given[0], 0))
        self._store(owner.fields, "items", longer if owner.longest is None else longer[-owner.longest :])
        return None

    def _parsing(self, parser: Parser, word: str, given: list[Any], options: dict[str, Any], at: Place) -> Any:
        if word == "add_argument":
            flag = next((each for each in given if each.startswith("--")), given[0])
            default = {"store_true": False, "store_false": True}.get(options.get("action", ""))
            default = options.get("default", default)
            if isinstance(default, str) and "type" in options:
                default = self.call(options["type"], [default], {}, at)
            is_needed = options.get("required") if flag.startswith("-") else options.get("nargs") not in ("?", "*")
            options = {options.get("dest", flag.lstrip("-").replace("-", "_")): Unknown(at) if is_needed else default}
        if word in ("add_argument", "set_defaults"):
            for name, value in options.items():
                self._store(parser.fields, name, value)
        parsed = Record(Fields(parser.fields))
        return {"parse_args": parsed, "parse_known_args": (parsed, Unknown(at))}.get(word, parser)

    def _predicted(self, model: Any, given: list[Any], options: dict[str, Any], at: Place) -> Any:
        """Any object of a library's that is given the picture is taken for the model.

        If it was something else, the real model then gets an answer in place of a picture, and that is unknown.
        """
        traced = [each for each in leaves([*given, options]) if is_traced(each)]
        if not traced:
            raise NotPlain
        answer: Answer | Unknown
        if len(traced) == 1 and isinstance(traced[0], Picture):
            answer = Answer(model, traced[0], self.frame, asked_at=at)
        else:
            earlier = [each.asked_at for each in traced if isinstance(each, Answer)]
            answer = self._unknown(earlier[0] if earlier else at, *traced)
        self._predictions += 1
        self._store(self.found, "answer", answer)
        return answer

    def _notice(self, given: list[Any], options: dict[str, Any], at: Place) -> None:
        """What is handed to a library may be the handler of frames, or the steering."""
        values = list(leaves([*given, *options.values()], depth=1))
        self._notice_handler(values, at)
        if not any(isinstance(each, str) and each == "steer" for each in values):
            return
        for message in values:
            if type(message) is dict and is_traced(steering := message.get("steering_angle")):
                self._sendings += 1
                self._store(self.found, "sent", steering)

    def _notice_handler(self, values: list[Any], at: Place) -> None:
        for value in values:
            if type(value) is Record and value.find("on_telemetry")[0] is not MISSING:
                value = self._attribute(value, "on_telemetry", at)
            function = value.function if isinstance(value, Bound) else value
            if isinstance(function, Function):
                nodes = self._within(at.node) + self._within(function.node)
                words = [each.value for each in nodes if isinstance(each, ast.Constant)]
                if "telemetry" in words or getattr(function.node, "name", "") in _HANDLER_NAMES:
                    self._store(self.found, "handler", value)


def _truth(value: Any) -> bool | None:
    """None if it is not known."""
    value = plain(value, 0)
    if isinstance(value, Picture):
        return True
    return bool(value) if is_known(value) and not isinstance(value, Answer | np.ndarray) else None


def _gives_up(statements: list[ast.stmt]) -> bool:
    match statements:
        case [*_, ast.Raise()]:
            return True
        case [*_, ast.Expr(value=ast.Call(func=ast.Name(id=word) | ast.Attribute(attr=word)))]:
            return word in ("exit", "quit", "_exit")
    return False


def _joined(keys: list[Any], values: list[Any]) -> dict[Any, Any]:
    """The key None spreads a dict out."""
    pairs = zip(keys, values, strict=True)
    return {name: each for key, value in pairs for name, each in (value.items() if key is None else [(key, value)])}


def _compared(symbols: list[ast.cmpop], operands: list[Any]) -> Any:
    results = list(map(_compared_once, symbols, operands, operands[1:]))
    return results[0] if len(results) == 1 else computed(lambda *each: np.all(np.broadcast_arrays(*each), 0), *results)


def _compared_once(symbol: ast.cmpop, left: Any, right: Any) -> Any:
    if isinstance(left, Name) and left.library == "np" and getattr(right, "last", right) == "uint8":
        left, right = left.last, "uint8"
    if isinstance(symbol, ast.In | ast.NotIn) and type(right) is dict and isinstance(left, str):
        right = tuple(right)
    if isinstance(symbol, ast.Is | ast.IsNot) and is_known(left) and isinstance(right, bool | None):
        return (left is right) == isinstance(symbol, ast.Is)
    if any(isinstance(each, Answer) for each in (left, right)):
        return computed(_COMPARISONS[type(symbol)], left, right)
    parts = [each for side in (left, right) for each in (side if type(side) is tuple else [side])]
    if not all(isinstance(each, int | float | str | None) for each in parts):
        raise NotPlain
    if isinstance(symbol, ast.In | ast.NotIn):
        return (left in right) == isinstance(symbol, ast.In)
    return _COMPARISONS[type(symbol)](left, right)
