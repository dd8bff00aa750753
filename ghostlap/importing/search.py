"""Finding the preprocessing that a model learned with, by trying the known recipes on a recording."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from tqdm import tqdm

from ghostlap.arrays import Floats
from ghostlap.errors import GhostlapError
from ghostlap.geometry.camera import FRAME_HEIGHT_PX, FRAME_SHAPE, Camera
from ghostlap.recordings import Recording
from ghostlap.recordings.data_sets import SIMULATOR
from ghostlap.recordings.recording import STANDING_BELOW_MPH
from ghostlap.samples.labels import smooth_steering
from ghostlap.samples.preprocessing import Preprocessing

# The first row kept and the first not kept, as courses and public projects have them.
CROPS = (
    (60, 135), (50, 140), (0, 160), (60, 140), (70, 135), (65, 135), (55, 135), (50, 135), (40, 140), (32, 135),
    (20, 140), (70, 140), (80, 140), (60, 160), (80, 160),
)  # fmt: skip
_FIRST_CROPS = 3
_COLOURS = ("rgb", "bgr", "yuv", "old-yuv")
_SCALES = ((1.0, 0.0), (1 / 255, 0.0), (1 / 255, -0.5), (1 / 127.5, -1.0))
_FILTERS = tuple(product((1, 3), (False, True)))
_ROWS, _FEWEST_ROWS = 120, 30
_ROAD_SMOOTHING_S = 0.3
# The usual correction for a side camera, in `Camera`'s order.
_CORRECTIONS = np.array([0, 0.15, -0.15])
# Authors scale their steering up or down, but not by more than this.
_GAINS = (0.5, 2.0)
LEAST_BELIEVABLE_SCORE = 0.25
_RESAMPLINGS = 1000
# Recipes whose steering differs by less, as a share of its spread, drive alike.
_ALIKE_WITHIN = 0.35


class Trial(NamedTuple):
    preprocessing: Preprocessing
    # The share of the steering that the model's answers explain: 1 is all, and 0 is no better than driving straight.
    score: float
    # For each row and camera.
    answers: Floats
    # For each row.
    squared_errors: Floats


@dataclass(frozen=True)
class Ranking:
    # Best first.
    trials: list[Trial]
    frames: int

    @property
    def winner(self) -> Trial:
        return self.trials[0]

    def steers_alike(self, trial: Trial) -> bool:
        return bool(
            np.sqrt(np.mean((trial.answers - self.winner.answers) ** 2)) <= _ALIKE_WITHIN * self.winner.answers.std()
        )

    @property
    def rival(self) -> Trial | None:
        """The best of the recipes that make the model steer differently."""
        return next((trial for trial in self.trials if not self.steers_alike(trial)), None)

    def share_won_against(self, rival: Trial) -> float:
        """How often the winner is still ahead when the rows are drawn again at random."""
        lead = rival.squared_errors - self.winner.squared_errors
        return float(np.mean(np.random.default_rng(0).choice(lead, (_RESAMPLINGS, len(lead))).mean(axis=1) > 0))


def search(
    steer: Callable[[Floats], Floats], shape: tuple[int, ...], recording: Recording, progress: bool = False
) -> Ranking:
    """`steer` answers one prepared picture of that shape."""
    frames, wanted = _exam(recording)
    trials: dict[Preprocessing, Trial] = {}

    def best_after(candidates: Iterable[Preprocessing], count: int) -> list[Preprocessing]:
        new = [each for each in dict.fromkeys(candidates) if each not in trials]
        for each in tqdm(new, unit=" recipes", leave=False, disable=not progress):
            answers = [steer(each.to_channels(each.crop_and_resize(frame))) for frame in frames]
            trials[each] = _trial(each, np.reshape(answers, wanted.shape), wanted)
        return sorted(trials, key=lambda each: -trials[each].score)[:count]

    def cropped(preprocessing: Preprocessing, rows: tuple[int, int]) -> Preprocessing:
        return replace(preprocessing, crop_top_px=rows[0], crop_bottom_px=FRAME_HEIGHT_PX - rows[1])

    height, width, channels = shape
    colours = _COLOURS if channels == 3 else ("grey",)
    tones: list[dict[str, Any]] = [
        {"colour": colour, "gain": (gain,), "bias": (bias,)} for colour, (gain, bias) in product(colours, _SCALES)
    ]
    crops = list(CROPS)
    if width == FRAME_SHAPE[1]:
        # At the frame's own width, a picture was most likely cropped and not resized.
        tops = (top for top in (60, 70, 65, 55, 50, 40, 80, 135 - height, 140 - height, FRAME_HEIGHT_PX - height))
        unscaled = [(top, top + height) for top in tops if 0 <= top <= FRAME_HEIGHT_PX - height and height >= 16]
        crops = unscaled if height == FRAME_HEIGHT_PX else unscaled + crops
    plain = Preprocessing(height_px=height, width_px=width)
    # Trying every mixture would take minutes. Colour and scale matter most, so they are settled first.
    leaders = best_after(
        (cropped(replace(plain, **tone), rows) for tone, rows in product(tones, crops[:_FIRST_CROPS])), 3
    )
    leaders = best_after((cropped(leader, rows) for leader, rows in product(leaders, crops)), 1)
    leaders = best_after((replace(leaders[0], **tone) for tone in tones), 2)
    if shape[:2] != FRAME_SHAPE[:2]:
        best_after(
            (replace(leader, blur_px=blur, by_area=area) for leader, (blur, area) in product(leaders, _FILTERS)), 1
        )
    return Ranking(sorted(trials.values(), key=lambda trial: -trial.score), len(frames))


def _exam(recording: Recording) -> tuple[list[np.ndarray], Floats]:
    """Frames from all through the recording, and the steering that each calls for, as rows x cameras."""
    if recording.data_set != SIMULATOR:
        raise GhostlapError(
            f"The recipes are for the simulator's frames, not {recording.data_set.title}. Record a lap."
        )
    road = smooth_steering(recording, _ROAD_SMOOTHING_S)
    usable = ~(recording.speed_mph < STANDING_BELOW_MPH)
    with_sides = usable & recording.has_camera(Camera.LEFT) & recording.has_camera(Camera.RIGHT)
    cameras = list(Camera) if with_sides.sum() >= _FEWEST_ROWS else [Camera.CENTRE]
    rows = np.flatnonzero(with_sides if len(cameras) > 1 else usable)
    if len(rows) < _FEWEST_ROWS or (len(cameras) == 1 and road[rows].std() < 0.01):
        raise GhostlapError("The recording has too little driving to tell recipes apart. Record a whole lap.")
    rows = np.unique(rows[np.linspace(0, len(rows) - 1, _ROWS * len(Camera) // len(cameras)).astype(int)])
    frames = [recording.frame(row, camera) for row, camera in product(rows.tolist(), cameras)]
    return frames, road[rows, None] + _CORRECTIONS[: len(cameras)]


def _trial(preprocessing: Preprocessing, answers: Floats, wanted: Floats) -> Trial:
    answers = np.clip(np.nan_to_num(answers.astype(float)), -1, 1)
    gain = np.clip(np.sum(answers * wanted) / (np.sum(answers**2) + 1e-12), *_GAINS)
    squared_errors = np.mean((gain * answers - wanted) ** 2, axis=1)
    return Trial(preprocessing, float(1 - squared_errors.mean() / np.mean(wanted**2)), answers, squared_errors)
