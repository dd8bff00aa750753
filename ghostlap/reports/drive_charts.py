"""The charts of a drive: the car between the road's edges, the map, and the steering."""

import math
from collections.abc import Iterable, Sequence
from functools import partial

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import BoundaryNorm, ListedColormap
from matplotlib.figure import Figure

from ghostlap.arrays import Floats
from ghostlap.evaluation.closed_loop import MOST_PICTURES
from ghostlap.evaluation.drive import Drive, Exit
from ghostlap.reports.charts import (
    ACCENT_COLOUR,
    FAINT_COLOUR,
    INK_COLOUR,
    MODEL_COLOUR,
    NARROW_PX,
    PERSON_COLOUR,
    add_legend,
    page_chart,
)

_UNSURE_COLOUR = "#8a6100"
_ROAD_COLOUR = "#e6eaef"
# The road is cut into strips, like the lines of a text, so that it is not squeezed.
_METRES_PER_PX = 1.3
_MOST_STRIPS = 5
_FRAMES_PER_PX = 1.5
_ROOM_STEPS_M = (0, 0.5, 1, 2, 3)
_ROOM_COLOURS = (ACCENT_COLOUR, "#f2b134", "#7fc0d8", MODEL_COLOUR)
_BADGE_POINTS = 19
# Where a number may stand, in badge widths from its place: rings of spots, the nearest first.
_BADGE_RINGS = [
    radius * np.array([(math.sin(turn), math.cos(turn)) for turn in np.arange(count) * 2 * math.pi / count])
    for radius, count in ((0.9, 12), (1.5, 16), (2.2, 24))
]
_LINE_POINTS = 10
# More failures than fit along a strip at this spacing get more strips.
_PX_PER_FAILURE = 40


def road_chart(drive: Drive, width_px: int) -> Figure:
    trace = drive.trace
    length_m = max(drive.distance_m, 1.0)
    needed_px = max(length_m / _METRES_PER_PX, len(drive.exits) * _PX_PER_FAILURE)
    strips = min(math.ceil(needed_px / width_px), _MOST_STRIPS)
    figure, panels = page_chart(width_px, 75 + 135 * strips, rows=strips)
    distance_m, left_m, right_m = trace.distance_m, trace.left_edge_m, trace.right_edge_m
    # The line is broken wherever the car was put back.
    breaks = np.flatnonzero(np.diff(trace.piece)) + 1
    path = [np.insert(values, breaks, np.nan) for values in (distance_m, trace.offset_m)]
    sides_m = np.concatenate([left_m, right_m, trace.offset_m])
    low_m, high_m = sides_m.min(), sides_m.max()
    margin_m = (high_m - low_m) * (0.35 if drive.exits else 0.1)
    starts_m = np.linspace(0, length_m, strips + 1)
    for panel, start_m, end_m in zip(panels, starts_m, starts_m[1:], strict=False):
        panel.fill_between(distance_m, left_m, right_m, color=_ROAD_COLOUR, linewidth=0, label="road")
        panel.plot(distance_m, left_m, distance_m, right_m, color=PERSON_COLOUR, linewidth=0.8)
        panel.axhline(0, color=PERSON_COLOUR, linewidth=0.7, linestyle=(0, (5, 5)), label="line to follow")
        panel.plot(*path, color=MODEL_COLOUR, linewidth=1.6, label="car")
        # Seen from above, the left of a car that drives to the right is up.
        panel.set(xlim=(start_m, end_m), ylim=(high_m + margin_m, low_m - margin_m))
        panel.locator_params(axis="y", nbins=4, integer=True)
        panel.locator_params(axis="x", nbins=width_px // 75)
        panel.yaxis.set_major_formatter(lambda value, _: f"{abs(value):g}")
        panel.set_ylabel("right    left")
    panels[-1].set_xlabel("metres along the road, and metres to each side")
    add_legend(figure, 3)
    _settle(figure)
    places = [(each.position.distance_m, each.position.offset_m) for each in drive.exits]
    strip_of = np.searchsorted(starts_m[1:-1], [place[0] for place in places])
    for strip, panel in enumerate(panels):
        _number_failures(panel, drive.exits, places, np.flatnonzero(strip_of == strip).tolist(), path)
    return figure


def map_chart(drive: Drive) -> Figure:
    figure, (panel,) = page_chart(NARROW_PX, 420)
    x_m, z_m = drive.trace.x_m, drive.trace.z_m
    room = np.clip(drive.trace.room_m, 0, _ROOM_STEPS_M[-1])
    # Where laps overlap, the worst is drawn last.
    order = np.argsort(-room)
    colours = ListedColormap(list(_ROOM_COLOURS))
    dots = panel.scatter(
        x_m[order], z_m[order], 16, room[order], cmap=colours, norm=BoundaryNorm(_ROOM_STEPS_M, colours.N), linewidths=0
    )
    scale = figure.colorbar(
        dots, location="bottom", label="room to the nearer edge of the road", shrink=0.85, aspect=30
    )
    scale.set_ticks(_ROOM_STEPS_M, labels=[*(f"{step:g} m" for step in _ROOM_STEPS_M[:-1]), "more"])
    panel.plot(x_m[0], z_m[0], "o", color="white", markeredgecolor=INK_COLOUR, markeredgewidth=2, label="start")
    panel.set_aspect("equal", "datalim")
    panel.set_axis_off()
    panel.margins(0.1)
    add_legend(figure, 1)
    _settle(figure)
    places = [(each.position.x_m, each.position.z_m) for each in drive.exits]
    _number_failures(panel, drive.exits, places, range(len(places)), [x_m, z_m])
    return figure


def steering_chart(
    recorded: Floats | None, wanted: tuple[str, Floats], predicted: Floats, quantity: str, width_px: int
) -> Figure:
    """`wanted` names and gives the line that the model should follow. NaN leaves a gap."""
    figure, (panel,) = page_chart(width_px, 290)
    shown = min(len(predicted), round(_FRAMES_PER_PX * width_px))
    if recorded is not None:
        panel.plot(recorded[:shown], color=FAINT_COLOUR, linewidth=0.9, label="recorded")
    panel.plot(wanted[1][:shown], color=INK_COLOUR, linewidth=1.1, label=wanted[0])
    panel.plot(predicted[:shown], color=MODEL_COLOUR, linewidth=1.5, label="model")
    part = f" (the first {shown:,} of {len(predicted):,})" if shown < len(predicted) else ""
    panel.set(xlabel=f"frame{part}", ylabel=quantity)
    panel.margins(x=0)
    add_legend(figure, 3)
    return figure


def _settle(figure: Figure) -> None:
    """Lay the panels out for good, so that distances on the picture can be measured."""
    figure.draw_without_rendering()
    figure.set_layout_engine("none")


def _number_failures(
    panel: Axes,
    exits: list[Exit],
    places: Sequence[tuple[float, float]],
    which: Iterable[int],
    path: list[Floats],
) -> None:
    """Each number stands beside its place, as far from the car's path as it can.

    It covers no other number or its line, no failure's dot, and not the start. With no such spot, it is left out.
    """
    badge_px = _BADGE_POINTS * panel.figure.dpi / 72
    inside = panel.bbox.padded(-badge_px / 4)
    path_px = panel.transData.transform(np.column_stack(path))
    badges_px = np.empty((0, 2))
    marks_px = np.vstack([path_px[:1], panel.transData.transform(np.reshape(places, (-1, 2)))])

    def is_free(place_px: Floats, spot_px: Floats) -> bool:
        line_px = np.linspace(place_px, spot_px, _LINE_POINTS)
        return (
            inside.contains(*spot_px)
            and _nearest_px(spot_px, badges_px) >= badge_px
            and _nearest_px(spot_px, marks_px) >= 0.6 * badge_px
            and _nearest_px(line_px, badges_px) >= 0.5 * badge_px
        )

    for index in which:
        is_sure = exits[index].is_sure
        colour = ACCENT_COLOUR if is_sure else _UNSURE_COLOUR
        place_px = panel.transData.transform(places[index])
        draw = partial(panel.plot, color=colour, scalex=False, scaley=False, clip_on=False)
        draw(*places[index], "o", markersize=4)
        rings = _BADGE_RINGS if index < MOST_PICTURES else []
        free = ([spot for spot in place_px + badge_px * ring if is_free(place_px, spot)] for ring in rings)
        if not (spots_px := next(filter(None, free), None)):
            continue
        spot_px = max(spots_px, key=lambda spot: _nearest_px(spot, path_px))
        badges_px = np.vstack([badges_px, spot_px])
        marks_px = np.vstack([marks_px, np.linspace(place_px, spot_px, _LINE_POINTS)])
        spot = panel.transData.inverted().transform(spot_px).tolist()
        draw(*zip(places[index], spot, strict=True), linewidth=0.8)
        panel.annotate(
            str(index + 1),
            places[index],
            spot,
            color="white" if is_sure else colour,
            size=9,
            weight="bold",
            ha="center",
            va="center",
            bbox={"boxstyle": "circle,pad=0.18", "facecolor": colour if is_sure else "white", "edgecolor": colour},
            annotation_clip=False,
        )


def _nearest_px(points_px: Floats, others_px: Floats) -> float:
    apart_px = np.linalg.norm(points_px.reshape(-1, 1, 2) - others_px, axis=2)
    return float(np.nanmin(apart_px, initial=np.inf))
