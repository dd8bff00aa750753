"""TensorFlow's own failures in a run, as one message with a next step."""

import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from ghostlap.errors import GhostlapError

_WITHOUT_THE_GPU = (
    "To train without the GPU, set CUDA_VISIBLE_DEVICES=-1 before Python starts. In Colab, choose Runtime, "
    "Change runtime type, CPU."
)
# The first pattern that is found in TensorFlow's message gives the next step.
_NEXT_STEPS = {
    r"\bOOM\b|out.of.memory|ALLOC_FAILED|failed to allocate|Dst tensor is not initialized": (
        "The memory is full. Lower --batch-size, or close other programs and notebooks."
    ),
    r"determinis": f"The GPU cannot run one of the layers repeatably. Replace that layer. {_WITHOUT_THE_GPU}",
    r"libdevice|ptxas|JIT compilation|\bDNN\b|cudnn|\bblas\b|cublas|cuda": (
        "NVIDIA's libraries are missing, or do not suit this TensorFlow. Install ghostlap's gpu extra, and start "
        f"Python again. {_WITHOUT_THE_GPU}"
    ),
    r"": f"Add --precision full, or replace the network's least usual layer. {_WITHOUT_THE_GPU}",
}


@contextmanager
def explaining_tensorflow_errors() -> Iterator[None]:
    """An error in one of the user's functions is a GhostlapError by the time it is here, and passes unchanged."""
    try:
        yield
    except Exception as error:
        tensorflow = sys.modules.get("tensorflow")
        if not (tensorflow and isinstance(error, tensorflow.errors.OpError)):
            raise
        cause = _cause_in(error.message)
        next_step = next(step for pattern, step in _NEXT_STEPS.items() if re.search(pattern, cause, re.IGNORECASE))
        raise GhostlapError(f"TensorFlow failed in training ({cause[:300].rstrip('.')}). {next_step}") from error


def _cause_in(message: str) -> str:
    """TensorFlow and Keras put headings and a traceback before the cause, and the node and arguments after it."""
    before = r"\x1b\[\d+m|\{\{.*?\}\}|^(Graph execution error|Detected at node|Exception encountered| *File \").*"
    text = re.sub(before, "", message, flags=re.MULTILINE)
    return " ".join(re.split(r"\[\[|\[Op:|Arguments received", text)[0].split())
