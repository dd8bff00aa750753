from pathlib import Path

import numpy as np

from ghostlap.charts import MODEL_COLOUR, new_chart, save_chart
from ghostlap.samples.balance import HISTOGRAM_BINS, Samples

_COLUMNS = 4


def draw_histograms(stages: dict[str, Samples], path: Path) -> None:
    """One steering histogram for each stage of balancing."""
    rows = -(-len(stages) // _COLUMNS)
    figure, panels = new_chart(rows, _COLUMNS, (3.4 * _COLUMNS, 2.8 * rows))
    for number, (panel, (name, samples)) in enumerate(zip(panels, stages.items(), strict=False), start=1):
        reach = max(1.0, np.abs(samples.steering).max(initial=0))
        panel.hist(samples.steering, HISTOGRAM_BINS, range=(-reach, reach), color=MODEL_COLOUR)
        panel.set_title(f"{number}. {name}: {len(samples):,}", loc="left")
    for unused in panels[len(stages) :]:
        unused.set_visible(False)
    figure.supxlabel("steering (negative is left)")
    figure.supylabel("samples")
    save_chart(figure, path)
