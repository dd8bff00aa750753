"""The errors that users see, and how a broken installation is told from a bad file."""

from __future__ import annotations

import ctypes
import os
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager

# The libraries that ghostlap imports, by the name in the import statement.
LIBRARIES = {
    "ai_edge_litert": "ai-edge-litert",
    "av": "av",
    "charset_normalizer": "charset-normalizer",
    "cv2": "opencv-python-headless",
    "engineio": "python-engineio",
    "eventlet": "eventlet",
    "filelock": "filelock",
    "flask": "flask",
    "flatbuffers": "flatbuffers",
    "google": "protobuf",
    "gymnasium": "gymnasium",
    "h5py": "h5py",
    "huggingface_hub": "huggingface-hub",
    "jinja2": "jinja2",
    "keras": "keras",
    "matplotlib": "matplotlib",
    "numpy": "numpy",
    "PIL": "pillow",
    "platformdirs": "platformdirs",
    "psutil": "psutil",
    "safetensors": "safetensors",
    "simplejpeg": "simplejpeg",
    "socketio": "python-socketio",
    "striprtf": "striprtf",
    "tensorflow": "tensorflow",
    "tqdm": "tqdm",
    "websocket": "websocket-client",
    "wrapt": "wrapt",
    "xdis": "xdis",
}
# The parts of the Visual C++ Redistributable that TensorFlow needs and Python does not bring.
_VISUAL_CPP_DLLS = ("msvcp140.dll", "msvcp140_1.dll")
_ERROR_SYSTEM_INTEGRITY_POLICY_VIOLATION = 4551


class GhostlapError(Exception):
    """A problem that the user can fix. The message names the cause and the next step."""


class BrokenInstall(GhostlapError):
    """A library is missing or does not start. Never report this as a fault in the user's file."""


def first_line(error: BaseException) -> str:
    """A library's error, short enough to quote in a one-line message."""
    lines = str(error).strip().splitlines()
    return lines[0][:200] if lines else type(error).__name__


@contextmanager
def explaining_broken_install() -> Iterator[None]:
    """Raise BrokenInstall if a library failed to import, even where that has since been blamed on a file."""
    try:
        yield
    except Exception as error:
        cause: BaseException | None = error
        while cause:
            if isinstance(cause, BrokenInstall):
                raise cause from cause.__cause__
            if package := _package_that_failed(cause):
                raise BrokenInstall(_explain(package, cause)) from error
            cause = cause.__cause__
        raise


def how_to_install(again: bool = False) -> str:
    """The next step for a missing package or a wrong version. Installing `again` also replaces damaged files."""
    pip = "pip install --force-reinstall" if again else "pip install"
    if "ipykernel" in sys.modules:
        return f"Run `%{pip}` with the path of ghostlap's folder, then restart the notebook's session."
    uv = "run `uv sync --reinstall`" if again else "put `uv run` before your command"
    return f"In ghostlap's folder, {uv}. Without uv, run `python -m {pip} -r requirements.txt` there."


def _package_that_failed(error: BaseException) -> str | None:
    frames = [
        (frame.f_globals.get("__name__", "").partition(".")[0], frame.f_code.co_name)
        for frame, _ in traceback.walk_tb(error.__traceback__)
    ]
    # One library imports another, and it is the last that failed.
    failed = [library for library, function in frames if function == "<module>"]
    if isinstance(error, ImportError) and error.name:
        importers = [library for library, _ in frames if "importlib" not in library]
        # A user's own file may ask a sound library for a part that it does not have, as old tutorials do.
        if _is_missing(error) or importers[-1:] == ["ghostlap"]:
            failed.append(error.name.partition(".")[0])
    return next((LIBRARIES[library] for library in reversed(failed) if library in LIBRARIES), None)


def _is_missing(error: BaseException) -> bool:
    return isinstance(error, ModuleNotFoundError) and error.name in LIBRARIES


def _explain(package: str, error: BaseException) -> str:
    if _is_missing(error):
        return f"The package {package} is not installed. {how_to_install()}"
    # TensorFlow, NumPy and OpenCV wrap the real reason in a page of advice.
    while isinstance(error, ImportError) and isinstance(reason := error.__cause__ or error.__context__, ImportError):
        error = reason
    wants_other_backend = os.environ.get("KERAS_BACKEND", "tensorflow") != "tensorflow" or "backend :" in str(error)
    if _is_blocked_by_windows(error):
        next_step = (
            "Windows blocked it, through Smart App Control or a rule of your school or company. "
            "Use WSL 2 or Colab, or ask whoever manages this computer."
        )
    elif "Could not find the DLL" in str(error) or ("DLL load failed" in str(error) and not _has_visual_cpp()):
        next_step = "Windows lacks the Microsoft Visual C++ Redistributable (x64). Install it from Microsoft."
    elif package == "keras" and wants_other_backend:
        next_step = "Set KERAS_BACKEND=tensorflow, or install the backend that it or ~/.keras/keras.json names."
    else:
        next_step = how_to_install(again=True)
    return f"The package {package} cannot start ({first_line(error)}). {next_step}"


def _is_blocked_by_windows(error: BaseException) -> bool:
    """An ImportError has no error number, only Windows' own words in the user's language."""
    if sys.platform == "win32" and ctypes.FormatError(_ERROR_SYSTEM_INTEGRITY_POLICY_VIOLATION) in str(error):
        return True
    return "An Application Control policy has blocked this file" in str(error)


def _has_visual_cpp() -> bool:
    try:
        for name in _VISUAL_CPP_DLLS:
            ctypes.CDLL(name)
    except OSError:
        return False
    return True
