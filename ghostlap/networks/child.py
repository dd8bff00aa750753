"""Work that needs TensorFlow, done in a child process, so that its memory is given back before driving."""

import os
import pickle
import pkgutil
import subprocess
import sys
from typing import Any

from ghostlap.commands import child_command, child_environment
from ghostlap.errors import GhostlapError


def in_child(function: str, *arguments: Any) -> Any:
    """Return or raise what `module:function` does. It is given by name, since importing it would load TensorFlow."""
    child = subprocess.run(
        child_command(__name__, function),
        input=pickle.dumps(arguments),
        capture_output=True,
        env=child_environment(KERAS_BACKEND="tensorflow", CUDA_VISIBLE_DEVICES="-1"),
    )
    if child.returncode:
        raise GhostlapError(
            f"TensorFlow stopped with exit code {child.returncode}. Close other programs to free memory, and try again."
        )
    result = pickle.loads(child.stdout)
    if isinstance(result, Exception):
        raise result
    return result


def _serve(function: str) -> None:
    with os.fdopen(os.dup(1), "wb") as answers:
        # Whatever the libraries print must not mix with the answer.
        os.dup2(2, 1)
        try:
            result = pkgutil.resolve_name(function)(*pickle.load(sys.stdin.buffer))
        except (GhostlapError, ImportError, OSError) as error:
            result = error
        pickle.dump(result, answers)


if __name__ == "__main__":
    _serve(sys.argv[1])
