"""Running what `compiling` has made, with no TensorFlow."""

import threading

import numpy as np
from ai_edge_litert.interpreter import Interpreter

from ghostlap.arrays import Floats
from ghostlap.networks.quiet import native_logs_hidden

# A compiled model of single frames has one part: `WHOLE` takes the raw frame, and `NETWORK` the prepared picture.
# Any other model has an encoder for each stream, and the head.
Parts = dict[str, bytes]
WHOLE = "whole"
NETWORK = "network"
HEAD = "head"


class LiteRtNetwork(threading.local):
    """A compiled network with one input and one output. Each thread that runs it gets an interpreter of its own."""

    def __init__(self, compiled: bytes) -> None:
        self._compiled = compiled
        self._interpreter: Interpreter | None = None

    def __reduce__(self) -> tuple[type, tuple[bytes]]:
        return LiteRtNetwork, (self._compiled,)

    def load(self) -> Interpreter:
        with native_logs_hidden():
            # A second thread would spin between frames on a core that the simulator needs.
            interpreter = Interpreter(model_content=self._compiled, num_threads=1)
            interpreter.allocate_tensors()
        self._input = interpreter.tensor(interpreter.get_input_details()[0]["index"])
        self._output_index = interpreter.get_output_details()[0]["index"]
        self._interpreter = interpreter
        return interpreter

    def run(self, example: np.ndarray) -> Floats:
        interpreter = self._interpreter or self.load()
        self._input()[0] = example
        interpreter.invoke()
        return interpreter.get_tensor(self._output_index).ravel()
