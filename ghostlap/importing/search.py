"""Finding the preprocessing that a model learned with, by trying the known recipes on frames of a road.

The recipe that follows the road best is often not the author's, if only by a little. So each recipe gets a chance of
being the author's: from how well it follows, how plausible the size of its steering is, and how common it is.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from typing import NamedTuple

import numpy as np

from ghostlap.arrays import Floats
from ghostlap.importing.exam import Exam
from ghostlap.importing.recipes import KnownRecipes
from ghostlap.importing.steps import Recipe
from ghostlap.importing.their_networks import TheirNetwork
from ghostlap.parallel import map_in_threads
from ghostlap.samples.preprocessing import Preprocessing

# The chances are cautious: on public models, the winner is right more often than they say.
CLEAR_CHANCE = 0.7
# Recipes whose steering differs by less, as a share of its spread, drive alike. That is a correlation of 0.9.
_ALIKE_WITHIN = 0.45
# A fit that is better by this makes a recipe e times as likely.
_FIT_STEP = 0.018
# Models with their own recipes stray this far from the recording: in the logarithm of their spread, and in their mean.
_SPREAD_DEVIATION, _MEAN_DEVIATION = 0.45, 0.08
# A few scripts scale or shift the output, so no spread or mean rules a recipe out.
_LEAST_LIKELIHOOD = 0.003
# The author's recipe may be none of the known ones. So a rare recipe needs more than a barely believable fit.
_UNKNOWN_SHARE = 0.005
_RESAMPLINGS = 50
_FIRST_CROPS, _FIRST_ROUND_STEP, _SHORTLIST, _LEADERS = 2, 4, 8, 3


class Trial(NamedTuple):
    recipe: Recipe
    # For each row and camera.
    answers: Floats
    fit: float
    # The logarithm of all else that speaks for it.
    plausibility: float

    @property
    def merit(self) -> float:
        return self.fit / _FIT_STEP + self.plausibility


def difference(answers: Floats, others: Floats) -> float:
    """As a share of the spread of the first."""
    return float(np.sqrt(np.mean((others - answers) ** 2)) / (answers.std() + 1e-12))


@dataclass(frozen=True)
class Ranking:
    exam: Exam
    trials: list[Trial]
    recipes_tried: int

    @cached_property
    def chances(self) -> Floats:
        """Of each trial. The rows are drawn again and again, so that luck in the choice of frames counts as doubt."""
        rows = len(self.exam.road)
        draws = np.random.default_rng(0).integers(rows, size=(_RESAMPLINGS, rows))
        merits = np.array(
            [[self.exam.fit(it.answers, draw) / _FIT_STEP + it.plausibility for it in self.trials] for draw in draws]
        )
        unknown = self.exam.believable_fit / _FIT_STEP + np.log(_UNKNOWN_SHARE)
        totals = np.logaddexp(np.logaddexp.reduce(merits, axis=1, keepdims=True), unknown)
        return np.asarray(np.exp(merits - totals).mean(axis=0))

    @cached_property
    def in_order(self) -> list[tuple[Trial, float]]:
        return sorted(zip(self.trials, self.chances.tolist(), strict=True), key=lambda pair: -pair[1])

    @property
    def winner(self) -> Trial:
        return self.in_order[0][0]

    def certainty(self, trial: Trial) -> float:
        """The chance that the author's recipe steers like this one."""
        return sum(chance for other, chance in self.in_order if steer_alike(trial, other))


def steer_alike(trial: Trial, other: Trial) -> bool:
    return trial is other or difference(trial.answers, other.answers) <= _ALIKE_WITHIN


def search(networks: Sequence[TheirNetwork], exam: Exam, stated: Recipe, progress: bool = False) -> Ranking:
    """The networks are one model with each input shape that it may have. Only the output of `stated` is used."""
    searches = [_Search(network, stated, progress) for network in networks]
    trials = [trial for each in searches for trial in each.run(exam)]
    return Ranking(exam, trials, sum(len(each.tried) for each in searches))


class _Search:
    def __init__(self, network: TheirNetwork, stated: Recipe, progress: bool) -> None:
        self._network, self._stated, self._progress = network, stated, progress
        self._known = KnownRecipes(network.shape)
        self.tried: set[Preprocessing] = set()

    def run(self, exam: Exam) -> list[Trial]:
        """Trying every mixture would take minutes. Colour and scale matter most, so they are settled first."""
        known, trials = self._known, dict[Preprocessing, Trial]()
        first = [known.cropped(tone, rows) for tone, rows in product(known.tones, known.crops[:_FIRST_CROPS])]
        likeliest = max(first, key=known.share)
        shortlist = self._best_after(first, exam.thinned(_FIRST_ROUND_STEP), {})[:_SHORTLIST]
        ranked = self._best_after([likeliest, *shortlist], exam, trials)
        leaders = list(dict.fromkeys(known.cropped(each, known.crops[0]) for each in ranked))[:_LEADERS]
        best, *_ = self._best_after((known.cropped(*pair) for pair in product(leaders, known.crops)), exam, trials)
        rows = (best.kept[0].start, best.kept[0].stop)
        rivals = [
            *shortlist,
            *(tone for tone in known.tones if (tone.colour, tone.channel) == (best.colour, best.channel)),
        ]
        best, *_ = self._best_after((known.cropped(each, rows) for each in rivals), exam, trials)
        if best.input_shape[:2] != (best.kept_rows, best.kept_columns):
            self._best_after([replace(best, by_area=True)], exam, trials)
        return list(trials.values())

    def _best_after(
        self, candidates: Iterable[Preprocessing], exam: Exam, trials: dict[Preprocessing, Trial]
    ) -> list[Preprocessing]:
        """Add their trials to the others, and rank them all."""
        new = [each for each in dict.fromkeys(candidates) if each not in trials]
        outputs = range(self._network.output_count)
        choices = [self._stated.output] if self._stated.output is not None or len(outputs) == 1 else outputs

        def best_trial(each: Preprocessing) -> Trial:
            answers = exam.outputs(self._network.outputs, each)
            recipes = (Recipe(each, output, self._stated.line) for output in choices)
            return max((self._trial(it, it.steering(answers), exam) for it in recipes), key=lambda it: it.merit)

        label = "Trying recipes" if self._progress else None
        trials.update(zip(new, map_in_threads(best_trial, new, chunk=1, label=label), strict=True))
        self.tried.update(new)
        return sorted(trials, key=lambda each: -trials[each].merit)

    def _trial(self, recipe: Recipe, answers: Floats, exam: Exam) -> Trial:
        answers = answers if np.isfinite(answers).all() else np.zeros_like(answers)
        likelihoods = np.exp(-(np.array(_strangeness(answers, exam)) ** 2) / 2) + _LEAST_LIKELIHOOD
        plausibility = np.log(likelihoods).sum() + np.log(self._known.share(recipe.preprocessing))
        return Trial(recipe, answers, exam.fit(answers), float(plausibility))


def _strangeness(answers: Floats, exam: Exam) -> tuple[float, float]:
    """How many deviations their spread and their mean are from those of the steering that the frames call for."""
    spread = np.log((answers.std() + 1e-12) / exam.wanted.std())
    return float(spread / _SPREAD_DEVIATION), float((answers.mean() - exam.wanted.mean()) / _MEAN_DEVIATION)
