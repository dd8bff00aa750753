"""The steps that can be taken on a picture, and the two things that take them.

A step is a name and its settings. A `Layer` lists its steps, and `stand_ins` makes Keras layers of the list. A
`Picture` folds them into a `Preprocessing`. Either raises `NotPlain` at a step that it cannot take.
"""

from dataclasses import dataclass, field, replace
from itertools import product
from typing import Any, Self

import numpy as np

from ghostlap.arrays import Floats
from ghostlap.geometry.camera import FRAME_HEIGHT_PX, FRAME_WIDTH_PX
from ghostlap.importing.arithmetic import Affine, NotPlain, combine, of_the_input
from ghostlap.samples.preprocessing import IMAGENET, MAX_SIDE_PX, MIXINGS, RESAMPLINGS, Preprocessing

MAX_OPERATIONS = 64
FEWEST_KEPT_PX = 16
# Each step is an operation, the numbers of its inputs, and its settings. 0 is the layer's input, and 1 the first step.
Program = list[Any]
WHOLE_AXIS = [None, None, None]
# Libraries round the weights of one colour space differently.
_COLOUR_TOLERANCE = 2e-3
_Rows = tuple[tuple[float, ...], ...]


def spelled_out(subscripts: list[Any], rank: int) -> list[Any]:
    """With one for each axis. Each is a number, a slice as a list of three, None for a new axis, or "..."."""
    unnamed = rank - sum(each not in (None, "...") for each in subscripts)
    if unnamed < 0:
        raise ValueError("a subscript does not fit the picture")
    place = subscripts.index("...") if "..." in subscripts else len(subscripts)
    return subscripts[:place] + [WHOLE_AXIS] * unnamed + subscripts[place + 1 :]


@dataclass(frozen=True)
class Layer:
    """A value inside a layer of code: the result of one step of a program, with the arithmetic done to it since."""

    program: Program
    step: int = 0
    line: Affine = Affine()  # noqa: RUF009 (it is a tuple)

    def then(self, operation: str, *others: Self, **settings: Any) -> Self:
        if operation == "scale" and np.ndim(settings["scale"]) == 0:
            return replace(self, line=Affine(**settings).after(self.line))
        if operation == "merge" and others[0].step == self.step:
            return replace(self, line=combine(settings["symbol"], self.line, others[0].line))
        if operation in ("blur", "permute") or settings.get("symbol", "+") not in ("+", "-", "*"):
            raise NotPlain
        return self._added(operation, [each._settled().step for each in (self, *others)], settings)

    def finished(self) -> Program:
        step = self._settled().step
        return self.program[:step]

    def _settled(self) -> Self:
        return self if self.line == Affine() else self._added("scale", [self.step], of_the_input(self.line)._asdict())

    def _added(self, operation: str, sources: list[int], settings: dict[str, Any]) -> Self:
        if len(self.program) >= MAX_OPERATIONS:
            raise NotPlain
        self.program.append([operation, sources, settings])
        return replace(self, step=len(self.program), line=Affine())


def _rows(matrix: Floats) -> _Rows:
    return tuple(map(tuple, matrix.tolist()))


@dataclass(frozen=True)
class Picture:
    """The simulator's frame, after some steps."""

    # A letter for each axis: h, w, c, or 1 for an axis of one value.
    axes: str = "hwc"
    # The frame's rows and columns that it shows.
    kept: tuple[range, ...] = (range(FRAME_HEIGHT_PX), range(FRAME_WIDTH_PX))
    size: tuple[int, ...] = (FRAME_HEIGHT_PX, FRAME_WIDTH_PX)
    # Empty until it is resized.
    resampling: str = ""
    blur_px: int = 1
    blur_last: bool = False
    hue_space: str = ""
    colour_first: bool = False
    # From (R, G, B, 1), or from the hue space's channels and 1, to each of its channels.
    matrix: _Rows = ((1, 0, 0, 0), (0, 1, 0, 0), (0, 0, 1, 0))
    # Whose object it is: "np", "pil", "tf" or "torch".
    library: str = "np"
    is_bytes: bool = True
    # Pictures that share their pixels share this, so a change in place shows in all of them.
    memory: dict[str, Any] = field(default_factory=dict, compare=False)
    # Where a script took each kind of step. It is None until the tracer fills it in.
    places: dict[str, str | None] = field(default_factory=dict, compare=False)

    @property
    def shape(self) -> tuple[int, ...]:
        lengths = {"h": self.size[0], "w": self.size[1], "c": len(self.matrix), "1": 1}
        return tuple(lengths[axis] for axis in self.axes)

    @property
    def is_in_byte_range(self) -> bool:
        """Whether rounding it to bytes would lose next to nothing."""
        matrix = np.array(self.matrix)
        least, most = (255 * end(matrix[:, :3], 0).sum(axis=1) + matrix[:, 3] for end in (np.minimum, np.maximum))
        return self.is_bytes or bool(least.min() > -1 and most.max() < 256 and (most - least).min() > 200)

    def copy(self, **changes: Any) -> Self:
        return replace(self, memory={}, **changes)

    def then(self, operation: str, *others: Self, **settings: Any) -> Self:
        step = getattr(self, f"_{operation.replace(' ', '_')}", None)
        if not step or any(replace(self, matrix=each.matrix, is_bytes=each.is_bytes) != each for each in others):
            raise NotPlain
        result: Self = step(*others, **settings)
        return result

    def preprocessing(self) -> Preprocessing:
        rows, columns = self.kept
        return Preprocessing(
            crop_top_px=rows.start,
            crop_bottom_px=FRAME_HEIGHT_PX - rows.stop,
            crop_left_px=columns.start,
            crop_right_px=FRAME_WIDTH_PX - columns.stop,
            height_px=self.size[0],
            width_px=self.size[1],
            resampling=self.resampling or "linear",
            blur_px=self.blur_px,
            blur_last=self.blur_last,
            colour_first=self.colour_first,
            **self._tones(),
        )

    def _tones(self) -> dict[str, Any]:
        """The colour space, the channel and the scale that make its matrix."""
        matrix = np.array(self.matrix)
        spaces = {self.hue_space: MIXINGS["rgb"]} if self.hue_space else {"rgb": MIXINGS["rgb"], **MIXINGS}
        matches = []
        for channel, (space, (mixing, offset)) in product((None, 0, 1, 2), spaces.items()):
            rows = slice(None) if channel is None else slice(channel, channel + 1)
            if len(weights := mixing[rows]) == len(matrix):
                gain = (matrix[:, :3] * weights).sum(axis=1) / (weights**2).sum(axis=1)
                if (np.abs(matrix[:, :3] - weights * gain[:, None]) < _COLOUR_TOLERANCE * np.abs(gain[:, None])).all():
                    scale = _scale_of(gain, matrix[:, 3] - gain * offset[rows])
                    matches.append({"colour": space, "channel": channel, **scale})
        if not matches:
            raise NotPlain
        return min(matches, key=lambda match: len(set(match["gain"])))

    def _after(self, kind: str, **changes: Any) -> Self:
        return replace(self, places=self.places | {kind: None}, **changes)

    def _index(self, subscripts: list[Any]) -> Self:
        picture = self
        axes = iter(self.axes)
        kept_axes = ""
        for subscript in spelled_out(subscripts, len(self.axes)):
            axis = "1" if subscript is None else next(axes)
            kept_axes += "" if isinstance(subscript, int) else axis
            if subscript in (None, WHOLE_AXIS):
                continue
            if axis == "c":
                matrix = (self.matrix[subscript],) if isinstance(subscript, int) else self.matrix[slice(*subscript)]
                picture = picture._after("channel" if len(matrix) == 1 else "colour", matrix=matrix)
            elif axis != "1":
                picture = picture._cropped("hw".index(axis), slice(*subscript))
            elif subscript not in (0, -1):
                raise NotPlain
        return replace(picture, axes=kept_axes)

    def _cropped(self, side: int, part: slice) -> Self:
        """After a resize, it is rounded to whole pixels of the frame."""
        length, shown = self.size[side], self.kept[side]
        wanted = range(length)[part]
        start, stop = (shown.start + round(end * len(shown) / length) for end in (wanted.start, wanted.stop))
        if wanted.step != 1 or stop - start < FEWEST_KEPT_PX:
            raise NotPlain
        kept, size = list(self.kept), list(self.size)
        kept[side], size[side] = range(start, stop), len(wanted)
        return self._after(("crop", "columns")[side], kept=tuple(kept), size=tuple(size))

    def _new_axis(self, axis: int) -> Self:
        place = range(len(self.axes) + 1)[axis]
        return replace(self, axes=f"{self.axes[:place]}1{self.axes[place:]}")

    def _permute(self, order: list[int]) -> Self:
        axes = "".join(self.axes[axis] for axis in order)
        if sorted(axes) != sorted(self.axes):
            raise NotPlain
        return replace(self, axes=axes)

    def _reshape(self, shape: list[int]) -> Self:
        """Only axes of one value may come and go. Anything else would scramble the pixels."""
        lengths = np.broadcast_to(0, self.shape).reshape(shape).shape
        long = [(axis, length) for axis, length in zip(self.axes, self.shape, strict=True) if length > 1]
        if [length for length in lengths if length > 1] != [length for _, length in long]:
            raise NotPlain
        return replace(self, axes="".join(long.pop(0)[0] if length > 1 else "1" for length in lengths))

    def _resize(self, size: list[int], method: str) -> Self:
        if tuple(size) == self.size:
            return self.copy()
        self._require_filter_in_order()
        if self.resampling or method not in RESAMPLINGS or not 1 <= min(size) <= max(size) <= MAX_SIDE_PX:
            raise NotPlain
        return self._after("resize", size=tuple(size), resampling=method).copy()

    def _blur(self, side_px: int) -> Self:
        self._require_filter_in_order()
        if self.blur_px > 1 or side_px not in (1, 3, 5, 7, 9):
            raise NotPlain
        return self._after("blur", blur_px=side_px, blur_last=bool(self.resampling)).copy()

    def _require_filter_in_order(self) -> None:
        """A hue space comes before both the blur and the resize, or after both."""
        if self.hue_space and not self.colour_first:
            raise NotPlain

    def _scale(self, scale: Any, offset: Any) -> Self:
        matrix = np.array(self.matrix) * np.reshape(scale, (-1, 1))
        matrix[:, 3] += offset
        return self._after("scale", matrix=_rows(matrix)).copy(is_bytes=False)

    def _clip(self, least: float, most: float) -> Self:
        """Only one that changes nothing."""
        tones = self._tones()
        ends = np.outer([0, 255], tones["gain"]) + tones["bias"]
        if ends.min() < least - 1e-9 or ends.max() > most + 1e-9:
            raise NotPlain
        return self.copy()

    def _mix(self, matrix: list[list[float]], offset: Any = 0) -> Self:
        mixed = np.array(matrix) @ np.array(self.matrix)
        mixed[:, 3] += offset
        return self._after("colour", matrix=_rows(mixed)).copy()

    def _hue_space(self, space: str) -> Self:
        swapped = space.removeprefix("bgr-") if "bgr" in space else f"bgr-{space}"
        for name, matrix in ((space, np.eye(3, 4)), (swapped, np.eye(3, 4)[::-1])):
            if not self.hue_space and np.allclose(self.matrix, matrix):
                is_first = not self.resampling and self.blur_px == 1
                return self._after("colour", hue_space=name, colour_first=is_first, matrix=Picture.matrix).copy()
        raise NotPlain

    def _sum(self, axes: list[int], keep: bool, mean: bool) -> Self:
        [axis] = axes
        count = len(self.matrix)
        if self.axes[axis] != "c":
            raise NotPlain
        total = self._mix([[1 / count if mean else 1] * count]).copy(is_bytes=False)
        return total if keep else replace(total, axes=self.axes.replace("c", ""))

    def _merge(self, other: Self, symbol: str) -> Self:
        if self.is_bytes and other.is_bytes:
            raise NotPlain
        matrix = np.array(self.matrix) + {"+": 1, "-": -1}[symbol] * np.array(other.matrix)
        return self._after("colour", matrix=_rows(matrix)).copy(is_bytes=False)


def _scale_of(gain: Floats, bias: Floats) -> dict[str, tuple[float, ...]]:
    """Without the noise of the arithmetic, so that equal recipes compare equal."""
    if len(gain) == 3 and np.allclose([gain, bias], [IMAGENET["gain"], IMAGENET["bias"]]):
        return {"gain": IMAGENET["gain"], "bias": IMAGENET["bias"]}
    count = 1 if np.allclose(gain, gain[0]) and np.allclose(bias, bias[0]) else len(gain)
    return {
        "gain": tuple(1 / float(f"{1 / each:.12g}") for each in gain[:count]),
        "bias": tuple(round(each, 10) + 0.0 for each in bias[:count].tolist()),
    }


Tensor = Layer | Picture
