"""Someone else's model as a network from one prepared picture to the steering."""

from collections.abc import Iterator, Mapping
from pathlib import Path

from ghostlap.errors import GhostlapError
from ghostlap.geometry.camera import FRAME_SHAPE
from ghostlap.networks.architecture import NETWORK_LAYER
from ghostlap.networks.backend import keras
from ghostlap.networks.foreign.graph import Shape
from ghostlap.networks.inspection import ModelFile, inspect_model
from ghostlap.networks.model_file import check_output_is_steering, load_model

# For a file that stores none. The sizes of its weights mostly leave one.
USUAL_SHAPES = (FRAME_SHAPE, (66, 200, 3), (64, 64, 3), (80, 160, 3), (32, 128, 3), (32, 32, 3), (224, 224, 3))
_CHANNEL_COUNTS = (1, 3)


def open_networks(
    path: Path, lambdas: Mapping[str, str], shapes: tuple[Shape, ...]
) -> Iterator[tuple[ModelFile, keras.Model]]:
    """With the file's own input shape, or else with each of those that fits."""
    errors = []
    for shape in shapes:
        file = inspect_model(path, lambdas, shape)
        try:
            yield file, _as_network(load_model(file), file)
        except GhostlapError as error:
            if file.shape_is_stored:
                raise
            errors.append(error)
        if file.shape_is_stored:
            return
    if len(errors) == len(shapes):
        raise GhostlapError(
            f"{path} stores no input shape, and its weights fit none that was tried. State it, as in --preprocess "
            f'"crop 60:135, resize 66x200". ({errors[0]})'
        )


def picture_shape(input_shape: Shape) -> Shape:
    """Height, width and channels, also for a model that takes its channels first."""
    is_channels_first = input_shape[0] in _CHANNEL_COUNTS and input_shape[2] not in _CHANNEL_COUNTS
    return (*input_shape[1:], input_shape[0]) if is_channels_first else input_shape


def _as_network(model: keras.Model, file: ModelFile) -> keras.Model:
    shape = picture_shape(file.input_shape)
    try:
        if shape[2] not in _CHANNEL_COUNTS:
            raise GhostlapError(
                f"its input of shape {shape} is not one picture. Use a model that takes a single frame."
            )
        check_output_is_steering(model)
    except GhostlapError as error:
        raise GhostlapError(f"Cannot use {file.path}: {error}") from error
    picture = keras.Input(shape, name="picture")
    model.name = "imported"
    steering = model(picture if shape == file.input_shape else keras.layers.Permute((3, 1, 2))(picture))
    return keras.Model(picture, keras.layers.Reshape((1,))(keras.tree.flatten(steering)[0]), name=NETWORK_LAYER)
