"""Which track each row was driven on. The simulator appends every drive to one log, whatever the track."""

import numpy as np

from ghostlap.arrays import Floats, Indices
from ghostlap.geometry.camera import BONNET_ROW, Camera
from ghostlap.recordings.images import read_small
from ghostlap.recordings.recording import Recording

# A shorter clip may only have odd colours, as one of the bridge has. So it decides nothing for a whole track.
LEAST_TRACK_M = 200.0
_FRAMES_OF_A_DRIVE = 24
# Bins of red over blue, and of green over both, as logarithms. Shade and brightness change them little.
_HUE_BINS = (24, 16)
_HUE_RANGES = ((-0.6, 0.6), (-0.2, 0.4))
# Fitted to ten recordings. The lake and the jungle are at most 0.62 alike, and 60 m of one is 0.70 like its whole.
_SAME_TRACK = 0.68
_MOST_TRACKS = 100


def track_numbers(recording: Recording) -> Indices:
    """Drives whose frames have the same colours get the same number."""
    numbers = np.zeros(len(recording), int)
    known: list[Floats] = []
    # A long drive shows its track best, so it goes first.
    for rows in sorted(recording.runs(), key=lambda rows: rows.start - rows.stop):
        hues = _hues(recording, rows)
        likeness = [hues @ other for other in known]
        if max(likeness, default=0) > _SAME_TRACK or len(known) == _MOST_TRACKS:
            numbers[rows] = np.argmax(likeness)
        else:
            numbers[rows] = len(known)
            known.append(hues)
    return numbers


def part_numbers(recording: Recording, tracks: Indices) -> Indices:
    """A part is the drives of one recording on one track. They share their graphics."""
    return np.unique(recording.source * _MOST_TRACKS + tracks, return_inverse=True)[1]


def _hues(recording: Recording, rows: slice) -> Floats:
    """The root of a histogram, so that the product of two is their Bhattacharyya coefficient."""
    paths = recording.image_paths[rows, Camera.CENTRE]
    frames = [read_small(path, 8, "rgb")[: BONNET_ROW // 8] for path in paths[:: len(paths) // _FRAMES_OF_A_DRIVE + 1]]
    red, green, blue = np.log(np.reshape(frames, (-1, 3)) + 12.0).T
    warmth = np.clip(red - blue, *_HUE_RANGES[0])
    greenness = np.clip(green - (red + blue) / 2, *_HUE_RANGES[1])
    counts = np.histogram2d(warmth, greenness, _HUE_BINS, _HUE_RANGES)[0]
    return np.sqrt(counts.ravel() / counts.sum())
