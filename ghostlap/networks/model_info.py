"""What a model file says about itself."""

import base64
import json
from dataclasses import asdict, dataclass, field
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from ghostlap.errors import GhostlapError
from ghostlap.samples.preprocessing import Preprocessing

FORMAT_VERSION = 1
INPUT = "160x320 RGB frame, 0 to 255"
STEERING_UNITS = "share of full lock (25 degrees), positive right"


@dataclass(frozen=True)
class ModelInfo:
    architecture: str
    preprocessing: Preprocessing
    # The recording's usual speed, at which the model drives unless told otherwise.
    pace_mph: float | None = None
    # See `ghostlap.networks.bend_head`. None for a model that does not foresee bends.
    bend_head: tuple[float, ...] | None = field(default=None, repr=False)
    # Data, settings and results. It is for people to read, and any key may be absent.
    training: dict[str, Any] = field(default_factory=dict)
    # The `Recording.fingerprint` of every frame that this model or its parents learned from.
    trained_frames: NDArray[np.uint64] = field(default_factory=lambda: np.zeros(0, np.uint64), repr=False)

    def description(self) -> dict[str, Any]:
        return {
            "format_version": FORMAT_VERSION,
            "architecture": self.architecture,
            "input": INPUT,
            "steering_units": STEERING_UNITS,
            "preprocessing": asdict(self.preprocessing),
            "pace_mph": self.pace_mph,
            "training": self.training,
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
        return cls(
            architecture=str(saved["architecture"]),
            preprocessing=Preprocessing(**saved["preprocessing"]),
            pace_mph=None if saved["pace_mph"] is None else float(saved["pace_mph"]),
            bend_head=saved["bend_head"] and tuple(map(float, saved["bend_head"])),
            training=dict(saved["training"]),
            trained_frames=np.frombuffer(base64.b64decode(saved["trained_frames"]), "<u8"),
        )
