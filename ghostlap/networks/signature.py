"""What a Keras model needs and what it answers, as the names and the shapes of its inputs and outputs say."""

from __future__ import annotations

from typing import Any, NamedTuple

from ghostlap.arrays import Floats
from ghostlap.errors import GhostlapError, first_line
from ghostlap.networks.architecture import as_input
from ghostlap.networks.lazy import keras
from ghostlap.samples.streams import STREAMS
from ghostlap.samples.windows import MAX_STEPS, OUTPUTS, TARGETS, Window

PictureShape = tuple[int, int, int]

_INPUTS_THAT_WORK = (
    "It can take one picture, with keras.Input(input_shape), or the last 4, with keras.Input((4, *input_shape)). "
    'Beside that, keras.Input((1,), name="speed") gets the speed. docs/your-network.md lists every input.'
)
_OUTPUTS_THAT_WORK = (
    "End it with Dense(1) for the steering, or with Dense(2) for the steering and the throttle. "
    f"Or give several outputs of one value each, named from: {', '.join(OUTPUTS)}."
)


class Signature(NamedTuple):
    """A user's model in the one form that the rest of ghostlap knows."""

    # Its inputs are named after the window's streams, and the window's outputs lie side by side in one tensor.
    network: keras.Model
    window: Window
    # How the user's model nests its inputs and its outputs, with the names of the columns of each output.
    own_inputs: Any
    own_outputs: Any
    own_columns: list[list[str]]

    def for_fit(self, inputs: list[Floats], labels: Floats) -> tuple[Any, Any]:
        """A batch, as the user's own model takes it."""
        columns = [labels[..., list(map(self.window.outputs.index, names))] for names in self.own_columns]
        batch = map(keras.tree.pack_sequence_as, (self.own_inputs, self.own_outputs), (inputs, columns))
        return keras.tree.lists_to_tuples(tuple(batch))


def signature_of(model: keras.Model, usual_shape: PictureShape) -> Signature:
    """A model that does not state the size of its pictures gets `usual_shape`."""
    stated = getattr(model, "inputs", None) or [keras.Input(usual_shape)]
    own_inputs = model.input if isinstance(model, keras.Function) else stated[0]
    names = _keys_of(own_inputs) or [tensor.name for tensor in stated]
    inputs = _inputs_like([(name, tensor.shape[1:]) for name, tensor in zip(names, stated, strict=True)], usual_shape)
    timed = [tensor for tensor in inputs if tensor.ndim > 1 + len(STREAMS[tensor.name].shape(usual_shape))]
    lengths = {tensor.shape[1] for tensor in timed} or {1}
    if len(lengths) > 1 or not lengths <= set(range(1, MAX_STEPS + 1)):
        raise GhostlapError(
            f"The network's windows have the length {' and '.join(map(str, lengths))}. State one length for all of "
            f"them, from 1 to {MAX_STEPS}, as in keras.Input((4, *input_shape))."
        )
    [steps] = lengths

    try:
        own_outputs = model(keras.tree.pack_sequence_as(own_inputs, inputs))
    except Exception as error:  # The user's layers may raise anything.
        raise GhostlapError(
            f"The network cannot take a picture of shape {inputs[0].shape[1:]} ({first_line(error)}). "
            + _INPUTS_THAT_WORK
        ) from error
    outputs = [each if each.ndim > 1 else keras.layers.Reshape((1,))(each) for each in keras.tree.flatten(own_outputs)]
    time_axes = {each.shape[1:-1] for each in outputs}
    columns = _columns_of(model, own_outputs, [each.shape[-1] or 0 for each in outputs])
    if not columns or time_axes not in ({()}, {(steps,)} if timed else None):
        shapes = " and ".join(str(each.shape[1:]) for each in outputs)
        raise GhostlapError(f"The network's output has the shape {shapes}, and cannot drive. {_OUTPUTS_THAT_WORK}")

    order = sorted(range(len(outputs)), key=lambda number: OUTPUTS.index(columns[number][0]))
    window = Window(
        streams=tuple(tensor.name for tensor in inputs),
        steps=steps,
        outputs=tuple(name for number in order for name in columns[number]),
        timed_streams=tuple(tensor.name for tensor in timed),
        answers_each_step=time_axes != {()},
    )
    if window.steers and not window.has_pictures:
        raise GhostlapError(f"The network sees no picture, so it cannot steer. {_INPUTS_THAT_WORK}")
    joined = keras.layers.Concatenate()([outputs[number] for number in order]) if len(order) > 1 else outputs[0]
    return Signature(keras.Model(as_input(inputs), joined), window, own_inputs, own_outputs, columns)


def picture_shape_of(shapes: list[tuple[str, tuple[Any, ...]]], usual_shape: PictureShape) -> PictureShape:
    """From the shapes of a network's inputs, by stream."""
    pictures = [(stream, shape[-3:]) for stream, shape in shapes if STREAMS[stream].is_picture and len(shape) > 2]
    # Differences are always grey, so they do not say how many colours the picture has.
    sizes = [(*shape[:2], None) if stream == "differences" else shape for stream, shape in pictures]
    stated = min(sizes, key=lambda shape: shape[2] is None, default=usual_shape)
    height_px, width_px, channels = (size or usual for size, usual in zip(stated, usual_shape, strict=True))
    return height_px, width_px, channels


def _inputs_like(stated: list[tuple[str, tuple[Any, ...]]], usual_shape: PictureShape) -> list[keras.KerasTensor]:
    """An input whose name is not that of a stream is the picture."""
    streams = [name if name in STREAMS else "picture" for name, _ in stated]
    picture_shape = picture_shape_of(list(zip(streams, (shape for _, shape in stated), strict=True)), usual_shape)
    inputs: list[keras.KerasTensor] = []
    for stream, (name, shape) in zip(streams, stated, strict=True):
        step = STREAMS[stream].shape(picture_shape)
        time_axis, own_step = shape[: -len(step)], shape[-len(step) :]
        fits = len(own_step) == len(step) and all(own in (size, None) for own, size in zip(own_step, step, strict=True))
        is_taken = stream in streams[: len(inputs)]
        if not fits or is_taken or len(time_axis) > 1 or picture_shape[2] not in (1, 3):
            raise GhostlapError(
                f"ghostlap has nothing to give to the network's input {name!r}, of shape {shape}. {_INPUTS_THAT_WORK}"
            )
        inputs.append(keras.Input((*time_axis, *step), name=stream))
    return inputs


def _columns_of(model: keras.Model, own_outputs: Any, widths: list[int]) -> list[list[str]] | None:
    """Values that are not named are the steering, and then the throttle. None if that does not settle them."""
    keys = _keys_of(own_outputs)
    last = model.layers[-1:] if isinstance(model, keras.Sequential) else ()
    names = keys or getattr(model, "output_names", None) or [layer.name for layer in last] or [""] * len(widths)
    known = [name if name in OUTPUTS and width == 1 else None for name, width in zip(names, widths, strict=True)]
    free = [name for name in ("steering", "throttle") if name not in known]
    unnamed = [width for name, width in zip(known, widths, strict=True) if not name]
    # The keys of a dict have no order.
    if sum(unnamed) > len(free) or 0 in unnamed or (keys and len(unnamed) > 1):
        return None
    columns = [[name] if name else [free.pop(0) for _ in range(n)] for name, n in zip(known, widths, strict=True)]
    return columns if any(name in TARGETS for names in columns for name in names) else None


def _keys_of(nest: Any) -> list[str]:
    """In the order in which Keras flattens a dict. Empty for anything else."""
    return keras.tree.flatten({key: key for key in nest}) if isinstance(nest, dict) else []
