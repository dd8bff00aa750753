"""Loading any model. A file is compiled once and cached, so that later starts never import TensorFlow."""

import hashlib
import os
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ghostlap.cache import Cache, read_entry
from ghostlap.errors import GhostlapError
from ghostlap.files import shipped_models_folder
from ghostlap.importing.their_files import TheirFile, open_model, require_raw_frame
from ghostlap.networks.child import with_tensorflow
from ghostlap.networks.inspection import MODEL_SUFFIXES, ONNX_SUFFIX, ModelFile, blaming, read_file
from ghostlap.networks.model_info import ModelInfo
from ghostlap.networks.runtime import Parts, pack, unpack
from ghostlap.pilot.models import CompiledModel, FunctionModel, Model, OnnxModel

_CACHE = Cache("compiled", most_entries=50)
# Raise this when the same model file would compile to something else or be refused, and with any new release of
# LiteRT or TensorFlow. Then compile the shipped models again, as models/README.md says.
_EXPORT_VERSION = 5
# Beside the compiled parts, an entry holds these of a ghostlap model.
_INFO, _SUFFIX = "info.json", "suffix.txt"
_KERAS_MODEL_NAME = "your Keras model"


# A model file's path, a Keras model, a function from a raw RGB frame to the steering, or a loaded model.
AnyModel = str | os.PathLike[str] | Callable[..., Any]


def load_model(
    model: AnyModel,
    report: Callable[[str], None] = lambda _: None,
    check: Callable[[ModelFile], None] = lambda _: None,
) -> Any:
    """Make any model ready to drive. Call the result with a raw RGB frame to get the steering."""
    if isinstance(model, Model):
        return model
    if isinstance(model, str | os.PathLike):
        return _load_file(Path(model), report, check)
    # Whoever has a Keras model has imported Keras. Nobody else should wait for it.
    if "keras" in sys.modules and isinstance(model, sys.modules["keras"].Model):
        return _compile_keras_model(model)
    if not callable(model):
        raise GhostlapError(
            f"A {type(model).__name__} is not a model. Give a model file's path, a Keras model, "
            "or a function from a frame to the steering."
        )
    return FunctionModel(model, "your function")


def _compile_keras_model(network: Any) -> CompiledModel:
    from ghostlap.networks.model_file import save_model

    with tempfile.TemporaryDirectory() as folder:
        save_model(network, path := Path(folder, "model.keras"))
        try:
            model = load_model(path)
        except GhostlapError as error:
            raise type(error)(str(error).replace(str(path), _KERAS_MODEL_NAME)) from error
    # Its file is gone, so no command can name it.
    model.name, model.named_as = _KERAS_MODEL_NAME, ()
    return model


def _load_file(path: Path, report: Callable[[str], None], check: Callable[[ModelFile], None]) -> CompiledModel:
    """`check` can refuse the file before time is spent on it."""
    file, entry = _compiled_before(Path(path)) or (open_model(path), {})
    check(file)
    require_raw_frame(file)
    if isinstance(file, TheirFile) and not file.shape_is_stored:
        report(f"{file.path} stores no input size, so it gets the raw frame. If it needs another, use --preprocess.")
    if file.suffix == ONNX_SUFFIX:
        return OnnxModel(file)
    if not (entry := entry or _find_entry(file.sha256)):
        report(f"Compiling {file.path}. This happens once for each model.")
        entry = with_tensorflow("ghostlap.networks.export:compile_model", file)
        if file.info:
            entry |= {_INFO: file.info.to_json().encode(), _SUFFIX: file.suffix.encode()}
        _CACHE.write(_entry_name(file.sha256), pack(entry))
    return CompiledModel(file, {name: part for name, part in entry.items() if name not in (_INFO, _SUFFIX)})


def _compiled_before(path: Path) -> tuple[ModelFile, Parts] | None:
    """A file with these very bytes has passed its inspection, so the HDF5 library need not be loaded."""
    if not (path.suffix in MODEL_SUFFIXES and path.is_file()):
        return None
    sha256 = hashlib.sha256(content := read_file(path)).hexdigest()
    if _INFO not in (entry := _find_entry(sha256)):
        return None
    with blaming(path):
        info = ModelInfo.from_json(entry[_INFO].decode())
    return ModelFile(path, content, entry[_SUFFIX].decode(), sha256, info), entry


def _entry_name(sha256: str) -> str:
    return f"{sha256}-{_EXPORT_VERSION}.compiled"


def _find_entry(sha256: str) -> Parts:
    """Empty if there is none."""
    name = _entry_name(sha256)
    packed = read_entry(shipped_models_folder() / _CACHE.name / name) or _CACHE.read(name)
    return unpack(packed) if packed else {}
