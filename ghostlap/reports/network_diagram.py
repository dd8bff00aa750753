"""A drawing of a network, with one row for each layer from the picture down to the answer."""

import math
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Circle, FancyArrowPatch, Rectangle

from ghostlap.networks.architecture import BACKBONE_ENDING
from ghostlap.networks.guards import dicts_in
from ghostlap.reports.charts import FAINT_COLOUR, INK_COLOUR, MODEL_COLOUR, NARROW_PX, PERSON_COLOUR, page_chart

if TYPE_CHECKING:
    import keras

MOST_ROWS = 40
_MOST_INNER_LAYERS = 24
_ROW_PX, _SHAPE_X_PX, _TEXT_X_PX = 46, 74, 136
_LONGEST_LINE = 34
_INPUT_COLOUR, _WEIGHTS_COLOUR = "#fbe3a8", "#bfe0ee"
_TIMES = "\N{MULTIPLICATION SIGN}"


class Block(NamedTuple):
    title: str
    # Of its output, without the batch. Empty for a row that stands for many layers.
    shape: tuple[int, ...]
    weights: int
    # The rows that feed it.
    sources: tuple[int, ...]


def blocks_of(network: "keras.Model") -> list[Block]:
    blocks: list[Block] = []
    _add_blocks(network, [], blocks)
    return _shortened(blocks)


def _add_blocks(network: "keras.Model", input_rows: list[int], blocks: list[Block]) -> int:
    """Returns the row of its output. A network inside it is opened up, unless it is a backbone or very long."""
    config = network.get_config()
    steps = {step.name: step for step in network.operations}
    rows = dict(zip(np.reshape(config["input_layers"], (-1, 3))[:, 0].tolist(), input_rows, strict=False))
    for entry in (entry for entry in config["layers"] if entry["name"] not in rows):
        step = steps[entry["name"]]
        # Each input of a layer is stored with the name of the layer that made it.
        given = [each["keras_history"][0] for each in dicts_in(entry["inbound_nodes"]) if "keras_history" in each]
        sources = [rows[name] for name in given]
        inner = getattr(step, "layer", step)
        if entry["class_name"] == "Identity":
            rows[step.name] = sources[0]
        elif _can_be_opened(inner):
            rows[step.name] = _add_blocks(inner, sources, blocks)
        else:
            output = step.output[0] if isinstance(step.output, list | tuple) else step.output
            weights = sum(math.prod(weight.shape) for weight in getattr(step, "weights", ()))
            shape = tuple(size for size in output.shape[1:] if size)
            rows[step.name] = len(blocks)
            blocks.append(Block(_title(step), shape, weights, tuple(sorted(set(sources)))))
    return rows[config["layers"][-1]["name"]]


def _can_be_opened(step: "keras.Operation") -> bool:
    return 0 < len(getattr(step, "operations", ())) <= _MOST_INNER_LAYERS and not step.name.endswith(BACKBONE_ENDING)


def _title(step: "keras.Operation") -> str:
    kind = type(step).__name__
    inner = getattr(step, "layer", step)
    if hasattr(inner, "layers"):
        return f"{inner.name.replace('_', ' ')} ({len(inner.layers) - len(inner.inputs)} layers)"
    if kind == "InputLayer":
        return f"Input: {step.name}"
    size, strides = getattr(step, "kernel_size", getattr(step, "pool_size", None)), getattr(step, "strides", None)
    words = [kind + (f" {_TIMES.join(map(str, size))}" if size else "")]
    words += [f"stride {max(strides)}"] if strides and max(strides) > 1 else []
    words += [f"{step.rate:g}"] if hasattr(step, "rate") else []
    activation = getattr(getattr(step, "activation", None), "__name__", "linear")
    words += [activation] if activation != "linear" else []
    return ", ".join(words)


def _shortened(blocks: list[Block]) -> list[Block]:
    """The middle of a long network becomes one row."""
    if (surplus := len(blocks) - MOST_ROWS) <= 0:
        return blocks
    first, last = MOST_ROWS // 2, MOST_ROWS // 2 + surplus
    hidden = blocks[first : last + 1]
    sources = {row for block in hidden for row in block.sources if row < first}
    middle = Block(f"{len(hidden)} more layers", (), sum(block.weights for block in hidden), tuple(sorted(sources)))
    after = [
        block._replace(sources=tuple(sorted({min(row, max(first, row - surplus)) for row in block.sources})))
        for block in blocks[last + 1 :]
    ]
    return [*blocks[:first], middle, *after]


def network_diagram(blocks: list[Block]) -> Figure:
    height_px = _ROW_PX * len(blocks)
    figure, (panel,) = page_chart(NARROW_PX, height_px)
    # One unit is one pixel.
    figure.set_layout_engine("none")
    panel.set(position=(0, 0, 1, 1), xlim=(0, NARROW_PX), ylim=(height_px, 0))
    panel.set_axis_off()
    largest = max((max(block.shape[-3:-1]) for block in blocks if len(block.shape) >= 3), default=1)
    for row, block in enumerate(blocks):
        y_px = (row + 0.5) * _ROW_PX
        colour = _INPUT_COLOUR if not block.sources else _WEIGHTS_COLOUR if block.weights else "white"
        if len(block.shape) >= 3:
            _draw_maps(panel, block.shape, largest, y_px, colour)
        else:
            _draw_units(panel, block.shape[-1] if block.shape else 5, y_px, colour)
        for source in block.sources:
            _draw_arrow(panel, source, row)
        details = [_size_text(block.shape), f"{block.weights:,} weights" if block.weights else ""]
        title = block.title if len(block.title) <= _LONGEST_LINE else block.title[: _LONGEST_LINE - 1] + "…"
        panel.text(_TEXT_X_PX, y_px - 3, title, color=INK_COLOUR, size=9.5, parse_math=False)
        panel.text(_TEXT_X_PX, y_px + 13, " · ".join(filter(None, details)), color="#505b6d", size=9)
        if row:
            panel.hlines(row * _ROW_PX, _TEXT_X_PX, NARROW_PX, color=FAINT_COLOUR, linewidth=0.4)
    return figure


def _size_text(shape: tuple[int, ...]) -> str:
    if len(shape) == 1:
        return "1 value" if shape[0] == 1 else f"{shape[0]:,} values"
    return f" {_TIMES} ".join(map(str, shape))


def _draw_maps(panel: Axes, shape: tuple[int, ...], largest: int, y_px: float, colour: str) -> None:
    """A pile of sheets. A larger map has larger sheets, and more channels make a deeper pile."""
    height, width, channels = shape[-3:]
    width_px, height_px = 88 * math.sqrt(width / largest), min(22, max(3, 38 * math.sqrt(height / largest)))
    sheets = channels if channels <= 3 else min(8, round(math.log2(channels)) + 1)
    for step in np.arange(sheets)[::-1] - (sheets - 1) / 2:
        corner = (_SHAPE_X_PX - width_px / 2 + 2.6 * step, y_px - height_px / 2 - 1.5 * step)
        panel.add_patch(Rectangle(corner, width_px, height_px, facecolor=colour, edgecolor=MODEL_COLOUR, linewidth=0.7))


def _draw_units(panel: Axes, units: int, y_px: float, colour: str) -> None:
    count = units if units <= 3 else min(10, round(math.log2(units)) + 1)
    for step in np.arange(count) - (count - 1) / 2:
        centre = (_SHAPE_X_PX + 10 * step, y_px)
        panel.add_patch(Circle(centre, 4.3, facecolor=colour, edgecolor=MODEL_COLOUR, linewidth=0.8))


def _draw_arrow(panel: Axes, source: int, row: int) -> None:
    """Straight down from the row above, and round the left side from any other."""
    if row == source + 1:
        ends, bow = ((_SHAPE_X_PX, row * _ROW_PX - 7.0), (_SHAPE_X_PX, row * _ROW_PX + 8.0)), 0.0
    else:
        ends, bow = ((22, (source + 0.5) * _ROW_PX), (22, (row + 0.5) * _ROW_PX)), 0.8 / (row - source)
    style: dict[str, Any] = {"arrowstyle": "-|>", "mutation_scale": 8, "shrinkA": 0, "shrinkB": 0, "linewidth": 0.9}
    panel.add_patch(FancyArrowPatch(*ends, connectionstyle=f"arc3,rad={bow}", color=PERSON_COLOUR, **style))
