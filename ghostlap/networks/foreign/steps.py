"""The words in which a user states what was done to a picture, for `--preprocess` and `--lambda`."""

import re
from typing import Any, NamedTuple

from ghostlap.errors import GhostlapError
from ghostlap.geometry.camera import FRAME_HEIGHT_PX
from ghostlap.networks.foreign.affine import Affine, NotPlain, read_arithmetic
from ghostlap.samples.preprocessing import COLOURS, Preprocessing

EXAMPLE = "crop 60:135, yuv, blur 3, resize 66x200, x/255"
_WORDS = f"crop TOP:BOTTOM, resize HEIGHTxWIDTH, area, blur 3, {', '.join(COLOURS)}, arithmetic on x, none"
_PATTERNS = {
    "crop": r"crop[ =]*(\d{1,3}):(-?\d{1,3})",
    "resize": r"resize[ =]*([1-9]\d{0,2})x([1-9]\d{0,2})",
    "blur": r"blur[ =]*([3579])?",
    "area": "area",
}


class Step(NamedTuple):
    # A key of `_PATTERNS`, "colour" or "scale".
    kind: str
    value: Any


def read_steps(text: str) -> list[Step]:
    words = [word.strip().lower().replace("gray", "grey") for word in text.split(",")]
    return [_read_step(word) for word in words if word != "none"]


def _read_step(word: str) -> Step:
    if word in COLOURS:
        return Step("colour", word)
    for kind, pattern in _PATTERNS.items():
        if found := re.fullmatch(pattern, word):
            return Step(kind, tuple(int(number) for number in found.groups(default="3")))
    try:
        return Step("scale", read_arithmetic("x" + word if word.startswith("/") else word))
    except NotPlain as error:
        raise GhostlapError(f"{word[:60]!r} is not a step. Part these with commas: {_WORDS}.") from error


def stated_preprocessing(text: str, input_shape: tuple[int, ...] | None) -> Preprocessing:
    """With no `resize` step, the size is the model's own, or else that of the crop."""
    steps = read_steps(text)
    stated = dict(steps)
    if len(stated) < len(steps):
        raise GhostlapError(f'--preprocess has two steps of one kind. Give each once, as in "{EXAMPLE}".')
    kinds = [step.kind for step in steps]
    for earlier, later in (("crop", "resize"), ("blur", "resize"), ("colour", "scale")):
        if {earlier, later} <= set(kinds) and kinds.index(earlier) > kinds.index(later):
            raise GhostlapError(
                f"--preprocess has its {earlier} step before its {later} step. State the nearest in that order."
            )
    top, bottom = stated.get("crop", (0, FRAME_HEIGHT_PX))
    rows = range(FRAME_HEIGHT_PX)[top:bottom]
    if len(rows) < 16:
        raise GhostlapError(f"crop {top}:{bottom} keeps under 16 rows. Name the first row kept and the first not kept.")
    height, width = stated.get("resize") or (input_shape or (len(rows), Preprocessing.frame_width_px))[:2]
    scale = stated.get("scale", Affine())
    return Preprocessing(
        rows.start,
        FRAME_HEIGHT_PX - rows.stop,
        stated.get("colour", "rgb"),
        height,
        width,
        gain=(scale.scale,),
        bias=(scale.offset,),
        blur_px=stated.get("blur", (1,))[0],
        by_area="area" in stated,
    )


def in_words(preprocessing: Preprocessing) -> str:
    """What `stated_preprocessing` reads back."""
    it, scale = preprocessing, Affine(preprocessing.gain[0], preprocessing.bias[0])
    words = {
        f"crop {it.crop_top_px}:{it.crop_top_px + it.kept_rows}": it.kept_rows < it.frame_height_px,
        it.colour: True,
        f"blur {it.blur_px}": it.blur_px > 1,
        f"resize {it.height_px}x{it.width_px}": (it.height_px, it.width_px) != (it.kept_rows, it.frame_width_px),
        "area": it.by_area,
        str(scale): scale != Affine(),
    }
    return ", ".join(word for word, applies in words.items() if applies)
