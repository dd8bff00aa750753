"""Loading any model. A file is checked, compiled once and cached, so that later starts never import TensorFlow.

`open_model` gives a `ModelFile`, which is checked bytes. With a `Runtime` to compute its answers, that is a `Model`.
"""

import hashlib
import io
import os
import sys
import tempfile
import zipfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from ghostlap.cache import Cache, read_entry
from ghostlap.errors import GhostlapError
from ghostlap.files import shipped_models_folder
from ghostlap.importing import NO_OPTIONS, ImportOptions, open_model, require_raw_frame
from ghostlap.importing.contents import read_file
from ghostlap.networks.child import with_tensorflow
from ghostlap.networks.lazy import keras
from ghostlap.networks.litert import Parts
from ghostlap.networks.model_file import MODEL_SUFFIXES, ModelFile, blaming, zip_of
from ghostlap.networks.model_info import ModelInfo
from ghostlap.pilot.model import Model
from ghostlap.pilot.runtimes import FunctionRuntime, LiteRtRuntime, OnnxRuntime, Runtime, SequenceRuntime

_CACHE = Cache("compiled", most_entries=50)
# Raise this when the same model file would compile to something else or be refused, and with any new release of
# LiteRT or TensorFlow. Then compile the shipped models again, as models/README.md says.
_EXPORT_VERSION = 6
# An entry of the cache is a zip of the compiled parts. For a ghostlap model, it holds these as well.
_INFO = "info.json"
_SUFFIX = "suffix.txt"
_KERAS_MODEL_NAME = "your Keras model"

# A model file or a project's folder, a Keras model, a function from a raw RGB frame to the steering, or a loaded model.
AnyModel = str | os.PathLike[str] | Callable[..., Any]


def load_model(
    model: AnyModel,
    report: Callable[[str], None] = lambda _: None,
    check: Callable[[Model | ModelFile], None] = lambda _: None,
    options: ImportOptions = NO_OPTIONS,
) -> Model:
    """Make any model ready to drive. Call the result with a raw RGB frame to get the steering.

    `check` can refuse it, and gets a file before time is spent on compiling that.
    """
    if isinstance(model, str | os.PathLike):
        return _load_file(Path(model), options, report, check)
    if options:
        raise GhostlapError(f"With these options, the model must be a path, not a {type(model).__name__}.")
    if isinstance(model, Model):
        loaded = model
    # Whoever has a Keras model has imported Keras. Nobody else should wait for it.
    elif "keras" in sys.modules and isinstance(model, sys.modules["keras"].Model):
        loaded = _load_keras_model(model)
    elif callable(model):
        loaded = Model(FunctionRuntime.name, FunctionRuntime(model))
    else:
        raise GhostlapError(
            f"A {type(model).__name__} is not a model. Give a model file's path, a Keras model, "
            "or a function from a frame to the steering."
        )
    check(loaded)
    return loaded


def _load_keras_model(network: "keras.Model") -> Model:
    from ghostlap.networks.saving import save_model

    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.keras")
        save_model(network, path)
        try:
            file = open_model(path)
            runtime = _runtime_of(replace(file, path=Path(_KERAS_MODEL_NAME)), _find_entry(file.sha256), lambda _: None)
        except GhostlapError as error:
            # The temporary file's name would mean nothing to the user.
            raise type(error)(str(error).replace(str(path), _KERAS_MODEL_NAME)) from error
    return Model(_KERAS_MODEL_NAME, runtime, file.info)


def _load_file(
    path: Path, options: ImportOptions, report: Callable[[str], None], check: Callable[[ModelFile], None]
) -> Model:
    if not options and (known := _compiled_before(path)):
        file, entry = known
    else:
        file = open_model(path, options, report)
        entry = _find_entry(file.sha256)
    check(file)
    require_raw_frame(file)
    if not file.shape_is_stored:
        report(f"{file.path} stores no input size, so it gets the raw frame. If it needs another, use --preprocess.")
    return Model(
        path.name or path.resolve().name,
        _runtime_of(file, entry, report),
        file.info,
        named_as=(path, *options.words),
        trainable_file=file.path if file.info and not file.is_onnx else None,
        sources=file.sources,
    )


def _runtime_of(file: ModelFile, entry: Parts, report: Callable[[str], None]) -> Runtime:
    """`entry` is what the cache has for that file. If it is empty, the file is compiled."""
    if file.is_onnx:
        return OnnxRuntime(file)
    if not entry:
        report(f"Compiling {file.path}. This happens once for each model.")
        entry = with_tensorflow("ghostlap.networks.compiling:compile_model", file)
        if file.info:
            entry |= {_INFO: file.info.to_json().encode(), _SUFFIX: file.suffix.encode()}
        _CACHE.write(_entry_name(file.sha256), zip_of(entry))
    parts = {name: part for name, part in entry.items() if name not in (_INFO, _SUFFIX)}
    if file.info and not file.window.is_single_frame:
        return SequenceRuntime(file.info, parts)
    return LiteRtRuntime(file, parts)


def _compiled_before(path: Path) -> tuple[ModelFile, Parts] | None:
    """A file with these very bytes has passed its inspection, so the HDF5 library need not be loaded."""
    if not (path.suffix in MODEL_SUFFIXES and path.is_file()):
        return None
    content = read_file(path)
    sha256 = hashlib.sha256(content).hexdigest()
    entry = _find_entry(sha256)
    if _INFO not in entry:
        return None
    with blaming(path):
        info = ModelInfo.from_json(entry[_INFO].decode())
    return ModelFile(path, content, entry[_SUFFIX].decode(), sha256, info, (path,)), entry


def _entry_name(sha256: str) -> str:
    return f"{sha256}-{_EXPORT_VERSION}.compiled"


def _find_entry(sha256: str) -> Parts:
    """Empty if there is none."""
    name = _entry_name(sha256)
    packed = read_entry(shipped_models_folder() / _CACHE.name / name) or _CACHE.read(name)
    if not packed:
        return {}
    with zipfile.ZipFile(io.BytesIO(packed)) as archive:
        return {name: archive.read(name) for name in archive.namelist()}
