"""Looking inside a model file without Keras, whichever Keras wrote it."""

import hashlib
import io
import json
import zipfile
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import h5py

from ghostlap.errors import GhostlapError, first_line
from ghostlap.geometry.camera import FRAME_SHAPE
from ghostlap.networks import guards
from ghostlap.networks.foreign import containers, graph
from ghostlap.networks.guards import MAX_MODEL_BYTES
from ghostlap.networks.model_info import ModelInfo

MAX_CONFIG_BYTES = 20_000_000
MODEL_SUFFIXES = (".h5", ".keras")
INFO_ATTRIBUTE = "ghostlap"
INFO_MEMBER = "ghostlap.json"
_HDF5_SIGNATURE = b"\x89HDF"
_ZIP_SIGNATURE = b"PK\x03\x04"
_JSON_STARTS = (b"{", b'"{')
_ADVICE = "Copy it again, or make a model with train.py."


@dataclass(frozen=True)
class ModelFile:
    """The bytes are held so that the file can change on disk while they are in use."""

    path: Path
    # What Keras 3 can load. For someone else's model, that is not the file's own bytes.
    content: bytes = field(repr=False)
    # ".h5" or ".keras", by content and not by name.
    suffix: str
    sha256: str
    # None for a Keras model that ghostlap did not write.
    info: ModelInfo | None
    # Of such a model: its input's shape, and whether the file states all of it.
    input_shape: graph.Shape = FRAME_SHAPE
    shape_is_stored: bool = True
    # The files that it was read from: two, if the network and its weights were saved apart.
    sources: tuple[Path, ...] = ()

    @property
    def name(self) -> str:
        return str(self.path)


class _Contents(NamedTuple):
    config: str | bytes | None
    # An HDF5 file.
    weights: bytes
    # How Keras must be given them.
    suffix: str
    info: str | None = None
    partners: tuple[Path, ...] = ()


def inspect_model(
    path: str | Path, lambdas: Mapping[str, str] | None = None, assumed_shape: graph.Shape = FRAME_SHAPE
) -> ModelFile:
    """The last two are for other people's models: what their layers do, by name, and an input that is not stored."""
    path = Path(path)
    content = _read(path)
    try:
        contents = _open(path, content)
        if contents.config is None or len(contents.config) > MAX_CONFIG_BYTES:
            raise GhostlapError(f"its list of layers is over {MAX_CONFIG_BYTES // 10**6} MB. Use a smaller model.")
        config = json.loads(contents.config)
        # Udacity's first drive.py wanted the JSON text to be saved as a JSON string.
        config = json.loads(config) if isinstance(config, str) else config
        guards.refuse_vast_layers(config, contents.weights)
        if contents.info:
            guards.refuse_code(config)
            digest = hashlib.sha256(content).hexdigest()
            return ModelFile(path, content, contents.suffix, digest, ModelInfo.from_json(contents.info))
        return _upgraded(path, config, contents, lambdas or {}, assumed_shape)
    except GhostlapError as error:
        raise GhostlapError(f"Cannot use {path}: {error}") from error
    except Exception as error:  # A damaged file makes these libraries raise almost anything.
        raise GhostlapError(f"{path} is damaged or cut off ({first_line(error)}). {_ADVICE}") from error


def require_raw_frame(file: ModelFile) -> None:
    """Refuse someone else's model if it needs preprocessing, since a wrong guess drives badly with no error."""
    if file.input_shape != FRAME_SHAPE:
        name = f'"{file.path}"' if " " in str(file.path) else file.path
        raise GhostlapError(
            f"{file.path} takes pictures of shape {file.input_shape}, and does not say how they were made from the "
            f"frame. Have that found, or state it with --preprocess: "
            f"python model.py {name} --import --recording YOUR_LAPS -o imported.h5"
        )


def _upgraded(
    path: Path, config: Any, contents: _Contents, lambdas: Mapping[str, str], assumed: graph.Shape
) -> ModelFile:
    if not (isinstance(config, dict) and config.get("class_name") in ("Sequential", "Model", "Functional")):
        raise GhostlapError(f"it is not a Sequential or functional Keras model. {_ADVICE}")
    stored, output_first = graph.stored_input_shape(config), containers.layers_with_output_first(config)
    shape = graph.completed(stored, assumed)
    graph.upgrade(config, containers.is_from_keras_3(config), lambdas, shape)
    guards.refuse_code(config)
    if contents.suffix == ".keras":
        content = containers.as_zip(config, contents.weights)
    else:
        content = containers.as_hdf5(config, contents.weights, output_first)
    digest = hashlib.sha256(json.dumps(config).encode() + contents.weights).hexdigest()
    return ModelFile(path, content, contents.suffix, digest, None, shape, shape == stored, (path, *contents.partners))


def _read(path: Path) -> bytes:
    if not path.is_file():
        what = "is not a file" if path.exists() else "does not exist"
        raise GhostlapError(f"The model {path} {what}. Check the name, or make one with train.py.")
    if path.stat().st_size > MAX_MODEL_BYTES:
        raise GhostlapError(f"{path} is over the limit of {MAX_MODEL_BYTES // 10**9} GB. Use a smaller model.")
    try:
        if _kind(path) is None:
            raise GhostlapError(f"{path} is not a Keras model (.h5, .keras or model.json). {_ADVICE}")
        return path.read_bytes()
    except OSError as error:
        raise GhostlapError(f"Cannot read {path}: {error.strerror}. Check its permissions.") from error


def _kind(path: Path) -> str | None:
    with path.open("rb") as file:
        start = file.read(4096)
    if start.startswith((_HDF5_SIGNATURE, _ZIP_SIGNATURE)):
        return "HDF5" if start.startswith(_HDF5_SIGNATURE) else "zip"
    text = start.replace(b"\0", b"").lstrip(b"\xef\xbb\xbf\xff\xfe \t\r\n")
    return "JSON" if text.startswith(_JSON_STARTS) and b"class_name" in text else None


def _open(path: Path, content: bytes) -> _Contents:
    if content.startswith(_ZIP_SIGNATURE):
        return _open_zip(content)
    if not content.startswith(_HDF5_SIGNATURE):
        weights = _partner(path, "HDF5", "weights")
        return _open_hdf5(_read(weights))._replace(config=content, info=None, partners=(weights,))
    contents = _open_hdf5(content)
    if contents.config:
        return contents
    network = _partner(path, "JSON", "network")
    return contents._replace(config=_read(network), partners=(network,))


def _partner(path: Path, kind: str, lacking: str) -> Path:
    """The other half of a model that was saved as a JSON file and a file of weights."""
    suffixes = (".json",) if kind == "JSON" else (".h5", ".hdf5", ".hd5", ".keras")
    found = [
        each
        for each in sorted(path.parent.iterdir())
        if each.suffix.lower() in suffixes and each.is_file() and _kind(each) == kind
    ]
    namesakes = [each for each in found if each.stem.removesuffix(".weights") == path.stem.removesuffix(".weights")]
    if kind == "HDF5":
        # A whole model beside it, such as its own import, is not its weights.
        found = [each for each in found if not _is_whole_model(each)] or found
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


def _open_hdf5(content: bytes) -> _Contents:
    with h5py.File(io.BytesIO(content)) as file:
        guards.refuse_outside_data(file)
        is_old_layout = "model_weights" in file or any(name.startswith("layer_names") for name in file.attrs)
        if not (is_old_layout or "layers" in file):
            raise GhostlapError(f"it is an HDF5 file, but holds no Keras model. {_ADVICE}")
        suffix = ".h5" if is_old_layout else ".keras"
        return _Contents(file.attrs.get("model_config"), content, suffix, file.attrs.get(INFO_ATTRIBUTE))


def _open_zip(content: bytes) -> _Contents:
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        guards.refuse_unpacked_size(sum(member.file_size for member in archive.infolist()))
        names = set(archive.namelist())
        if not {containers.CONFIG_MEMBER, containers.WEIGHTS_MEMBER} <= names:
            raise GhostlapError("it is a zip file, but not a Keras model. Unpack it and name the model inside.")
        weights = archive.read(containers.WEIGHTS_MEMBER)
        with h5py.File(io.BytesIO(weights)) as file:
            guards.refuse_outside_data(file)
        info = archive.read(INFO_MEMBER).decode() if INFO_MEMBER in names else None
        return _Contents(archive.read(containers.CONFIG_MEMBER), weights, ".keras", info)
