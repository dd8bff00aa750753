"""Someone else's model, from Keras or ONNX, as a network that answers one prepared picture and can be saved."""

from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np

from ghostlap.arrays import Floats
from ghostlap.errors import BrokenInstall, GhostlapError
from ghostlap.importing.arithmetic import Affine
from ghostlap.importing.contents import StoredModel
from ghostlap.importing.reading import checked_file
from ghostlap.importing.steps import FORM, ScriptRecipe
from ghostlap.networks.architecture import NETWORK_LAYER
from ghostlap.networks.child import with_tensorflow
from ghostlap.networks.lazy import keras
from ghostlap.networks.litert import LiteRtNetwork
from ghostlap.networks.model_file import ModelFile, Shape, blaming
from ghostlap.networks.model_info import ModelInfo
from ghostlap.networks.onnx_file import INFO_KEY, STEPS_KEY, OnnxNetwork, is_channels_first, with_metadata


class TheirKeras:
    def __init__(self, file: ModelFile) -> None:
        from ghostlap.networks.compiling import load_bounded

        self._theirs = load_bounded(file)
        shape = file.input_shape
        self._channels_first = is_channels_first(shape)
        # With the channels last.
        self.shape = (*shape[1:], shape[0]) if self._channels_first else shape
        with blaming(file.path):
            if self.shape[2] not in (1, 3):
                raise GhostlapError(f"its input of shape {shape} is not one picture. Use a model of single frames.")
        self._compiled = LiteRtNetwork(with_tensorflow("ghostlap.networks.compiling:compile_all_outputs", file))
        self.output_count = len(self.outputs(np.zeros(self.shape, np.float32)))

    def outputs(self, picture: Floats) -> Floats:
        return self._compiled.run(picture.transpose(2, 0, 1) if self._channels_first else picture)

    def save(self, path: Path, info: ModelInfo, recipe: ScriptRecipe) -> None:
        from ghostlap.importing.stand_ins import clipped
        from ghostlap.networks.fixed_layers import mixed
        from ghostlap.networks.saving import joined_outputs, save_model

        self._theirs.name = "imported"
        picture = keras.Input(self.shape, name="picture")
        given = keras.layers.Permute((3, 1, 2))(picture) if self._channels_first else picture
        steering = joined_outputs(self._theirs, given)
        if self.output_count > 1:
            steering = mixed(steering, np.eye(1, self.output_count, recipe.output or 0))
        if recipe.line != Affine():
            steering = keras.layers.Rescaling(*recipe.line)(steering)
        if recipe.clip:
            steering = clipped(steering, *recipe.clip)
        save_model(keras.Model(picture, steering, name=NETWORK_LAYER), path, info)


class TheirOnnx:
    def __init__(self, file: ModelFile) -> None:
        with blaming(file.path):
            network = OnnxNetwork(file.content)
        self._content = file.content
        self.shape = file.input_shape
        self.outputs = network.run
        self.output_count = network.output_count

    def save(self, path: Path, info: ModelInfo, recipe: ScriptRecipe) -> None:
        path.write_bytes(with_metadata(self._content, {INFO_KEY: info.to_json(), STEPS_KEY: str(recipe)}))


TheirNetwork = TheirKeras | TheirOnnx


def open_networks(stored: StoredModel, lambdas: Mapping[str, str], shapes: tuple[Shape, ...]) -> Iterator[TheirNetwork]:
    """With the file's own input shape, or else with each of those that fits its weights."""
    errors = []
    for shape in shapes:
        file = checked_file(stored, lambdas, shape)
        try:
            yield TheirOnnx(file) if file.is_onnx else TheirKeras(file)
        except GhostlapError as error:
            if file.shape_is_stored or isinstance(error, BrokenInstall):
                raise
            errors.append(error)
        if file.shape_is_stored:
            return
    if len(errors) == len(shapes):
        raise GhostlapError(
            f"{stored.path} stores no input shape, and its weights fit none that was tried. State it with --preprocess "
            f'"{FORM}". ({errors[0]})'
        ) from errors[0]
