"""Which numbers training computes with. The weights, and the saved model, always have 32 bits."""

import os
from contextlib import suppress
from pathlib import Path

from ghostlap.networks.backend import keras
from ghostlap.training.devices import OneDevice, gpu_count

FULL, MIXED, BFLOAT = "float32", "mixed_float16", "mixed_bfloat16"
IN_WORDS = {FULL: "full precision", MIXED: "mixed precision", BFLOAT: "mixed precision (bfloat16)"}
# Only networks of these layers were measured to gain.
_GAINING_LAYERS = {"InputLayer", "Conv2D", "Dense", "Flatten", "Dropout", "Activation", "Identity", "Concatenate"}


def policy_for(precision: str | None, network: keras.Model, devices: OneDevice) -> str:
    """Keras's name for it. With no choice made, bfloat16 is used where it is quicker."""
    if precision:
        return MIXED if precision == "mixed" else FULL
    layers = {type(layer).__name__ for layer in network.layers}
    is_plain = keras.backend.backend() == "tensorflow" and devices.replicas == 1 and not gpu_count()
    is_quicker = layers <= _GAINING_LAYERS and has_bfloat16_instructions() and _onednn_uses_every_instruction()
    return BFLOAT if is_plain and is_quicker else FULL


def _onednn_uses_every_instruction() -> bool:
    """Only oneDNN has quick bfloat16 kernels. Switched off it is 7 times slower, and held to AVX2 it fails."""
    limits = {os.environ.get(f"{prefix}_MAX_CPU_ISA", "").upper() for prefix in ("ONEDNN", "DNNL")}
    return os.environ.get("TF_ENABLE_ONEDNN_OPTS", "").lower() in ("1", "true") and limits <= {"", "ALL", "DEFAULT"}


def has_bfloat16_instructions() -> bool:
    """Without them it would be slower. Only Linux says, and it was measured only there."""
    with suppress(OSError):
        return b" avx512_bf16" in Path("/proc/cpuinfo").read_bytes()
    return False
