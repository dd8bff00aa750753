"""What a file holds, found without Keras: a model's layers and weights, or else what it is and how to get a model."""

import io
import json
import pickletools
import re
import zipfile
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any, Literal, NamedTuple

from ghostlap.commands import command
from ghostlap.errors import GhostlapError
from ghostlap.networks import guards
from ghostlap.networks.lazy import h5py
from ghostlap.networks.model_file import (
    CONFIG_MEMBER,
    COPY_AGAIN,
    INFO_ATTRIBUTE,
    INFO_MEMBER,
    ONNX_SUFFIX,
    WEIGHTS_MEMBER,
    ZIP_SIGNATURE,
)

Kind = Literal["ONNX", "HDF5", "zip", "JSON"]

_HDF5_SIGNATURE = b"\x89HDF"
# The field that holds the format's version, and then one of the fields that can come next.
_ONNX_SIGNATURE = re.compile(rb"\x08[\x03-\x1f][\x12\x1a\x22\x28\x32\x3a\x42]")
# Enough for the first names in a pickle.
_START_BYTES = 65_536
LFS_POINTER = b"version https://git-lfs"
_OLD_PYTORCH = b"\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19"
_PICKLES_BEFORE_OLD_PYTORCH = 3
_NETWORK_KEY = re.compile(r"\w*(state|weights|model|net|params)\w*", re.ASCII | re.IGNORECASE)
_PART_OF_A_NETWORK = re.compile(r"^_parameters$|\.(weight|bias)$")
_DOWNLOAD = "On GitHub, open the file's page and choose 'Download raw file'."
_CHECKPOINT = (
    "it is part of a TensorFlow checkpoint, as TensorFlow 1 saves them, and its network cannot be built without the "
    'author\'s code. If that code uses Keras, have it call model.save("model.h5"). Otherwise convert it: python -m '
    "tf2onnx.convert --checkpoint NAME.meta --inputs INPUT:0 --outputs OUTPUT:0 --output model.onnx"
)
_CHECKPOINT_NAME = re.compile(r"checkpoint|.*\.(ckpt(-\d+)?|meta|index|data-\d+-of-\d+)")
_BY_START = {
    rb"\Z": "it is empty. Copy it again.",
    LFS_POINTER: (
        "it is a Git LFS pointer, which only stands for the model. In a clone of its repository, run: git lfs install, "
        f"and then: git lfs pull. {_DOWNLOAD}"
    ),
    rb'(?i)(\xef\xbb\xbf)?\s*(<!doctype html|<html|<head|<!--|<\?xml|\{"payload":)': (
        f"it is a saved web page, and not the model that the page is about. {_DOWNLOAD}"
    ),
    rb"....TFL3": (
        "it is a LiteRT (TensorFlow Lite) file. Use the .h5 or .keras file that it was made from, or convert it: "
        "python -m tf2onnx.convert --tflite NAME.tflite --output model.onnx"
    ),
    rb"\x80[\x02-\x05]": (
        "it is a Python pickle, which can run code, so ghostlap never opens it. Ask its author for a Keras file."
    ),
    rb'...\x00{5}\{"': "it is a safetensors file, which holds weights but no network. Export the model to ONNX.",
    rb"\x1f\x8b|7z\xbc\xaf|Rar!|BZh|\xfd7zXZ|.{257}ustar": "it is an archive. Unpack it and name the model inside.",
    rb'\s*\{.*"modelTopology"': "it is a TensorFlow.js model. Use the Keras file that it was made from.",
}
_BY_SUFFIX = {
    ".pb": (
        "it is a frozen TensorFlow graph. Use the Keras file that it was made from, or convert it: python -m "
        "tf2onnx.convert --graphdef NAME.pb --inputs INPUT:0 --outputs OUTPUT:0 --output model.onnx"
    ),
    ".py": "it is Python code, not a trained model. Name the file that its training wrote, such as model.h5.",
    ".ipynb": "it is a notebook, not a trained model. Name the file that its training wrote, such as model.h5.",
}


class StoredModel(NamedTuple):
    """A model as it lies on disk, before its layers are checked."""

    # The file that was named, and its bytes. A SavedModel has no bytes.
    path: Path
    content: bytes
    # All the files that it was read from.
    sources: tuple[Path, ...]
    # The layers, as JSON. None in a file of weights alone.
    config: str | bytes | None = None
    # An HDF5 file, or a whole ONNX file. Empty in a JSON file.
    weights: bytes = b""
    # How Keras must be given them, or ".onnx".
    suffix: str = ""
    # The `ModelInfo` of a Keras file that ghostlap wrote, as JSON.
    info: str | None = None
    # The folder of its project, if the user named that.
    project: Path | None = None

    def checked_config(self) -> Any:
        if self.config is None or len(self.config) > guards.MAX_CONFIG_BYTES:
            limit_mb = guards.MAX_CONFIG_BYTES // 10**6
            raise GhostlapError(f"its list of layers is missing, or over {limit_mb} MB. Use a smaller model.")
        config = json.loads(self.config)
        # Udacity's first drive.py wanted the JSON text to be saved as a JSON string.
        config = json.loads(config) if isinstance(config, str) else config
        guards.refuse_vast_layers(config, self.weights)
        return config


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
            raise GhostlapError(f"Cannot use {path}: {what_it_is(path)}")
        return path.read_bytes()
    except OSError as error:
        raise GhostlapError(f"Cannot read {path}: {error.strerror}. Check its permissions.") from error


def start_of(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(_START_BYTES)


def kind_of(path: Path) -> Kind | None:
    start = start_of(path)[:4096]
    if _ONNX_SIGNATURE.match(start):
        return "ONNX"
    if start.startswith((_HDF5_SIGNATURE, ZIP_SIGNATURE)):
        return "HDF5" if start.startswith(_HDF5_SIGNATURE) else "zip"
    text = start.replace(b"\0", b"").lstrip(b"\xef\xbb\xbf\xff\xfe \t\r\n")
    is_keras = b"class_name" in text and not any(key in text for key in (b'"modelTopology"', b'"payload"', b'"cells"'))
    return "JSON" if text.startswith((b"{", b'"{')) and is_keras else None


def parse_file(path: Path, content: bytes) -> StoredModel:
    """What this one file holds, which may be only the layers or only the weights."""
    stored = StoredModel(path, content, (path,))
    if _ONNX_SIGNATURE.match(content):
        return stored._replace(weights=content, suffix=ONNX_SUFFIX)
    if content.startswith(ZIP_SIGNATURE):
        return _parse_zip(stored)
    if content.startswith(_HDF5_SIGNATURE):
        return _parse_hdf5(stored)
    return stored._replace(config=content)


def _parse_hdf5(stored: StoredModel) -> StoredModel:
    content = stored.content
    with h5py.File(io.BytesIO(content)) as file:
        guards.refuse_outside_data(file, len(content))
        is_old_layout = "model_weights" in file or any(name.startswith("layer_names") for name in file.attrs)
        if not (is_old_layout or "layers" in file):
            raise GhostlapError(f"it is an HDF5 file, but holds no Keras model. {COPY_AGAIN}")
        return stored._replace(
            config=file.attrs.get("model_config"),
            weights=content,
            suffix=".h5" if is_old_layout else ".keras",
            info=file.attrs.get(INFO_ATTRIBUTE),
        )


def _parse_zip(stored: StoredModel) -> StoredModel:
    content = stored.content
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        names = set(archive.namelist())
        if not {CONFIG_MEMBER, WEIGHTS_MEMBER} <= names:
            raise GhostlapError(_what_the_zip_is(stored.path.name, archive))
        guards.refuse_unpacked_size(sum(member.file_size for member in archive.infolist()), len(content))
        weights = archive.read(WEIGHTS_MEMBER)
        with h5py.File(io.BytesIO(weights)) as file:
            guards.refuse_outside_data(file, len(content))
        info = archive.read(INFO_MEMBER).decode() if INFO_MEMBER in names else None
        return stored._replace(config=archive.read(CONFIG_MEMBER), weights=weights, suffix=".keras", info=info)


def what_it_is(path: Path) -> str:
    """For a file that is no model."""
    start = start_of(path)
    if _OLD_PYTORCH in start[:32]:
        return _about_pytorch(path.name, start, _PICKLES_BEFORE_OLD_PYTORCH)
    for pattern, words in _BY_START.items():
        if re.match(pattern, start, re.DOTALL):
            return words
    if _CHECKPOINT_NAME.fullmatch(path.name):
        return _CHECKPOINT
    return _BY_SUFFIX.get(
        path.suffix.lower(),
        f"it is not a Keras model (.h5, .keras or model.json) or an ONNX model. {COPY_AGAIN}",
    )


def _what_the_zip_is(name: str, archive: zipfile.ZipFile) -> str:
    members = {member.rpartition("/")[2]: member for member in archive.namelist()}
    if "constants.pkl" in members:
        return (
            "it is a TorchScript file, which holds code, so ghostlap never opens it. Its author can export it:\n"
            "  import torch  # pip install torch onnx\n"
            f'  net = torch.jit.load({name!r}, map_location="cpu")\n' + _export_line("dynamo=False")
        )
    if "data.pkl" in members:
        with archive.open(members["data.pkl"]) as pickled:
            return _about_pytorch(name, pickled.read(_START_BYTES))
    return "it is a zip file, but not a Keras model. Unpack it and name the model inside."


def _about_pytorch(name: str, pickled: bytes, pickles_before: int = 0) -> str:
    """The pickle's instructions are listed, never carried out. Its first names say which lines will load it."""
    stream = io.BytesIO(pickled)
    texts: list[str] = []
    with suppress(ValueError):
        for _ in range(pickles_before + 1):
            texts = []
            for _, argument, _ in islice(pickletools.genops(stream), _START_BYTES):
                if isinstance(argument, str):
                    texts.append(argument)
    # In a checkpoint, the network's own key is the last before its parts begin.
    first_part = next((place for place, text in enumerate(texts) if _PART_OF_A_NETWORK.search(text)), 0)
    keys = [text for text in texts[:first_part] if _NETWORK_KEY.fullmatch(text[:100])]
    key = f'["{keys[-1]}"]' if keys else ""
    if "_parameters" in texts:
        loading = (
            "  from model import *  # the author's own classes\n"
            f'  net = torch.load({name!r}, map_location="cpu", weights_only=False){key}  # runs code from the file\n'
        )
    else:
        loading = (
            "  from model import Net  # the author's own class\n"
            "  net = Net()\n"
            f'  net.load_state_dict(torch.load({name!r}, map_location="cpu", weights_only=True){key})\n'
        )
    return (
        "it is a PyTorch file. That is a pickle, which can run code, so ghostlap never opens it. Its author can export "
        "it to ONNX, in the folder of their project:\n"
        "  import torch  # pip install torch onnx onnxscript\n" + loading + _export_line("external_data=False")
    )


def _export_line(option: str) -> str:
    return (
        "  picture = torch.zeros(1, 3, 66, 200)  # change this to the size that the network takes\n"
        f'  torch.onnx.export(net.eval(), (picture,), "model.onnx", {option})\n'
        "Then use model.onnx."
    )
