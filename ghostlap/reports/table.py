"""The one table of drives side by side, for a comparison, a series of tracks and the run before."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from ghostlap.evaluation.comparison import Row

_IN_A_WORD = {True: "pass", False: "fail", None: "cannot tell"}


class Column(NamedTuple):
    heading: str
    value: Callable[[Row], float | str | None]
    # Words have no format, and are set flush left.
    form: str = ""
    # Which way is better. A column with none is not drawn in a chart.
    better: str | None = None

    def text(self, row: Row) -> str:
        value = self.value(row)
        if value is None:
            return "-"
        if not (self.form and (spread := row.spread(self.value))):
            return format(value, self.form)
        # The mean of some counts is no whole number.
        form = self.form.replace(".0f", ".1f")
        return f"{value:{form}} ± {spread:{form}}"


def _verdict(row: Row) -> str | None:
    if not row.km:
        return None
    passes = sum(bool(run.will_drive) for run in row.runs)
    return f"{passes} of {len(row.runs)} pass" if row.runs else _IN_A_WORD[row.will_drive]


PLACE = Column("Place", lambda row: row.place)
MODEL = Column("Model", lambda row: row.name)
TRACK = MODEL._replace(heading="Track")
VERDICT = Column("Verdict", _verdict)
INTERVENTIONS = Column("Interventions", lambda row: row.interventions, ".0f", "fewer")
UNSURE = Column("Unsure", lambda row: row.unsure_exits, ".0f", "fewer")
DISTANCE = Column("Distance (km)", lambda row: row.km, ".2f")
SPEED = Column("Mean mph", lambda row: row.mean_speed_mph, ".1f", "more")
LAP_TIME = Column("Lap (s)", lambda row: row.lap_time_s, ".1f", "less")
SIDEWAYS = Column("Sideways (m/s^2)", lambda row: row.sideways_mps2, ".1f", "less")
ROOM = Column("Room to edge (m)", lambda row: row.least_room_m, ".1f", "more")
OFFSET = Column("Offset (m)", lambda row: row.mean_offset_m, ".2f", "less")
WEAVING = Column("Weaving (degrees)", lambda row: row.weaving_deg, ".1f")
TRAINED_SHARE = Column("Trained on these frames", lambda row: row.trained_share, ".0%")
LABELS = Column("Learned", lambda row: "your steering" if row.learned_the_recorded else "other labels")
RMSE = Column("RMSE", lambda row: row.rmse, ".4f", "lower")
SMOOTHED = Column("Smoothed", lambda row: row.smoothed_rmse, ".4f")
MAE = Column("MAE", lambda row: row.mae, ".4f")
PARAMETERS = Column("Parameters", lambda row: row.parameters, ",.0f", "fewer")
LATENCY = Column("Latency (ms)", lambda row: row.latency_ms, ".1f", "less")
TRAINING_TIME = Column("Training (s)", lambda row: row.training_s, ".0f", "less")


class Table:
    """A column that no row fills is left out. The macro `table` in templates/parts.html shows one on a page."""

    def __init__(self, rows: Sequence[Row], columns: Sequence[Column]) -> None:
        self.columns = [column for column in columns if any(column.value(row) is not None for row in rows)]
        self.headings = [column.heading for column in self.columns]
        self.cells = [[column.text(row) for column in self.columns] for row in rows]

    def on_its_side(self) -> list[tuple[str, ...]]:
        """A line for each column, which suits few rows."""
        return list(zip(self.headings, *self.cells, strict=True))

    def __str__(self) -> str:
        padded = []
        for column, texts in zip(self.columns, self.on_its_side(), strict=True):
            justify = str.rjust if column.form else str.ljust
            padded.append([justify(text, max(map(len, texts))) for text in texts])
        return "\n".join("  ".join(line).rstrip() for line in zip(*padded, strict=True))
