"""What fills an evaluation's page. The training page shows the drive in the same way."""

from datetime import datetime
from functools import partial
from typing import NamedTuple

from ghostlap.evaluation.closed_loop import MOST_PICTURES
from ghostlap.evaluation.drive import Exit
from ghostlap.pilot import Model
from ghostlap.recordings.data_sets import SIMULATOR
from ghostlap.reports.attention_maps import attention_maps
from ghostlap.reports.charts import Chart, as_png, at_both_widths, for_page
from ghostlap.reports.drive_charts import map_chart, road_chart, steering_chart
from ghostlap.reports.pages import render
from ghostlap.reports.readings import (
    Condition,
    Overlap,
    Reading,
    conditions_line,
    conditions_of,
    driving_readings,
    error_rows,
    errors_title,
    margin_rows,
    overlap_of,
    replay_notes,
    steering_readings,
    sweep_method,
)
from ghostlap.reports.verdicts import Explained, Verdict
from ghostlap.sim.replay import EDGE_ERROR_M


class Failure(NamedTuple):
    number: int
    is_sure: bool
    what: str
    where: str
    # JPEG files, by their captions.
    pictures: dict[str, bytes]


class DriveSection(NamedTuple):
    """The verdict and the drive behind it, ready for templates/parts.html. There are no charts if nothing drove."""

    verdict: Verdict
    is_replay: bool
    # How far out the road's edges can be. They are exact on a built-in track.
    edge_error_m: float
    overlap: Overlap
    conditions: list[Condition]
    conditions_line: str
    readings: list[Reading]
    notes: list[str]
    failures: list[Failure]
    road_chart: Chart | None
    map_chart: Chart | None


def page_content(evaluation: Explained) -> str:
    open_loop = evaluation.open_loop
    is_recording = evaluation.course.survey is not None
    full_lock = open_loop.data_set.full_lock
    recorded = open_loop.recorded * full_lock
    predicted = open_loop.predicted * full_lock
    errors = error_rows(open_loop, by_size=True)
    knows_the_road = open_loop.needed is not None or not is_recording
    wanted = ("needed" if knows_the_road else "smoothed", open_loop.road * full_lock if is_recording else recorded)
    steering = partial(
        steering_chart, recorded if is_recording else None, wanted, predicted, open_loop.data_set.axis_label
    )
    return render(
        "evaluation.html",
        name=evaluation.model.name,
        about_model=_about(evaluation.model),
        course=evaluation.course.name,
        date=date_text(evaluation.made_at),
        drive=drive_of(evaluation),
        margins=margin_rows(evaluation),
        sweep_method=sweep_method(evaluation),
        frames=f"{len(predicted):,}",
        is_recording=is_recording,
        knows_the_road=knows_the_road,
        is_simulator_recording=is_recording and open_loop.data_set == SIMULATOR,
        steering_chart=at_both_widths(steering),
        steering_readings=steering_readings(open_loop),
        errors_title=errors_title(open_loop),
        errors=[(label, *(f"{value:.4f}" for value in each[1:])) for label, each in errors.items()],
        attention_png=attention_png(evaluation),
    )


def drive_of(evaluation: Explained) -> DriveSection:
    drive = evaluation.drive
    return DriveSection(
        evaluation.verdict,
        evaluation.course.survey is not None,
        0.0 if evaluation.course.is_exact else EDGE_ERROR_M,
        overlap_of(evaluation),
        conditions_of(evaluation),
        conditions_line(evaluation),
        driving_readings(evaluation),
        replay_notes(evaluation),
        [_failure(number, each) for number, each in enumerate(drive.exits, start=1)] if drive else [],
        at_both_widths(partial(road_chart, drive)) if drive else None,
        for_page(map_chart(drive)) if drive else None,
    )


def attention_png(evaluation: Explained) -> bytes | None:
    figure = attention_maps(evaluation.model, evaluation.course.examples)
    return as_png(figure) if figure else None


def date_text(moment: datetime) -> str:
    return f"{moment.day} {moment:%B %Y} at {moment:%H:%M}"


def _about(model: Model) -> str:
    if model.info is None:
        return ""
    return f"Network: {model.info.architecture}." + (f" Pace: {model.pace_mph:.0f} mph." if model.pace_mph else "")


def _failure(number: int, found: Exit) -> Failure:
    at = found.position
    side = "right" if at.right_edge_m - at.offset_m < at.offset_m - at.left_edge_m else "left"
    if not found.is_sure:
        what = f"Unsure: off to the {side}, in a distorted view"
    elif at.room_m > 0:
        what = "It stalled, or turned away from the road"
    else:
        what = f"It left the road on the {side}"
    seen = "Synthesised: what the model saw" if found.recorded_jpeg else "What the model saw"
    pictures = {"Real: the recorded frame here": found.recorded_jpeg, seen: found.jpeg}
    return Failure(
        number,
        found.is_sure,
        what,
        f"At {found.place}. Speed: {at.speed_mph:.0f} mph.",
        {caption: jpeg for caption, jpeg in pictures.items() if jpeg and number <= MOST_PICTURES},
    )
