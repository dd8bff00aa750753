"""The classic recipe's choice of samples. It works on labels alone; no image is read here."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from ghostlap.arrays import Flags, Floats, Indices
from ghostlap.geometry.camera import Camera
from ghostlap.recordings import Recording
from ghostlap.samples.labels import smooth_steering
from ghostlap.settings import Settings, setting

HISTOGRAM_BINS = 100
# Smoothing leaves tails that are straight road in all but name.
STRAIGHT_BELOW = 1e-3


@dataclass(frozen=True)
class BalanceSettings(Settings):
    smooth_labels_s: float = setting(
        0.0, "spread keyboard pulses over about this many seconds; try 0.3", (0, 5), flag="--smooth-labels"
    )
    zero_drop: float = setting(0.95, "share of the rows with no steering to drop", (0, 1))
    side_cameras: str = setting(
        "dynamic", "how side images' labels are corrected", choices=("dynamic", "constant", "off")
    )
    side_correction: float | None = setting(
        None, "the correction, or its least value if dynamic (default: 0.08 dynamic, 0.2 constant)", (0, 1)
    )
    flip_share: float = setting(1.0, "share of the samples that get a mirrored copy", (0, 1))
    shift_share: float = setting(0.5, "share of the samples that are shifted sideways", (0, 1))
    shift_px: float = setting(25.0, "the largest sideways shift", (0, 100))
    shift_steering_per_px: float = setting(0.004, "steering added for each pixel of shift", (0, 0.05))
    outlier_limit: float = setting(1.0, "drop labels larger than this", (0.01, 1))
    trim: float = setting(3.0, "cap each bin at this many times the mean bin; 0 for no cap", (0, 100))


@dataclass(frozen=True)
class Samples:
    """What to show the network: which image, how it is moved, and the steering that it should give."""

    row: Indices
    camera: Indices
    mirrored: Flags
    # Applied after mirroring. Positive moves the picture right, as if the car pointed left.
    shift_px: Floats
    steering: Floats

    def __len__(self) -> int:
        return len(self.row)

    @classmethod
    def as_recorded(cls, recording: Recording) -> Self:
        rows = len(recording)
        return cls(np.arange(rows), np.zeros(rows, int), np.zeros(rows, bool), np.zeros(rows), recording.steering)

    def select(self, which: Indices | Flags | slice) -> Self:
        return type(self)(**{name: values[which] for name, values in vars(self).items()})

    def plus(self, other: Self) -> Self:
        joined = {name: np.concatenate([values, getattr(other, name)]) for name, values in vars(self).items()}
        return type(self)(**joined)


def balance(recording: Recording, settings: BalanceSettings, rng: np.random.Generator) -> Samples:
    return list(balance_by_stage(recording, settings, rng).values())[-1]


def balance_by_stage(recording: Recording, settings: BalanceSettings, rng: np.random.Generator) -> dict[str, Samples]:
    """The samples after each stage, in order."""
    samples = Samples.as_recorded(recording)
    stages = {"recorded": samples}
    if settings.smooth_labels_s:
        smoothed = smooth_steering(recording, settings.smooth_labels_s)
        stages["smoothed"] = samples = replace(samples, steering=smoothed)
    stages["zero drop"] = samples = _drop_zeros(samples, settings.zero_drop, rng)
    stages["side cameras"] = samples = _add_side_cameras(samples, recording, settings)
    stages["flip"] = samples = _add_mirrored(samples, settings.flip_share, rng)
    stages["shift"] = samples = _shift(samples, settings, rng)
    stages["outliers"] = samples = samples.select(np.abs(samples.steering) <= settings.outlier_limit)
    stages["trim"] = _trim(samples, settings.trim, rng)
    return stages


def histogram_bin(steering: Floats) -> Indices:
    return np.clip(((steering + 1) / 2 * HISTOGRAM_BINS).astype(int), 0, HISTOGRAM_BINS - 1)


def _choose(count: int, share: float, rng: np.random.Generator) -> Flags:
    """Exactly that share, so that every epoch has about the same size."""
    return np.asarray(rng.permutation(count) < round(count * share))


def _drop_zeros(samples: Samples, share: float, rng: np.random.Generator) -> Samples:
    dropped = np.abs(samples.steering) < STRAIGHT_BELOW
    dropped[dropped] = _choose(int(dropped.sum()), share, rng)
    return samples.select(~dropped)


def _add_side_cameras(samples: Samples, recording: Recording, settings: BalanceSettings) -> Samples:
    if settings.side_cameras == "off":
        return samples
    dynamic = settings.side_cameras == "dynamic"
    least = (0.08 if dynamic else 0.2) if settings.side_correction is None else settings.side_correction
    largest = max(np.abs(samples.steering).max(initial=0), STRAIGHT_BELOW)
    correction = least + (samples.steering**2 / largest if dynamic else 0)
    result = samples
    for camera, toward_centre in ((Camera.LEFT, 1), (Camera.RIGHT, -1)):
        side = replace(
            samples,
            camera=np.full(len(samples), camera),
            steering=samples.steering + toward_centre * correction,
        )
        result = result.plus(side.select(recording.has_camera(camera)[samples.row]))
    return result


def _add_mirrored(samples: Samples, share: float, rng: np.random.Generator) -> Samples:
    chosen = samples.select(_choose(len(samples), share, rng))
    return samples.plus(replace(chosen, mirrored=~chosen.mirrored, steering=-chosen.steering))


def _shift(samples: Samples, settings: BalanceSettings, rng: np.random.Generator) -> Samples:
    shift_px = rng.uniform(-settings.shift_px, settings.shift_px, len(samples))
    shift_px *= _choose(len(samples), settings.shift_share, rng)
    steering = samples.steering + shift_px * settings.shift_steering_per_px
    return replace(samples, shift_px=shift_px, steering=steering)


def _trim(samples: Samples, times_mean: float, rng: np.random.Generator) -> Samples:
    if not times_mean or not len(samples):
        return samples
    bins = histogram_bin(samples.steering)
    filled = np.unique(bins)
    cap = max(1, round(times_mean * len(samples) / len(filled)))
    kept = [rng.permutation(np.flatnonzero(bins == number))[:cap] for number in filled]
    return samples.select(np.sort(np.concatenate(kept)))
