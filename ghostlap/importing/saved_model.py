"""A SavedModel folder of Keras 2. Only its list of layers and its weights are read, and never its graph."""

import io
import itertools
import json
import math
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path
from typing import Any

from ghostlap.errors import GhostlapError
from ghostlap.importing.contents import LFS_POINTER, StoredModel, start_of, what_it_is
from ghostlap.networks import guards
from ghostlap.networks.child import with_tensorflow
from ghostlap.networks.lazy import h5py

GRAPH_FILE = "saved_model.pb"
_METADATA_FILE = "keras_metadata.pb"
# The numbers of the protocol buffers' fields that lead to the whole model's JSON. Until TensorFlow 2.4 it was in the
# graph's file.
_WAYS_TO_JSON = {_METADATA_FILE: (1, 5), GRAPH_FILE: (2, 7, 1, 4, 3)}
_OBJECT_GRAPH = "_CHECKPOINTABLE_OBJECT_GRAPH"


def saved_model_at(path: Path) -> Path | None:
    """The folder, if the path is one, or one of its .pb files, or a folder that holds just one."""
    if path.name in _WAYS_TO_JSON:
        path = path.parent
    found = [*path.glob(GRAPH_FILE)] or [*path.glob(f"*/{GRAPH_FILE}")]
    return found[0].parent if len(found) == 1 else None


def read_saved_model(folder: Path) -> StoredModel:
    files = (*folder.glob("*.pb"), *folder.glob("variables/variables.*"))
    if not all(path.is_file() and path.resolve().is_relative_to(folder.resolve()) for path in files):
        raise GhostlapError("it points to data elsewhere, which ghostlap never follows. Copy its files into it.")
    if sum(path.stat().st_size for path in files) > guards.MAX_MODEL_BYTES:
        raise GhostlapError(f"it is over the limit of {guards.MAX_MODEL_BYTES // 10**9} GB. Use a smaller model.")
    for path in files:
        if start_of(path).startswith(LFS_POINTER):
            raise GhostlapError(f"its file {path.name} is missing: {what_it_is(path)}")
    if not (folder / "variables" / "variables.index").is_file():
        raise GhostlapError("it is a SavedModel without its folder 'variables'. Copy the whole of it.")
    config = _config(folder)
    versions = tuple((path.name, path.stat().st_size, path.stat().st_mtime_ns) for path in files)
    weights = _weights(folder.resolve(), versions)
    return StoredModel(folder, b"", files, json.dumps(config), weights, ".h5")


def _config(folder: Path) -> dict[str, Any]:
    from google.protobuf import empty_pb2, unknown_fields

    def untupled(value: dict[str, Any]) -> Any:
        value.pop("shared_object_id", None)
        return value["items"] if value.get("class_name") == "__tuple__" else value

    name = _METADATA_FILE if (folder / _METADATA_FILE).is_file() else GRAPH_FILE
    message = (folder / name).read_bytes()
    for number in _WAYS_TO_JSON[name]:
        fields = unknown_fields.UnknownFieldSet(empty_pb2.Empty.FromString(message))
        message = next((field.data for field in fields if field.field_number == number), b"")
    metadata = json.loads(message[: guards.MAX_CONFIG_BYTES] or "{}", object_hook=untupled)
    if "config" not in (model := metadata.get("model_config") or metadata):
        raise GhostlapError(
            "it is a SavedModel with no list of Keras layers, and ghostlap never runs its graph. Have its author call "
            'model.save("model.keras"), or convert it: '
            "python -m tf2onnx.convert --saved-model FOLDER --output model.onnx"
        )
    return {"class_name": model["class_name"], "config": model["config"], "keras_version": "2.4.0"}


@lru_cache(maxsize=1)
def _weights(folder: Path, _versions: object) -> bytes:
    """One import opens a model several times, and TensorFlow takes seconds to start."""
    return bytes(with_tensorflow(f"{__name__}:_as_hdf5", folder))


def _as_hdf5(folder: Path) -> bytes:
    """As `save_weights` once wrote them: layer by layer, the trainable ones first."""
    from ghostlap.networks.compiling import tf

    try:
        return _copy_weights(tf.train.load_checkpoint(str(folder / "variables" / "variables")), folder)
    except Exception as error:  # A damaged checkpoint makes TensorFlow raise almost anything.
        raise GhostlapError("its variables are damaged or cut off. Copy the folder again.") from error


def _copy_weights(checkpoint: Any, folder: Path) -> bytes:
    from tensorflow.core.protobuf.trackable_object_graph_pb2 import TrackableObjectGraph

    shapes = checkpoint.get_variable_to_shape_map()
    stored_bytes = sum(path.stat().st_size for path in folder.glob("variables/variables.*"))
    guards.refuse_unpacked_size(4 * sum(map(math.prod, shapes.values())), stored_bytes)
    nodes = TrackableObjectGraph.FromString(checkpoint.get_tensor(_OBJECT_GRAPH)).nodes

    def children(node: int | None) -> dict[str, int]:
        return {} if node is None else {child.local_name: child.node_id for child in nodes[node].children}

    def layers_in(node: int) -> list[int]:
        return [child for name, child in children(node).items() if name.startswith("layer_with_weights-")]

    def variables_in(layer: int) -> Iterator[tuple[bool, int]]:
        """Each with whether it is fixed."""
        parts = children(layer)
        if "variables" in parts:
            trainable = set(children(parts.get("trainable_variables")).values())
            yield from ((node not in trainable, node) for node in children(parts["variables"]).values())
            return
        # A model that was saved with save_traces=False has no such lists.
        guards.refuse_many_calls(next(visits))
        yield from ((name.startswith("moving_"), node) for name, node in parts.items() if nodes[node].attributes)
        for inner in layers_in(layer):
            yield from variables_in(inner)

    visits = itertools.count()
    layers = layers_in(0)
    buffer = io.BytesIO()
    guards.refuse_many_calls(len(layers))
    with h5py.File(buffer, "w") as file:
        file.attrs["layer_names"] = [str(number) for number in range(len(layers))]
        for number, layer in enumerate(layers):
            variables = sorted(variables_in(layer), key=lambda variable: variable[0])
            keys = [nodes[node].attributes[0].checkpoint_key for _, node in variables]
            group = file.create_group(str(number))
            group.attrs["weight_names"] = [str(place) for place in range(len(keys))]
            for place, key in enumerate(keys):
                group[str(place)] = checkpoint.get_tensor(key)
                guards.refuse_unpacked_size(buffer.tell(), stored_bytes)
    return buffer.getvalue()
