"""Work that needs TensorFlow, without loading it into a process that only drives."""

import os
import pickle
import pkgutil
import subprocess
import sys
import threading
from functools import partial
from typing import Any

from ghostlap import second_process
from ghostlap.errors import BrokenInstall, GhostlapError, explaining_broken_install, first_line, how_to_install


def with_tensorflow(function: str, *arguments: Any) -> Any:
    """Call `module:function`, which is given by name because importing it may load TensorFlow.

    It runs in this process if TensorFlow is ready here. Otherwise it runs in a child, which gives its memory back.
    """
    if _is_ready_here():
        return _call(function, arguments)
    job = partial(_answer_or_error, function, pickle.dumps(arguments))
    try:
        with second_process.started(job, KERAS_BACKEND="tensorflow", CUDA_VISIBLE_DEVICES="-1") as finished:
            result = finished()
    except subprocess.CalledProcessError as error:
        raise BrokenInstall(
            f"TensorFlow stopped with exit code {error.returncode}. It may have run out of memory, so close other "
            f"programs and try again. If it stops again, install it again. {how_to_install(again=True)}"
        ) from error
    if isinstance(result, Exception):
        raise result
    return result


def _is_ready_here() -> bool:
    """It is loaded, and set up as a child's would be. Another thread would hold up a server, or race with training."""
    keras, tensorflow = sys.modules.get("keras"), sys.modules.get("tensorflow")
    return bool(
        threading.current_thread() is threading.main_thread()
        and keras
        and tensorflow
        and (keras.backend.backend(), keras.config.dtype_policy().name) == ("tensorflow", "float32")
        and "TF_CONFIG" not in os.environ
        and not (tensorflow.distribute.has_strategy() or tensorflow.config.get_visible_devices("GPU"))
    )


def _call(function: str, arguments: tuple[Any, ...]) -> Any:
    with explaining_broken_install():
        return pkgutil.resolve_name(function)(*arguments)


def _answer_or_error(function: str, pickled_arguments: bytes) -> Any:
    """The arguments are read here, since their types may come from a library that is broken."""
    try:
        return _call(function, pickle.loads(pickled_arguments))
    except (GhostlapError, OSError) as error:
        return error
    except Exception as error:  # Faults in the file are GhostlapErrors by now.
        return BrokenInstall(f"TensorFlow failed ({first_line(error)}). {how_to_install(again=True)}")
