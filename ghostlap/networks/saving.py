"""Saving and loading the model file: a plain Keras model, with a description beside it."""

import json
import random
import tempfile
import traceback
import warnings
import zipfile
from pathlib import Path

import h5py
import numpy as np

from ghostlap.errors import GhostlapError, first_line
from ghostlap.files import writing
from ghostlap.networks.adopting import described, refuse_code
from ghostlap.networks.architecture import NETWORK_LAYER, as_input
from ghostlap.networks.backend import keras
from ghostlap.networks.fixed_layers import filtered, in_hue_space
from ghostlap.networks.keras2 import rewrite_for_keras_2, suits_keras_2
from ghostlap.networks.model_file import INFO_ATTRIBUTE, INFO_MEMBER, ModelFile
from ghostlap.networks.model_info import ModelInfo
from ghostlap.networks.onnx_file import count_weights
from ghostlap.networks.parts import renew_statistics, with_constant_statistics
from ghostlap.networks.probes import answers_of, input_shapes, probes_for
from ghostlap.samples.preprocessing import HUE_SPACES, Preprocessing

_SPARE_BYTES = 2_000_000
# The file and its source do the same arithmetic.
_READ_BACK_TOLERANCE = 1e-4
# Keras's functions that put the weights into layers that it has built, for .h5 and for .keras.
_WEIGHT_READERS = ("load_weights_from_hdf5_group", "_raise_loading_failure")


def with_preprocessing(network: keras.Model, preprocessing: Preprocessing) -> keras.Model:
    layers = keras.layers
    frame = keras.Input(preprocessing.frame_shape, name="frame")
    rows = (preprocessing.crop_top_px, preprocessing.crop_bottom_px)
    picture = layers.Cropping2D((rows, (preprocessing.crop_left_px, preprocessing.crop_right_px)), name="crop")(frame)
    if preprocessing.colour in HUE_SPACES and preprocessing.colour_first:
        picture = in_hue_space(picture, preprocessing.colour)
    if preprocessing.axis_filters is None:
        picture = layers.Resizing(preprocessing.height_px, preprocessing.width_px, name="resize")(picture)
    else:
        picture = filtered(picture, *preprocessing.axis_filters, names=("resize_rows", "resize_columns"))
    if preprocessing.colour in HUE_SPACES and not preprocessing.colour_first:
        picture = in_hue_space(picture, preprocessing.colour)
    matrix = preprocessing.colour_matrix
    colour = layers.Conv2D(len(matrix), 1, trainable=False, name="colour")
    steering = network(colour(picture))
    colour.set_weights([matrix[:, :3].T[None, None], matrix[:, 3]])
    return keras.Model(frame, steering, name="ghostlap")


def save_model(network: keras.Model, path: Path, info: ModelInfo | None = None) -> None:
    """Without `info`, the network is a user's own Keras model."""
    if info is None:
        network, info = described(network)
        refuse_code(network, path.suffix)
    # The same layers without their optimiser, which would triple the file.
    bare = keras.Model(as_input(network.inputs), network.outputs[0], name=NETWORK_LAYER)
    with writing(path) as scratch:
        write_model(
            with_preprocessing(bare, info.preprocessing) if info.window.is_single_frame else bare, info, scratch
        )


def write_model(model: keras.Model, info: ModelInfo | None, path: Path) -> None:
    """Every Keras file is written here. Give a scratch path, since the file may be refused once it is read back."""
    # HDF5 does not recover from a full disk. A plain write of more than it will need fails cleanly.
    path.write_bytes(bytes(4 * model.count_params() + len(info.to_json() if info else "") + _SPARE_BYTES))
    path.unlink()
    with_constant_statistics(model).save(path)
    if path.suffix != ".keras":
        _finish_hdf5(path, info)
    elif info:
        with zipfile.ZipFile(path, "a") as archive:
            archive.writestr(INFO_MEMBER, info.to_json())
    _require_same_steering(model, info, path)


def _finish_hdf5(path: Path, info: ModelInfo | None) -> None:
    with h5py.File(path, "r+") as file:
        config = json.loads(file.attrs["model_config"])
        if suits_keras_2(config):
            rewrite_for_keras_2(config)
            file.attrs["model_config"] = json.dumps(config)
        if info:
            file.attrs[INFO_ATTRIBUTE] = info.to_json()


def _read_plainly(path: Path) -> keras.Model:
    with warnings.catch_warnings():
        # LeakyReLU's slope is stored under the name that Keras 2 knows.
        warnings.filterwarnings("ignore", "Argument `alpha` is deprecated")
        return keras.models.load_model(path, compile=False, safe_mode=True)


def _require_same_steering(source: keras.Model, info: ModelInfo | None, path: Path) -> None:
    """The file is read as plain Keras reads it, with none of the repairs of `load_keras`."""
    other_file = "Write a .keras file instead, or replace" if path.suffix != ".keras" else "Replace"
    next_step = f"{other_file} the network's least usual layer."
    # New layers draw their seeds from `random`, which would change a seeded training.
    state = random.getstate()
    try:
        saved = _read_plainly(path)
    except Exception as error:  # Keras raises many kinds for a file that it cannot read.
        raise GhostlapError(
            f"Keras cannot read the saved network back ({first_line(error)}), so no file was written. {next_step}"
        ) from error
    finally:
        random.setstate(state)
    first, *_, last = probes_for(input_shapes(source, info), info)
    batch = [np.concatenate(pair) for pair in zip(first, last, strict=True)]
    actual, expected = answers_of(saved, batch), answers_of(source, batch)
    if not np.allclose(actual, expected, _READ_BACK_TOLERANCE, _READ_BACK_TOLERANCE, equal_nan=True):
        raise GhostlapError(
            f"Saved as {path.suffix} and read back, the network steers differently, so no file was written. {next_step}"
        )


def load_keras(file: ModelFile) -> keras.Model:
    if file.is_onnx:
        raise GhostlapError(f"{file.path} is an ONNX model, and this needs a Keras model. Use one of those.")
    with tempfile.TemporaryDirectory() as folder:
        # Keras picks its reader by the suffix, and must see the very bytes that were inspected.
        copy = Path(folder, "model" + file.suffix)
        copy.write_bytes(file.content)
        try:
            if file.keras_reader:
                return file.keras_reader(copy)
            model = _read_plainly(copy)
            renew_statistics(model)
            return model
        except Exception as error:  # Keras raises many kinds for a file that it cannot read.
            if any(frame.name in _WEIGHT_READERS for frame in traceback.extract_tb(error.__traceback__)):
                raise misfit(file, f"Keras says: {first_line(error).rstrip('.')}") from error
            raise GhostlapError(
                f"Keras cannot load {file.path} ({first_line(error)}). "
                "It is damaged, or has a layer that Keras 3 lacks. State what such a layer does with --lambda."
            ) from error


def misfit(file: ModelFile, detail: str) -> GhostlapError:
    """For weights that do not fit the layers. Someone else's model may have come in two files."""
    match file.sources:
        case [first, second]:
            return GhostlapError(
                f"Cannot use {first}: it and {second.name} are of different networks ({detail}). "
                "Put the JSON and the weights that were saved together in one folder, under one name."
            )
    return GhostlapError(f"Cannot use {file.path}: its weights do not fit its layers ({detail}). Copy the file again.")


def joined_outputs(model: keras.Model, given: keras.KerasTensor) -> keras.KerasTensor:
    """All of its outputs for that input, side by side."""
    outputs = [keras.layers.Reshape((-1,))(each) for each in keras.tree.flatten(model(given))]
    return keras.layers.Concatenate()(outputs) if len(outputs) > 1 else outputs[0]


def load_network(file: ModelFile) -> keras.Model:
    """The trainable part of a ghostlap model."""
    model = load_keras(file)
    try:
        return model if model.name == NETWORK_LAYER else model.get_layer(NETWORK_LAYER)
    except ValueError as error:
        raise GhostlapError(f"{file.path} has lost the network that ghostlap saved in it. Train afresh.") from error


def count_parameters(file: ModelFile) -> int:
    """Those of the network, without the fixed ones that preprocess."""
    if file.is_onnx:
        return count_weights(file.content)
    return int((load_network(file) if file.info else load_keras(file)).count_params())
