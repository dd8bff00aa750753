"""The words in which a user states what was done to a picture, for `--preprocess` and `--lambda`."""

import ast
import math
import re
from typing import Any, NamedTuple

from ghostlap.errors import GhostlapError
from ghostlap.geometry.camera import FRAME_HEIGHT_PX
from ghostlap.samples.preprocessing import COLOURS, Preprocessing

EXAMPLE = "crop 60:135, yuv, blur 3, resize 66x200, x/255"
_WORDS = f"crop TOP:BOTTOM, resize HEIGHTxWIDTH, area, blur 3, {', '.join(COLOURS)}, arithmetic on x, none"
_PATTERNS = {
    "crop": r"crop[ =]*(\d{1,3}):(-?\d{1,3})",
    "resize": r"resize[ =]*([1-9]\d{0,2})x([1-9]\d{0,2})",
    "blur": r"blur[ =]*([3579])?",
    "area": "area",
}
_SYMBOLS = {ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/"}
_LONGEST_TEXT = 200


class NotPlain(Exception):
    """It is something other than adding, subtracting, multiplying and dividing by numbers."""


class Affine(NamedTuple):
    """All that plain arithmetic on a layer's input can come to: `x * scale + offset`."""

    scale: float = 1.0
    offset: float = 0.0

    def __str__(self) -> str:
        scaled = "x" if self.scale == 1 else f"x/{1 / self.scale:.6g}" if abs(self.scale) < 1 else f"x*{self.scale:.6g}"
        return scaled + (f"{self.offset:+.6g}" if self.offset else "")


def constant(value: Any) -> Affine:
    if not isinstance(value, int | float) or not abs(value) < 1e30:
        raise NotPlain
    return Affine(0.0, float(value))


def combine(symbol: str, left: Affine, right: Affine) -> Affine:
    if symbol in ("+", "-"):
        sign = 1 if symbol == "+" else -1
        return Affine(left.scale + sign * right.scale, left.offset + sign * right.offset)
    if symbol == "*" and not (left.scale and right.scale):
        return Affine(left.scale * right.offset + right.scale * left.offset, left.offset * right.offset)
    if symbol == "/" and right.offset and not right.scale:
        return Affine(left.scale / right.offset, left.offset / right.offset)
    raise NotPlain


def of_the_input(result: Affine) -> Affine:
    if not (result.scale and math.isfinite(result.scale + result.offset)):
        raise NotPlain
    return result


def read_arithmetic(text: str) -> Affine:
    """Such as "x/127.5 - 1". The text is parsed, never run."""

    def value(node: ast.AST) -> Affine:
        match node:
            case ast.Name(id="x"):
                return Affine()
            case ast.Constant(value=number):
                return constant(number)
            case ast.UnaryOp(op=ast.USub(), operand=operand):
                return combine("*", constant(-1), value(operand))
            case ast.BinOp(left=left, op=operator, right=right):
                return combine(_SYMBOLS.get(type(operator), ""), value(left), value(right))
        raise NotPlain

    if len(text) > _LONGEST_TEXT or not set(text) <= set("x0123456789.e+-*/() "):
        raise NotPlain
    try:
        return of_the_input(value(ast.parse(text.strip(), mode="eval").body))
    except SyntaxError as error:
        raise NotPlain from error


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
        raise GhostlapError(f"{word[:60]!r} is not a step. Separate the steps with commas: {_WORDS}.") from error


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
