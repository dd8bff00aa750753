"""Writing an upgraded JSON back beside the file's weights, in memory."""

import io
import json
import zipfile
from typing import Any

import h5py

from ghostlap.errors import GhostlapError
from ghostlap.networks.configs import dicts_in

CONFIG_MEMBER, WEIGHTS_MEMBER = "config.json", "model.weights.h5"
# It also marks kernels that have been turned already.
_UPGRADED_VERSION = "3.0.0"


def as_zip(config: dict[str, Any], weights: bytes) -> bytes:
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr(CONFIG_MEMBER, json.dumps(config))
        archive.writestr(WEIGHTS_MEMBER, weights)
    return buffer.getvalue()


def as_hdf5(config: dict[str, Any], weights: bytes, output_first_layers: set[str]) -> bytes:
    """`weights` is a whole model or its weights alone. The named layers' kernels are in Keras 1's "th" order."""
    buffer = io.BytesIO()
    with h5py.File(io.BytesIO(weights)) as source, h5py.File(buffer, "w") as target:
        source.copy(source.get("model_weights", source), target, "model_weights")
        target.attrs["model_config"], target.attrs["keras_version"] = json.dumps(config), _UPGRADED_VERSION
        group = target["model_weights"]
        kernels: dict[str, h5py.Dataset] = {}
        group.visititems(lambda name, item: kernels.update({name: item}) if getattr(item, "ndim", 0) == 4 else None)
        # Keras 1 names no backend, but TensorFlow's names end in :0.
        is_theano = _text(source.attrs.get("backend", "")) == "theano" or any(name.endswith("_W") for name in kernels)
        if _text(source.attrs.get("keras_version", "")) == _UPGRADED_VERSION:
            is_theano = False
        if is_theano and any(map(_pads_unevenly, dicts_in(config))):
            raise GhostlapError(
                "Theano padded its strided layers otherwise than Keras 3 can. Make a model with train.py."
            )
        for name, dataset in kernels.items():
            kernel, layer = dataset[()], name.rpartition("/")[2].removesuffix(":0").removesuffix("_W")
            if layer in output_first_layers:
                kernel = kernel.transpose(2, 3, 1, 0)
            del group[name]
            # Theano's convolution turns its kernel round.
            group[name] = kernel[::-1, ::-1] if is_theano else kernel
    return buffer.getvalue()


def _pads_unevenly(layer: dict[str, Any]) -> bool:
    return layer.get("padding") == "same" and max(layer.get("strides") or [1]) > 1


def layers_with_output_first(config: dict[str, Any]) -> set[str]:
    return {each["name"] for each in dicts_in(config) if "nb_row" in each and each.get("dim_ordering") == "th"}


def is_from_keras_3(config: dict[str, Any]) -> bool:
    """Only Keras 3 has `batch_shape` and writes a layer's dtype as a policy."""
    return any("batch_shape" in each or each.get("class_name") == "DTypePolicy" for each in dicts_in(config))


def _text(value: str | bytes) -> str:
    return value.decode() if isinstance(value, bytes) else str(value)
