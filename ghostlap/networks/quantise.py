"""Making a compiled network quicker, by quantising its largest convolutions to 8 bits.

This is LiteRT's dynamic-range quantisation. Its converter can only apply that to every layer, and then the steering
changes several times as much, mostly in layers that take little time.
"""

import math
from collections import Counter
from collections.abc import Iterator

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

# Each version quantises enough layers to cover this share of the work that can be quantised.
_SHARES_OF_WORK = (0.85, 0.5)
# A layer that sees the picture itself is the one that quantising harms most.
_PICTURE_CHANNELS = 3
# One short of a byte's 127, since a carried error can add one.
_LARGEST = 126


def quantised_versions(compiled: bytes) -> Iterator[bytes]:
    """The quickest and least exact first. A network with no such convolutions has none."""
    work = _work_by_kernel(schema.ModelT.InitFromPackedBuf(compiled, 0))
    kernels = sorted(work, key=work.__getitem__, reverse=True)
    covered = np.cumsum([work[kernel] for kernel in kernels]) / max(sum(work.values()), 1)
    for count in dict.fromkeys(int(np.searchsorted(covered, share)) + 1 for share in _SHARES_OF_WORK if kernels):
        yield _with_quantised(compiled, kernels[:count])


def _work_by_kernel(model: schema.ModelT) -> dict[int, int]:
    """The multiplications that each kernel takes, by its tensor's number. Shared weights are left alone."""
    graph = model.subgraphs[0]
    work = {}
    uses = Counter(each.tensors[n].buffer for each in model.subgraphs for step in each.operators for n in step.inputs)
    for step in graph.operators:
        if model.operatorCodes[step.opcodeIndex].builtinCode != schema.BuiltinOperator.CONV_2D:
            continue
        given, kernel, result = (graph.tensors[number] for number in (*step.inputs[:2], step.outputs[0]))
        is_own = model.buffers[kernel.buffer].data is not None and uses[kernel.buffer] == 1
        is_plain = kernel.type == schema.TensorType.FLOAT32 and given.shape[3] == kernel.shape[3]
        if is_own and is_plain and given.shape[3] > _PICTURE_CHANNELS:
            work[int(step.inputs[1])] = math.prod([*result.shape.tolist(), *kernel.shape[1:].tolist()])
    return work


def _with_quantised(compiled: bytes, kernels: list[int]) -> bytes:
    model = schema.ModelT.InitFromPackedBuf(compiled, 0)
    for number in kernels:
        tensor = model.subgraphs[0].tensors[number]
        stored = model.buffers[tensor.buffer]
        # Outputs x places in the kernel x channels.
        weights = stored.data.view(np.float32).reshape(tensor.shape[0], -1, tensor.shape[3])
        scales = np.maximum(np.abs(weights).max(axis=(1, 2)), 1e-12) / _LARGEST
        # Neighbouring pixels are alike, so each place takes on the rounding error of the one before, and they cancel.
        totals = np.rint(np.cumsum(weights / scales[:, None, None], axis=1))
        stored.data = np.diff(totals, axis=1, prepend=0).astype(np.int8).ravel().view(np.uint8)
        tensor.type = schema.TensorType.INT8
        tensor.quantization = schema.QuantizationParametersT()
        tensor.quantization.scale = scales
        tensor.quantization.zeroPoint = np.zeros(len(scales), np.int64)
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())
