"""What all charts share. Figures are drawn without pyplot, so no display is needed."""

from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ghostlap.files import writing

PERSON_COLOUR = "#7a869a"
MODEL_COLOUR = "#0b7fab"
ACCENT_COLOUR = "#d9480f"


def new_chart(rows: int, columns: int, size_inches: tuple[float, float]) -> tuple[Figure, list[Axes]]:
    figure = Figure(figsize=size_inches, layout="constrained")
    panels = list(figure.subplots(rows, columns, squeeze=False).flat)
    for panel in panels:
        panel.spines[["top", "right"]].set_visible(False)
    return figure, panels


def save_chart(figure: Figure, path: Path) -> None:
    with writing(path) as scratch:
        figure.savefig(scratch, dpi=110)
