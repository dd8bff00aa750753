from pathlib import Path

import numpy as np
from matplotlib.ticker import MaxNLocator

from ghostlap.arrays import Floats
from ghostlap.charts import ACCENT_COLOUR, MODEL_COLOUR, PERSON_COLOUR, new_chart, save_chart
from ghostlap.recordings import Recording
from ghostlap.training.checkpoint import Checkpoint

_MOST_ROWS_PLOTTED = 1500


def plot_loss(checkpoint: Checkpoint, loss: str, path: Path) -> None:
    figure, (panel,) = new_chart(1, 1, (8, 4.5))
    epochs = range(1, len(checkpoint.history) + 1)
    training = [epoch.training_loss for epoch in checkpoint.history]
    validation = [epoch.validation_loss for epoch in checkpoint.history]
    panel.plot(epochs, training, ".-", color=PERSON_COLOUR, label="training (augmented samples)")
    panel.plot(epochs, validation, ".-", color=MODEL_COLOUR, label="validation (held-out road)")

    best = checkpoint.best_epoch
    panel.plot(best, validation[best - 1], "o", color=ACCENT_COLOUR, label=f"saved: epoch {best}")
    panel.set(xlabel="epoch", ylabel=f"loss ({loss.upper()})", ylim=(0, None))
    panel.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    panel.legend(frameon=False)
    save_chart(figure, path)


def plot_predictions(validation: Recording, recorded: Floats, predicted: Floats, quantity: str, path: Path) -> None:
    figure, (panel,) = new_chart(1, 1, (12, 4))
    shown = validation.select(slice(_MOST_ROWS_PLOTTED))
    for run in shown.runs():
        rows, first = np.arange(run.start, run.stop), run.start == 0
        panel.plot(rows, recorded[run], color=PERSON_COLOUR, linewidth=1, label="recorded" * first)
        panel.plot(rows, predicted[run], color=MODEL_COLOUR, label="predicted" * first)
        if not first:
            panel.axvline(run.start - 0.5, color="black", linewidth=0.5, linestyle=":")
    panel.set(
        xlabel=f"held-out frames ({len(shown):,} of {len(validation):,}); dotted lines part the stretches",
        ylabel=quantity,
    )
    panel.legend(frameon=False, ncols=2)
    save_chart(figure, path)
