"""Saying what a file is when it is no model that ghostlap reads, and how to get one that is."""

import io
import pickletools
import re
import zipfile
from contextlib import suppress
from itertools import islice
from pathlib import Path

# Enough for the first names in a pickle.
START_BYTES = 65_536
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


def what_it_is(path: Path, start: bytes) -> str:
    if _OLD_PYTORCH in start[:32]:
        return _about_pytorch(path.name, start, _PICKLES_BEFORE_OLD_PYTORCH)
    for pattern, words in _BY_START.items():
        if re.match(pattern, start, re.DOTALL):
            return words
    if _CHECKPOINT_NAME.fullmatch(path.name):
        return _CHECKPOINT
    return _BY_SUFFIX.get(
        path.suffix.lower(),
        "it is not a Keras model (.h5, .keras or model.json) or an ONNX model. Copy it again, or train a new model.",
    )


def what_the_zip_is(name: str, archive: zipfile.ZipFile) -> str:
    members = {member.rpartition("/")[2]: member for member in archive.namelist()}
    if "constants.pkl" in members:
        return (
            "it is a TorchScript file, which holds code, so ghostlap never opens it. Its author can export it:\n"
            "  import torch  # pip install torch onnx\n"
            f'  net = torch.jit.load({name!r}, map_location="cpu")\n' + _export_line("dynamo=False")
        )
    if "data.pkl" in members:
        with archive.open(members["data.pkl"]) as pickled:
            return _about_pytorch(name, pickled.read(START_BYTES))
    return "it is a zip file, but not a Keras model. Unpack it and name the model inside."


def _about_pytorch(name: str, pickled: bytes, pickles_before: int = 0) -> str:
    """The pickle's instructions are listed, never carried out. Its first names say which lines will load it."""
    stream, texts = io.BytesIO(pickled), list[str]()
    with suppress(ValueError):
        for _ in range(pickles_before + 1):
            texts = []
            for _, argument, _ in islice(pickletools.genops(stream), START_BYTES):
                texts += [argument] if isinstance(argument, str) else []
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
