"""Work that needs TensorFlow, without loading it into a process that only drives."""

import os
import pickle
import pkgutil
import subprocess
import sys
import threading
from typing import Any

from ghostlap.commands import child_command, child_environment
from ghostlap.errors import BrokenInstall, GhostlapError, explaining_broken_install, first_line, how_to_install


def with_tensorflow(function: str, *arguments: Any) -> Any:
    """Call `module:function`, which is given by name because importing it may load TensorFlow.

    It runs in this process if TensorFlow is ready here. Otherwise it runs in a child, which gives its memory back.
    """
    if _is_ready_here():
        return _call(function, arguments)
    child = subprocess.run(
        child_command(__name__, function),
        input=pickle.dumps(arguments),
        capture_output=True,
        env=child_environment(KERAS_BACKEND="tensorflow", CUDA_VISIBLE_DEVICES="-1"),
    )
    if child.returncode:
        raise BrokenInstall(
            f"TensorFlow stopped with exit code {child.returncode}. It may have run out of memory, so close other "
            f"programs and try again. If it stops again, install it again. {how_to_install(again=True)}"
        )
    result = pickle.loads(child.stdout)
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


if __name__ == "__main__":
    with os.fdopen(os.dup(1), "wb") as answers:
        # Whatever the libraries print must not mix with the answer.
        os.dup2(2, 1)
        try:
            answer = _call(sys.argv[1], pickle.load(sys.stdin.buffer))
        except (GhostlapError, OSError) as error:
            answer = error
        except Exception as error:  # Faults in the file are GhostlapErrors by now.
            answer = BrokenInstall(f"TensorFlow failed ({first_line(error)}). {how_to_install(again=True)}")
        pickle.dump(answer, answers)
