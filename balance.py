"""Which samples to learn from. Most of a lap is straight, and a network that sees little else never learns to turn.

Change it, and the next `python train.py` uses your version. `python balance.py my_laps` draws the result.
"""

import numpy as np
from numpy.random import Generator

HISTOGRAM_BINS = 100
# Steering smaller than this counts as zero.
STRAIGHT_BELOW = 0.001


def balance(
    steering: np.ndarray,
    rng: Generator,
    # Options such as --zero-drop set these. Your own function may leave them out.
    zero_drop: float = 0.95,
    outlier_limit: float = 1.0,
    trim: float = 3.0,
    # The classic recipe passes what the driver steered, before the side cameras' correction was added.
    recorded: np.ndarray | None = None,
) -> np.ndarray:
    """`steering` has one label for each sample. Return the indices of the samples to use.

    This runs again before every epoch. An index that you return twice is used twice.
    """
    kept = drop_zeros(steering if recorded is None else recorded, zero_drop, rng)
    kept = kept[np.abs(steering[kept]) <= outlier_limit]
    if trim > 0 and len(kept) > 0:
        kept = kept[trim_histogram(steering[kept], trim, rng)]
    return kept


def drop_zeros(steering: np.ndarray, share: float, rng: Generator) -> np.ndarray:
    """The indices that are left when that share of the straight samples is dropped."""
    straight = np.flatnonzero(np.abs(steering) < STRAIGHT_BELOW)
    dropped = rng.choice(straight, round(share * len(straight)), replace=False)
    return np.delete(np.arange(len(steering)), dropped)


def trim_histogram(steering: np.ndarray, times_mean: float, rng: Generator) -> np.ndarray:
    """The indices that are left when no bin of the histogram may be more than `times_mean` times the mean bin."""
    bins = np.digitize(steering, np.linspace(-1, 1, HISTOGRAM_BINS + 1)[1:-1])
    filled_bins = np.unique(bins)
    most = max(1, round(times_mean * len(steering) / len(filled_bins)))
    kept = []
    for number in filled_bins:
        in_this_bin = np.flatnonzero(bins == number)
        kept.append(rng.permutation(in_this_bin)[:most])
    return np.concatenate(kept)


if __name__ == "__main__":
    from ghostlap.cli import run_script

    run_script("balance", __file__)
