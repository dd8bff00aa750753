"""The words in which a user states what an author's script did, for `--preprocess` and `--lambda`."""

import re
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ghostlap.arrays import Floats
from ghostlap.errors import GhostlapError
from ghostlap.geometry.camera import FRAME_HEIGHT_PX, FRAME_WIDTH_PX
from ghostlap.importing.arithmetic import Affine, NotPlain, read_arithmetic
from ghostlap.samples.preprocessing import ALL_COLOURS, HUE_SPACES, IMAGENET, Preprocessing

# It has no numbers, so that nobody takes it for the answer.
FORM = "crop TOP:BOTTOM, COLOUR, resize HEIGHTxWIDTH, x/NUMBER"
_WORDS = (
    f"crop TOP:BOTTOM, columns LEFT:RIGHT, resize HEIGHTxWIDTH, area, blur 3, {', '.join(ALL_COLOURS)}, channel N, "
    "arithmetic on x, imagenet, output N, arithmetic on y, unchecked, none"
)
_ENDS = r"[ =]*(-?\d{1,3})?:(-?\d{1,3})?"
_PATTERNS = {
    "crop": f"crop{_ENDS}",
    "columns": f"columns{_ENDS}",
    "resize": r"resize[ =]*([1-9]\d{0,2})x([1-9]\d{0,2})",
    "blur": r"blur[ =]*([3579])?",
    "channel": r"channel[ =]*([012])",
    "output": r"output[ =]*(\d{1,3})",
    "area": "area",
    "imagenet": "imagenet",
    "unchecked": "unchecked",
}
_OF_THE_OUTPUT = {"output", "steering", "unchecked"}
_ORDER = (("blur", "resize"), ("colour", "channel"), ("colour", "scale"), ("colour", "imagenet"))
_FEWEST_KEPT_PX = 16


class Step(NamedTuple):
    # A key of `_PATTERNS`, "colour", "scale" or "steering".
    kind: str
    value: Any


class ScriptRecipe(NamedTuple):
    """All that the script did around the model."""

    preprocessing: Preprocessing
    # Which of several outputs steers, and what turns it into the steering.
    output: int | None = None
    line: Affine = Affine()

    def steering(self, outputs: Floats) -> Floats:
        """The outputs lie along the last axis."""
        return np.asarray(outputs[..., self.output or 0] * self.line.scale + self.line.offset)

    def __str__(self) -> str:
        """What `stated_recipe` reads back."""
        output = [] if self.output is None else [f"output {self.output}"]
        line = [] if self.line == Affine() else [self.line.in_words("y")]
        return ", ".join([in_words(self.preprocessing), *output, *line])


def read_steps(text: str) -> list[Step]:
    return [_read_step(word) for word in _words_in(text) if word != "none"]


def _words_in(text: str) -> list[str]:
    return [word.strip().lower().replace("gray", "grey") for word in text.split(",")]


def _read_step(word: str) -> Step:
    if word in ALL_COLOURS:
        return Step("colour", word)
    for kind, pattern in _PATTERNS.items():
        if found := re.fullmatch(pattern, word):
            numbers = tuple(number and int(number) for number in found.groups())
            return Step(kind, numbers[0] if len(numbers) == 1 else numbers)
    try:
        if "y" in word and "x" not in word:
            return Step("steering", read_arithmetic(word.replace("y", "x")))
        return Step("scale", read_arithmetic("x" + word if word.startswith("/") else word))
    except NotPlain as error:
        raise GhostlapError(f"{word[:60]!r} is not a step. Separate the steps with commas: {_WORDS}.") from error


def states_the_picture(text: str | None) -> bool:
    """It may state only the output, and leave the picture to be searched for. `none` states the raw frame."""
    if not text:
        return False
    return "none" in _words_in(text) or any(step.kind not in _OF_THE_OUTPUT for step in read_steps(text))


def is_unchecked(text: str) -> bool:
    return any(step.kind == "unchecked" for step in read_steps(text))


def stated_shape(text: str | None) -> tuple[int, ...]:
    """Of the picture that those steps make. With none, it is the frame's."""
    return stated_recipe(text or "none").preprocessing.input_shape


def stated_recipe(text: str, input_shape: tuple[int, ...] | None = None) -> ScriptRecipe:
    """With no `resize` step, the size is the model's own, or else that of the crop."""
    stated = _each_kind_once(read_steps(text))
    kinds = list(stated)
    for earlier, later in _ORDER:
        if {earlier, later} <= set(kinds) and kinds.index(earlier) > kinds.index(later):
            raise GhostlapError(
                f"--preprocess has its {earlier} step after its {later} step. State the nearest with {earlier} first."
            )
    size = stated.get("resize") or input_shape
    top, bottom, height = _cropped(stated, "crop", FRAME_HEIGHT_PX, size[0] if size else None)
    left, right, width = _cropped(stated, "columns", FRAME_WIDTH_PX, size[1] if size else None)
    colour = stated.get("colour", "rgb")
    scale = stated.get("scale", Affine())
    if "channel" in stated and "grey" in colour:
        raise GhostlapError("A grey picture has only one channel. Drop the channel step from --preprocess.")
    before_colour = kinds[: kinds.index("colour")] if "colour" in kinds else []
    preprocessing = Preprocessing(
        top,
        bottom,
        colour,
        height,
        width,
        gain=(scale.scale,),
        bias=(scale.offset,),
        blur_px=stated["blur"] or 3 if "blur" in stated else 1,
        by_area="area" in stated,
        crop_left_px=left,
        crop_right_px=right,
        channel=stated.get("channel"),
        colour_first=colour in HUE_SPACES and not {"resize", "area", "blur"} & set(before_colour),
    )
    if "imagenet" in stated:
        if scale.in_words() not in ("x", "x/255") or preprocessing.input_shape[2] != 3:
            raise GhostlapError("imagenet scales three channels from 0 to 255 by itself. Drop the other steps on x.")
        preprocessing = replace(preprocessing, gain=IMAGENET["gain"], bias=IMAGENET["bias"])
    return ScriptRecipe(preprocessing, stated.get("output"), stated.get("steering", Affine()))


def _each_kind_once(steps: list[Step]) -> dict[str, Any]:
    """Arithmetic may take several steps."""
    stated: dict[str, Any] = {}
    for kind, value in steps:
        if kind in stated and not isinstance(value, Affine):
            raise GhostlapError(f"--preprocess has two {kind} steps. Give each kind of step once.")
        stated[kind] = value.after(stated[kind]) if kind in stated else value
    return stated


def _cropped(stated: dict[str, Any], kind: str, side_px: int, resized_px: int | None) -> tuple[int, int, int]:
    """Along one axis: the frame's pixels to cut off at each end, and the size of the result."""
    kinds = list(stated)
    is_after_resize = kind in stated and "resize" in kinds[: kinds.index(kind)]
    whole_px = resized_px if is_after_resize and resized_px else side_px
    kept = range(whole_px)[slice(*stated.get(kind, (None,)))]
    start, stop = (round(end * side_px / whole_px) for end in (kept.start, kept.stop))
    if stop - start < _FEWEST_KEPT_PX:
        raise GhostlapError(
            f"The {kind} step keeps under {_FEWEST_KEPT_PX} pixels. Name the first one kept and the first not kept."
        )
    return start, side_px - stop, len(kept) if is_after_resize or not resized_px else resized_px


def in_words(preprocessing: Preprocessing) -> str:
    it = preprocessing
    scale = Affine(preprocessing.gain[0], preprocessing.bias[0])
    rows, columns = it.kept
    colour = {it.colour: True, f"channel {it.channel}": it.channel is not None}
    filters = {
        f"blur {it.blur_px}": it.blur_px > 1,
        f"resize {it.height_px}x{it.width_px}": (it.height_px, it.width_px) != (it.kept_rows, it.kept_columns),
        "area": it.by_area,
    }
    words = {
        f"crop {rows.start}:{rows.stop}": it.kept_rows < it.frame_height_px,
        f"columns {columns.start}:{columns.stop}": it.kept_columns < it.frame_width_px,
        **(filters | colour if it.colour in HUE_SPACES and not it.colour_first else colour | filters),
        "imagenet" if it.gain == IMAGENET["gain"] else scale.in_words(): scale != Affine(),
    }
    return ", ".join(word for word, applies in words.items() if applies)
