"""Commands for the user to paste, and the one that starts a part of ghostlap as a child process."""

import os
import re
import shlex
import shutil
import sys
from dataclasses import fields
from pathlib import Path

from ghostlap.settings import Settings, option_name

_SCRIPTS = {f"{name}.py" for name in ("train", "drive", "evaluate", "video", "model", "augment", "balance")}
# `uv run` sets this, and puts the environment on the path for that one run only.
_UNDER_UV = "UV_RUN_RECURSION_DEPTH"
_PLAIN_ON_WINDOWS = re.compile(r"[\w\-./\\:=+]+")


def command(name: str, *arguments: object) -> str:
    """One of ghostlap's commands, written in the way that this user starts them."""
    return _joined(*_program(name), *arguments)


def python_command(script: Path, *arguments: object) -> str:
    return _joined(*_python(), script, *arguments)


def changed_options(settings: Settings) -> list[str]:
    """The words that give those settings. Defaults are left out."""
    words = []
    for spec in fields(settings):
        if (value := getattr(settings, spec.name)) != spec.default:
            text = f"{value:g}" if isinstance(value, float) else str(value)
            words += [option_name(spec.name, spec.metadata.get("flag")), text]
    return words


def _joined(*words: object) -> str:
    return " ".join(map(quoted_for_windows if os.name == "nt" else shlex.quote, map(_as_word, words)))


def quoted_for_windows(word: str) -> str:
    """The Command Prompt and PowerShell both read double quotes, and a file's name cannot hold one."""
    if _PLAIN_ON_WINDOWS.fullmatch(word):
        return word
    # A backslash at the end would escape the closing quote.
    return '"' + word.rstrip("\\") + '"'


def _as_word(argument: object) -> str:
    # A file whose name starts with a hyphen would be read as an option.
    is_like_option = isinstance(argument, Path) and str(argument).startswith("-")
    return f".{os.sep}{argument}" if is_like_option else str(argument)


def _program(name: str) -> list[str]:
    started = Path(sys.argv[0] if sys.argv else "")
    script = started.with_name(f"{name}.py") if started.name in _SCRIPTS else None
    if script and script.is_file():
        return [*_python(), str(script)]
    if _UNDER_UV in os.environ:
        return ["uv", "run", "ghostlap", name]
    if started.stem == "ghostlap":
        return [_name_on_path(str(started)), name]
    return [*_python(), "-m", "ghostlap", name]


def _python() -> list[str]:
    return ["uv", "run", "python"] if _UNDER_UV in os.environ else [_name_on_path(sys.executable)]


def _name_on_path(program: str) -> str:
    """The short name if the shell would find this very program by it, and otherwise the whole path."""
    path = Path(program).absolute()
    short = "python" if path.name.startswith("python") else path.stem
    for name in (short, path.stem):
        if (found := shutil.which(name)) and Path(found).absolute().parent == path.parent:
            return name
    return program


def child_command(module: str, *arguments: object) -> list[str]:
    # -P keeps the current folder, which may be a stranger's project, off the import path.
    return [sys.executable, "-P", "-m", module, *map(str, arguments)]


def child_environment(**settings: str) -> dict[str, str]:
    """It finds this copy of ghostlap, installed or not."""
    search_path = [str(Path(__file__).parent.parent), os.environ.get("PYTHONPATH", "")]
    # A child is no member of its parent's cluster.
    inherited = {name: value for name, value in os.environ.items() if name != "TF_CONFIG"}
    return inherited | settings | {"PYTHONPATH": os.pathsep.join(filter(None, search_path))}
