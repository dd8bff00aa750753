"""The page that a student gets back. It is read on their computer, so it names nothing that only the teacher has."""

from dataclasses import replace
from pathlib import Path

from ghostlap.commands import changed_options
from ghostlap.evaluation.verdict import failures
from ghostlap.grading.results import Result
from ghostlap.grading.roster import printable
from ghostlap.grading.settings import Exam
from ghostlap.reports import pages
from ghostlap.reports.evaluation_page import date_text, drive_of
from ghostlap.reports.verdicts import Explained
from ghostlap.sim.track import TrackSettings

# As the README starts it. The names and numbers that follow need no quotes in any shell.
_PROGRAM = "uv run ghostlap"


def save_student_report(evaluation: Explained, result: Result, exam: Exam, model_name: str, path: Path) -> None:
    """`model_name` is that of the graded model's copy beside the page."""
    assert evaluation.drive
    # The usual cures name the teacher's laps and Python. The student's own `evaluate` gives theirs.
    findings = [finding._replace(next_step="", command=None) for finding in evaluation.verdict.findings]
    verdict = replace(evaluation.verdict, findings=findings, next_command=None)
    track = evaluation.course.settings
    conditions = " ".join(changed_options(evaluation.conditions))
    on_track = track and " ".join(["--track", track.track, *changed_options(replace(track, track=TrackSettings.track))])
    content = pages.render(
        "student.html",
        name=evaluation.model.name,
        date=date_text(evaluation.made_at),
        exam=exam,
        result=result,
        interventions=failures(evaluation.drive),
        drive=drive_of(replace(evaluation, verdict=verdict)),
        model_name=model_name,
        evaluating=f"{_PROGRAM} evaluate {model_name} {on_track or 'my_laps'} {conditions}",
        driving=f"{_PROGRAM} drive {model_name} --speed {exam.speed_mph:g}",
        printable=printable,
    )
    pages.save_page(content, f"{evaluation.model.name}: graded drive", path)
