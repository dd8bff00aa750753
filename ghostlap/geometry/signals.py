import cv2
import numpy as np

from ghostlap.arrays import Flags, Floats


def smoothed(values: Floats, deviation: float) -> Floats:
    """A Gaussian mean of evenly spaced values; the deviation is in samples."""
    if not len(values):
        return values
    row = np.asarray(values, np.float64)[None]
    size = 2 * int(3 * deviation) + 1
    return np.ravel(cv2.GaussianBlur(row, (size, 1), max(deviation, 1e-3), borderType=cv2.BORDER_REFLECT))


def widened(flags: Flags, reach: int) -> Flags:
    """True wherever a true value lies within that many samples."""
    return np.ravel(cv2.dilate(flags.astype(np.uint8)[None], np.ones((1, 2 * reach + 1), np.uint8))) > 0


def spans(flags: Flags) -> list[slice]:
    """The unbroken spans of true values."""
    edges = np.flatnonzero(np.diff(np.concatenate([[0], flags.astype(int), [0]]))).tolist()
    return [slice(start, stop) for start, stop in zip(edges[::2], edges[1::2], strict=True)]
