"""Compiling a model for LiteRT. It runs as a child process, so that TensorFlow's memory is given back."""

import sys
from pathlib import Path

import numpy as np

from ghostlap.errors import GhostlapError, first_line
from ghostlap.geometry.camera import FRAME_SHAPE
from ghostlap.networks.backend import keras
from ghostlap.networks.bend_head import with_bend_head
from ghostlap.networks.inspection import ModelFile, inspect_model
from ghostlap.networks.model_file import NETWORK_LAYER, load_model, with_preprocessing
from ghostlap.networks.runtime import Runtime

# A twentieth of a degree at the wheels.
_TOLERANCE = 2e-3


def export_litert(file: ModelFile, path: Path) -> None:
    """Write the compiled model, and check that it steers as Keras does."""
    model = load_model(file)
    _check_shapes(model)
    frames = _test_frames()
    expected = np.ravel(model.predict_on_batch(frames))
    if not np.isfinite(expected).all():
        raise GhostlapError("its output is not a number, so its training diverged. Train it again.")
    try:
        if file.info and file.info.bend_head:
            network = with_bend_head(model.get_layer(NETWORK_LAYER), file.info.bend_head)
            model = with_preprocessing(network, file.info.preprocessing)
        signature = [keras.InputSpec(shape=(1, *FRAME_SHAPE), dtype="float32")]
        model.export(path, format="litert", input_signature=signature, verbose=False)
        runtime = Runtime(path.read_bytes())
        actual = [runtime.run(frame)[0] for frame in frames]
    except Exception as error:  # The converter has no common error type.
        raise GhostlapError(f"LiteRT cannot compile it ({first_line(error)}). Use standard layers.") from error
    if not np.allclose(actual, expected, rtol=_TOLERANCE, atol=_TOLERANCE):
        raise GhostlapError("compiled, it steers differently than in Keras. Use standard layers.")


def _check_shapes(model: keras.Model) -> None:
    if not model.built:
        model.build((None, *FRAME_SHAPE))
    shapes = [tuple(tensor.shape[1:]) for tensor in model.inputs]
    fits = len(shapes) == 1 and len(shapes[0]) == len(FRAME_SHAPE)
    if not fits or any(size not in (None, wanted) for size, wanted in zip(shapes[0], FRAME_SHAPE, strict=True)):
        raise GhostlapError(
            f"it takes frames of shape {', '.join(map(str, shapes))}, not the simulator's {FRAME_SHAPE}, and "
            "does not say how they were prepared. Put its preprocessing inside it, or use train.py."
        )
    if [tuple(tensor.shape[1:]) for tensor in model.outputs] not in ([(1,)], [()]):
        raise GhostlapError("its output is not one steering value. Use a model with a single output.")


def _test_frames() -> np.ndarray:
    blocks = np.random.default_rng(0).uniform(0, 255, (4, 10, 20, 3))
    return blocks.repeat(16, axis=1).repeat(16, axis=2).astype(np.float32)


def _main(source: Path, target: Path) -> None:
    try:
        export_litert(inspect_model(source), target)
    except GhostlapError as error:
        target.with_suffix(".error").write_text(str(error).replace(str(source), "it"), encoding="utf-8")
        sys.exit(1)


if __name__ == "__main__":
    _main(Path(sys.argv[1]), Path(sys.argv[2]))
