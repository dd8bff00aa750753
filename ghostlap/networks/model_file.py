"""A model file that has passed its checks. Nothing here loads Keras: `saving` does that."""

import io
import zipfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from ghostlap.errors import BrokenInstall, GhostlapError, explaining_broken_install
from ghostlap.geometry.camera import FRAME_SHAPE
from ghostlap.networks.lazy import keras
from ghostlap.networks.model_info import ModelInfo
from ghostlap.recordings.data_sets import SIMULATOR, DataSet
from ghostlap.samples.windows import SINGLE_FRAME, Window

MODEL_SUFFIXES = (".h5", ".keras")
ONNX_SUFFIX = ".onnx"
ZIP_SIGNATURE = b"PK\x03\x04"
# Where the description is, in an .h5 file and in a .keras file.
INFO_ATTRIBUTE = "ghostlap"
INFO_MEMBER = "ghostlap.json"
CONFIG_MEMBER = "config.json"
WEIGHTS_MEMBER = "model.weights.h5"
WHICH_OUTPUT = 'its output is not one steering value. State which one steers, counting from 0: --preprocess "output N".'
COPY_AGAIN = "Copy it again, or train a new model."

Shape = tuple[int, ...]


@dataclass(frozen=True)
class ModelFile:
    """The bytes are held so that the file can change on disk while they are in use."""

    path: Path
    # What Keras 3 or ONNX Runtime can load. For someone else's model, that is not the file's own bytes.
    content: bytes = field(repr=False)
    # ".h5", ".keras" or ".onnx", by content and not by name.
    suffix: str
    sha256: str
    # None for a model that ghostlap did not write.
    info: ModelInfo | None
    # The files that it came from: two if the network and its weights were saved apart, and more for a SavedModel.
    sources: tuple[Path, ...]
    # The rest is for someone else's model, whose file may store no size for its picture.
    input_shape: Shape = FRAME_SHAPE
    shape_is_stored: bool = True
    # Takes the place of Keras's own reader, and is given a file of `content`.
    keras_reader: Callable[[Path], "keras.Model"] | None = None

    @property
    def name(self) -> str:
        return str(self.path)

    @property
    def window(self) -> Window:
        return self.info.window if self.info else SINGLE_FRAME

    @property
    def data_set(self) -> DataSet:
        return self.info.data_set if self.info else SIMULATOR

    @property
    def is_onnx(self) -> bool:
        return self.suffix == ONNX_SUFFIX

    def hdf5_weights(self) -> bytes:
        if not self.content.startswith(ZIP_SIGNATURE):
            return self.content
        with zipfile.ZipFile(io.BytesIO(self.content)) as archive:
            return archive.read(WEIGHTS_MEMBER)


def zip_of(members: Mapping[str, bytes]) -> bytes:
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return buffer.getvalue()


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
        raise GhostlapError(f"{path} is damaged or cut off. {COPY_AGAIN}") from error
