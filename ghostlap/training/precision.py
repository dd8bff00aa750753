"""Which numbers training computes with. The weights, and the saved model, always have 32 bits."""

from contextlib import suppress
from pathlib import Path
from typing import Any

from ghostlap.networks.backend import keras
from ghostlap.training.devices import OneDevice, gpu_count

FULL, MIXED, BFLOAT = "float32", "mixed_float16", "mixed_bfloat16"
IN_WORDS = {FULL: "full precision", MIXED: "mixed precision", BFLOAT: "mixed precision (bfloat16)"}
# Only networks of these layers were measured to gain.
_GAINING_LAYERS = {"InputLayer", "Conv2D", "Dense", "Flatten", "Dropout", "Activation", "Identity", "Concatenate"}


def policy_for(precision: str | None, network: Any, devices: OneDevice) -> str:
    """Keras's name for it. With no choice made, bfloat16 is used where it is quicker."""
    if precision:
        return MIXED if precision == "mixed" else FULL
    layers = {type(layer).__name__ for layer in network.layers}
    is_plain = keras.backend.backend() == "tensorflow" and devices.replicas == 1 and not gpu_count()
    return BFLOAT if is_plain and layers <= _GAINING_LAYERS and has_bfloat16_instructions() else FULL


def has_bfloat16_instructions() -> bool:
    """Without them it would be slower. Only Linux says, and it was measured only there."""
    with suppress(OSError):
        return b" avx512_bf16" in Path("/proc/cpuinfo").read_bytes()
    return False
