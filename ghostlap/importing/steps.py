"""The words for what an author's script did: those of `--preprocess` and `--lambda`, and those that are printed."""

import re
from typing import Any, NamedTuple, TypeVar

import numpy as np

from ghostlap.arrays import Floats
from ghostlap.errors import GhostlapError
from ghostlap.importing.arithmetic import Affine, NotPlain, read_arithmetic
from ghostlap.importing.tensors import FEWEST_KEPT_PX, WHOLE_AXIS, Layer, Picture
from ghostlap.samples.preprocessing import ALL_COLOURS, HUE_SPACES, IMAGENET, MIXINGS, RESAMPLINGS, Preprocessing

# It has no numbers, so that nobody takes it for the answer.
FORM = "crop TOP:BOTTOM, COLOUR, resize HEIGHTxWIDTH, x/NUMBER"
_WORDS = (
    f"crop TOP:BOTTOM, columns LEFT:RIGHT, resize HEIGHTxWIDTH, {', '.join(RESAMPLINGS)}, blur 3, "
    f"{', '.join(ALL_COLOURS)}, channel N, arithmetic on x, mean A B C, std A B C, imagenet, output N, "
    "arithmetic on y, clip LEAST:MOST, unchecked, none"
)
_ENDS = r"[ =]*(-?\d{1,3})?:(-?\d{1,3})?"
_NUMBER = r"(-?\d{1,9}(?:\.\d{1,20})?(?:e-\d\d?)?)"
_PATTERNS = {
    "crop": f"crop{_ENDS}",
    "columns": f"columns{_ENDS}",
    "resize": r"resize[ =]*([1-9]\d{0,2})x([1-9]\d{0,2})",
    "blur": r"blur[ =]*([3579])?",
    "channel": r"channel[ =]*([012])",
    "mean": f"mean +{_NUMBER} +{_NUMBER} +{_NUMBER}",
    "std": f"std +{_NUMBER} +{_NUMBER} +{_NUMBER}",
    "output": r"output[ =]*(\d{1,3})",
    "clip": f"clip[ =]*{_NUMBER}:{_NUMBER}",
    "imagenet": "imagenet",
    "unchecked": "unchecked",
}
_OF_THE_OUTPUT = {"output", "steering", "clip", "unchecked"}
_AFTER_THE_COLOUR = {"channel", "scale", "mean", "std", "imagenet"}
RAW_FRAME = Picture().preprocessing()
_Tensor = TypeVar("_Tensor", Layer, Picture)


class Step(NamedTuple):
    # A key of `_PATTERNS`, "resampling", "colour", "scale" or "steering".
    kind: str
    value: Any


class ScriptRecipe(NamedTuple):
    """All that the script did around the model."""

    preprocessing: Preprocessing
    # Which of several outputs steers, what turns it into the steering, and the least and the most of that.
    output: int | None = None
    line: Affine = Affine()
    clip: tuple[float, float] | None = None

    def steering(self, outputs: Floats) -> Floats:
        """The outputs lie along the last axis."""
        steering = outputs[..., self.output or 0] * self.line.scale + self.line.offset
        return np.asarray(np.clip(steering, *self.clip) if self.clip else steering)

    @property
    def words(self) -> dict[str, str]:
        """By the kind of step, in their order."""
        it = self.preprocessing
        rows, columns = it.kept
        is_resized = it.input_shape[:2] != (it.kept_rows, it.kept_columns)
        colour = {"colour": it.colour, "channel": it.channel is not None and f"channel {it.channel}"}
        blur = {"blur": it.blur_px > 1 and f"blur {it.blur_px}"}
        method = "" if it.resampling == "linear" else f", {it.resampling}"
        resize = {"resize": is_resized and f"resize {it.height_px}x{it.width_px}{method}"}
        filters = resize | blur if it.blur_last else blur | resize
        words = {
            "crop": it.kept_rows < it.frame_height_px and f"crop {rows.start}:{rows.stop}",
            "columns": it.kept_columns < it.frame_width_px and f"columns {columns.start}:{columns.stop}",
            **(filters | colour if it.colour in HUE_SPACES and not it.colour_first else colour | filters),
            "scale": _scale_in_words(it),
            "output": self.output is not None and f"output {self.output}",
            "steering": self.line != Affine() and self.line.in_words("y"),
            "clip": self.clip and "clip {:.6g}:{:.6g}".format(*self.clip),
        }
        return {kind: str(word) for kind, word in words.items() if word}

    def __str__(self) -> str:
        """What `stated_recipe` reads back."""
        return ", ".join(self.words.values())


def _scale_in_words(it: Preprocessing) -> str:
    if (it.gain, it.bias) == (IMAGENET["gain"], IMAGENET["bias"]):
        return "imagenet"
    if len(it.gain) == 1:
        scale = Affine(it.gain[0], it.bias[0])
        return "" if scale == Affine() else scale.in_words()
    means = " ".join(f"{0 - bias / gain:.6g}" for gain, bias in zip(it.gain, it.bias, strict=True))
    return f"mean {means}, std {' '.join(f'{1 / gain:.6g}' for gain in it.gain)}"


def read_steps(text: str) -> list[Step]:
    return [_read_step(word) for word in _words_in(text) if word != "none"]


def _words_in(text: str) -> list[str]:
    return [word.strip().lower().replace("gray", "grey") for word in text.split(",")]


def _read_step(word: str) -> Step:
    if word in ALL_COLOURS:
        return Step("colour", word)
    if word in RESAMPLINGS:
        return Step("resampling", word)
    for kind, pattern in _PATTERNS.items():
        if found := re.fullmatch(pattern, word):
            numbers = tuple(each and (float if _NUMBER in pattern else int)(each) for each in found.groups())
            return Step(kind, numbers[0] if len(numbers) == 1 else numbers)
    try:
        if "y" in word and "x" not in word:
            return Step("steering", read_arithmetic(word.replace("y", "x")))
        return Step("scale", read_arithmetic("x" + word if word.startswith("/") else word))
    except NotPlain as error:
        raise GhostlapError(f"{word[:60]!r} is not a step. Separate the steps with commas: {_WORDS}.") from error


def states_the_picture(text: str | None) -> bool:
    """It may state only the output, and leave the picture to the script or the search. `none` states the raw frame."""
    if not text:
        return False
    return "none" in _words_in(text) or any(step.kind not in _OF_THE_OUTPUT for step in read_steps(text))


def states_the_steering(text: str | None) -> bool:
    return any(step.kind in ("output", "steering", "clip") for step in read_steps(text or "none"))


def is_unchecked(text: str) -> bool:
    return any(step.kind == "unchecked" for step in read_steps(text))


def stated_shape(text: str | None) -> tuple[int, ...]:
    """Of the picture that those steps make. With none, it is the frame's."""
    return stated_recipe(text or "none").preprocessing.input_shape


def stated_recipe(text: str, input_shape: tuple[int, ...] | None = None) -> ScriptRecipe:
    """With no `resize` step, the size is the model's own, or else that of the crop."""
    steps = read_steps(text)
    _require_sense(steps)
    stated = dict(steps)
    if "imagenet" in stated:
        steps = [step for step in steps if step.kind != "scale"]
    if input_shape and "resize" not in stated:
        steps.sort(key=lambda step: step.kind not in ("crop", "columns"))
        filters = [place + 1 for place, step in enumerate(steps) if step.kind in ("blur", "resampling")]
        steps.insert(max(filters, default=len(steps)), Step("resize", input_shape[:2]))
    picture = Picture(axes="1hwc")
    line = Affine()
    for step in steps:
        if step.kind == "steering":
            line = step.value.after(line)
        elif step.kind not in (*_OF_THE_OUTPUT, "resampling"):
            try:
                picture = after_step(picture, step, stated.get("resampling", "linear"))
                picture.preprocessing()
            except (NotPlain, ArithmeticError, ValueError) as error:
                raise GhostlapError(
                    f"The {step.kind} step of --preprocess does not fit the picture. A crop keeps {FEWEST_KEPT_PX} "
                    "pixels or more, mean and std need three channels, and a hue space goes before both the blur and "
                    "the resize, or after both."
                ) from error
    return ScriptRecipe(picture.preprocessing(), stated.get("output"), line, stated.get("clip"))


def _require_sense(steps: list[Step]) -> None:
    kinds = [step.kind for step in steps]
    stated = dict(steps)
    if twice := [kind for kind in stated if kinds.count(kind) > 1 and kind not in ("scale", "steering")]:
        raise GhostlapError(f"--preprocess has two {twice[0]} steps. Give each kind of step once.")
    if "colour" in kinds and (early := _AFTER_THE_COLOUR & set(kinds[: kinds.index("colour")])):
        raise GhostlapError(f"--preprocess has its colour after its {min(early)} step. State the colour first.")
    if "channel" in stated and "grey" in stated.get("colour", ""):
        raise GhostlapError("A grey picture has only one channel. Drop the channel step from --preprocess.")
    if "imagenet" in stated and [step.value.in_words() for step in steps if step.kind == "scale"] not in (
        [],
        ["x/255"],
    ):
        raise GhostlapError("imagenet scales three channels from 0 to 255 by itself. Drop the other steps on x.")
    if "clip" in stated and (stated["clip"][0] >= stated["clip"][1] or "steering" in kinds[kinds.index("clip") :]):
        raise GhostlapError("The clip step takes the least steering and then the most. It follows the arithmetic on y.")


def after_step(tensor: _Tensor, step: Step, resampling: str = "linear") -> _Tensor:
    """The tensor is a batch of pictures, with the channels last."""
    match step:
        case Step("crop", (start, stop)):
            return tensor.then("index", subscripts=[WHOLE_AXIS, [start, stop, None]])
        case Step("columns", (start, stop)):
            return tensor.then("index", subscripts=[WHOLE_AXIS, WHOLE_AXIS, [start, stop, None]])
        case Step("channel", number):
            return tensor.then("index", subscripts=["...", [number, number + 1, None]])
        case Step("resize", size):
            return tensor.then("resize", size=list(size), method=resampling)
        case Step("blur", side_px):
            return tensor.then("blur", side_px=side_px or 3)
        case Step("colour", space) if space in HUE_SPACES:
            return tensor.then("hue space", space=space)
        case Step("colour", space):
            return tensor.then("mix", matrix=MIXINGS[space][0].tolist(), offset=MIXINGS[space][1])
        case Step("scale", line):
            return tensor.then("scale", **line._asdict())
        case Step("mean", means):
            return tensor.then("scale", scale=[1.0] * 3, offset=[-each for each in means])
        case Step("std", deviations):
            return tensor.then("scale", scale=[1 / each for each in deviations], offset=[0.0] * 3)
        case Step("imagenet", _):
            return tensor.then("scale", scale=IMAGENET["gain"], offset=IMAGENET["bias"])
    raise NotPlain
