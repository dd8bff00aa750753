"""Finding the preprocessing that a model learned with, by trying the known recipes on frames of a road.

The recipe that follows the road best is often not the author's, if only by a little. So of those that fit about as well
as the best, the likeliest wins: by its fit, the size of its steering, and how common it is.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import product
from typing import NamedTuple

import numpy as np

from ghostlap.arrays import Floats
from ghostlap.geometry.camera import FRAME_HEIGHT_PX, FRAME_SHAPE, FRAME_WIDTH_PX
from ghostlap.importing.steps import RAW_FRAME, ScriptRecipe, stated_recipe
from ghostlap.importing.their_networks import TheirNetwork
from ghostlap.networks.model_file import Shape
from ghostlap.networks.probes import RoadTest
from ghostlap.parallel import map_in_threads
from ghostlap.samples.preprocessing import HUE_SPACES, IMAGENET, Preprocessing

# The numbers of the search were fitted to the public models of benchmarks.public_models, and to five more.
# No author's recipe fitted worse than the best one by more than this.
_CLEARLY_WORSE_FIT = 0.04
# Recipes whose steering differs by less, as a share of its spread, drive alike. They correlate at 0.94 or more.
_ALIKE_WITHIN = 0.33
# A recipe whose merit is this near the winner's is at least a fifth as likely.
_CLOSE_MERIT = 1.5
# How far the spread of the steering may be from the recording's before the script must have scaled it.
_SPREAD_RATIOS = (0.2, 4.0)
# A fit that is better by this makes a recipe e times as likely.
_FIT_STEP = 0.018
# Models with their own recipes stray this far from the recording: in the logarithm of their spread, and in their mean.
_SPREAD_DEVIATION = 0.45
_MEAN_DEVIATION = 0.08
# A few scripts scale or shift the output, so no spread or mean rules a recipe out.
_LEAST_LIKELIHOOD = 0.003
# The first round tries this many crops, on one row in this many. Its best go on, and their leaders try every crop.
_FIRST_CROPS = 2
_FIRST_ROUND_STEP = 4
_SHORTLIST = 8
_LEADERS = 3

# The preprocessing that public projects use, and about how often they do. The shares are estimates, not counts.
# The first row kept and the first not kept.
_CROPS = {
    (60, 135): 0.07, (0, 160): 0.12, (60, 140): 0.1, (50, 140): 0.1, (70, 135): 0.08, (70, 140): 0.05, (65, 135): 0.05,
    (55, 135): 0.05, (50, 135): 0.04, (40, 140): 0.04, (32, 135): 0.04, (50, 130): 0.04, (20, 140): 0.02,
    (80, 140): 0.02, (40, 160): 0.02, (60, 160): 0.02, (80, 160): 0.01,
}  # fmt: skip
_CROPS_AT_NVIDIAS_SIZE = {(60, 135): 0.2}
# By the number of channels that the model takes: a colour space, and the channel that is kept of it.
_COLOURS: dict[int, dict[tuple[str, int | None], float]] = {
    3: {
        ("rgb", None): 0.55, ("yuv", None): 0.2, ("old-yuv", None): 0.1, ("bgr", None): 0.05, ("hsv", None): 0.06,
        ("hls", None): 0.025, ("bgr-hsv", None): 0.01, ("ycrcb", None): 0.005,
    },
    1: {
        ("grey", None): 0.45, ("hsv", 1): 0.3, ("hls", 2): 0.1, ("hsv", 2): 0.03, ("hsv", 0): 0.01, ("yuv", 1): 0.02,
        ("yuv", 2): 0.02, ("rgb", 0): 0.03, ("rgb", 1): 0.02, ("rgb", 2): 0.02,
    },
}  # fmt: skip
_SCALES: dict[tuple[tuple[float, ...], tuple[float, ...]], float] = {
    ((1.0,), (0.0,)): 0.5,
    ((1 / 255,), (0.0,)): 0.24,
    ((1 / 255,), (-0.5,)): 0.12,
    ((1 / 127.5,), (-1.0,)): 0.12,
    (IMAGENET["gain"], IMAGENET["bias"]): 0.02,
}
# One video course teaches this, and it is as common as all other recipes for NVIDIA's size of picture together.
_COURSE_RECIPE = stated_recipe("crop 60:135, yuv, blur 3, resize 66x200, x/255").preprocessing
_COURSE_SHARE = 1.0
_RAW_FRAME_SHARE = 0.95
_AREA_SHARE = 0.25
_SAME_SHAPE_SHARE = 0.15
_SAME_SHAPE_TOPS = (60, 70, 65, 55, 50, 45, 40, 30, 75, 80)
_NARROWEST_UNSCALED_PX = 260


class _KnownRecipes:
    """For a model that takes pictures of one shape."""

    def __init__(self, shape: Shape) -> None:
        height, width, _ = shape
        self._shape = shape
        self._crops = dict(_CROPS)
        if shape == _COURSE_RECIPE.input_shape:
            self._crops |= _CROPS_AT_NVIDIAS_SIZE
        # A picture that is nearly as wide as the frame was most likely cropped and not resized.
        margin = FRAME_WIDTH_PX - width if _NARROWEST_UNSCALED_PX <= width < FRAME_WIDTH_PX else 0
        self._plain = Preprocessing(
            height_px=height, width_px=width, crop_left_px=margin // 2, crop_right_px=margin - margin // 2
        )
        shrinking, rest = divmod(FRAME_WIDTH_PX - margin, width)
        if not rest and 16 <= (rows := height * shrinking) <= FRAME_HEIGHT_PX:
            # These crops keep the shapes of things. At the frame's own width, hardly any other is used.
            self._crops = {crop: share / (10 if shrinking == 1 else 1) for crop, share in _CROPS.items()}
            self._crops = {} if shape[:2] == FRAME_SHAPE[:2] else self._crops
            tops = (*_SAME_SHAPE_TOPS, 135 - rows, 140 - rows, FRAME_HEIGHT_PX - rows)
            self._crops |= {
                (top, top + rows): _CROPS.get((top, top + rows), 0) + _SAME_SHAPE_SHARE
                for top in tops
                if 0 <= top <= FRAME_HEIGHT_PX - rows
            }

    @property
    def crops(self) -> list[tuple[int, int]]:
        """The likeliest first."""
        return sorted(self._crops, key=lambda crop: -self._crops[crop])

    @property
    def tones(self) -> list[Preprocessing]:
        """Every colour and scale."""
        plain = self._plain
        return [
            replace(plain, colour=colour, channel=channel, colour_first=colour in HUE_SPACES, gain=gain, bias=bias)
            for colour, channel in _COLOURS[self._shape[2]]
            for gain, bias in _SCALES
            if len(gain) == 1 or (colour, channel) == ("rgb", None)
        ]

    def cropped(self, preprocessing: Preprocessing, rows: tuple[int, int]) -> Preprocessing:
        cropped = replace(preprocessing, crop_top_px=rows[0], crop_bottom_px=FRAME_HEIGHT_PX - rows[1], blur_px=1)
        return _COURSE_RECIPE if cropped == replace(_COURSE_RECIPE, blur_px=1) else cropped

    def share(self, it: Preprocessing) -> float:
        """About how common it is among the models of this shape."""
        if it == RAW_FRAME:
            return _RAW_FRAME_SHARE
        if it == _COURSE_RECIPE:
            return _COURSE_SHARE
        crop = self._crops[it.kept[0].start, it.kept[0].stop] / sum(self._crops.values())
        share = crop * _COLOURS[self._shape[2]][it.colour, it.channel] * _SCALES[it.gain, it.bias]
        return (
            share
            * (_AREA_SHARE if it.resampling == "area" else 1)
            * (1 - _RAW_FRAME_SHARE if self._shape == FRAME_SHAPE else 1)
        )


class Trial(NamedTuple):
    recipe: ScriptRecipe
    # For each row and camera.
    answers: Floats
    fit: float
    # The logarithm of all else that speaks for it.
    plausibility: float
    # The spread of its steering, over that of the steering that the frames call for.
    spread_ratio: float

    @property
    def merit(self) -> float:
        return self.fit / _FIT_STEP + self.plausibility

    @property
    def is_in_scale(self) -> bool:
        return _SPREAD_RATIOS[0] < self.spread_ratio < _SPREAD_RATIOS[1]

    def steers_like(self, other: "Trial") -> bool:
        return bool(np.sqrt(np.mean((other.answers - self.answers) ** 2)) <= _ALIKE_WITHIN * self.answers.std())


def candidates(trials: Iterable[Trial]) -> list[Trial]:
    """The winner, and then those that may as well be the author's. No two of them steer alike."""
    trials = sorted(trials, key=lambda it: -it.merit)
    best = max(trials, key=lambda it: (it.is_in_scale, it.fit))
    winner = next(it for it in trials if it.fit > best.fit - _CLEARLY_WORSE_FIT)
    found = [winner]
    for trial in trials:
        is_close = trial is best or trial.merit > winner.merit - _CLOSE_MERIT
        if is_close and not any(each.steers_like(trial) for each in found):
            found.append(trial)
    return found


def search(
    networks: Sequence[TheirNetwork], test: RoadTest, stated: ScriptRecipe, progress: bool = False
) -> list[Trial]:
    """The `candidates`. The networks are one model with each input shape that it may have.

    Only the output of `stated` is used.
    """
    return candidates(trial for network in networks for trial in _Search(network, stated, progress).run(test))


class _Search:
    def __init__(self, network: TheirNetwork, stated: ScriptRecipe, progress: bool) -> None:
        self._network = network
        self._stated = stated
        self._progress = progress
        self._known = _KnownRecipes(network.shape)

    def run(self, test: RoadTest) -> list[Trial]:
        """Trying every mixture would take minutes. Colour and scale matter most, so they are settled first."""
        known = self._known
        trials: dict[Preprocessing, Trial] = {}
        first = [known.cropped(tone, rows) for tone, rows in product(known.tones, known.crops[:_FIRST_CROPS])]
        likeliest = max(first, key=known.share)
        shortlist = self._best_after(first, test.thinned(_FIRST_ROUND_STEP), {})[:_SHORTLIST]
        ranked = self._best_after([likeliest, *shortlist], test, trials)
        leaders = list(dict.fromkeys(known.cropped(each, known.crops[0]) for each in ranked))[:_LEADERS]
        best, *_ = self._best_after((known.cropped(*pair) for pair in product(leaders, known.crops)), test, trials)
        rows = (best.kept[0].start, best.kept[0].stop)
        rivals = [
            *shortlist,
            *(tone for tone in known.tones if (tone.colour, tone.channel) == (best.colour, best.channel)),
        ]
        best, *_ = self._best_after((known.cropped(each, rows) for each in rivals), test, trials)
        if best.input_shape[:2] != (best.kept_rows, best.kept_columns):
            self._best_after([replace(best, resampling="area")], test, trials)
        return list(trials.values())

    def _best_after(
        self, candidates: Iterable[Preprocessing], test: RoadTest, trials: dict[Preprocessing, Trial]
    ) -> list[Preprocessing]:
        """Add their trials to the others, and rank them all."""
        new = [each for each in dict.fromkeys(candidates) if each not in trials]
        outputs = range(self._network.output_count)
        choices = [self._stated.output] if self._stated.output is not None or len(outputs) == 1 else outputs

        def best_trial(each: Preprocessing) -> Trial:
            answers = test.outputs(self._network.outputs, each)
            recipes = (self._stated._replace(preprocessing=each, output=output) for output in choices)
            return max((self._trial(it, it.steering(answers), test) for it in recipes), key=lambda it: it.merit)

        label = "Trying recipes" if self._progress else None
        trials.update(zip(new, map_in_threads(best_trial, new, chunk=1, label=label), strict=True))
        return sorted(trials, key=lambda each: -trials[each].merit)

    def _trial(self, recipe: ScriptRecipe, answers: Floats, test: RoadTest) -> Trial:
        answers = answers if np.isfinite(answers).all() else np.zeros_like(answers)
        ratio = float((answers.std() + 1e-12) / test.wanted.std())
        deviations = np.array([np.log(ratio) / _SPREAD_DEVIATION, (answers - test.wanted).mean() / _MEAN_DEVIATION])
        likelihoods = np.exp(-(deviations**2) / 2) + _LEAST_LIKELIHOOD
        plausibility = np.log(likelihoods).sum() + np.log(self._known.share(recipe.preprocessing))
        return Trial(recipe, answers, test.fit(answers), float(plausibility), ratio)
