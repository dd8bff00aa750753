"""The ranking, and the spreadsheet and the page that show it."""

import csv
import re
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from ghostlap.files import PREVIOUS_FOLDER, replacing, shipped_models_folder, writing
from ghostlap.grading.results import Result
from ghostlap.grading.roster import Submission, printable
from ghostlap.grading.settings import Exam
from ghostlap.importing.projects import weights_digest
from ghostlap.reports import pages
from ghostlap.sim import autonomy

TABLE_NAME = "grades.csv"
PAGE_NAME = "grades.html"
STUDENTS_FOLDER = "students"
RANKING_RULE = (
    "Fewer interventions rank higher. If those are equal, the smaller mean offset from the line to drive ranks higher, "
    "counted in whole centimetres. If that is equal too, the rank is shared."
)
_LINK_TO_A_FILE = re.compile(rb'<a href="(?!#)[^>]*>[^<]*</a>')
# Where a spreadsheet would begin a formula. In many countries it starts a new cell after a semicolon.
_FORMULA = re.compile(r"(^|;)(?=[\s\"]*[-=+@\uff0d\uff1d\uff0b\uff20])")
# What it would turn into another number, a date or a truth value. A short whole number comes out as it went in.
_CONVERTED = re.compile(
    r"(?![1-9]\d{0,10}$)(\W*\d[\d\W]*(e[-+]?\d+|[ap]m)?|true|false"
    r"|(?=.*\d)[\d\W]*(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)"
    r"(r?uary|ch|il|e|y|ust|t|t?ember|ober)?[\d\W]*)",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Row:
    name: str
    # Of the reports and films, from the gradebook's own folder.
    folder: str
    result: Result
    # None for a submission with a problem.
    rank: int | None
    same_weights_as: list[str]


def _standing(result: Result) -> tuple[int, float]:
    return result.interventions, result.mean_offset_m


def ranked(results: list[tuple[Submission, Result]]) -> list[Row]:
    """Best first, and then those with a problem. Equals stay in the order given."""
    owners = defaultdict(list)
    for path in sorted(shipped_models_folder().glob("*.h5")):
        owners[weights_digest(path)].append(f"ghostlap's own {path.name}")
    for submission, result in results:
        if result.weights_digest:
            owners[result.weights_digest].append(submission.name)
    standings = sorted(_standing(result) for _, result in results if result.drives)
    rows = [
        Row(
            submission.name,
            f"{STUDENTS_FOLDER}/{submission.folder_name}",
            result,
            standings.index(_standing(result)) + 1 if result.drives else None,
            [owner for owner in owners[result.weights_digest] if owner != submission.name],
        )
        for submission, result in results
    ]
    return sorted(rows, key=lambda row: row.rank or len(rows) + 1)


def save_gradebook(rows: list[Row], left_out: list[str], exam: Exam, title: str, output: Path) -> None:
    copies = dict.fromkeys(tuple(sorted([row.name, *row.same_weights_as])) for row in rows if row.same_weights_as)
    content = pages.render(
        "grades.html",
        title=title,
        exam=exam,
        rule=RANKING_RULE,
        graded=[row for row in rows if row.rank],
        failed=[row for row in rows if not row.rank],
        copies=list(copies),
        left_out=left_out,
        table_name=TABLE_NAME,
        printable=printable,
    )
    # The page comes first, since the spreadsheet may be open in a program that holds it.
    pages.save_page(content, f"Grades: {title}", output / PAGE_NAME)
    _unlink_kept_pages(output)
    records = [_record(row, exam) for row in rows]
    # Excel takes a file for UTF-8 only if it begins with the byte order mark.
    with writing(output / TABLE_NAME) as scratch, scratch.open("w", encoding="utf-8-sig", newline="") as file:
        table = csv.writer(file)
        table.writerow(records[0])
        table.writerows([as_text(cell) if isinstance(cell, str) else cell for cell in r.values()] for r in records)


def _unlink_kept_pages(output: Path) -> None:
    """From their new folder their links would lead nowhere, and the reports that they meant may have been replaced."""
    for page in (output / PREVIOUS_FOLDER).glob(f"*{Path(PAGE_NAME).stem}*.html"):
        without_links, count = _LINK_TO_A_FILE.subn(b"", page.read_bytes())
        if count:
            with replacing(page) as scratch:
                scratch.write_bytes(without_links)


def in_one_line(problem: str) -> str:
    """Further lines hold code to copy, which only the page can show."""
    first, _, rest = problem.partition("\n")
    return printable(first) + (f" (see {PAGE_NAME})" if rest else "")


def as_text(cell: str) -> str:
    """An apostrophe keeps a spreadsheet from running or converting it."""
    cell = printable(cell)
    return _FORMULA.sub(r"\1'", f"'{cell}" if _CONVERTED.fullmatch(cell) else cell)


def _record(row: Row, exam: Exam) -> dict[str, object]:
    result = row.result
    drives = result.drives
    km = sum(drive.km for drive in drives)
    names = exam.course_names
    on_track = {drive.track: drive.interventions for drive in drives}
    return {
        "name": row.name,
        "rank": row.rank,
        "interventions": result.interventions if drives else None,
        "problem": in_one_line(result.problem),
        "mean_offset_m": result.mean_offset_m if drives else None,
        "autonomy": round(autonomy(result.interventions, result.seconds), 3) if drives else None,
        "km": round(km, 2) if drives else None,
        "mean_speed_mph": round(result.mean_speed_mph, 1) if drives else None,
        **{f"interventions_{track}": on_track.get(track) for track in names if len(names) > 1},
        "same_weights_as": " | ".join(row.same_weights_as),
        "model_file": result.model_file,
        "preprocessing_from": result.preprocessing_from,
        "preprocessing": result.preprocessing,
        "notes": " ".join(result.notes),
        "conditions": exam.in_words,
        "report": " | ".join(f"{row.folder}/{drive.report}" for drive in drives),
        "film": " | ".join(f"{row.folder}/{drive.film}" for drive in drives if drive.film),
        "verdict": result.verdict if drives else None,
    }
