"""The Python files of the project that a model lies in. They are read as text, and never imported."""

import ast
import os
import sys
import tempfile
import warnings
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

MAX_FILES = 500
MAX_FILE_BYTES = 500_000
MAX_NODES = 1_000_000
_BYTES_PER_NODE = 5
MAX_ENTRIES_LOOKED_AT = 200_000
MAX_FOLDERS_UP = 3
MAX_FOLDERS_DOWN = 3
USABLE_SUFFIXES = (".h5", ".hdf5", ".hd5", ".keras", ".onnx")
SKIPPED_FOLDERS = {"__MACOSX", "IMG", "previous", "site-packages"}
_NO_SCRIPTS_IN = SKIPPED_FOLDERS | {"__pycache__", "benchmarks", "env", "ghostlap", "node_modules", "tests", "venv"}
_CODE_FOLDERS = {"code", "script", "scripts", "src"}
_MARKS_OF_A_PROJECT = (".git", "license", "pyproject.toml", "readme", "requirements.txt", "setup.py")
_NEVER_THE_AUTHORS = sys.stdlib_module_names | {"cv2", "keras", "numpy", "PIL", "socketio", "tensorflow", "torch"}


class Unreadable(Exception):
    """The code cannot be read at all. Its text is a clause that says why."""


class Effort:
    """The nodes that have been parsed or followed for one model."""

    def __init__(self) -> None:
        self._nodes = 0

    def add(self, nodes: int = 1) -> None:
        self._nodes += nodes
        if self._nodes > MAX_NODES:
            raise Unreadable(f"that takes over {MAX_NODES:,} steps")


class Sources:
    def __init__(self, model: Path, project: Path | None = None) -> None:
        """Without `project`, its folder is guessed. A neighbour's script must not be taken for the model's own."""
        self._folder = Path(os.path.abspath(model)).parent  # noqa: PTH100 (links are not followed)
        self._project = project and Path(os.path.abspath(project))  # noqa: PTH100
        self._texts: dict[Path, bytes] = {}
        self._trees: dict[Path, ast.Module] = {}
        self._entries_seen = 0
        self.effort = Effort()
        # The folder that has been searched so far. Files are named from it.
        self.top = self._project or self._folder

    @cached_property
    def _folders(self) -> list[Path]:
        """The model's own, and then those above it."""
        folders = [self._folder]
        for parent in self._folder.parents:
            if self._project:
                is_outside = folders[-1] == self._project
            else:
                is_shared = parent in (Path.home(), Path(tempfile.gettempdir()), parent.parent)
                is_shared = is_shared or parent.name in _NO_SCRIPTS_IN
                is_outside = is_shared or len(folders) > MAX_FOLDERS_UP or (folders[-1] / ".git").exists()
            if is_outside:
                break
            folders.append(parent)
        return folders

    def nearest_first(self) -> Iterator[list[Path]]:
        """The files, in groups: those in a folder, then those in its other folders, then the same one folder up."""
        is_above_a_project = False
        for folder in self._folders:
            self.top = self._project or folder
            entries = self._entries(folder)
            yield _python_files(entries)
            # What lies beside the model's own project is somebody else's.
            is_project = bool(self._project) or (_is_project(entries) and not is_above_a_project)
            is_above_a_project |= is_project
            others = [each for each in entries if is_project or each.name.lower() in _CODE_FOLDERS]
            yield list(self._below(others, MAX_FOLDERS_DOWN))

    def _below(self, entries: list[os.DirEntry[str]], depth: int) -> Iterator[Path]:
        for entry in entries:
            is_skipped = entry.name.startswith(".") or entry.name in _NO_SCRIPTS_IN or Path(entry) in self._folders
            if depth and not is_skipped and entry.is_dir(follow_symlinks=False):
                inside = self._entries(Path(entry))
                # A folder with a model of its own is another project.
                if not any(each.name == ".git" or each.name.lower().endswith(USABLE_SUFFIXES) for each in inside):
                    yield from _python_files(inside)
                    yield from self._below(inside, depth - 1)

    def _entries(self, folder: Path) -> list[os.DirEntry[str]]:
        try:
            with os.scandir(folder) as found:
                entries = sorted(found, key=lambda entry: entry.name)
        except OSError:
            return []
        self._entries_seen += len(entries)
        if self._entries_seen > MAX_ENTRIES_LOOKED_AT:
            raise Unreadable(f"the folders round it hold over {MAX_ENTRIES_LOOKED_AT:,} files")
        return entries

    def name(self, file: Path) -> str:
        return Path(os.path.relpath(file, self.top)).as_posix()

    def text(self, file: Path) -> bytes:
        """No more than shows that it is over the limit."""
        if file not in self._texts:
            if len(self._texts) >= MAX_FILES:
                raise Unreadable(f"there are over {MAX_FILES} Python files round it")
            try:
                with file.open("rb") as stream:
                    self._texts[file] = stream.read(MAX_FILE_BYTES + 1)
            except OSError as error:
                raise Unreadable(f"{self.name(file)} cannot be read ({error.strerror})") from error
        return self._texts[file]

    def tree(self, file: Path) -> ast.Module:
        if file not in self._trees:
            if len(text := self.text(file)) > MAX_FILE_BYTES:
                raise Unreadable(f"{self.name(file)} is over the limit of {MAX_FILE_BYTES // 1000} kB")
            self.effort.add(len(text) // _BYTES_PER_NODE)
            try:
                with warnings.catch_warnings(action="ignore"):
                    self._trees[file] = ast.parse(text)
            except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
                line = getattr(error, "lineno", None) or 1
                raise Unreadable(f"{self.name(file)}, line {line} is not code that this Python can read") from error
        return self._trees[file]

    def module_path(self, name: str, folder: Path, level: int) -> Path | None:
        """The author's file or package of that name, for an import in that folder. `level` counts its leading dots."""
        upward = [each for each in (folder, *folder.parents) if each.is_relative_to(self._folders[-1])]
        if level:
            folders = upward[level - 1 : level]
        elif name in _NEVER_THE_AUTHORS:
            return None
        else:
            # Scripts add their project, or its folder of code, to Python's path.
            inside = [each for each in upward if each == folder or each.is_relative_to(self.top)]
            folders = [*inside, *(each / code for each in inside for code in sorted(_CODE_FOLDERS))]
        for each in folders:
            file, package = each / f"{name}.py", each / name
            has_init = (package / "__init__.py").is_file()
            if name and not has_init and file.is_file() and not file.is_symlink():
                return file
            if not package.is_symlink() and (any(package.glob("*.py")) or any(package.glob("*/*.py"))):
                return package
        return None


def _python_files(entries: list[os.DirEntry[str]]) -> list[Path]:
    return [
        Path(each)
        for each in entries
        if each.name.endswith(".py") and not each.name.startswith(".") and each.is_file(follow_symlinks=False)
    ]


def _is_project(entries: list[os.DirEntry[str]]) -> bool:
    return any(each.name.lower().startswith(_MARKS_OF_A_PROJECT) for each in entries)
