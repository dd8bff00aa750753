"""From the name of a model, ours or anybody's, to a checked `ModelFile`: `read_stored`, then `checked_file`."""

import hashlib
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from ghostlap.commands import command
from ghostlap.errors import GhostlapError
from ghostlap.geometry.camera import FRAME_SHAPE
from ghostlap.importing.contents import Kind, StoredModel, kind_of, parse_file, read_file
from ghostlap.importing.saved_model import read_saved_model, saved_model_at
from ghostlap.importing.upgrading import upgraded
from ghostlap.networks.guards import refuse_code
from ghostlap.networks.lazy import h5py
from ghostlap.networks.model_file import MODEL_SUFFIXES, ONNX_SUFFIX, ModelFile, Shape, blaming
from ghostlap.networks.model_info import ModelInfo
from ghostlap.networks.onnx_file import checked_graph
from ghostlap.samples.windows import SINGLE_FRAME


def read_stored(path: Path) -> StoredModel:
    """A network and its weights may have been saved apart, and either may be named."""
    if folder := saved_model_at(path):
        with blaming(path):
            return read_saved_model(folder)._replace(path=path)
    content = read_file(path)
    with blaming(path):
        stored = parse_file(path, content)
        if not stored.weights:
            other = _partner(path, "HDF5", "weights")
            weights = parse_file(other, read_file(other))
            return weights._replace(path=path, content=content, config=content, sources=(path, other))
        if not (stored.config or stored.info or stored.suffix == ONNX_SUFFIX):
            other = _partner(path, "JSON", "network")
            return stored._replace(config=read_file(other), sources=(path, other))
        return stored


def checked_file(stored: StoredModel, lambdas: Mapping[str, str], assumed_shape: Shape = FRAME_SHAPE) -> ModelFile:
    """The last two are for other people's models: what their layers do, by name, and an input that is not stored."""
    with blaming(stored.path):
        if stored.info:
            info = ModelInfo.from_json(stored.info)
            refuse_code(stored.checked_config())
            return _file_of(stored, stored.content, info)
        if stored.suffix != ONNX_SUFFIX:
            return upgraded(stored, lambdas, assumed_shape)
        if lambdas:
            raise GhostlapError("an ONNX model has no layers of code. Drop --lambda.")
        graph = checked_graph(stored.content, assumed_shape)
        if graph.info:
            info = replace(ModelInfo.from_json(graph.info), window=SINGLE_FRAME, bend_head=None)
            return _file_of(stored, graph.content, info)
        file = _file_of(stored, graph.content, None)
        return replace(file, input_shape=graph.input_shape, shape_is_stored=graph.shape_is_stored)


def _file_of(stored: StoredModel, content: bytes, info: ModelInfo | None) -> ModelFile:
    return ModelFile(stored.path, content, stored.suffix, hashlib.sha256(content).hexdigest(), info, stored.sources)


def require_raw_frame(file: ModelFile) -> None:
    """Refuse someone else's model if it needs preprocessing, since a wrong guess drives badly with no error."""
    if file.input_shape != FRAME_SHAPE:
        output = f"imported{import_suffixes(file)[0]}"
        raise GhostlapError(
            f"{file.path} takes pictures of shape {file.input_shape}, and no drive script beside it says how they were "
            "made from the frame. State that with --preprocess, or have it found: "
            + command("model", file.path, "--import", "--recording", "YOUR_LAPS", "-o", output)
        )


def import_suffixes(file: ModelFile | StoredModel) -> tuple[str, ...]:
    """An ONNX model stays one. The usual suffix comes first."""
    return (ONNX_SUFFIX,) if file.suffix == ONNX_SUFFIX else MODEL_SUFFIXES


def _partner(path: Path, kind: Kind, lacking: str) -> Path:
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
