"""One model on several built-in tracks: a row for each, and one page."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from ghostlap.evaluation.comparison import steering_row
from ghostlap.files import check_output
from ghostlap.parallel import progress
from ghostlap.reports import table
from ghostlap.reports.frames_table import save_frames
from ghostlap.reports.pages import render, save_page
from ghostlap.reports.readings import conditions_line, margin_rows
from ghostlap.reports.table import Table
from ghostlap.reports.verdicts import Explained

_COLUMNS = (
    table.TRACK,
    table.VERDICT,
    table.INTERVENTIONS,
    table.DISTANCE,
    table.LAP_TIME,
    table.SPEED,
    table.SIDEWAYS,
    table.ROOM,
)


@dataclass(frozen=True)
class Series:
    by_track: Mapping[str, Explained]

    @property
    def headline(self) -> str:
        drives = [each.drive for each in self.by_track.values() if each.drive]
        counts = [len(drive.interventions) for drive in drives]
        return (
            f"It stayed on the road on {counts.count(0)} of {len(self.by_track)} tracks. "
            f"Interventions: {sum(counts)} in {sum(drive.km for drive in drives):.2f} km."
        )

    @property
    def first(self) -> Explained:
        """The model and the conditions are the same on every track."""
        return next(iter(self.by_track.values()))

    @property
    def table(self) -> Table:
        return Table([steering_row(track, each) for track, each in self.by_track.items()], _COLUMNS)

    def save_report(self, path: Path) -> Path:
        # Matplotlib is slow to import, and scores alone do not need it.
        from ghostlap.reports.evaluation_page import date_text, drive_of

        content = render(
            "series.html",
            name=self.first.model.name,
            date=date_text(self.first.made_at),
            headline=self.headline,
            conditions=conditions_line(self.first),
            table=self.table,
            tracks=[(track, drive_of(each), margin_rows(each)) for track, each in self.by_track.items()],
        )
        save_page(content, f"{self.first.model.name} on {len(self.by_track)} tracks", path)
        return path

    def save_csv(self, path: Path) -> Path:
        save_frames(self.by_track.values(), path)
        return path

    def film(self, path: Path) -> Path:
        """Each track gets a film. Returns the pattern of their names."""
        from ghostlap.reports.films import film_drive

        for track, each in progress(self.by_track.items(), "Filming", "tracks"):
            film = path.with_stem(f"{path.stem}-{track.replace(':', '-')}")
            check_output(film, ".mp4")
            film_drive(each, film)
        return path.with_stem(f"{path.stem}-TRACK")
