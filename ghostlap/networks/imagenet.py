"""ResNet and VGG16 in built-in Keras layers, and their ImageNet weights from timm."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from ghostlap.errors import GhostlapError, first_line
from ghostlap.networks.architecture import BACKBONE_ENDING
from ghostlap.networks.lazy import keras
from ghostlap.networks.parts import steps_in

REPOSITORIES = {"resnet18": "timm/resnet18.a1_in1k", "resnet50": "timm/resnet50.a1_in1k", "vgg16": "timm/vgg16.tv_in1k"}
WEIGHTS_NAME = "model.safetensors"
# A layer with this prefix is named after its key in the weights file.
_PREFIX = "timm-"
_VGG16_BLOCKS = [(64, [0, 2]), (128, [5, 7]), (256, [10, 12, 14]), (512, [17, 19, 21]), (512, [24, 26, 28])]

# As in keras.applications: "imagenet" downloads them, a path says where they are, and None loads none.
Weights = str | Path | None


def resnet18(input_shape: tuple[int, ...], weights: Weights = "imagenet", trainable: bool = False) -> keras.Model:
    return _backbone(
        "resnet18", partial(_resnet, depths=(2, 2, 2, 2), bottleneck=False), input_shape, weights, trainable
    )


def resnet50(input_shape: tuple[int, ...], weights: Weights = "imagenet", trainable: bool = False) -> keras.Model:
    return _backbone(
        "resnet50", partial(_resnet, depths=(3, 4, 6, 3), bottleneck=True), input_shape, weights, trainable
    )


def vgg16(
    input_shape: tuple[int, ...], weights: Weights = "imagenet", trainable: bool = False, blocks: range = range(5)
) -> keras.Model:
    def maps_of(features: keras.KerasTensor) -> keras.KerasTensor:
        for filters, numbers in (_VGG16_BLOCKS[block] for block in blocks):
            for number in numbers:
                features = _convolution(features, filters, 3, 1, f"features.{number}", activation="relu")
            features = keras.layers.MaxPooling2D()(features)
        return features

    model = _backbone("vgg16", maps_of, input_shape, weights, trainable)
    model.name = f"vgg16_to_block_{blocks.stop}{BACKBONE_ENDING}"
    return model


def is_in(network: keras.Model) -> bool:
    return any(step.name.startswith(_PREFIX) for step in steps_in(network))


def _backbone(
    name: str, maps_of: Callable[..., Any], input_shape: tuple[int, ...], weights: Weights, trainable: bool
) -> keras.Model:
    path = weights and find_weights(name, None if weights == "imagenet" else Path(weights))
    picture = keras.Input(input_shape)
    model = keras.Model(picture, maps_of(picture), name=name + BACKBONE_ENDING)
    if path:
        _load_weights(model, name, path)
    model.trainable = trainable
    return model


def flat_features(maps_shape: tuple[int, ...], count: int, dropout: float) -> keras.Model:
    """ImageNet's own head averages the maps, which loses where things are. This thins them and keeps their places."""
    layers = keras.layers
    maps = keras.Input(maps_shape)
    thin = layers.Conv2D(128, 1, use_bias=False)(layers.BatchNormalization(momentum=0.9)(maps))
    flat = layers.Dropout(dropout)(layers.Flatten()(layers.ReLU()(layers.BatchNormalization(momentum=0.9)(thin))))
    return keras.Model(maps, layers.Dense(count, activation="relu")(flat))


def _resnet(picture: keras.KerasTensor, depths: tuple[int, ...], bottleneck: bool) -> keras.KerasTensor:
    layers = keras.layers
    features = layers.ReLU()(_normalised_convolution(picture, 64, 7, 2, "conv1", "bn1"))
    features = layers.MaxPooling2D(3, 2)(layers.ZeroPadding2D(1)(features))
    for stage, depth in enumerate(depths):
        for block in range(depth):
            key = f"layer{stage + 1}.{block}."
            width = 64 << stage
            stride = 2 if stage and not block else 1
            steps = (
                [(width, 1, 1), (width, 3, stride), (4 * width, 1, 1)]
                if bottleneck
                else [(width, 3, stride), (width, 3, 1)]
            )
            shortcut = features
            for number, step in enumerate(steps, start=1):
                features = layers.ReLU()(features) if number > 1 else features
                features = _normalised_convolution(features, *step, f"{key}conv{number}", f"{key}bn{number}")
            if shortcut.shape != features.shape:
                shortcut = _normalised_convolution(
                    shortcut, steps[-1][0], 1, stride, key + "downsample.0", key + "downsample.1"
                )
            features = layers.ReLU()(layers.Add()([shortcut, features]))
    return features


def _normalised_convolution(
    features: keras.KerasTensor, filters: int, size: int, stride: int, key: str, norm_key: str
) -> keras.KerasTensor:
    convolved = _convolution(features, filters, size, stride, key, use_bias=False)
    return keras.layers.BatchNormalization(momentum=0.9, epsilon=1e-5, name=_name(norm_key))(convolved)


def _convolution(
    features: keras.KerasTensor, filters: int, size: int, stride: int, key: str, **options: Any
) -> keras.KerasTensor:
    # With a stride, Keras's "same" pads one side more than PyTorch does. On a map that is smaller than the kernel,
    # it makes oneDNN's gradient sixty times slower.
    padding = "same" if stride == 1 and min(features.shape[1:3]) >= size else "valid"
    if padding == "valid" and size > 1:
        features = keras.layers.ZeroPadding2D(size // 2)(features)
    return keras.layers.Conv2D(filters, size, stride, padding, kernel_initializer="zeros", name=_name(key), **options)(
        features
    )


def _name(key: str) -> str:
    return _PREFIX + key.replace(".", "-")


def find_weights(backbone: str, place: Path | None) -> Path:
    """Downloaded, unless `place` is the file, its folder, or a folder of such folders."""
    repository = REPOSITORIES[backbone]
    if place is not None:
        for path in (place, place / repository.partition("/")[2] / WEIGHTS_NAME, place / WEIGHTS_NAME):
            if path.is_file():
                return path
        raise GhostlapError(
            f"{place} holds no {WEIGHTS_NAME}. Put {repository}'s there, or drop --weights to download it."
        )

    import huggingface_hub

    huggingface_hub.logging.set_verbosity_error()
    try:
        return Path(huggingface_hub.hf_hub_download(repository, WEIGHTS_NAME))
    except Exception as error:  # Its HTTP client's errors share no base with its own.
        raise GhostlapError(
            f"Cannot download the ImageNet weights {repository} ({first_line(error)}). "
            f"Check the connection, or get its {WEIGHTS_NAME} some other way and give --weights FOLDER."
        ) from error


def _load_weights(network: keras.Model, backbone: str, path: Path) -> None:
    """Fill every layer of the network that is named after a key of the file."""
    from safetensors import SafetensorError, safe_open

    try:
        with safe_open(path, "numpy") as file:
            for layer in network.layers:
                if layer.name.startswith(_PREFIX):
                    key = layer.name.removeprefix(_PREFIX).replace("-", ".")
                    parts = ("weight", "bias", "running_mean", "running_var")[: len(layer.weights)]
                    arrays = [file.get_tensor(f"{key}.{part}") for part in parts]
                    layer.set_weights([array.transpose(2, 3, 1, 0) if array.ndim == 4 else array for array in arrays])
    except (SafetensorError, ValueError, TypeError) as error:
        raise GhostlapError(
            f"{path} is not the weights of {REPOSITORIES[backbone]} ({first_line(error)}). Download that file again."
        ) from error
