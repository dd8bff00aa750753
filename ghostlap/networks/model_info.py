"""What a model file says about itself."""

import base64
import json
from dataclasses import asdict, dataclass, field
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from ghostlap.arrays import Flags
from ghostlap.errors import GhostlapError
from ghostlap.networks.training_record import ImportOrigin, TrainingRecord, as_stored, from_stored
from ghostlap.recordings import Recording
from ghostlap.recordings.data_sets import DATA_SETS, SIMULATOR, DataSet
from ghostlap.samples.preprocessing import Preprocessing
from ghostlap.samples.windows import SINGLE_FRAME, Window

FORMAT_VERSION = 4
_OUTPUT_UNITS = {"steering": "share of full lock (25 degrees), positive right", "acceleration": "m/s^2, forward"}


@dataclass(frozen=True)
class ModelInfo:
    architecture: str
    preprocessing: Preprocessing
    # The recording's usual speed, at which the model drives unless told otherwise.
    pace_mph: float | None = None
    # See `ghostlap.networks.bend_head`. None for a model that does not foresee bends.
    bend_head: tuple[float, ...] | None = field(default=None, repr=False)
    # None unless ghostlap trained it.
    training: TrainingRecord | None = None
    # The `Recording.fingerprint` of every frame that this model or its parents learned from.
    trained_frames: NDArray[np.uint64] = field(default_factory=lambda: np.zeros(0, np.uint64), repr=False)
    # True for an imported model and its children, which also learned from frames that are not listed.
    trained_elsewhere: bool = False
    window: Window = SINGLE_FRAME
    data_set: DataSet = SIMULATOR
    imported_from: ImportOrigin | None = None

    @property
    def answers(self) -> tuple[str, ...]:
        """The network's outputs, and then the bend head's."""
        return (*self.window.outputs, "bend_ahead") if self.bend_head else self.window.outputs

    def has_learned(self, recording: Recording) -> Flags:
        """For each row."""
        return np.isin(recording.fingerprint, self.trained_frames)

    def description(self) -> dict[str, Any]:
        height, width, _ = self.preprocessing.frame_shape
        return {
            "format_version": FORMAT_VERSION,
            "architecture": self.architecture,
            "input": f"{height}x{width} RGB frame, 0 to 255" if self.window.is_single_frame else "see window",
            f"{self.window.target}_units": _OUTPUT_UNITS[self.window.target],
            "data_set": self.data_set.name,
            "window": asdict(self.window),
            "trained_elsewhere": self.trained_elsewhere,
            "preprocessing": asdict(self.preprocessing),
            "pace_mph": self.pace_mph,
            "training": as_stored(self.training or self.imported_from),
        }

    def to_json(self) -> str:
        packed_frames = base64.b64encode(self.trained_frames.astype("<u8").tobytes()).decode()
        return json.dumps(self.description() | {"bend_head": self.bend_head, "trained_frames": packed_frames})

    @classmethod
    def from_json(cls, text: str | bytes) -> Self:
        """Raises ValueError, KeyError or TypeError if the text is damaged."""
        saved = json.loads(text)
        if saved["format_version"] > FORMAT_VERSION:
            raise GhostlapError(
                f"it has format version {saved['format_version']}, and this ghostlap reads up to "
                f"{FORMAT_VERSION}. Upgrade ghostlap."
            )
        if saved["format_version"] == 1:
            saved |= {"trained_elsewhere": False, "window": asdict(SINGLE_FRAME), "data_set": SIMULATOR.name}
        architecture = str(saved["architecture"])
        origin = from_stored(dict(saved["training"]), saved["format_version"], architecture)
        return cls(
            architecture=architecture,
            preprocessing=Preprocessing.from_saved(saved["preprocessing"]),
            pace_mph=None if saved["pace_mph"] is None else float(saved["pace_mph"]),
            bend_head=saved["bend_head"] and tuple(map(float, saved["bend_head"])),
            training=origin if isinstance(origin, TrainingRecord) else None,
            imported_from=origin if isinstance(origin, ImportOrigin) else None,
            trained_frames=np.frombuffer(base64.b64decode(saved["trained_frames"]), "<u8"),
            trained_elsewhere=bool(saved["trained_elsewhere"]),
            window=Window.from_saved(saved["window"]),
            data_set=DATA_SETS[saved["data_set"]],
        )
