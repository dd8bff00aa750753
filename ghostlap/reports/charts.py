"""What all charts share. Figures are drawn without pyplot, so no display is needed."""

import io
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ghostlap.files import writing

PERSON_COLOUR = "#7a869a"
MODEL_COLOUR = "#0b7fab"
ACCENT_COLOUR = "#d9480f"
INK_COLOUR = "#1b222c"
FAINT_COLOUR = "#c5ccd6"
# A page's charts are laid out for these widths, so that their text is about as large as the page's own.
NARROW_PX, WIDE_PX = 380, 940
_PX_PER_INCH = 96
# Sharp on a phone's screen and in print.
_PAGE_DPI = 168


class Chart(NamedTuple):
    """PNG files for a page. A phone gets the narrow one."""

    narrow: bytes
    wide: bytes | None = None


def new_chart(rows: int, columns: int, size_inches: tuple[float, float]) -> tuple[Figure, list[Axes]]:
    figure = Figure(figsize=size_inches, layout="constrained")
    panels = list(figure.subplots(rows, columns, squeeze=False).flat)
    for panel in panels:
        panel.spines[["top", "right"]].set_visible(False)
    return figure, panels


def page_chart(width_px: int, height_px: float, rows: int = 1, columns: int = 1) -> tuple[Figure, list[Axes]]:
    figure, panels = new_chart(rows, columns, (width_px / _PX_PER_INCH, height_px / _PX_PER_INCH))
    for panel in panels:
        panel.spines[["left", "bottom"]].set_color(PERSON_COLOUR)
        panel.tick_params(color=PERSON_COLOUR)
    return figure, panels


def add_legend(figure: Figure, columns: int) -> None:
    """Above the panels, where it hides nothing. It names what the first panel shows."""
    entries = figure.axes[0].get_legend_handles_labels()
    figure.legend(*entries, loc="outside upper left", frameon=False, ncols=columns, handlelength=1.4, columnspacing=1.2)


def for_page(figure: Figure) -> Chart:
    return Chart(as_png(figure))


def at_both_widths(draw: Callable[[int], Figure]) -> Chart:
    return Chart(as_png(draw(NARROW_PX)), as_png(draw(WIDE_PX)))


def as_png(figure: Figure, dpi: int = _PAGE_DPI) -> bytes:
    figure.savefig(picture := io.BytesIO(), format="png", dpi=dpi)
    return picture.getvalue()


def save_chart(figure: Figure, path: Path) -> None:
    with writing(path) as scratch:
        figure.savefig(scratch, dpi=_PAGE_DPI if figure.get_figwidth() * _PX_PER_INCH <= WIDE_PX else 110)
