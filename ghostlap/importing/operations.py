"""What the functions of the usual libraries do, to a picture, to the model's answer and to plain numbers.

Scripts and layers of code share them. None of a script's own code is called. Anything that is not known here raises
one of `FAILURES`.
"""

import math
import operator
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from enum import Enum
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np

from ghostlap.arrays import Floats
from ghostlap.importing.arithmetic import Affine, NotPlain, combine, constant
from ghostlap.importing.tensors import Layer, Picture, Tensor
from ghostlap.samples.preprocessing import MIXINGS

FAILURES = (NotPlain, ArithmeticError, AttributeError, LookupError, TypeError, ValueError)
MAX_ITEMS = 100
# It rounds down if both numbers are whole. No script can name it.
PYTHON_2_DIVISION = "#divide"
# The outputs of a model for which a script's steering is worked out. Some models answer in degrees.
OUTPUTS = np.union1d(np.linspace(-2, 2, 801), np.linspace(-50, 50, 101))

# A model file does not say what a global name stood for, so the usual short names are here too.
_LIBRARIES = {
    **dict.fromkeys(("tensorflow", "keras", "tf_keras", "tf", "ktf", "tf1", "tfk", "k", "kb", "backend", "ops"), "tf"),
    **dict.fromkeys(("numpy", "np", "math", "statistics"), "np"),
    "image": "tf",
}
_OPERATORS: dict[str, Callable[..., Any]] = {
    "+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv, "//": operator.floordiv,
    "%": operator.mod, "**": np.float_power,
}  # fmt: skip
# Each library's resamplings, in the order of its numbers for them. See `RESAMPLINGS` and `stand_ins`.
_TENSORFLOW_1 = {"bilinear": "tf1-linear", "nearest": "tf1-nearest", "bicubic": "tf1-cubic", "area": "tf1-area"}
_TENSORFLOW = {"bilinear": "linear", "nearest": "tf-nearest", "bicubic": "tf-cubic", "area": "tf-area"}
_OPENCV = {name: name for name in ("nearest", "linear", "cubic", "area", "lanczos4")}
_PILLOW = {"nearest": "pil-nearest", "lanczos": "pil-lanczos", "bilinear": "pil-linear", "bicubic": "pil-cubic"}
_GREY = [[0.2989, 0.587, 0.114]]
_YUV = [[0.299, 0.587, 0.114], [-0.14714119, -0.28886916, 0.43601035], [0.61497538, -0.51496512, -0.10001026]]
_SWAP = np.eye(3)[::-1].tolist()
_FLOATS = ("float", "float32", "float64", "double")
_OF_NUMBERS = ("sign", "degrees", "radians", "rad2deg", "deg2rad", "isnan", "isinf", "isfinite", "nan_to_num")
_DRAWING = {"arrowedLine", "circle", "ellipse", "fillConvexPoly", "fillPoly", "line", "polylines", "putText"}
_IN_PLACE = _DRAWING | {"rectangle", "Draw", "draft", "paste", "putpixel", "thumbnail", "fill", "copyto", "putmask"}


class Name(NamedTuple):
    """Something of a library's, such as `cv2.resize`."""

    dotted: str

    @property
    def last(self) -> str:
        return self.dotted.rpartition(".")[2]

    @property
    def library(self) -> str:
        first, dot, _ = self.dotted.lower().partition(".")
        return _LIBRARIES.get(first, first) if dot else "python"


class Encoded(Enum):
    """The frame before it is decoded."""

    JPEG = 0


@dataclass(frozen=True, eq=False)
class Answer:
    """A number that is made from what a model answers to a picture."""

    model: object
    picture: Picture
    # The oldest frame that it draws on.
    frame: int
    # The `Place` where the model was given the picture.
    asked_at: Any
    # What it is for each of `OUTPUTS`.
    values: Floats = field(default_factory=lambda: OUTPUTS)
    output: int | None = None
    # Where it was changed. None stands for the latest place, until the tracer fills that in.
    places: tuple[str | None, ...] = ()


def computed(function: Callable[..., Any], *given: Any) -> Any:
    """Of numbers, of short arrays of them, or of answers."""
    answers = [each for each in given if isinstance(each, Answer)]
    operands = [each.values if isinstance(each, Answer) else each for each in given]
    if not all(isinstance(each, Answer | int | float | (int if answers else np.ndarray)) for each in given):
        raise NotPlain
    with np.errstate(all="ignore"):
        result = function(*operands)
    if not answers:
        if np.size(result) > MAX_ITEMS or not np.all(np.abs(np.array(result, float)) < 1e30):
            raise NotPlain
        return result.item() if isinstance(result, np.generic) else result
    first = answers[0]
    if any((each.picture, each.output or 0) != (first.picture, first.output or 0) for each in answers):
        raise NotPlain
    if any(each.model is not first.model for each in answers):
        raise NotPlain
    places = dict.fromkeys(place for each in answers for place in each.places)
    return replace(
        first, values=np.asarray(result, float), frame=min(each.frame for each in answers), places=(*places, None)
    )


def calculate(symbol: str, left: Any, right: Any) -> Any:
    if isinstance(left, Tensor) and isinstance(right, Tensor):
        return left.then("merge", right, symbol=symbol)  # type: ignore[arg-type]
    if not (isinstance(left, Tensor) or isinstance(right, Tensor)):
        if symbol == "+" and type(left) is type(right) is tuple and len(left + right) <= MAX_ITEMS:
            return left + right
        if symbol == "*" and type(left) is tuple and len(left) * right <= MAX_ITEMS:
            return left * right
        if symbol == "%" and isinstance(left, str) and isinstance(right, Answer):
            return right
        return computed(_OPERATORS[symbol], left, right)
    tensor, other = (left, right) if isinstance(left, Tensor) else (right, left)
    numbers = _numbers(other) if type(other) is tuple else other
    # Whole numbers leave bytes as bytes, which wrap round.
    if isinstance(tensor, Picture) and tensor.is_bytes and isinstance(other, int) and symbol != "/":
        raise NotPlain
    sides = [(Affine(), constant(each))[:: 1 if tensor is left else -1] for each in np.ravel(numbers).tolist()]
    scales, offsets = zip(*(combine(symbol, *pair) for pair in sides), strict=True)
    if len(scales) == 1:
        return tensor.then("scale", scale=scales[0], offset=offsets[0])
    axis = numbers.shape.index(len(scales)) - numbers.ndim
    if not (tensor.axes[axis] == "c" if isinstance(tensor, Picture) else axis == -1):
        raise NotPlain
    return tensor.then("scale", scale=scales, offset=offsets)


def index(value: Any, subscript: Any) -> Any:
    if type(value) in (tuple, str, dict):
        return value[subscript]

    def plain(part: Any) -> Any:
        if isinstance(part, slice):
            return [each if each is None else _whole(each) for each in (part.start, part.stop, part.step)]
        if part is None or (isinstance(part, Name) and part.last == "newaxis"):
            return None
        return "..." if part is ... else _whole(part)

    parts = list(map(plain, subscript if type(subscript) is tuple else [subscript]))
    if isinstance(value, np.ndarray):
        return computed(lambda array: array[subscript], value)
    if not isinstance(value, Answer):
        return value.then("index", subscripts=parts)
    # The batch holds one picture, so only the output's number can be other than 0.
    numbers = [value.output or 0, *(part for part in parts if part not in (None, "...", [None] * 3))]
    if min(numbers) < 0 or sum(map(bool, numbers)) > 1:
        raise NotPlain
    return replace(value, output=sum(numbers))


def attribute(value: Any, word: str) -> Any:
    """Raises for a method."""
    if isinstance(value, Name):
        known = {"pi": math.pi, "newaxis": None} if value.library in ("np", "tf") else {}
        return known.get(word, Name(f"{value.dotted}.{word}"))
    if word in ("data", "values") and isinstance(value, Picture | Answer):
        return value
    height, width = value.size
    if value.library == "pil":
        return {"size": (width, height), "width": width, "height": height}[word]
    facts = {
        "shape": value.shape,
        "ndim": len(value.shape),
        "dtype": Name(f"np.{'uint8' if value.is_bytes else 'float'}"),
    }
    return (facts | ({"size": math.prod(value.shape)} if value.library == "np" else {}))[word]


def call(function: Name, given: list[Any], options: dict[str, Any], is_old: bool) -> Any:
    """`is_old` says that the model is of TensorFlow 1's time, when several libraries resized otherwise."""
    options = {name: value for name, value in options.items() if name not in ("name", "device")}
    library, last = function.library, function.last
    if given and given[0] is Encoded.JPEG and last in _DECODERS:
        return _DECODERS[last](function, *given[1:], **options)
    if library == "tf" and last.startswith("resize"):
        # Keras's backend has a resize_images too, which does something else.
        if "image" not in function.dotted.split("."):
            raise NotPlain
        is_old = is_old or ".v1." in function.dotted
    if last == "preprocess_input" and library == "tf":
        return _APPLICATIONS[function.dotted.split(".")[-2]](*given, **options)
    key = f"{library}.{last}"
    if is_old and key in _OLD_FUNCTIONS:
        return _OLD_FUNCTIONS[key](*given, **options)
    if key not in _FUNCTIONS and library in ("np", "tf", "torch"):
        key = last
    return _FUNCTIONS[key](*given, **options)


def method_of(value: Any, word: str) -> Name:
    """The function that does the same, given the value first."""
    library = value.library if isinstance(value, Picture) else "np"
    return Name(f"{'np' if library == 'tf' else library}.{word}")


def changed_in_place(function: Name, given: list[Any], options: dict[str, Any]) -> list[Picture]:
    """The pictures that a call writes on, even if its result is thrown away."""
    last = function.last
    is_in_place = last in _IN_PLACE or (last.endswith("_") and not last.endswith("__")) or options.get("inplace")
    targets = [options.get("dst"), options.get("out"), *([*given[:1], *options.values()] if is_in_place else [])]
    # These take their destination after their source.
    if function.library in ("cv2", "np") and last not in ("imshow", "imwrite", "imencode", "save"):
        targets += given[1:]
    return [each for each in targets if isinstance(each, Picture)]


def _whole(value: Any) -> int:
    if not isinstance(value, int) or abs(value) > 10**6:
        raise NotPlain
    return int(value)


def _flag(value: Any) -> bool:
    return bool(_whole(value))


def _word(value: Any) -> str:
    """The same for `cv2.INTER_AREA`, `ResizeMethod.AREA` and "area"."""
    word = (value.last if isinstance(value, Name) else value).lower()
    return word.removeprefix("inter_").removesuffix("_neighbor").replace("antialias", "lanczos")


def _numbers(value: Any, room: int = MAX_ITEMS) -> Any:
    if type(value) is not tuple:
        return computed(np.asarray, value)
    if not 0 < len(value) <= room:
        raise NotPlain
    return np.array([_numbers(each, (room - 1) // len(value)) for each in value])


def _spread(values: tuple[Any, ...]) -> list[int]:
    """Both `reshape(1, 2)` and `reshape((1, 2))`."""
    return list(map(_whole, values[0] if len(values) == 1 and type(values[0]) is tuple else values))


def _laid_out(x: Any, *layouts: str) -> Any:
    """A layer's input is taken to be a batch of pictures, if that is allowed."""
    axes = "1hwc" if isinstance(x, Layer) else "" if x.library == "pil" else x.axes
    if axes not in layouts:
        raise NotPlain
    return x


def _for_opencv(x: Picture) -> Picture:
    """It drops the axis of a single channel."""
    _laid_out(x, "hw", "hw1", "hwc")
    return replace(x, axes="hw") if len(x.matrix) == 1 else x


def _for_tensorflow(x: Tensor) -> Tensor:
    x = _array("tf", x)
    return _laid_out(x, "hwc", "hw1", "1hwc", "1hw1")


def _for_torchvision(x: Picture) -> Picture:
    return x if x.library == "pil" else _laid_out(x, "chw", "1hw", "1chw", "11hw")


def _same(x: Any, *_: Any, **__: Any) -> Any:
    if not isinstance(x, Tensor | Answer | Encoded | np.ndarray | int | float):
        raise NotPlain
    return x


# Arrays


def _array(library: str, value: Any, dtype: Any = None, **_: Any) -> Any:
    if type(value) is tuple and len(value) == 1 and isinstance(value[0], Picture):
        return _array(library, value[0].then("new axis", axis=0).copy(), dtype)
    if type(value) is tuple and any(isinstance(each, Answer) for each in value):
        return value
    value = _numbers(value) if type(value) is tuple else _same(value)
    if isinstance(value, Picture):
        value = value.copy(library=library) if value.library == "pil" else replace(value, library=library)
    return value if dtype is None else _cast(value, dtype)


def _copy(x: Any) -> Any:
    return x.copy() if isinstance(x, Picture) else x if type(x) is tuple else _same(x)


def _cast(x: Any, dtype: Any = "float32", **_: Any) -> Any:
    if _word(dtype) in _FLOATS:
        if isinstance(x, Picture):
            return x.copy(is_bytes=False) if x.is_bytes else x
        return computed(np.float64, x) if isinstance(x, int | np.ndarray) else _same(x)
    if _word(dtype) == "uint8" and x.is_in_byte_range:
        return x.copy(is_bytes=True)
    raise NotPlain


def _moved(x: Any, *given: Any, dtype: Any = None, non_blocking: Any = None) -> Any:
    """PyTorch's `to` takes a device, a type, or both."""
    dtype = next((each for each in given if isinstance(each, Name)), dtype)
    return _same(x) if dtype is None else _cast(x, dtype)


def _as_fractions(x: Picture) -> Picture:
    return calculate("/", x, 255) if x.is_bytes else x


def _rearranged(step: Callable[..., Any]) -> Callable[..., Any]:
    """Whatever its shape, an answer stays the same numbers."""
    return lambda x, *given, **options: x if isinstance(x, Answer) else step(x, *given, **options)


def _new_axis(x: Any, axis: Any = -1, dim: Any = None) -> Any:
    axis = _whole(axis if dim is None else dim)
    return (
        np.expand_dims(x, axis) if isinstance(x, np.ndarray) else _array(_library_of(x), x).then("new axis", axis=axis)
    )


def _library_of(x: Any) -> str:
    return x.library if isinstance(x, Picture) and x.library != "pil" else "np"


def _reshape(x: Any, *sizes: Any, shape: Any = None, newshape: Any = None) -> Any:
    lengths = _spread(sizes or (shape or newshape,))
    if isinstance(x, Layer) and lengths[0] != -1:
        raise NotPlain
    return x.reshape(lengths) if isinstance(x, np.ndarray) else x.then("reshape", shape=lengths)


def _squeeze(x: Picture, axis: Any = None, dim: Any = None) -> Picture:
    wanted = [range(len(x.shape))[each] for each in (axis, dim) if each is not None] or range(len(x.shape))
    return _reshape(x, *(length for place, length in enumerate(x.shape) if length > 1 or place not in wanted))


def _permute(x: Picture, *order: Any, axes: Any = None, perm: Any = None) -> Picture:
    return x.then("permute", order=_spread(order or (axes or perm,)))


def _move_axis(x: Picture, source: int, destination: int) -> Picture:
    return _permute(x, *np.moveaxis(np.empty(range(len(x.axes))), source, destination).shape)


def _swap_axes(x: Picture, first: int, second: int) -> Picture:
    return _permute(x, *np.swapaxes(np.empty(range(len(x.axes))), first, second).shape)


def _sum(mean: bool, x: Any, axis: Any = None, keepdims: Any = False, keep_dims: Any = False) -> Any:
    if type(x) is tuple:
        return computed(lambda *numbers: sum(numbers) / len(numbers) if mean else sum(numbers), *x)
    return x.then("sum", axes=_spread((axis,)), keep=_flag(keepdims) or _flag(keep_dims), mean=mean)


def _clip(x: Any, *given: Any, **named: Any) -> Any:
    least, most = (*given, *(named[name] for name in sorted(named, key=lambda name: "max" in name)))
    if isinstance(x, Tensor):
        return x.then("clip", least=constant(least).offset, most=constant(most).offset)
    return computed(np.clip, x, least, most)


def _extreme(function: Callable[..., Any], *given: Any) -> Any:
    return computed(lambda *numbers: reduce(function, numbers), *(given[0] if len(given) == 1 else given))


def _bent(operation: str, on_numbers: Callable[..., Any], **settings: Any) -> Callable[[Any], Any]:
    return lambda x: x.then(operation, **settings) if isinstance(x, Tensor) else computed(on_numbers, x)


def _slice(input_: Tensor, begin: Any, size: Any) -> Any:
    spans = zip(map(_whole, begin), map(_whole, size), strict=True)
    return index(input_, tuple(slice(start or None, None if count == -1 else start + count) for start, count in spans))


def _box(x: Picture, top: int, left: int, height: int, width: int) -> Picture:
    """Beyond the edge, libraries pad the picture."""
    if min(top, left) < 0 or top + height > x.size[0] or left + width > x.size[1]:
        raise NotPlain
    parts = {"h": slice(top, top + height), "w": slice(left, left + width)}
    return index(x, tuple(parts.get(axis, slice(None)) for axis in x.axes))


def _resized(x: Any, size: Any, methods: dict[str, str], method: Any) -> Any:
    height, width = map(_whole, size)
    chosen = list(methods.values())[method] if isinstance(method, int) else methods[_word(method)]
    return x.then("resize", size=[height, width], method=chosen)


def _grey(x: Picture) -> Picture:
    return x.then("mix", matrix=MIXINGS["grey"][0].tolist())


# TensorFlow


def _floats(x: Tensor) -> Tensor:
    return _cast(_for_tensorflow(x))


def _resize_as_tensorflow(
    images: Tensor, size: Any, method: Any = "bilinear", *, interpolation: Any = None, antialias: Any = False
) -> Any:
    methods = {name: _PILLOW[name] for name in ("bilinear", "bicubic")} if _flag(antialias) else _TENSORFLOW
    if antialias and isinstance(images, Layer):
        raise NotPlain
    method = interpolation or method
    if isinstance(images, Picture) and _word(method) == "area" and all(map(operator.le, size, images.size)):
        methods = _OPENCV
    return _resized(_for_tensorflow(images) if method == "nearest" else _floats(images), size, methods, method)


def _resize_as_tensorflow_1(images: Tensor, size: Any, method: Any = 0, align_corners: Any = False) -> Any:
    methods = {name: f"{ours}-aligned" if _flag(align_corners) else ours for name, ours in _TENSORFLOW_1.items()}
    return _resized(_floats(images), size, methods, method)


def _resize_by(method: str, images: Tensor, size: Any, align_corners: Any = False) -> Any:
    return _resize_as_tensorflow_1(images, size, method, align_corners)


def _crop_to_box(image: Tensor, offset_height: int, offset_width: int, target_height: int, target_width: int) -> Any:
    rows, columns = (
        slice(offset_height, offset_height + target_height),
        slice(offset_width, offset_width + target_width),
    )
    return index(_for_tensorflow(image), (..., rows, columns, slice(None)))


def _hsv(images: Tensor) -> Any:
    """TensorFlow's hue and saturation run to 1, and values have any size. The step needs them as large as bytes."""
    converted = calculate("*", _floats(images), 255).then("hue space", space="hsv")
    if isinstance(converted, Layer):
        hue, saturation, value = (index(converted, (..., slice(channel, channel + 1))) for channel in range(3))
        converted = hue.then("join", calculate("*", saturation, _clip(value, 0, 1)), value, axis=-1)
    return calculate("/", converted, (180, 255, 255))


def _to_array(img: Picture, dtype: Any = "float32") -> Picture:
    return _array("np", img.then("new axis", axis=2) if img.axes == "hw" else img, dtype)


# OpenCV


def _resize_as_opencv(
    src: Picture, dsize: Any = None, dst: Any = None, fx: Any = 0, fy: Any = 0, interpolation: Any = "linear"
) -> Any:
    """Many scripts give the interpolation third, where OpenCV takes it for the destination and ignores it."""
    width, height = dsize if dsize and any(dsize) else (round(src.size[1] * fx), round(src.size[0] * fy))
    return _resized(_for_opencv(src), (height, width), _OPENCV, interpolation)


def _blur(src: Picture, ksize: Any, sigmaX: Any, dst: Any = None, sigmaY: Any = 0) -> Picture:
    width, height = ksize
    if width != height or (sigmaX, sigmaY) != (0, 0):
        raise NotPlain
    return _for_opencv(src).then("blur", side_px=_whole(width))


def _convert_colour(src: Picture, code: Name) -> Picture:
    source, target = code.last.removeprefix("COLOR_").lower().replace("gray", "grey").replace("_", "").split("2")
    picture = _laid_out(src, "hwc").then("mix", matrix={"rgb": np.eye(3).tolist(), "bgr": _SWAP}[source])
    if target in ("hsv", "hls") and src.is_bytes:
        return picture.then("hue space", space=target)
    mixing, offset = MIXINGS[target]
    # The middle of the range is 128 for bytes, and 0.5 for fractions.
    middle = [each if src.is_bytes else each / 256 for each in offset]
    return _for_opencv(picture.then("mix", matrix=mixing.tolist(), offset=middle))


def _decode_as_opencv(_: Name, flags: Any) -> Picture:
    kind = {1: "color", -1: "unchanged", 0: "grayscale"}[flags] if isinstance(flags, int) else _word(flags)
    code = {"color": "BGR", "color_bgr": "BGR", "unchanged": "BGR", "color_rgb": "RGB", "grayscale": "GRAY"}
    return _convert_colour(Picture(), Name(f"COLOR_RGB2{code[kind.removeprefix('imread_')]}"))


# Pillow, and the libraries that are built on it


def _to_pillow(x: Picture, mode: Any = None) -> Picture:
    if not x.is_bytes or mode not in (None, "RGB", "L"):
        raise NotPlain
    return _for_opencv(x).copy(library="pil")


def _resize_as_pillow(usual: str, image: Picture, size: Any, resample: Any = None) -> Any:
    return _resized(image, size[::-1], _PILLOW, usual if resample is None else resample)


def _convert_mode(image: Picture, mode: str) -> Picture:
    """A picture that has been converted is not converted again, because its mode is not kept."""
    if image.hue_space or any(row[3] for row in image.matrix) or len(image.matrix) != 3:
        raise NotPlain
    if mode == "YCbCr":
        mixing, offset = MIXINGS["ycbcr"]
        return image.then("mix", matrix=mixing.tolist(), offset=offset)
    return {"RGB": image.copy(), "L": replace(_grey(image), axes="hw")}[mode]


def _resize_as_scipy(arr: Picture, size: Any, interp: Any = "bilinear") -> Picture:
    if type(size) is not tuple:
        size = [int(side * (size / 100 if isinstance(size, int) else size)) for side in arr.size]
    return _array("np", _resized(_to_pillow(_array("np", arr)), size[:2], _PILLOW, interp))


def _resize_as_skimage(
    usual: bool,
    image: Picture,
    output_shape: Any,
    *,
    mode: Any = "",
    preserve_range: Any = 0,
    anti_aliasing: Any = None,
) -> Any:
    if _flag(usual if anti_aliasing is None else anti_aliasing) or output_shape[2:] not in ((), image.shape[2:]):
        raise NotPlain
    picture = _cast(image) if _flag(preserve_range) else _as_fractions(image)
    return _resized(_laid_out(picture, "hw", "hwc"), output_shape[:2], _OPENCV, "linear")


# PyTorch


def _to_image(pic: Picture) -> Picture:
    picture = _laid_out(_to_array(pic, None), "hwc", "hw1")
    return _permute(replace(picture, library="torch"), 2, 0, 1)


def _from_tensor(pic: Picture, mode: Any = None) -> Picture:
    picture = _permute(_laid_out(pic, "chw", "1hw"), 1, 2, 0) if pic.library == "torch" else pic
    return _to_pillow(picture if picture.is_bytes else _cast(calculate("*", picture, 255), "uint8"), mode)


def _to_dtype(image: Any, dtype: Any = "float32", scale: Any = False) -> Picture:
    if _word(dtype) not in _FLOATS or image.library == "pil":
        raise NotPlain
    return _as_fractions(image) if _flag(scale) else _cast(image)


def _normalise(tensor: Picture, mean: Any, std: Any, inplace: Any = False) -> Picture:
    means, deviations = (np.reshape(_numbers(each), (-1, 1, 1)) for each in (mean, std))
    return calculate("/", calculate("-", _for_torchvision(tensor), means), deviations)


def _resize_as_torchvision(img: Picture, size: Any, interpolation: Any = "bilinear", *, antialias: Any = True) -> Any:
    if isinstance(size, int):
        size = [int(size * side / min(img.size)) for side in img.size]
    methods = {"bilinear": "pil-linear" if antialias else "linear", "nearest": "nearest"}
    return _resized(_for_torchvision(img), size, _PILLOW if img.library == "pil" else methods, _word(interpolation))


def _interpolate(input: Picture, size: Any, *, mode: Any = "nearest", align_corners: Any = False) -> Any:
    if align_corners:
        raise NotPlain
    return _resized(
        _laid_out(input, "1chw"), size, {"nearest": "nearest", "bilinear": "linear", "bicubic": "cubic"}, mode
    )


def _crop_centre(img: Picture, size: Any) -> Picture:
    height, width = (size, size) if isinstance(size, int) else size
    return _box(
        _for_torchvision(img), round((img.size[0] - height) / 2), round((img.size[1] - width) / 2), height, width
    )


def _grey_as_torchvision(img: Picture, num_output_channels: Any = 1) -> Picture:
    if num_output_channels != 1:
        raise NotPlain
    return _convert_mode(img, "L") if img.library == "pil" else _grey(_for_torchvision(img))


# Python


def _is_instance(value: Any, kinds: Any) -> bool:
    if isinstance(value, Picture):
        own = {"np": "ndarray", "pil": "Image"}.get(value.library, "Tensor")
    elif type(value) in (int, float, str, dict):
        own = type(value).__name__
    else:
        raise NotPlain
    return any(kind.last == own for kind in (kinds if type(kinds) is tuple else [kinds]))


def _length(value: Any) -> int:
    if type(value) not in (tuple, dict, str, np.ndarray):
        return value.shape[0]
    return len(value)


def _number(kind: type, value: Any) -> Any:
    if kind is float and isinstance(value, Answer):
        return value
    return computed(kind, kind(value) if isinstance(value, str) else value)


def _as_text(value: Any, *_: Any) -> Answer:
    """The steering is sent as text."""
    if not isinstance(value, Answer):
        raise NotPlain
    return value


def _decoded_as_rgb(function: Name, channels: Any = 3, format: Any = None) -> Picture:
    if channels not in (0, 3) or function.library not in ("pil", "tf", "imageio", "skimage", "matplotlib"):
        raise NotPlain
    return Picture(library=function.library if function.library in ("pil", "tf") else "np")


def _named(names: str, function: Callable[..., Any]) -> dict[str, Callable[..., Any]]:
    return dict.fromkeys(names.split(), function)


_DECODERS = {
    **_named("BytesIO bytearray frombuffer fromstring asarray array", lambda *_, **__: Encoded.JPEG),
    **_named("open imread decode_jpeg decode_image", _decoded_as_rgb),
    "imdecode": _decode_as_opencv,
}
_APPLICATIONS: dict[str, Callable[..., Any]] = {
    **_named(
        "mobilenet mobilenet_v2 inception_v3 inception_resnet_v2 xception nasnet resnet_v2",
        lambda x: calculate("-", calculate("/", x, 127.5), 1),
    ),
    **_named(
        "vgg16 vgg19 resnet resnet50",
        lambda x: calculate("-", index(x, (..., slice(None, None, -1))), (103.939, 116.779, 123.68)),
    ),
    **_named("efficientnet efficientnet_v2 mobilenet_v3", _same),
}
# torchvision's classes, each of which stands for one of its functions.
TRANSFORMS = {
    "CenterCrop": "center_crop", "ConvertImageDtype": "convert_image_dtype", "Grayscale": "rgb_to_grayscale",
    "Normalize": "normalize", "PILToTensor": "pil_to_tensor", "Resize": "resize", "ToDtype": "to_dtype",
    "ToImage": "pil_to_tensor", "ToPILImage": "to_pil_image", "ToTensor": "to_tensor",
}  # fmt: skip
_OLD_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "tf.resize": _resize_as_tensorflow_1,
    "pil.resize": partial(_resize_as_pillow, "nearest"),
    "skimage.resize": partial(_resize_as_skimage, False),
}
# A name with no library is the same in NumPy, TensorFlow and PyTorch, and as a method.
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **_named("np.asarray np.ascontiguousarray np.numpy torch.numpy", partial(_array, "np")),
    "np.array": lambda *given, **options: _copy(_array("np", *given, **options)),
    **_named("tf.constant tf.variable tf.convert_to_tensor tf.array", partial(_array, "tf")),
    **_named(
        "torch.tensor torch.as_tensor torch.from_numpy torch.Variable",
        lambda data, dtype=None, **_: _array("torch", data, dtype),
    ),
    **_named("torch.Tensor torch.FloatTensor", lambda data: _array("torch", data, "float")),
    **_named("cast to_float astype type", _cast),
    **_named("float float32 float64 double", lambda x: _array(_library_of(x), x, "float")),
    "uint8": lambda x: _array("np", x, "uint8"),
    "to": _moved,
    **_named("copy clone pil.copy copy.copy copy.deepcopy", _copy),
    **_named("cpu cuda detach contiguous", _same),
    **_named("item flatten ravel tolist", lambda x, number=None: _as_text(x) if number is None else index(x, number)),
    **_named("expand_dims unsqueeze", _rearranged(_new_axis)),
    **_named("reshape view", _rearranged(_reshape)),
    "squeeze": _rearranged(_squeeze),
    **_named("transpose permute", _permute),
    **_named("swapaxes torch.transpose", _swap_axes),
    "moveaxis": _move_axis,
    "stack": lambda arrays, axis=0: _new_axis(arrays[0] if len(arrays) == 1 else None, axis),
    **_named("sum reduce_sum python.sum", partial(_sum, False)),
    **_named("mean reduce_mean average", partial(_sum, True)),
    "median": lambda values: computed(lambda *numbers: np.median(np.broadcast_arrays(*numbers), axis=0), *values),
    "dot": lambda a, b: index(
        _laid_out(a, "hwc").then("mix", matrix=[_numbers(b).tolist()]).copy(is_bytes=False), (..., 0)
    ),
    **_named("clip clip_by_value clamp", _clip),
    **_named("minimum python.min", partial(_extreme, np.minimum)),
    **_named("maximum python.max", partial(_extreme, np.maximum)),
    **_named("concat concatenate", lambda tensors, axis=-1: tensors[0].then("join", *tensors[1:], axis=_whole(axis))),
    **_named("atan arctan", _bent("arctangent", np.arctan)),
    "tanh": _bent("activate", np.tanh, function="tanh"),
    **{
        name: operator.methodcaller("then", "activate", function=name)
        for name in ("sigmoid", "relu", "elu", "softsign")
    },
    **_named("add", lambda x, y: calculate("+", x, y)),
    **_named("subtract sub", lambda x, y: calculate("-", x, y)),
    **_named("multiply mul", lambda x, y: calculate("*", x, y)),
    **_named("divide div truediv true_divide", lambda x, y: calculate("/", x, y)),
    **_named("abs fabs python.abs", partial(computed, abs)),
    **_named("ceil", partial(computed, math.ceil)),
    **_named("floor", partial(computed, math.floor)),
    **{name: partial(computed, getattr(np, name)) for name in _OF_NUMBERS},
    **_named("round python.round", lambda x, *digits: computed(np.round if digits else round, x, *digits)),
    **_named("np.__str__ np.__float__ np.replace python.str python.repr python.format", _as_text),
    "python.float": partial(_number, float),
    "python.int": partial(_number, int),
    f"python.{PYTHON_2_DIVISION}": lambda x, y: calculate("//" if type(x) is type(y) is int else "/", x, y),
    "python.len": _length,
    "python.isinstance": _is_instance,
    "python.slice": slice,
    "python.range": lambda *ends: tuple(range(*ends)) if len(range(*ends)) <= MAX_ITEMS else _same(None),
    **_named("base64.b64decode base64.decodebytes", lambda _: Encoded.JPEG),
    **_named("os.getenv os.get", lambda _, default=None: default),
    "tf.resize": _resize_as_tensorflow,
    "tf.resize_images": _resize_as_tensorflow_1,
    **{f"tf.resize_{name}": partial(_resize_by, name) for name in ("bilinear", "nearest_neighbor", "bicubic", "area")},
    "tf.crop_to_bounding_box": _crop_to_box,
    "tf.slice": _slice,
    "tf.rgb_to_grayscale": lambda images: _for_tensorflow(images).then("mix", matrix=_GREY),
    "tf.rgb_to_yuv": lambda images: _floats(images).then("mix", matrix=_YUV),
    "tf.rgb_to_hsv": _hsv,
    "tf.grayscale_to_rgb": lambda images: images.then("mix", matrix=np.ones((3, 1)).tolist()),
    "tf.per_image_standardization": lambda image: image.then("standardise"),
    "tf.convert_image_dtype": lambda image, dtype: _to_dtype(_for_tensorflow(image), dtype, True),
    "tf.img_to_array": _to_array,
    "cv2.resize": _resize_as_opencv,
    "cv2.GaussianBlur": _blur,
    "cv2.cvtColor": _convert_colour,
    "cv2.split": lambda m: tuple(index(_laid_out(m, "hwc"), (..., channel)) for channel in range(len(m.matrix))),
    "pil.fromarray": _to_pillow,
    "pil.resize": partial(_resize_as_pillow, "bicubic"),
    "pil.crop": lambda image, box: _box(image, box[1], box[0], box[3] - box[1], box[2] - box[0]).copy(),
    "pil.convert": _convert_mode,
    "pil.grayscale": lambda image: _convert_mode(image, "L"),
    "scipy.imresize": _resize_as_scipy,
    "skimage.resize": partial(_resize_as_skimage, True),
    "torch.interpolate": _interpolate,
    "torchvision.pil_to_tensor": _to_image,
    "torchvision.to_tensor": lambda pic: _as_fractions(_to_image(pic)),
    "torchvision.to_pil_image": _from_tensor,
    "torchvision.to_dtype": _to_dtype,
    "torchvision.convert_image_dtype": lambda image, dtype: _to_dtype(image, dtype, True),
    "torchvision.normalize": _normalise,
    "torchvision.resize": _resize_as_torchvision,
    "torchvision.crop": lambda img, top, left, height, width: _box(_for_torchvision(img), top, left, height, width),
    "torchvision.center_crop": _crop_centre,
    "torchvision.rgb_to_grayscale": _grey_as_torchvision,
}
