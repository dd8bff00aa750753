import io
import threading
import zipfile
from functools import cached_property

import numpy as np
from ai_edge_litert.interpreter import Interpreter

from ghostlap.arrays import Floats
from ghostlap.networks.quiet import native_logs_hidden

# A compiled model of single frames has one part: `WHOLE` takes the raw frame, and `NETWORK` the prepared picture.
# A sequence model has an encoder for each stream, and the head.
Parts = dict[str, bytes]
WHOLE, NETWORK = "whole", "network"


def pack(parts: Parts) -> bytes:
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, compiled in parts.items():
            archive.writestr(name, compiled)
    return buffer.getvalue()


def unpack(packed: bytes) -> Parts:
    with zipfile.ZipFile(io.BytesIO(packed)) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


class Runtime:
    """A compiled network with one input and one output, run on one example at a time."""

    def __init__(self, compiled: bytes) -> None:
        with native_logs_hidden():
            # A second thread would spin between frames on a core that the simulator needs.
            self._interpreter = Interpreter(model_content=compiled, num_threads=1)
            self._interpreter.allocate_tensors()
        self._input = self._interpreter.tensor(self._interpreter.get_input_details()[0]["index"])
        self._output_index = self._interpreter.get_output_details()[0]["index"]

    def run(self, example: np.ndarray) -> Floats:
        self._input()[0] = example
        self._interpreter.invoke()
        return self._interpreter.get_tensor(self._output_index).ravel()


class Runtimes(threading.local):
    """Each thread that uses this gets runtimes of its own."""

    def __init__(self, parts: Parts) -> None:
        self._parts = parts

    @cached_property
    def of_part(self) -> dict[str, Runtime]:
        return {name: Runtime(compiled) for name, compiled in self._parts.items()}
