"""What a transformer attends to: where in each frame, and which frames of the window."""

import numpy as np
from matplotlib.figure import Figure

from ghostlap.arrays import Image
from ghostlap.geometry.camera import Camera
from ghostlap.pilot import Model
from ghostlap.pilot.attention import Attention, highlighted
from ghostlap.recordings.recording import state_at
from ghostlap.sim.course import Examples

# Of the recorded steering.
_SHOWN_PERCENTILES = {"left": 2, "straight": 50, "right": 98}


def attention_maps(model: Model, examples: Examples) -> Figure | None:
    """None for a network with no attention layers."""
    window = model.window
    if window.steps == 1 or model.info is None:
        return None
    by_steering = np.argsort(examples.steering, kind="stable")
    figure = Figure(figsize=(9.7, 5), layout="constrained")
    for band, (name, percentile) in zip(
        np.ravel(np.array(figure.subfigures(3, 1))), _SHOWN_PERCENTILES.items(), strict=True
    ):
        row = by_steering[len(by_steering) * percentile // 100]
        history = model.new_history()
        frames = examples.lead_up(row, Camera.CENTRE, window.offsets_s)
        outputs = [history.step(frame, time_s, state_at(speed_mph)) for frame, time_s, speed_mph in frames][-1]
        matrices = outputs[len(model.info.answers) :].reshape(-1, window.steps, window.steps)
        if not len(matrices):
            return None
        band.suptitle(f"Going {name}: recorded {examples.steering[row]:+.2f}, predicted {outputs[0]:+.2f}", size=11)
        widths = [2] * window.steps + [1] * len(matrices)
        panels = band.subplots(1, len(widths), width_ratios=widths)
        looks = Attention(model)
        ago_s = np.array([time_s - frames[-1][1] for _, time_s, _ in frames])
        for panel, offset_s, weight in zip(
            panels, window.offsets_s[window.lags :], matrices[:, -1].mean(axis=0), strict=False
        ):
            frame = frames[np.abs(ago_s - offset_s).argmin()][0]
            panel.imshow(highlighted(frame, _above_its_middle(looks(frame))))
            panel.set_title(f"{offset_s:.1f} s: {weight:.0%}", size=9)
        # The layers are sorted by name, and those of the flow transformer are named after their streams.
        branches = ["flow\n", "picture\n"] if model.info.architecture == "flow-transformer" else [""]
        layers = -(-len(matrices) // len(branches))
        titles = [f"{branch}layer {number + 1}" for branch in branches for number in range(layers)]
        for panel, matrix, title in zip(panels[window.steps :], matrices, titles, strict=False):
            panel.imshow(matrix, vmin=0, vmax=1)
            panel.set_title(title, size=9)
        for panel in panels:
            panel.set_axis_off()
    figure.supxlabel(
        "Frames: the time, and the share of the attention.\n"
        "Squares: how much each step (row) attends to each earlier one (column). Yellow is all.",
        size=9,
    )
    return figure


def _above_its_middle(attention: Image) -> Image:
    """A ResNet responds everywhere, so only the stronger half is shown."""
    stronger = np.maximum(attention - np.median(attention[attention > 0] if attention.any() else 0), 0)
    return (stronger * 255 / (stronger.max() or 1)).astype(np.uint8)
