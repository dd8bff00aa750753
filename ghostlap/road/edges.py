"""Finding the road in a map of the ground.

Nothing is known beforehand of how a road looks. The ground under the car is road, and the ground far to each side
mostly is not, which gives a first guess at the road's colours. The band that holds most of those colours is the first
guess at the road. From that band come better colours, and the places of its painted lines, and so a better band.
"""

from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ghostlap.arrays import Flags, Floats, Indices
from ghostlap.geometry.signals import smoothed
from ghostlap.road.ground_map import ACROSS_M, CELL_M, UNDER_THE_CAR

_ROUNDS = 5
# Places and widths are counted in cells.
_CELLS = np.arange(len(ACROSS_M))
_MIDDLES = np.flatnonzero(np.abs(ACROSS_M) < 6.1)
_HALF_WIDTHS = range(12, 34)
_FAR_ASIDE = np.abs(ACROSS_M) > 6.5
# Colours are learned from cells this far inside the edge, and from a verge this wide outside it.
_WELL_INSIDE, _VERGE = 3, 15
# The bins of brightness, of red over blue, and of green over both, all as logarithms.
_COLOUR_BINS = (np.linspace(2.4, 5.6, 17)[1:-1], np.linspace(-0.6, 0.6, 25)[1:-1], np.linspace(-0.2, 0.3, 17)[1:-1])
# The band is moved by up to this many cells to where its marks are symmetric, if they are at least this much so.
_MOST_OFF_CENTRE, _LEAST_LIKENESS = 12, 0.3
# The kinds of `_marks` that are lines, and not borders.
_PAINTED = slice(6)
# The kinds that are a clearly bright line and a clearly yellow one.
_CLEAR_LINES = [2, 5]
# A centre line is looked for within this many cells of the middle. It must show in this much more of the metres than
# the road's grain does. Fitted to ten recordings: the lake has 0.16 at most, and the jungle about 0.5.
_CENTRE_REACH, _LEAST_CENTRE_LINE = 8, 0.25
# One cell's colour never proves more than this, as log odds.
_SUREST = 1.0
# Ground with this much evidence against it is a barrier. It takes a strip of 1.4 m or more, so no painted line is one.
_BARRIER = 7.0
# Costs, as log odds: of the road's middle moving by a cell in a metre, and of its lying a cell from the car, both
# squared; and of each cell by which the car would be off the road.
_SWERVE_COST, _STRAY_COST, _OFF_ROAD_COST = 2.0, 0.004, 3.0


class Band(NamedTuple):
    # For each metre, to the right of the path.
    middle_m: Floats
    half_width_m: float
    # From 0 to 1: how well colour tells the road from its verges.
    contrast: float
    # A road has lanes if a line is painted along its middle.
    has_centre_line: bool


def find_band(colours: Floats, seen: Flags, is_on_road: Flags, pieces: list[slice]) -> Band:
    """`is_on_road` marks the metres in which the car surely was, and `pieces` are the map's unbroken parts."""
    log = np.log(colours + 12)
    colour, marks = _colour_bins(log), _marks(log, seen)
    under_the_car = seen & UNDER_THE_CAR & is_on_road[:, None]

    def colour_odds(road: Flags, verge: Flags) -> Floats:
        odds = np.log(_shares(colour[road | under_the_car]) / _shares(colour[verge]))
        return np.clip(odds, -_SUREST, _SUREST)[colour] * seen

    def road_and_verge(middle: Indices, half: int) -> tuple[Flags, Flags]:
        aside = np.abs(_CELLS - middle[:, None])
        return seen & (aside < half - _WELL_INSIDE), seen & (aside > half + 1) & (aside < half + _VERGE)

    odds = colour_odds(under_the_car, seen & _FAR_ASIDE)
    line_odds: Floats = np.zeros((len(seen), len(_MIDDLES)))
    from_the_car = np.abs(ACROSS_M[_MIDDLES]) / CELL_M
    for _ in range(_ROUNDS):
        totals = np.cumsum(_within_barriers(odds, is_on_road), axis=1)
        half = max(_HALF_WIDTHS, key=lambda half: _within(totals, half).max(axis=1).sum())
        costs = _STRAY_COST * from_the_car**2 - _within(totals, half) - line_odds
        costs += _OFF_ROAD_COST * is_on_road[:, None] * np.maximum(from_the_car + _WELL_INSIDE - half, 0)
        middle = _MIDDLES[np.concatenate([_cheapest_path(costs[piece]) for piece in pieces])]
        # A grey verge would draw the band to its side, but a road's lines are alike on both.
        middle = np.clip(middle + _off_centre(marks[..., _PAINTED], middle, half), _MIDDLES[0], _MIDDLES[-1])
        odds, line_odds = colour_odds(*road_and_verge(middle, half)), _line_odds(marks, middle, reach=half + 5)
    road, verge = road_and_verge(middle, half)
    contrast = np.mean(odds[road] > 0) - np.mean(odds[verge] > 0) if road.any() and verge.any() else 0.0
    return Band(ACROSS_M[middle], (half + 0.5) * CELL_M, float(contrast), _has_centre_line(marks, middle))


def _colour_bins(log: Floats) -> Indices:
    red, green, blue = np.moveaxis(log, 2, 0)
    values = (log.mean(axis=2), red - blue, green - (red + blue) / 2)
    bins = [np.digitize(each, edges) for each, edges in zip(values, _COLOUR_BINS, strict=True)]
    return np.ravel_multi_index(bins, [len(edges) + 1 for edges in _COLOUR_BINS])


def _shares(colour_bins: Indices) -> Floats:
    """How common each colour is among these. A colour's neighbours count for it a little."""
    shape = [len(edges) + 1 for edges in _COLOUR_BINS]
    counts = np.bincount(colour_bins, minlength=int(np.prod(shape))).reshape(shape).astype(float)
    for axis in range(len(shape)):
        counts = 0.6 * counts + 0.2 * (np.roll(counts, 1, axis) + np.roll(counts, -1, axis))
    return counts.ravel() / max(len(colour_bins), 1) + 1e-5


def _within_barriers(odds: Floats, is_on_road: Flags) -> Floats:
    """What lies beyond a wall is not this road, even if it has the road's colour, as water does."""
    odds = odds.copy()
    car = len(ACROSS_M) // 2
    for outward in (odds[:, car:], odds[:, car::-1]):
        totals = np.cumsum(outward, axis=1)
        is_barrier = np.maximum.accumulate(totals, axis=1) - totals > _BARRIER
        outward[np.logical_or.accumulate(is_barrier, axis=1) & is_on_road[:, None]] = -_SUREST
    return odds


def _within(totals: Floats, half: int) -> Floats:
    """From running totals across the map, the sum within that many cells of each possible middle."""
    return totals[:, np.minimum(_MIDDLES + half, _CELLS[-1])] - totals[:, np.maximum(_MIDDLES - half - 1, 0)]


def _marks(log: Floats, seen: Flags) -> Floats:
    """Metres x cells x kinds: 1 for how far a cell is a bright line, a yellow line and a border. Shade changes none."""

    def line(values: Floats) -> Floats:
        return values - np.maximum(np.roll(values, 2, axis=1), np.roll(values, -2, axis=1))

    border = np.abs(np.roll(log, 1, axis=1) - np.roll(log, -1, axis=1)).max(axis=2)
    levels = (
        (line(log.mean(axis=2)), (0.03, 0.08)),
        (line(log[..., 0] + log[..., 1] - 2 * log[..., 2]), (0.05, 0.12)),
        (border, (0.03, 0.08, 0.2)),
    )
    marks = [np.eye(len(steps) + 1, dtype=np.float32)[np.digitize(values, steps)] for values, steps in levels]
    return np.concatenate(marks, axis=2) * (seen & np.roll(seen, 2, axis=1) & np.roll(seen, -2, axis=1))[..., None]


def _around(marks: Floats, reach: int) -> Floats:
    """Metres x cells x kinds x the cells within that reach."""
    return sliding_window_view(np.pad(marks, ((0, 0), (reach, reach), (0, 0))), 2 * reach + 1, axis=1)


def _usual_marks(marks: Floats, middle: Indices, reach: int) -> Floats:
    """Kinds x places across the road: how much more common that kind is there than anywhere, as log odds."""
    counts = _around(marks, reach)[np.arange(len(marks)), middle].sum(axis=0)
    anywhere = (marks.sum(axis=(0, 1))[:, None] + 1e-3) / (marks.sum() + 1)
    # Sixty made-up marks at each place keep a place that was seldom seen from proving anything.
    return np.log((counts + 60 * anywhere) / (counts.sum(axis=0) + 60) / anywhere)


def _line_odds(marks: Floats, middle: Indices, reach: int) -> Floats:
    """For each metre and possible middle, the log odds of its marks."""
    around = _around(marks, reach)[:, _MIDDLES[0] : _MIDDLES[-1] + 1]
    odds = np.einsum("mpkc,kc->mp", around, _usual_marks(marks, middle, reach))
    # Where the usual marks fit nowhere, as on a bridge, their best fit is chance. Colour must decide there.
    best = smoothed(odds.max(axis=1), 3)
    usual = np.median(best[best > 0]) if (best > 0).any() else 1.0
    return odds * np.clip(best / usual, 0, 1)[:, None] ** 2


def _has_centre_line(marks: Floats, middle: Indices) -> bool:
    across = _around(marks, _CENTRE_REACH)[np.arange(len(marks)), middle]
    across = across[across.any(axis=(1, 2))][:, _CLEAR_LINES]
    # A line may fall in either of two cells.
    shares = np.maximum(across[..., 1:], across[..., :-1]).sum(axis=0) / max(len(across), 1)
    return bool((shares.max(axis=1) - np.median(shares, axis=1)).max() > _LEAST_CENTRE_LINE)


def _off_centre(marks: Floats, middle: Indices, half: int) -> int:
    """How many cells to the right of the middle the usual marks are most like their mirror image."""
    windows = sliding_window_view(_usual_marks(marks, middle, half + _MOST_OFF_CENTRE), 2 * half + 1, axis=1)
    # Any one line is its own mirror image, so what lies near the middle does not count.
    windows = windows[..., np.abs(np.arange(-half, half + 1)) > half // 2]
    windows = windows - windows.mean(axis=2, keepdims=True)
    likeness = (windows * windows[..., ::-1]).sum(axis=(0, 2)) / ((windows**2).sum(axis=(0, 2)) + 1e-9)
    return int(likeness.argmax()) - _MOST_OFF_CENTRE if likeness.max() > _LEAST_LIKENESS else 0


def _cheapest_path(costs: Floats) -> Indices:
    """One column for each metre, by Viterbi's method."""
    columns = np.arange(costs.shape[1])
    swerves = _SWERVE_COST * (columns[:, None] - columns) ** 2
    totals = costs[0]
    came_from = []
    for cost in costs[1:]:
        ways = totals + swerves
        came_from.append(ways.argmin(axis=1).astype(np.uint8))
        totals = ways.min(axis=1) + cost
    path = [int(totals.argmin())]
    for before in reversed(came_from):
        path.append(int(before[path[-1]]))
    return np.array(path[::-1])
