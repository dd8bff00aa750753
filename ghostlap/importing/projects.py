"""Finding the model and its script in anybody's project folder, and knowing copies of the model again."""

import hashlib
import io
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np

from ghostlap.errors import GhostlapError
from ghostlap.importing.contents import StoredModel
from ghostlap.importing.reading import read_stored
from ghostlap.importing.saved_model import GRAPH_FILE
from ghostlap.importing.scripts import Script, models_named, read_script
from ghostlap.importing.sources import SKIPPED_FOLDERS, USABLE_SUFFIXES, Sources
from ghostlap.importing.steps import states_the_picture, states_the_steering
from ghostlap.importing.upgrading import old_keras_version
from ghostlap.networks.lazy import h5py
from ghostlap.networks.model_file import ONNX_SUFFIX, ModelFile, blaming
from ghostlap.networks.onnx_file import weights_of

MAX_FILES_LOOKED_AT = 200_000
_PYTORCH_SUFFIXES = (".pth", ".pt", ".pth.tar", ".pt.tar")
# Opening one of these gives a message that says what it is.
_OTHER_SUFFIXES = (*_PYTORCH_SUFFIXES, ".ckpt", ".ckpt.tar", ".meta", ".tflite", ".pb", ".pkl", ".safetensors")
MODEL_ENDINGS = USABLE_SUFFIXES + _OTHER_SUFFIXES
# A tensor with no more values than this may only mix or normalise the colours.
_MOST_COLOUR_WEIGHTS = 16


def read_model(path: Path, project: Path | None = None) -> StoredModel:
    """Of a model's file, or of the folder of a whole project."""
    if path.is_dir() and not (path / GRAPH_FILE).exists() and model_candidates(path):
        path, project = the_model_in(path), path
    return read_stored(path)._replace(project=project)


def script_of(stored: StoredModel, file: ModelFile, preprocess: str | None) -> Script | None:
    """None if the model needs none, because it describes itself or its picture is stated, or if it has none."""
    if file.info or states_the_picture(preprocess):
        return None
    with blaming(stored.path):
        return read_script(
            Sources(stored.path, stored.project),
            stored.path,
            file.input_shape if file.shape_is_stored else None,
            is_old=old_keras_version(stored) is not None,
            picture_only=states_the_steering(preprocess),
        )


def model_files(folder: Path) -> list[Path]:
    """The files at any depth that look like models, likeliest first. Links are not followed, and nothing is opened."""
    files = [path for path in _files_in(folder) if path.name.lower().endswith(MODEL_ENDINGS)]
    return sorted(files, key=lambda path: (*_unlikeliness(path), path))


def model_candidates(folder: Path) -> list[Path]:
    """Those that can be read, unless a PyTorch file is likelier: the readable ones may then be mere samples."""
    files = model_files(folder)
    usable = [path for path in files if _is_usable(path)]
    if not usable:
        return files
    pytorch = [path for path in files if path.name.lower().endswith(_PYTORCH_SUFFIXES)]
    if not pytorch or _unlikeliness(pytorch[0]) >= _unlikeliness(usable[0]):
        return usable
    return [path for path in usable if _may_be_export(path, pytorch[0])] or pytorch


def _is_usable(path: Path) -> bool:
    return path.suffix.lower() in USABLE_SUFFIXES or path.name == GRAPH_FILE


def _may_be_export(path: Path, pytorch: Path) -> bool:
    is_related = path.parent == pytorch.parent or _stem(path) in ("model", _stem(pytorch))
    return path.suffix.lower() == ONNX_SUFFIX and is_related


def _stem(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".tar")).stem


def _files_in(folder: Path) -> Iterator[Path]:
    count = 0
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if not name.startswith(".") and name not in SKIPPED_FOLDERS]
        if (count := count + len(names) + 1) > MAX_FILES_LOOKED_AT:
            raise GhostlapError(f"{folder} holds over {MAX_FILES_LOOKED_AT:,} files. Name the model file itself.")
        paths = (Path(parent, name) for name in names if not name.startswith("."))
        yield from (path for path in paths if path.is_file() and not path.is_symlink())


def _unlikeliness(path: Path) -> tuple[bool, int]:
    """The course asks for a model.h5 at the top of the project."""
    return _stem(path) != "model", len(path.parts)


def the_model_in(folder: Path) -> Path:
    """The one that the drive script loads, or else the likeliest, unless a different one is just as likely."""
    candidates = model_candidates(folder)
    if not candidates:
        raise GhostlapError(f"{folder} holds no model file. Add one, such as model.h5.")
    named = models_named(Sources(candidates[0], folder)) if len(candidates) > 1 else set()
    candidates = [path for path in candidates if _stem(path) in named] or candidates
    likeliest = [path for path in candidates if _unlikeliness(path) == _unlikeliness(candidates[0])]
    # If none can be read, choosing among them would not help. Opening the first says what would.
    if len(likeliest) == 1 or not _is_usable(likeliest[0]):
        return likeliest[0]
    with suppress(GhostlapError):
        if len({weights_digest(path) for path in likeliest}) == 1:
            return likeliest[0]
    names = ", ".join(str(path.relative_to(folder)) for path in likeliest[:5])
    renaming = "" if _stem(likeliest[0]) == "model" else ", or name it model and keep its ending"
    raise GhostlapError(f"{folder} holds several models ({names}). Keep only the one to use{renaming}.")


def weights_digest(path: Path) -> str:
    """Equal for copies of a model, even if they were renamed, saved in another format, or imported."""
    stored = read_stored(path)
    with blaming(path):
        tensors = [np.sort(each.astype(np.float32), axis=None) for each in _weights(stored)]
    # An import adds a small layer that mixes the colours, and may add two of mostly zeros that resize.
    learned = [each for each in tensors if each.size > _MOST_COLOUR_WEIGHTS and np.count_nonzero(each) > each.size / 2]
    return hashlib.sha256(
        b"".join(sorted(hashlib.sha256(each.data).digest() for each in learned or tensors))
    ).hexdigest()


def _weights(stored: StoredModel) -> list[np.ndarray]:
    if stored.suffix == ONNX_SUFFIX:
        return weights_of(stored.weights)
    tensors = []

    def keep(name: str, item: object) -> None:
        if isinstance(item, h5py.Dataset) and item.dtype.kind == "f" and not name.startswith(("optimizer", "metrics")):
            tensors.append(np.asarray(item))

    with h5py.File(io.BytesIO(stored.weights)) as file:
        file.visititems(keep)
    return tensors
