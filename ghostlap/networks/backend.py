"""The one place that imports Keras, set up for speed and without TensorFlow's start-up chatter."""

import logging
import os

from ghostlap.errors import GhostlapError, first_line
from ghostlap.networks.quiet import native_logs_hidden

__all__ = ["keras", "seed_everything"]

# oneDNN doubles training speed, and TensorFlow leaves it off on many processors.
os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")


try:
    with native_logs_hidden():
        import keras

        # The first operation prints too. But a cluster must be joined before any.
        if "TF_CONFIG" not in os.environ:
            keras.ops.zeros(1)
except ImportError as error:
    raise GhostlapError(
        f"Keras cannot start: {first_line(error)}. Install that backend, or unset KERAS_BACKEND."
    ) from error

# Keras calls HDF5 a legacy format at every save.
logging.getLogger("absl").setLevel(logging.ERROR)
logging.getLogger("tensorflow").setLevel(logging.ERROR)


def seed_everything(seed: int) -> None:
    keras.utils.set_random_seed(seed)
    if keras.backend.backend() == "tensorflow":
        import tensorflow

        tensorflow.config.experimental.enable_op_determinism()
