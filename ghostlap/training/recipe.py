"""A recipe makes the table of samples. Balancing, drawing and augmenting them is the same for every recipe."""

from dataclasses import dataclass, replace
from typing import Protocol, Self

import numpy as np

from ghostlap.arrays import Flags, Floats, Indices
from ghostlap.geometry.camera import CAMERA_OFFSETS_M, Camera
from ghostlap.samples.preprocessing import Preprocessing


@dataclass(frozen=True)
class Samples:
    """Each entry is a frame, the pose to show it from, and the steering that is right there. No image is read."""

    row: Indices
    camera: Indices
    # Against the recorded centre camera. Right and down are positive.
    offset_m: Floats
    heading_rad: Floats
    pitch_rad: Floats
    # Whether the view from that pose is then shown in a mirror. The steering is for what is shown.
    is_mirrored: Flags
    steering: Floats

    def __len__(self) -> int:
        return len(self.row)

    @classmethod
    def as_recorded(cls, rows: Indices, steering: Floats, camera: Camera = Camera.CENTRE) -> Self:
        zeros = np.zeros(len(rows))
        return cls(
            rows, np.full(len(rows), camera), zeros + CAMERA_OFFSETS_M[camera], zeros, zeros, zeros > 0, steering
        )

    def is_moved(self, index: int) -> bool:
        """Whether no camera stood there, so that the view must be made."""
        own_pose = (CAMERA_OFFSETS_M[self.camera[index]], 0, 0)
        return (self.offset_m[index], self.heading_rad[index], self.pitch_rad[index]) != own_pose

    def select(self, which: Indices | Flags | slice) -> Self:
        return replace(self, **{name: values[which] for name, values in vars(self).items()})

    def plus(self, other: Self) -> Self:
        joined = {name: np.concatenate([values, getattr(other, name)]) for name, values in vars(self).items()}
        return replace(self, **joined)


class Recipe(Protocol):
    """Arrays have one entry for each row of the recording, and `among` marks the rows that may be used."""

    # What it has decided, as the run prints it.
    summary: str
    # What the samples of `table` are called on a chart.
    table_name: str
    # The rows that it makes samples of.
    usable: Flags
    # The label of the output that foresees bends, if it has one.
    bend_ahead: Floats | None
    # The speed at which the model is to drive.
    pace_mph: float | None
    # Whether it lets `augment` mirror any row, and the rows whose mirror image would teach the other lane.
    mirrors_any: bool
    one_sided: Flags
    # Whether the validation samples go through `balance` too.
    balances_validation: bool

    def table(self, among: Flags, rng: np.random.Generator) -> Samples:
        """One epoch's samples, before balancing."""

    def validation_table(self, among: Flags) -> Samples:
        """It is the same every time."""

    def leading_up_to(self, last: Samples, rows: Indices, rng: np.random.Generator) -> Samples:
        """The moments of a window for each of those samples, oldest first. `rows` is windows x moments."""

    def labels(self, among: Flags) -> Floats:
        """The steering that it teaches for the centre camera's real frames of those rows. NaN where it has none."""

    def stages(self, among: Flags) -> dict[str, Floats]:
        """The labels at each step between the recorded steering and the table, for a chart."""
        return {}

    def pictures(self, usual: Preprocessing) -> Preprocessing:
        """How a new network's pictures are prepared, where no option says."""
        return usual

    def favouring(self, rows: Flags, samples: int) -> "Recipe | None":
        """For a finishing epoch of up to so many samples, half of them from those rows. None if it has none."""
        return None

    def for_balance(self, samples: Samples, among: Flags) -> dict[str, Floats]:
        """Keywords for `balance`."""
        return {}

    def for_augment(self, row: int) -> dict[str, float]:
        """Keywords for `augment`."""
        return {}
