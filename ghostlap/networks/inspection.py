"""Looking inside a model file without Keras, and refusing one that Keras could not load safely."""

import io
import json
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import h5py

from ghostlap.errors import GhostlapError, first_line
from ghostlap.networks.model_info import ModelInfo

MAX_MODEL_BYTES = 1_000_000_000
INFO_ATTRIBUTE = "ghostlap"
INFO_MEMBER = "ghostlap.json"
_HDF5_SIGNATURE = b"\x89HDF"
_ZIP_SIGNATURE = b"PK\x03\x04"
_CODE_HOLDERS = {"Lambda", "__lambda__", "TFSMLayer", "TorchModuleWrapper", "JaxLayer", "FlaxLayer"}
_ADVICE = "Copy it again, or make a model with train.py."


@dataclass(frozen=True)
class ModelFile:
    """The bytes are held so that the file can change on disk while they are in use."""

    path: Path
    content: bytes = field(repr=False)
    # ".h5" or ".keras", by content and not by name.
    suffix: str
    # None for a Keras model that ghostlap did not write.
    info: ModelInfo | None


def inspect_model(path: str | Path) -> ModelFile:
    path = Path(path)
    content = _read(path)
    is_hdf5 = content.startswith(_HDF5_SIGNATURE)
    try:
        config, info = _open_hdf5(content) if is_hdf5 else _open_zip(content)
        _refuse_code(json.loads(config))
        return ModelFile(path, content, ".h5" if is_hdf5 else ".keras", ModelInfo.from_json(info) if info else None)
    except GhostlapError as error:
        raise GhostlapError(f"Cannot use {path}: {error}") from error
    except Exception as error:  # A damaged file makes these libraries raise almost anything.
        raise GhostlapError(f"{path} is damaged or cut off ({first_line(error)}). {_ADVICE}") from error


def _read(path: Path) -> bytes:
    if not path.is_file():
        what = "is not a file" if path.exists() else "does not exist"
        raise GhostlapError(f"The model {path} {what}. Check the name, or make one with train.py.")
    if path.stat().st_size > MAX_MODEL_BYTES:
        raise GhostlapError(f"{path} is over the limit of {MAX_MODEL_BYTES // 10**9} GB. Use a smaller model.")
    try:
        content = path.read_bytes()
    except OSError as error:
        raise GhostlapError(f"Cannot read {path}: {error.strerror}. Check its permissions.") from error
    if not content.startswith((_HDF5_SIGNATURE, _ZIP_SIGNATURE)):
        raise GhostlapError(f"{path} is not a Keras model (.h5 or .keras). {_ADVICE}")
    return content


def _open_hdf5(content: bytes) -> tuple[str, str | None]:
    with h5py.File(io.BytesIO(content)) as file:
        _refuse_outside_data(file)
        if "model_config" not in file.attrs:
            raise GhostlapError("it holds no network, at most weights. Save the whole model with model.save().")
        return file.attrs["model_config"], file.attrs.get(INFO_ATTRIBUTE)


def _open_zip(content: bytes) -> tuple[str, str | None]:
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        _refuse_unpacked_size(sum(member.file_size for member in archive.infolist()))
        names = set(archive.namelist())
        if not {"config.json", "model.weights.h5"} <= names:
            raise GhostlapError("it is a zip file, but not a Keras model. Unpack it and name the model inside.")
        with h5py.File(io.BytesIO(archive.read("model.weights.h5"))) as weights:
            _refuse_outside_data(weights)
        info = archive.read(INFO_MEMBER).decode() if INFO_MEMBER in names else None
        return archive.read("config.json").decode(), info


def _refuse_outside_data(file: h5py.File) -> None:
    links: dict[str, Any] = {}
    file.visititems_links(links.__setitem__)
    has_links = not all(isinstance(link, h5py.HardLink) for link in links.values())
    datasets = [] if has_links else [file[name] for name in links if isinstance(file[name], h5py.Dataset)]
    if has_links or any(dataset.external or dataset.is_virtual for dataset in datasets):
        raise GhostlapError("it points to data elsewhere, which ghostlap never follows. Save it as one file.")
    _refuse_unpacked_size(sum(dataset.nbytes for dataset in datasets))


def _refuse_unpacked_size(size_bytes: int) -> None:
    if size_bytes > MAX_MODEL_BYTES:
        raise GhostlapError(f"it unpacks to over {MAX_MODEL_BYTES // 10**9} GB. Use a smaller model.")


def _refuse_code(config: Any) -> None:
    for entry in _dicts_in(config):
        kind, module = entry.get("class_name"), str(entry.get("module") or "keras")
        if kind in _CODE_HOLDERS or module.partition(".")[0] not in ("keras", "builtins"):
            raise GhostlapError(
                f"its {str(kind)[:60]!r} part needs Python code, and ghostlap never runs code from a model file. "
                "Rebuild it from built-in Keras layers, or make a model with train.py."
            )


def _dicts_in(value: Any) -> Iterator[dict[str, Any]]:
    if isinstance(value, dict):
        yield value
        value = list(value.values())
    if isinstance(value, list):
        for item in value:
            yield from _dicts_in(item)
