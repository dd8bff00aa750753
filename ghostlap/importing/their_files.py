"""Opening any model file. Someone else's is rewritten in memory, so that Keras 3 loads it."""

import hashlib
import io
import json
import re
import zipfile
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ghostlap.commands import command
from ghostlap.errors import GhostlapError
from ghostlap.geometry.camera import FRAME_SHAPE
from ghostlap.importing.code_layers import Entry
from ghostlap.importing.saved_model import read_saved_model, saved_model_at
from ghostlap.importing.upgrading import Shape, stored_input_shape, upgrade
from ghostlap.networks import inspection
from ghostlap.networks.guards import dicts_in, refuse_code
from ghostlap.networks.inspection import ONNX_SUFFIX, Contents, ModelFile, contents_of, kind_of, read_file
from ghostlap.networks.lazy import h5py
from ghostlap.networks.model_info import ModelInfo
from ghostlap.networks.onnx_file import checked_graph
from ghostlap.samples.windows import SINGLE_FRAME

# It also marks kernels that have been turned already.
_UPGRADED_VERSION = "3.0.0"


@dataclass(frozen=True)
class TheirFile(ModelFile):
    input_shape: Shape
    shape_is_stored: bool
    # Two, if the network and its weights were saved apart.
    sources: tuple[Path, ...]


def open_model(
    path: str | Path, lambdas: Mapping[str, str] | None = None, assumed_shape: Shape = FRAME_SHAPE
) -> ModelFile:
    """The last two are for other people's models: what their layers do, by name, and an input that is not stored."""
    content, contents, sources = read_model(path := Path(path))
    with inspection.blaming(path):
        if contents.info:
            return inspection.own_model(path, content, contents)
        if contents.suffix == ONNX_SUFFIX:
            if lambdas:
                raise GhostlapError("an ONNX model has no layers of code. Drop --lambda.")
            return _onnx_model(path, content, assumed_shape)
        config = contents.checked_config()
        if not (isinstance(config, dict) and config.get("class_name") in ("Sequential", "Model", "Functional")):
            raise GhostlapError("it is not a Sequential or functional Keras model. Rebuild it as one of those.")
        entries, stored = list(dicts_in(config)), stored_input_shape(config)
        if any(each.get("class_name") == "StandIn" for each in entries):
            raise GhostlapError(
                "it has a layer of the class StandIn, a name that ghostlap keeps for itself. Rename it."
            )
        output_first = {each["name"] for each in entries if "nb_row" in each and each.get("dim_ordering") == "th"}
        # Only Keras 3 has `batch_shape` and writes a layer's dtype as a policy.
        is_keras_3 = any("batch_shape" in each or each.get("class_name") == "DTypePolicy" for each in entries)
        shape = _completed(stored, assumed_shape)
        upgrade(config, is_keras_3, not is_keras_3 and _is_tensorflow_1(config, contents), lambdas or {}, shape)
        refuse_code(config)
        if contents.suffix == ".keras":
            content = _as_zip(config, contents.weights)
        else:
            if config["class_name"] == "Sequential":
                # From an .h5 file, Keras builds a Sequential only if one of its layers is written in the older way.
                config["config"]["layers"][0].pop("module", None)
            content = _as_hdf5(config, contents.weights, output_first)
        digest = hashlib.sha256(json.dumps(config).encode() + contents.weights).hexdigest()
        return TheirFile(path, content, contents.suffix, digest, None, shape, shape == stored, sources)


def read_model(path: Path) -> tuple[bytes, Contents, tuple[Path, ...]]:
    """The named file's bytes, the model's layers and weights, and the files that those are in."""
    if folder := saved_model_at(path):
        with inspection.blaming(path):
            return b"", read_saved_model(folder), (folder,)
    content = read_file(path)
    with inspection.blaming(path):
        contents = contents_of(content, path.name)
        if not contents.weights:
            weights = _partner(path, "HDF5", "weights")
            return content, contents_of(read_file(weights))._replace(config=content), (path, weights)
        if not (contents.config or contents.info or contents.suffix == ONNX_SUFFIX):
            network = _partner(path, "JSON", "network")
            return content, contents._replace(config=read_file(network)), (path, network)
        return content, contents, (path,)


def require_raw_frame(file: ModelFile) -> None:
    """Refuse someone else's model if it needs preprocessing, since a wrong guess drives badly with no error."""
    if isinstance(file, TheirFile) and file.input_shape != FRAME_SHAPE:
        output = f"imported{import_suffixes(file)[0]}"
        raise GhostlapError(
            f"{file.path} takes pictures of shape {file.input_shape}, and does not say how they were made from the "
            "frame. State that with --preprocess, or have it found: "
            + command("model", file.path, "--import", "--recording", "YOUR_LAPS", "-o", output)
        )


def import_suffixes(file: ModelFile | Contents) -> tuple[str, ...]:
    """An ONNX model stays one. The usual suffix comes first."""
    return (ONNX_SUFFIX,) if file.suffix == ONNX_SUFFIX else inspection.MODEL_SUFFIXES


def _onnx_model(path: Path, content: bytes, assumed_shape: Shape) -> ModelFile:
    graph = checked_graph(content, assumed_shape)
    digest = hashlib.sha256(graph.content).hexdigest()
    if graph.info:
        info = replace(ModelInfo.from_json(graph.info), window=SINGLE_FRAME, bend_head=None)
        return ModelFile(path, graph.content, ONNX_SUFFIX, digest, info)
    return TheirFile(path, graph.content, ONNX_SUFFIX, digest, None, graph.input_shape, graph.shape_is_stored, (path,))


def _is_tensorflow_1(config: Entry, contents: Contents) -> bool:
    """Keras alone ran on nothing later until 2.3. The copy inside TensorFlow ends its version with -tf."""
    with h5py.File(io.BytesIO(contents.weights)) as file:
        version = _text(config.get("keras_version") or file.attrs.get("keras_version", "1.0.0"))
    return contents.suffix == ".h5" and bool(re.fullmatch(r"([01]\.\d+|2\.[012])\.\d+", version))


def _completed(stored: tuple[int | None, ...] | None, assumed: Shape) -> Shape:
    """The stored shape, with the assumed one's sizes where it has none."""
    if stored is None:
        return assumed
    if len(stored) != len(assumed):
        raise GhostlapError(f"its input of shape {stored} is not one picture. Use a model that takes a single frame.")
    return tuple(int(size or other) for size, other in zip(stored, assumed, strict=True))


def _partner(path: Path, kind: str, lacking: str) -> Path:
    """The other half of a model that was saved as a JSON file and a file of weights."""
    suffixes = (".json",) if kind == "JSON" else (".h5", ".hdf5", ".hd5", ".keras")
    found = [
        each
        for each in sorted(path.parent.iterdir())
        if each.suffix.lower() in suffixes and each.is_file() and kind_of(each) == kind
    ]
    namesakes = [each for each in found if each.stem.removesuffix(".weights") == path.stem.removesuffix(".weights")]
    if kind == "HDF5":
        # A whole model beside it, such as its own import, is not its weights.
        found = [each for each in found if not _is_whole_model(each)] or found
    if not found and (namesake := path.with_suffix(suffixes[0])).is_file() and namesake != path:
        # This says what it is instead, such as a Git LFS pointer.
        read_file(namesake)
    if len(namesakes or found) != 1:
        problem = f"several {kind} files" if found else f"no {kind} file"
        raise GhostlapError(
            f"it holds no {lacking}, and has {problem} beside it. Put its own there as {path.stem}{suffixes[0]}."
        )
    return (namesakes or found)[0]


def _is_whole_model(path: Path) -> bool:
    with suppress(OSError), h5py.File(path) as file:
        return "model_config" in file.attrs
    return False


def _as_zip(config: Entry, weights: bytes) -> bytes:
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr(inspection.CONFIG_MEMBER, json.dumps(config))
        archive.writestr(inspection.WEIGHTS_MEMBER, weights)
    return buffer.getvalue()


def _as_hdf5(config: Entry, weights: bytes, output_first_layers: set[str]) -> bytes:
    """`weights` is a whole model or its weights alone. The named layers' kernels are in Keras 1's "th" order."""
    buffer = io.BytesIO()
    with h5py.File(io.BytesIO(weights)) as source, h5py.File(buffer, "w") as target:
        source.copy(source.get("model_weights", source), target, "model_weights")
        target.attrs["model_config"], target.attrs["keras_version"] = json.dumps(config), _UPGRADED_VERSION
        group = target["model_weights"]
        kernels: dict[str, Any] = {}
        group.visititems(lambda name, item: kernels.update({name: item}) if getattr(item, "ndim", 0) == 4 else None)
        # Keras 1 names no backend, but TensorFlow's names end in :0.
        is_theano = _text(source.attrs.get("backend", "")) == "theano" or any(name.endswith("_W") for name in kernels)
        if _text(source.attrs.get("keras_version", "")) == _UPGRADED_VERSION:
            is_theano = False
        if is_theano and any(map(_pads_unevenly, dicts_in(config))):
            raise GhostlapError("Theano padded its strided layers otherwise than Keras 3 can. Train a new model.")
        for name, dataset in kernels.items():
            kernel, path = dataset[()], name.removesuffix(":0").removesuffix("_W")
            if any(path.endswith(f"/{layer}") for layer in output_first_layers):
                kernel = kernel.transpose(2, 3, 1, 0)
            del group[name]
            # Theano's convolution turns its kernel round.
            group[name] = kernel[::-1, ::-1] if is_theano else kernel
    return buffer.getvalue()


def _pads_unevenly(layer: dict[str, Any]) -> bool:
    return layer.get("padding") == "same" and max(layer.get("strides") or [1]) > 1


def _text(value: str | bytes) -> str:
    return value.decode() if isinstance(value, bytes) else str(value)
