"""Looking inside a model file without Keras. Other people's files go on to `ghostlap.importing.their_files`."""

import hashlib
import io
import json
import re
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from ghostlap.commands import command
from ghostlap.errors import BrokenInstall, GhostlapError, explaining_broken_install
from ghostlap.networks import guards, other_files
from ghostlap.networks.lazy import h5py
from ghostlap.networks.model_info import ModelInfo

MODEL_SUFFIXES = (".h5", ".keras")
ONNX_SUFFIX = ".onnx"
INFO_ATTRIBUTE = "ghostlap"
INFO_MEMBER, CONFIG_MEMBER, WEIGHTS_MEMBER = "ghostlap.json", "config.json", "model.weights.h5"
WHICH_OUTPUT = 'its output is not one steering value. State which one steers, counting from 0: --preprocess "output N".'
_HDF5_SIGNATURE, _ZIP_SIGNATURE = b"\x89HDF", b"PK\x03\x04"
# The field that holds the format's version, and then one of the fields that can come next.
_ONNX_SIGNATURE = re.compile(rb"\x08[\x03-\x1f][\x12\x1a\x22\x28\x32\x3a\x42]")
_ADVICE = "Copy it again, or train a new model."


@dataclass(frozen=True)
class ModelFile:
    """The bytes are held so that the file can change on disk while they are in use."""

    path: Path
    # What Keras 3 or ONNX Runtime can load. For someone else's model, that is not the file's own bytes.
    content: bytes = field(repr=False)
    # ".h5", ".keras" or ".onnx", by content and not by name.
    suffix: str
    sha256: str
    # None for a Keras model that ghostlap did not write.
    info: ModelInfo | None

    @property
    def name(self) -> str:
        return str(self.path)


class Contents(NamedTuple):
    # The layers, as JSON. None in a file of weights alone.
    config: str | bytes | None
    # An HDF5 file, or a whole ONNX file. Empty in a JSON file.
    weights: bytes
    # How Keras must be given them, or ".onnx".
    suffix: str
    info: str | None = None

    def checked_config(self) -> Any:
        if self.config is None or len(self.config) > guards.MAX_CONFIG_BYTES:
            limit_mb = guards.MAX_CONFIG_BYTES // 10**6
            raise GhostlapError(f"its list of layers is missing, or over {limit_mb} MB. Use a smaller model.")
        config = json.loads(self.config)
        # Udacity's first drive.py wanted the JSON text to be saved as a JSON string.
        config = json.loads(config) if isinstance(config, str) else config
        guards.refuse_vast_layers(config, self.weights)
        return config


def inspect_model(path: str | Path) -> ModelFile:
    """A file that ghostlap wrote."""
    content = read_file(path := Path(path))
    with blaming(path):
        if (contents := contents_of(content, path.name)).info:
            return own_model(path, content, contents)
    if contents.suffix == ONNX_SUFFIX:
        raise GhostlapError(f"{path} is an ONNX model, which can drive but cannot be trained. Use a Keras model.")
    raise GhostlapError(f"{path} was not made by ghostlap. Import it first: {command('model', path, '--import')}")


def own_model(path: Path, content: bytes, contents: Contents) -> ModelFile:
    info = ModelInfo.from_json(contents.info or "")
    guards.refuse_code(contents.checked_config())
    return ModelFile(path, content, contents.suffix, hashlib.sha256(content).hexdigest(), info)


@contextmanager
def blaming(path: Path) -> Iterator[None]:
    """Put the file's name to whatever goes wrong in the block."""
    try:
        with explaining_broken_install():
            yield
    except (BrokenInstall, ImportError):
        raise
    except MemoryError as error:
        raise GhostlapError(f"There is not enough memory for {path}. Close other programs.") from error
    except GhostlapError as error:
        raise GhostlapError(f"Cannot use {path}: {error}") from error
    except Exception as error:  # A damaged file makes the libraries raise almost anything.
        raise GhostlapError(f"{path} is damaged or cut off. {_ADVICE}") from error


def read_file(path: Path) -> bytes:
    if not path.is_file():
        # A checkpoint is named by its folder, or by what its files' names begin with.
        path = next(filter(Path.is_file, (Path(f"{path}.index"), *path.glob("*.index"))), path)
    if not path.is_file():
        what = "is not a file" if path.exists() else "does not exist"
        raise GhostlapError(f"The model {path} {what}. Check the name, or make one: {command('train', 'LAPS')}")
    if path.stat().st_size > guards.MAX_MODEL_BYTES:
        raise GhostlapError(f"{path} is over the limit of {guards.MAX_MODEL_BYTES // 10**9} GB. Use a smaller model.")
    try:
        if kind_of(path) is None:
            raise GhostlapError(f"Cannot use {path}: {other_files.what_it_is(path, start_of(path))}")
        return path.read_bytes()
    except OSError as error:
        raise GhostlapError(f"Cannot read {path}: {error.strerror}. Check its permissions.") from error


def start_of(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(other_files.START_BYTES)


def kind_of(path: Path) -> str | None:
    start = start_of(path)[:4096]
    if _ONNX_SIGNATURE.match(start):
        return "ONNX"
    if start.startswith((_HDF5_SIGNATURE, _ZIP_SIGNATURE)):
        return "HDF5" if start.startswith(_HDF5_SIGNATURE) else "zip"
    text = start.replace(b"\0", b"").lstrip(b"\xef\xbb\xbf\xff\xfe \t\r\n")
    is_keras = b"class_name" in text and not any(key in text for key in (b'"modelTopology"', b'"payload"', b'"cells"'))
    return "JSON" if text.startswith((b"{", b'"{')) and is_keras else None


def contents_of(content: bytes, name: str = "") -> Contents:
    if _ONNX_SIGNATURE.match(content):
        return Contents(None, content, ONNX_SUFFIX)
    if content.startswith(_ZIP_SIGNATURE):
        return _open_zip(content, name)
    return _open_hdf5(content) if content.startswith(_HDF5_SIGNATURE) else Contents(content, b"", "")


def _open_hdf5(content: bytes) -> Contents:
    with h5py.File(io.BytesIO(content)) as file:
        guards.refuse_outside_data(file, len(content))
        is_old_layout = "model_weights" in file or any(name.startswith("layer_names") for name in file.attrs)
        if not (is_old_layout or "layers" in file):
            raise GhostlapError(f"it is an HDF5 file, but holds no Keras model. {_ADVICE}")
        suffix = ".h5" if is_old_layout else ".keras"
        return Contents(file.attrs.get("model_config"), content, suffix, file.attrs.get(INFO_ATTRIBUTE))


def _open_zip(content: bytes, name: str) -> Contents:
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        names = set(archive.namelist())
        if not {CONFIG_MEMBER, WEIGHTS_MEMBER} <= names:
            raise GhostlapError(other_files.what_the_zip_is(name, archive))
        guards.refuse_unpacked_size(sum(member.file_size for member in archive.infolist()), len(content))
        weights = archive.read(WEIGHTS_MEMBER)
        with h5py.File(io.BytesIO(weights)) as file:
            guards.refuse_outside_data(file, len(content))
        info = archive.read(INFO_MEMBER).decode() if INFO_MEMBER in names else None
        return Contents(archive.read(CONFIG_MEMBER), weights, ".keras", info)
