"""A forward pass in NumPy alone, straight from a Sequential model's file. It shares no code with ghostlap or Keras."""

import io
import json
import zipfile

import h5py
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

ACTIVATIONS = {
    "linear": lambda x: x,
    "relu": lambda x: np.maximum(x, 0),
    "elu": lambda x: np.where(x > 0, x, np.expm1(np.minimum(x, 0))),
    "tanh": np.tanh,
}


def forward(path, x, own_lambda):
    layers, weights = _read(path)
    for layer in layers:
        kind, config = layer["class_name"], layer["config"]
        if kind == "Lambda":
            x = own_lambda(x)
        elif kind == "Rescaling":
            x = x * config["scale"] + config["offset"]
        elif kind == "Cropping2D":
            (top, bottom), (left, right) = config["cropping"]
            x = x[top : x.shape[0] - bottom, left : x.shape[1] - right]
        elif kind in ("Conv2D", "Convolution2D"):
            kernel, bias = weights.pop(0)
            x = np.einsum("hwcij,ijco->hwo", _patches(x, kernel.shape[:2], config), kernel, optimize=True) + bias
        elif kind == "MaxPooling2D":
            x = _patches(x, config["pool_size"], config).max(axis=(3, 4))
        elif kind == "Dense":
            kernel, bias = weights.pop(0)
            x = x @ kernel + bias
        elif kind == "Flatten":
            x = x.ravel()
        else:
            assert kind in ("InputLayer", "Dropout", "ELU")
        x = ACTIVATIONS["elu" if kind == "ELU" else config.get("activation", "linear")](x)
    return x.item()


def _patches(x, size, config):
    strides = config.get("strides") or config["subsample"]
    if config.get("padding", config.get("border_mode")) == "same":
        extra = [max(0, (n - 1) // s * s + k - n) for n, k, s in zip(x.shape, size, strides, strict=False)]
        x = np.pad(x, [*((each // 2, each - each // 2) for each in extra), (0, 0)])
    return sliding_window_view(x, size, axis=(0, 1))[:: strides[0], :: strides[1]]


def _read(path):
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive, h5py.File(io.BytesIO(archive.read("model.weights.h5"))) as file:
            groups = [file["layers"][name]["vars"] for name in sorted(file["layers"])]
            weights = [[group[key][()] for key in "01"] for group in groups if len(group)]
            return json.loads(archive.read("config.json"))["config"]["layers"], weights
    with h5py.File(path) as file:
        config = json.loads(file.attrs.get("model_config") or path.with_suffix(".json").read_text())["config"]
        root = file.get("model_weights", file)
        groups = [root[name] for name in root.attrs["layer_names"]]
        weights = [[group[name][()] for name in group.attrs["weight_names"]] for group in groups]
        return config if isinstance(config, list) else config["layers"], [pair for pair in weights if pair]
