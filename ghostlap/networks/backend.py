"""The one place that imports Keras, set up for speed and without TensorFlow's start-up chatter."""

import logging
import os
import sys

from ghostlap.errors import BrokenInstall, explaining_broken_install, how_to_install
from ghostlap.networks.quiet import native_logs_hidden
from ghostlap.starting import collector_paused

__all__ = ["keras", "seed_everything"]

OLDEST_VERSIONS = {"keras": (3, 16), "tensorflow": (2, 22)}


def _require_recent(library: str) -> None:
    """A notebook keeps the version that it imported first, whatever has been installed since."""
    in_use = getattr(sys.modules.get(library), "__version__", None)
    oldest = OLDEST_VERSIONS[library]
    if in_use and tuple(map(int, in_use.split(".")[:2])) < oldest:
        raise BrokenInstall(
            f"The package {library} is too old: this is {in_use}, and ghostlap needs {oldest[0]}.{oldest[1]}. "
            + how_to_install()
        )


with explaining_broken_install(), native_logs_hidden(), collector_paused():
    # An old library that is already imported can make the new one beside it fail, with a less helpful error.
    _require_recent("tensorflow")
    import keras

    for _library in OLDEST_VERSIONS:
        _require_recent(_library)
    # The first operation prints too. But a cluster must be joined before any.
    if "TF_CONFIG" not in os.environ:
        keras.ops.zeros(1)

# Keras calls HDF5 a legacy format at every save.
logging.getLogger("absl").setLevel(logging.ERROR)
logging.getLogger("tensorflow").setLevel(logging.ERROR)


def seed_everything(seed: int) -> None:
    keras.utils.set_random_seed(seed)
    if keras.backend.backend() == "tensorflow":
        import tensorflow

        tensorflow.config.experimental.enable_op_determinism()
