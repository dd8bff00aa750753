import cv2
import numpy as np

from ghostlap.arrays import Image
from ghostlap.geometry.path import wheel_paths_px
from ghostlap.pilot.attention import highlighted

_SCALE = 3
_COLOURS = {"model": (61, 220, 132), "person": (255, 190, 60)}


def annotated(
    frame: Image, steering: dict[str, float], pitch_deg: float, attention: Image | None = None, caption: str = ""
) -> Image:
    """An enlarged frame, with the path of each of "model" and "person" that `steering` has."""
    if attention is not None:
        frame = highlighted(frame, attention)
    picture = cv2.resize(frame, None, fx=_SCALE, fy=_SCALE, interpolation=cv2.INTER_CUBIC)
    for line, (who, value) in enumerate(steering.items()):
        paths = np.rint((wheel_paths_px(value, pitch_deg) + 0.5) * _SCALE).astype(np.int32)
        cv2.polylines(picture, list(paths), False, _COLOURS[who], 3, cv2.LINE_AA)
        _label(picture, f"{who} {value:+.2f}", 12 + 170 * line, 28, _COLOURS[who])
    if caption:
        _label(picture, caption, 12, picture.shape[0] - 14, (255, 255, 255))
    return picture


def _label(picture: Image, text: str, left_px: int, base_px: int, colour: tuple[int, int, int]) -> None:
    (width, height), _ = cv2.getTextSize(text, cv2.FONT_HERSHEY_SIMPLEX, 0.65, 1)
    cv2.rectangle(picture, (left_px - 6, base_px - height - 6), (left_px + width + 6, base_px + 8), (16, 20, 26), -1)
    cv2.putText(picture, text, (left_px, base_px), cv2.FONT_HERSHEY_SIMPLEX, 0.65, colour, 1, cv2.LINE_AA)
