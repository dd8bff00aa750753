"""The three functions that a user edits: build_model, augment and balance. They run only if the user names them."""

import hashlib
import inspect
import linecache
import re
import runpy
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from typing import Any

from ghostlap.commands import command
from ghostlap.errors import GhostlapError

FILES = {"build_model": "model.py", "augment": "augment.py", "balance": "balance.py"}
_PACKAGE = Path(__file__).parent
# In a wheel the files are inside the package, and in a checkout beside it.
STARTER_FOLDER = _PACKAGE / "starter" if (_PACKAGE / "starter").is_dir() else _PACKAGE.parent

# A function, the file that defines it, or None for ghostlap's own.
Source = Callable[..., Any] | str | Path | None


class OwnFunction:
    """Calls it with the optional keywords that it takes, and turns its faults into one message."""

    def __init__(self, name: str, source: Source = None) -> None:
        self.name = name
        self._source = source or STARTER_FOLDER / FILES[name]
        self.file = Path(self._source) if isinstance(self._source, str | Path) else None
        self.title = f"{name} in {self.file.name}" if self.file else f"your {name} function"
        if self.file is None and not callable(source):
            raise GhostlapError(f"{name} is a {type(source).__name__}. Give a function, or the file that defines it.")
        if self.file and not self.file.is_file():
            raise GhostlapError(
                f"There is no {self.file}. Check its name, or get a fresh {FILES[name]}: {command('new', 'FOLDER')}"
            )
        # After `from augment import augment`, the function stands for that file.
        self.home = self.file or _usual_file_of(source, name)
        self.sha256 = hashlib.sha256(self.home.read_bytes()).hexdigest() if self.home else None

    def __call__(self, *arguments: Any, **optional: Any) -> Any:
        function = self._function
        keywords = {name: it for name, it in optional.items() if self.takes(name)}
        try:
            return function(*arguments, **keywords)
        except GhostlapError:
            raise
        except Exception as error:  # The user's code may raise anything.
            raise self._located(error) from error

    def takes(self, keyword: str) -> bool:
        return self._keywords is None or keyword in self._keywords

    @property
    def fingerprint(self) -> str:
        """It changes with ghostlap's release, with its file as it was read, and with the neighbours that it imports."""
        neighbours = [path.read_bytes() for path in _neighbours_imported_by(self.home)] if self.home else []
        return hashlib.sha256(repr([version("ghostlap"), self.sha256, neighbours]).encode()).hexdigest()

    def constant(self, name: str, default: Any) -> Any:
        """What its file defines beside it. A file that lacks the name is not run, since it may start Keras."""
        if self.file:
            return self._names.get(name, default) if name.encode() in self.file.read_bytes() else default
        names = getattr(self._source, "__globals__", {})
        # In a notebook or a program, the name may mean anything.
        return default if names.get("__name__") == "__main__" else names.get(name, default)

    @cached_property
    def _keywords(self) -> set[str] | None:
        parameters = inspect.signature(self._function).parameters
        return None if any(each.kind == each.VAR_KEYWORD for each in parameters.values()) else set(parameters)

    @cached_property
    def _function(self) -> Callable[..., Any]:
        if callable(self._source):
            return self._source
        if not callable(function := self._names.get(self.name)):
            raise GhostlapError(f"{self.file} has no function {self.name}. Add `def {self.name}(...)` to it.")
        return function

    @cached_property
    def _names(self) -> dict[str, Any]:
        assert self.file
        try:
            with _importing_from(self.file.parent):
                return runpy.run_path(str(self.file))
        except Exception as error:
            raise self._located(error) from error

    def _located(self, error: Exception) -> GhostlapError:
        """The error, at the last line of the user's own file that it went through."""
        path = str(self.file) if self.file else getattr(getattr(self._source, "__code__", None), "co_filename", None)
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == path]
        # Keras wraps the cause in colours, a heading, and a list of the layer's arguments.
        text = re.sub(r"\x1b\[\d+m|Exception encountered when calling.*", "", str(error)).partition("Arguments rec")[0]
        if isinstance(error, SyntaxError) and error.filename == path:
            lines, text = [error.lineno], error.msg
        cause = f"{type(error).__name__}: {' '.join(text.split())[:300].rstrip('.')}"
        if not (path and lines and lines[-1]):
            return GhostlapError(f"Cannot run {self.title} ({cause}). Correct it, and try again.")
        linecache.checkcache(path)
        return GhostlapError(
            f"{self.file or self.title}, line {lines[-1]}: {cause}. Correct this line, and try again:\n"
            f"    {linecache.getline(path, lines[-1]).strip()}"
        )


def _neighbours_imported_by(file: Path) -> list[Path]:
    names = re.findall(rb"^\s*(?:from|import) (\w+)", file.read_bytes(), re.MULTILINE)
    return [path for name in names if (path := file.with_name(f"{name.decode()}.py")).is_file()]


def _usual_file_of(function: object, name: str) -> Path | None:
    if not (inspect.isfunction(function) and function.__qualname__ == name):
        return None
    file = Path(function.__code__.co_filename)
    return file if file.name == FILES[name] and file.is_file() else None


@contextmanager
def _importing_from(folder: Path) -> Iterator[None]:
    """The user's file may import its neighbours, but they never hide a library."""
    sys.path.append(str(folder.resolve()))
    try:
        yield
    finally:
        sys.path.pop()
