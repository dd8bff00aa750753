"""What the usual functions of TensorFlow and Keras would do to a picture, written down as a program.

`stand_ins` makes built-in layers of the program. Anything that is not known here raises `NotPlain`.
"""

import operator
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np

from ghostlap.importing.arithmetic import Affine, NotPlain, combine, constant, of_the_input

MAX_OPERATIONS = 64
# Each step is an operation, the numbers of its inputs, and its settings. 0 is the layer's input, and 1 the first step.
Program = list[Any]

# A file does not say what a global name stood for. These are the names that scripts give to TensorFlow and Keras.
_LIBRARIES = {"tf", "tensorflow", "ktf", "tf1", "tfk", "k", "kb", "backend", "keras", "ops", "image", "np", "numpy"}
_OPERATORS = {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv, "//": operator.floordiv}
# In the order of TensorFlow 1's numbers for them.
_METHODS = ("bilinear", "nearest", "bicubic", "area")
_GREY = [[0.2989, 0.587, 0.114]]
_YUV = [[0.299, 0.587, 0.114], [-0.14714119, -0.28886916, 0.43601035], [0.61497538, -0.51496512, -0.10001026]]


class Name(NamedTuple):
    """Something from outside the function, such as `tf.image`. Its value is not in the file."""

    dotted: str

    def attribute(self, word: str) -> "Name":
        return Name(f"{self.dotted}.{word}")

    @property
    def last(self) -> str:
        """The name of a library's member, or else nothing."""
        *before, last = self.dotted.split(".")
        return last if before and before[0].lower() in _LIBRARIES else ""


@dataclass(frozen=True)
class Tensor:
    """The result of one step of a program, with the arithmetic that has been done to it since."""

    program: Program
    is_tensorflow_1: bool
    step: int = 0
    line: Affine = Affine()  # noqa: RUF009 (it is a tuple)

    def then(self, operation: str, *others: "Tensor", **settings: Any) -> Self:
        sources = [self.settled().step, *(each.settled().step for each in others)]
        if len(self.program) >= MAX_OPERATIONS:
            raise NotPlain
        self.program.append([operation, sources, settings])
        return replace(self, step=len(self.program), line=Affine())

    def settled(self) -> Self:
        if self.line == Affine():
            return self
        return replace(self, line=Affine()).then("scale", **of_the_input(self.line)._asdict())


def program_of(result: Any) -> Program:
    if not isinstance(result, Tensor):
        raise NotPlain
    step = result.settled().step
    return result.program[:step]


def calculate(symbol: str, left: Any, right: Any) -> Any:
    tensors = [side for side in (left, right) if isinstance(side, Tensor)]
    if not tensors:
        # Each refuses what is not a plain number.
        constant(left)
        constant(right)
        return _OPERATORS[symbol](left, right)
    if len(tensors) == 2 and left.step != right.step:
        if symbol not in ("+", "-", "*"):
            raise NotPlain
        return left.then("merge", right, symbol=symbol)
    if isinstance(other := right if left is tensors[0] else left, tuple):
        # One number for each channel.
        sides = [(Affine(), constant(each))[:: 1 if other is right else -1] for each in other]
        scales, offsets = zip(*(combine(symbol, *pair) for pair in sides), strict=True)
        return tensors[0].then("scale", scale=scales, offset=offsets)
    lines = [side.line if isinstance(side, Tensor) else constant(side) for side in (left, right)]
    return replace(tensors[0], line=combine(symbol, *lines))


def index(value: Any, subscript: Any) -> Any:
    if type(value) is tuple:
        return value[subscript]

    def plain(part: Any) -> Any:
        if isinstance(part, slice):
            return [each if each is None else _whole(each) for each in (part.start, part.stop, part.step)]
        if part is None or (isinstance(part, Name) and part.last == "newaxis"):
            return None
        return "..." if part is ... else _whole(part)

    return value.then("index", subscripts=list(map(plain, subscript if type(subscript) is tuple else [subscript])))


def call(function: Any, given: list[Any], options: dict[str, Any]) -> Any:
    options = {name: value for name, value in options.items() if name != "name"}
    try:
        # Keras's backend has a resize_images too, and NumPy a resize. Both do something else.
        if function.last.startswith("resize") and "image" not in function.dotted.split("."):
            raise NotPlain
        if function.last == "resize":
            is_old = ".v1." in function.dotted or (given[0] if given else options["images"]).is_tensorflow_1
            return (_resize_as_tensorflow_1 if is_old else _resize)(*given, **options)
        return _FUNCTIONS[function.last](*given, **options)
    except (AttributeError, KeyError, TypeError, ValueError, IndexError) as error:
        raise NotPlain from error


def _whole(value: Any) -> int:
    if not isinstance(value, int) or abs(value) > 10**6:
        raise NotPlain
    return int(value)


def _flag(value: Any) -> bool:
    return bool(_whole(value))


def _resized(images: Tensor, size: Any, method: Any, grid: str) -> Tensor:
    if isinstance(method, Name):
        method = method.last.lower().removesuffix("_neighbor")
    height, width = map(_whole, size)
    method = _METHODS[method if isinstance(method, int) else _METHODS.index(method)]
    return images.then("resize", size=[height, width], method=method, grid=grid)


def _resize(images: Tensor, size: Any, method: Any = "bilinear", *, interpolation: Any = None) -> Tensor:
    return _resized(images, size, interpolation or method, "centres")


def _resize_as_tensorflow_1(images: Tensor, size: Any, method: Any = 0, align_corners: Any = False) -> Tensor:
    return _resized(images, size, method, "ends" if _flag(align_corners) else "corners")


def _resize_by(method: str, images: Tensor, size: Any, align_corners: Any = False) -> Tensor:
    return _resize_as_tensorflow_1(images, size, method, align_corners)


def _crop(image: Tensor, offset_height: int, offset_width: int, target_height: int, target_width: int) -> Any:
    return _slice(image, (0, offset_height, offset_width, 0), (-1, target_height, target_width, -1))


def _slice(input_: Tensor, begin: Any, size: Any) -> Any:
    spans = zip(map(_whole, begin), map(_whole, size), strict=True)
    return index(input_, tuple(slice(start or None, None if count == -1 else start + count) for start, count in spans))


def _sum(mean: bool, x: Tensor, axis: Any, keepdims: Any = False, keep_dims: Any = False) -> Tensor:
    axes = list(map(_whole, axis if isinstance(axis, tuple) else [axis]))
    return x.then("sum", axes=axes, keep=_flag(keepdims) or _flag(keep_dims), mean=mean)


def _cast(x: Tensor, dtype: Any = "float32") -> Tensor:
    if (dtype.last if isinstance(dtype, Name) else dtype) not in ("float32", "float64"):
        raise NotPlain
    return x


def _constant(value: Any, dtype: Any = None) -> Any:
    if dtype is not None and "float" not in str(dtype):
        raise NotPlain
    return value


def _clip(x: Tensor, min_value: Any, max_value: Any) -> Tensor:
    return x.then("clip", least=constant(min_value).offset, most=constant(max_value).offset)


def _reshape(x: Tensor, shape: Any) -> Tensor:
    if shape[0] != -1:
        raise NotPlain
    return x.then("reshape", shape=list(map(_whole, shape[1:])))


def _hsv(images: Tensor) -> Any:
    """TensorFlow's hue and saturation run to 1, and values have any size. The layers need them as large as bytes."""
    converted = calculate("*", images, 255).then("hue space", space="hsv")
    hue, saturation, value = (index(converted, (..., slice(channel, channel + 1))) for channel in range(3))
    saturation = calculate("*", saturation, _clip(value, 0, 1))
    return calculate("/", hue.then("join", saturation, value, axis=-1), (180, 255, 255))


_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "resize_images": _resize_as_tensorflow_1,
    "resize_bilinear": partial(_resize_by, "bilinear"),
    "resize_nearest_neighbor": partial(_resize_by, "nearest"),
    "resize_bicubic": partial(_resize_by, "bicubic"),
    "resize_area": partial(_resize_by, "area"),
    "crop_to_bounding_box": _crop,
    "slice": _slice,
    "rgb_to_grayscale": lambda images: images.then("mix", matrix=_GREY),
    "rgb_to_yuv": lambda images: images.then("mix", matrix=_YUV),
    "rgb_to_hsv": _hsv,
    "grayscale_to_rgb": lambda images: images.then("mix", matrix=np.ones((3, 1)).tolist()),
    "per_image_standardization": lambda image: image.then("standardise"),
    "expand_dims": lambda x, axis=-1: x.then("new axis", axis=_whole(axis)),
    "reshape": _reshape,
    **dict.fromkeys(("sum", "reduce_sum"), partial(_sum, False)),
    **dict.fromkeys(("mean", "reduce_mean"), partial(_sum, True)),
    **dict.fromkeys(("cast", "to_float"), _cast),
    **dict.fromkeys(("constant", "array", "variable"), _constant),
    **dict.fromkeys(("clip", "clip_by_value"), _clip),
    **dict.fromkeys(("atan", "arctan"), lambda x: x.then("arctangent")),
    **dict.fromkeys(
        ("concat", "concatenate"), lambda tensors, axis=-1: tensors[0].then("join", *tensors[1:], axis=_whole(axis))
    ),
    **{
        name: partial(lambda function, x: x.then("activate", function=function), name)
        for name in ("tanh", "sigmoid", "relu", "elu", "softsign")
    },
    **{
        name: partial(lambda symbol, x, y: calculate(symbol, x, y), symbol)
        for symbol, names in {"+": "add", "-": "subtract sub", "*": "multiply mul", "/": "divide div truediv"}.items()
        for name in names.split()
    },
}
