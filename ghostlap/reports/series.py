"""One model on several built-in tracks: a row for each, and one page."""

from collections.abc import Mapping
from pathlib import Path

from ghostlap.evaluation.comparison import steering_row
from ghostlap.reports import table
from ghostlap.reports.pages import render, save_page
from ghostlap.reports.readings import conditions_line, margin_rows
from ghostlap.reports.table import Table
from ghostlap.reports.verdicts import Explained

_COLUMNS = (table.TRACK, table.VERDICT, table.INTERVENTIONS, table.DISTANCE, table.SPEED, table.ROOM)


def headline(by_track: Mapping[str, Explained]) -> str:
    drives = [each.drive for each in by_track.values() if each.drive]
    counts = [len(drive.interventions) for drive in drives]
    return (
        f"It stayed on the road on {counts.count(0)} of {len(by_track)} tracks. "
        f"Interventions: {sum(counts)} in {sum(drive.km for drive in drives):.2f} km."
    )


def table_of(by_track: Mapping[str, Explained]) -> Table:
    return Table([steering_row(track, each) for track, each in by_track.items()], _COLUMNS)


def save_report(by_track: Mapping[str, Explained], path: Path) -> None:
    # Matplotlib is slow to import, and scores alone do not need it.
    from ghostlap.reports.evaluation_page import date_text, drive_of

    first = next(iter(by_track.values()))
    content = render(
        "series.html",
        name=first.model.name,
        date=date_text(first.made_at),
        headline=headline(by_track),
        conditions=conditions_line(first),
        table=table_of(by_track),
        tracks=[(track, drive_of(each), margin_rows(each)) for track, each in by_track.items()],
    )
    save_page(content, f"{first.model.name} on {len(by_track)} tracks", path)
