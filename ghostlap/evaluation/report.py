"""The report, as HTML that needs nothing else: no script, no link, every picture inside it."""

import base64
import io
from pathlib import Path

import jinja2
import numpy as np
from matplotlib.figure import Figure

from ghostlap.charts import ACCENT_COLOUR, MODEL_COLOUR, PERSON_COLOUR, new_chart
from ghostlap.evaluation.attention_maps import attention_maps
from ghostlap.evaluation.closed_loop import Course, Trace
from ghostlap.evaluation.open_loop import OpenLoop
from ghostlap.pilot import SteeringModel
from ghostlap.sim.replay import ReplayCourse

_MOST_FRAMES_PLOTTED = 2500
_WORST_COLOURED_M = 3.0


def render(model: SteeringModel, course: Course, open_loop: OpenLoop, trace: Trace | None, **text: object) -> str:
    """Draw the charts, and fill in report.html. The template escapes every text that it is given."""
    environment = jinja2.Environment(loader=jinja2.FileSystemLoader(Path(__file__).parent), autoescape=True)
    environment.filters["base64"] = lambda data: base64.b64encode(data).decode()
    is_replay, attention = isinstance(course, ReplayCourse), attention_maps(model, course.examples)
    return environment.get_template("report.html").render(
        map_png=trace and _png(_map(trace, is_replay)),
        steering_png=_png(_steering(open_loop, is_replay)),
        attention_png=attention and _png(attention),
        interventions=trace.interventions if trace else [],
        **text,
    )


def _map(trace: Trace, is_replay: bool) -> Figure:
    figure, (panel,) = new_chart(1, 1, (6.4, 5.4))
    x_m, z_m, offset_m = (trace.track[name] for name in ("x_m", "z_m", "offset_m"))
    # Where laps overlap, the worst is drawn last.
    order = np.argsort(np.abs(offset_m))
    dots = panel.scatter(
        x_m[order], z_m[order], 22, np.abs(offset_m[order]), cmap="viridis", vmin=0, vmax=_WORST_COLOURED_M
    )
    figure.colorbar(dots, label="offset from the line (m)", shrink=0.8)
    panel.annotate("start", (x_m[0], z_m[0]), (12, 12), textcoords="offset points", arrowprops={"arrowstyle": "-"})
    badge = {"boxstyle": "circle,pad=0.2", "facecolor": ACCENT_COLOUR, "edgecolor": "white"}
    for number, stop in enumerate((stop for stop in trace.interventions if stop.jpeg), start=1):
        place = (stop.position.x_m, stop.position.z_m)
        panel.text(*place, str(number), color="white", size=8, ha="center", va="center", bbox=badge)
    panel.set(aspect="equal", xlabel="metres" + ("; rebuilt from the steering, so laps drift" if is_replay else ""))
    panel.margins(0.08)
    return figure


def _steering(open_loop: OpenLoop, is_replay: bool) -> Figure:
    figure, (panel,) = new_chart(1, 1, (11, 3.2))
    recorded, predicted = (
        values * open_loop.data_set.full_lock for values in (open_loop.recorded, open_loop.predicted)
    )
    truth = "recorded" if is_replay else "what the road needs"
    panel.plot(recorded[:_MOST_FRAMES_PLOTTED], color=PERSON_COLOUR, linewidth=0.8, label=truth)
    panel.plot(predicted[:_MOST_FRAMES_PLOTTED], color=MODEL_COLOUR, linewidth=1.3, label="predicted")
    shown = min(len(recorded), _MOST_FRAMES_PLOTTED)
    panel.set(xlabel=f"frame ({shown:,} of {len(recorded):,})", ylabel=open_loop.data_set.axis_label)
    panel.legend(frameon=False, ncols=2)
    return figure


def _png(figure: Figure) -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=110)
    return buffer.getvalue()
