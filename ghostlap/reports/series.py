"""One model on several built-in tracks: a row for each, and one page."""

from pathlib import Path

from ghostlap.evaluation.result import Evaluation
from ghostlap.evaluation.verdict import IN_A_WORD
from ghostlap.reports.pages import render, save_page
from ghostlap.reports.readings import conditions_line, interventions_text, least_room_m, margin_rows

HEADINGS = ("Track", "Verdict", "Interventions", "Distance", "Speed", "Least room")


def headline(by_track: dict[str, Evaluation]) -> str:
    scores = [each.scores for each in by_track.values() if each.scores]
    clean, count = sum(not each.interventions for each in scores), sum(each.interventions for each in scores)
    return (
        f"It stayed on the road on {clean} of {len(by_track)} tracks. "
        f"Interventions: {count} in {sum(each.km for each in scores):.2f} km."
    )


def rows(by_track: dict[str, Evaluation]) -> list[tuple[str, ...]]:
    return [
        (
            track,
            IN_A_WORD[each.verdict.will_drive],
            interventions_text(each.scores),
            f"{each.scores.km:.2f} km",
            f"{each.scores.mean_speed_mph:.0f} mph",
            f"{least_room_m(each.trace):.1f} m",
        )
        for track, each in by_track.items()
        if each.scores and each.trace
    ]


def save_report(by_track: dict[str, Evaluation], path: Path) -> None:
    # Matplotlib is slow to import, and scores alone do not need it.
    from ghostlap.reports.evaluation_page import date_text, drive_of

    first = next(iter(by_track.values()))
    content = render(
        "series.html",
        name=first.model.name,
        date=date_text(first.made_at),
        headline=headline(by_track),
        conditions=conditions_line(first),
        headings=HEADINGS,
        rows=rows(by_track),
        tracks=[(track, drive_of(each), margin_rows(each)) for track, each in by_track.items()],
    )
    save_page(content, f"{first.model.name} on {len(by_track)} tracks", path)
