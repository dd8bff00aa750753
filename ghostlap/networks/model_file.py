"""Saving and loading the model file: a plain Keras model from the raw frame to the steering."""

import tempfile
import zipfile
from pathlib import Path

import h5py

from ghostlap.errors import GhostlapError, first_line
from ghostlap.files import keep_previous, replacing
from ghostlap.geometry.camera import FRAME_SHAPE
from ghostlap.networks.backend import keras
from ghostlap.networks.inspection import INFO_ATTRIBUTE, INFO_MEMBER, ModelFile
from ghostlap.networks.model_info import ModelInfo
from ghostlap.samples.preprocessing import Preprocessing

# The name of the trainable part, inside the model that also preprocesses.
NETWORK_LAYER = "network"


def with_preprocessing(network: keras.Model, preprocessing: Preprocessing) -> keras.Model:
    layers = keras.layers
    frame = keras.Input(FRAME_SHAPE, name="frame")
    rows = (preprocessing.crop_top_px, preprocessing.crop_bottom_px)
    road = layers.Cropping2D((rows, (0, 0)), name="crop")(frame)
    resized = layers.Resizing(preprocessing.height_px, preprocessing.width_px, name="resize")(road)
    colour = layers.Conv2D(3, 1, trainable=False, name="colour")
    steering = network(colour(resized))
    matrix = preprocessing.colour_matrix
    colour.set_weights([matrix[:, :3].T[None, None], matrix[:, 3]])
    return keras.Model(frame, steering, name="ghostlap")


def save_model(network: keras.Model, info: ModelInfo, path: Path) -> Path | None:
    """Write the model in one step. Returns where the file that it replaced was kept."""
    # The same layers without their optimiser, which would triple the file.
    bare = keras.Model(network.inputs[0], network.outputs[0], name=NETWORK_LAYER)
    with replacing(path) as scratch:
        with_preprocessing(bare, info.preprocessing).save(scratch)
        if path.suffix == ".keras":
            with zipfile.ZipFile(scratch, "a") as archive:
                archive.writestr(INFO_MEMBER, info.to_json())
        else:
            with h5py.File(scratch, "r+") as file:
                file.attrs[INFO_ATTRIBUTE] = info.to_json()
        return keep_previous(path)


def load_model(file: ModelFile) -> keras.Model:
    with tempfile.TemporaryDirectory() as folder:
        # Keras picks its reader by the suffix, and must see the very bytes that were inspected.
        copy = Path(folder, "model" + file.suffix)
        copy.write_bytes(file.content)
        try:
            return keras.models.load_model(copy, compile=False, safe_mode=True)
        except Exception as error:  # Keras raises many kinds for a file that it cannot read.
            raise GhostlapError(
                f"Keras cannot load {file.path} ({first_line(error)}). "
                "It is damaged or from an older Keras. Make a model with train.py."
            ) from error


def load_network(file: ModelFile, dropout: float) -> keras.Model:
    """The trainable part of a ghostlap model, with that dropout."""

    def rebuild(layer: keras.Layer) -> keras.Layer:
        changes = {"rate": dropout} if isinstance(layer, keras.layers.Dropout) else {}
        return type(layer).from_config(layer.get_config() | changes)

    try:
        saved = load_model(file).get_layer(NETWORK_LAYER)
    except ValueError as error:
        raise GhostlapError(f"{file.path} has lost the network that ghostlap saved in it. Train afresh.") from error
    network = keras.models.clone_model(saved, clone_function=rebuild)
    network.set_weights(saved.get_weights())
    return network
