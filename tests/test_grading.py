"""Grading a class. The quick tests stand in for the child processes, and the slow ones run the command whole."""

import csv
import html
import json
import os
import pickle
import re
import shutil
import signal
import subprocess
import sys
from dataclasses import replace
from functools import partial
from itertools import count
from pathlib import Path
from types import SimpleNamespace

import av
import filelock
import h5py
import numpy as np
import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ghostlap import evaluate
from ghostlap.cli import run_command
from ghostlap.commands import child_environment
from ghostlap.geometry.car import MPS_PER_MPH
from ghostlap.grading import run, worker
from ghostlap.grading.contents import look_through
from ghostlap.grading.gradebook import as_text, ranked, save_gradebook
from ghostlap.grading.limits import Ending
from ghostlap.grading.results import RESULT_NAME, Result, TrackResult, load_result, save_result
from ghostlap.grading.roster import Submission, read_roster
from ghostlap.grading.settings import Exam, Grading, ResourceLimits, exam_replay
from ghostlap.importing.projects import weights_digest
from ghostlap.networks.model_file import INFO_ATTRIBUTE
from ghostlap.pilot import load_model
from ghostlap.recordings import load_recordings
from ghostlap.sim.track_world import TrackCourse
from tests.helpers import LAKE_MODEL, ROOT, TINY_MODEL, eventually, write_files, write_recording, zipped
from tests.scripts import drive_script

ODD_NAMES = ['=HYPERLINK("x")', "<img src=x onerror=alert(1)>", "Zoë #1 50% & 李"]
PYTORCH = zipped({"net/data.pkl": b""})
BRIEF = {"exam": Exam(laps=0.01), "with_films": False}
SHORT = ("--laps", "0.04")


def drove(interventions, offset_m=0.5, track="lake", seconds=100.0):
    files = ("lake.html", "lake.mp4")
    return TrackResult(track, interventions, 1.0, seconds, offset_m, not interventions, "", *files, 19.5)


def rows_of(results):
    return ranked([(Submission(name, {}, []), result) for name, result in results.items()])


def table(output):
    with (output / "grades.csv").open(encoding="utf-8-sig", newline="") as file:
        return {row["name"]: row for row in csv.DictReader(file)}


def test_the_ranking_follows_its_rule():
    rows = rows_of(
        {
            "broken": Result(problem="No."),
            "once": Result([drove(1, 0.1)]),
            "wide": Result([drove(0, 0.9)]),
            "equal": Result([drove(0, 0.304)]),
            "equal too": Result([drove(0, 0.299)]),
            "two tracks": Result([drove(0, 0.2, seconds=300), drove(0, 1.0, "jungle")]),
        }
    )
    expected = [("equal", 1), ("equal too", 1), ("two tracks", 3), ("wide", 4), ("once", 5), ("broken", None)]
    assert [(row.name, row.rank) for row in rows] == expected
    assert rows[2].result.mean_offset_m == 0.4


def test_identical_weights_are_pointed_out_and_unknown_ones_are_not():
    digests = {"a": "1", "b": "1", "c": "2", "d": "", "e": "", "f": weights_digest(LAKE_MODEL)}
    rows = rows_of({name: Result(problem="No.", weights_digest=digest) for name, digest in digests.items()})
    assert [row.same_weights_as for row in rows] == [["b"], ["a"], [], [], [], ["ghostlap's own lake.h5"]]


@pytest.mark.parametrize(
    "cell", ["=1+1", "+1", "-a", "@SUM(A1)", " =1", "007", "1-2", "1E5", "123456789012", "March 3", "1.10", "TRUE"]
)
def test_what_a_spreadsheet_would_run_or_convert_is_marked_as_text(cell):
    assert as_text(cell) == f"'{cell}"


@pytest.mark.parametrize("cell", ["Ada", "May", "Mark 2", "20261234", "O'Neil, Jo-Ann", "李雷", "a@b.org", ""])
def test_ordinary_names_are_left_alone(cell):
    assert as_text(cell) == cell


@given(st.text('=+-@;,"\t\r\n a1', max_size=12))
def test_no_cell_begins_a_formula_even_where_semicolons_separate(cell):
    assert not any(part.lstrip(' "').startswith(tuple("=+-@\t\r\n")) for part in as_text(cell).split(";"))


def test_a_result_of_each_version_is_read_and_a_later_or_damaged_one_is_not(tmp_path):
    for version, speed_mph in ((1, 19.6), (2, 19.2)):
        text = (ROOT / "tests" / "data" / f"grade-result-{version}.json").read_text()
        (tmp_path / RESULT_NAME).write_text(text)
        result = load_result(tmp_path)
        assert (result.interventions, result.preprocessing_from) == (2, "stated")
        assert result.mean_speed_mph == pytest.approx(speed_mph, abs=0.05)
    save_result(result, tmp_path)
    assert json.loads((tmp_path / RESULT_NAME).read_text()) == json.loads(text)
    for bad in (text.replace('version": 2', 'version": 3'), text[:99], "[]", "null"):
        (tmp_path / RESULT_NAME).write_text(bad)
        assert load_result(tmp_path) is None


@pytest.fixture
def school(tmp_path, monkeypatch):
    """A class of three. In place of a child, a model file's text says how it does."""
    school = SimpleNamespace(folder=tmp_path / "class", output=tmp_path / "grades", jobs=[])
    write_files(school.folder, {"ada.h5": b"0", "bo.h5": b"1", "cy.h5": b"2"})

    def run_limited(launches, *_):
        for key, launch in launches:
            school.jobs.append(job := pickle.loads((launch.log.parent / "job").read_bytes()))
            text = next(iter(job.contents.files.values())).read_text()
            launch.log.write_text("Segmentation fault\n")
            if text == "stop":
                raise KeyboardInterrupt
            if text.isdigit():
                drive = replace(drove(int(text)), film="lake.mp4" if job.grading.with_films else None)
                write_files(job.output, dict.fromkeys(filter(None, (drive.report, drive.film)), text.encode()))
                source = "searched" if job.submission.name == "bo" else "own file"
                save_result(Result([drive], preprocessing_from=source), job.output)
            yield key, Ending(0 if text.isdigit() else -11, text if text in ("time", "memory", "idle") else None)

    def grade(*options, exit_code=0, **files):
        """Returns the names of those that were started."""
        write_files(school.folder, {f"{name}.h5": text.encode() for name, text in files.items()})
        school.jobs.clear()
        assert run_command("grade", [*map(str, options), str(school.folder), "-o", str(school.output)]) == exit_code
        return [job.submission.name for job in school.jobs]

    monkeypatch.setattr(run, "run_limited", run_limited)
    monkeypatch.setattr("ghostlap.grading.gradebook.weights_digest", str)
    school.grade = grade
    return school


def test_a_stopped_run_resumes(school, capsys):
    assert school.grade(bo="stop", exit_code=130) == ["ada", "bo"]
    assert "Run the same command again" in capsys.readouterr().err
    assert not (school.output / ".unfinished").exists()
    assert school.grade(bo="1") == ["bo", "cy"]
    assert [row["interventions"] for row in table(school.output).values()] == ["0", "1", "2"]
    assert school.grade() == []
    assert not (school.output / "previous").exists()


def test_a_changed_submission_is_graded_again_and_its_old_report_is_put_away(school):
    school.grade()
    report = school.output / table(school.output)["ada"]["report"]
    assert school.grade(ada="5", di="0") == ["ada", "di"]
    assert (list(table(school.output)), report.read_text()) == (["di", "bo", "cy", "ada"], "5")
    school.grade(ada="crash")
    assert not report.exists()
    assert sorted(path.read_text() for path in school.output.glob("previous/ada*/lake.html")) == ["0", "5"]


@pytest.mark.parametrize(
    "change", [("--speed", 9), ("--track", "jungle"), ("--laps", 2), ("--delay", 0.3), ("--light", "dusk")]
)
def test_other_conditions_grade_everybody_again(school, change):
    school.grade()
    assert school.grade(*change) == ["ada", "bo", "cy"]
    assert school.grade(*change) == []


def test_only_those_whom_a_change_concerns_are_graded_again(school, laps):
    school.grade("--no-films", cy="time")
    assert school.grade("--no-films", "--jobs", 1) == []
    assert school.grade("--no-films", "--time-limit", 99) == ["cy"]
    assert school.grade(cy="2") == ["ada", "bo", "cy"]
    assert school.grade("--no-films") == []
    assert school.grade("--recording", laps) == ["bo"]
    (school.output / table(school.output)["cy"]["film"]).unlink()
    assert school.grade("--recording", laps) == ["cy"]


def test_a_lap_of_the_teachers_is_the_exam_unless_a_track_is_asked_for(school, lake_lap, laps, capsys):
    assert school.grade("--recording", lake_lap) == ["ada", "bo", "cy"]
    assert re.match(r"1\.\d\d km of a replay of .*lake, at 20 mph", table(school.output)["ada"]["conditions"])
    assert school.grade("--recording", lake_lap) == []
    for asked in (("--track", "lake"), ("--laps", 2), ("--light", "dusk")):
        assert school.grade("--recording", lake_lap, *asked) == ["ada", "bo", "cy"]
        assert school.jobs[0].grading.exam.course_names == ("lake",)
    assert "not on a replay" not in capsys.readouterr().out
    school.grade("--recording", laps)
    assert table(school.output)["ada"]["conditions"].startswith("1 lap of lake")
    assert re.search("not on a replay of --recording, because .*Record a", capsys.readouterr().out)


def test_a_kept_page_has_its_figures_and_no_link_to_a_file(school):
    school.grade(di="crash")
    school.grade(ada="5")
    [kept] = (path.read_text() for path in school.output.glob("previous/**/*grades*.html"))
    assert re.findall('href="([^"]*)"', kept.partition("<h1>")[2]) == ["#not-graded"]
    assert "<bdi>ada</bdi>" in kept
    links = re.findall('<a href="([^"#]+)"', (school.output / "grades.html").read_text())
    assert len(links) == 7 and all((school.output / link).is_file() for link in links)


def test_a_result_that_another_ghostlap_stored_opens_but_is_not_reused(school):
    school.grade()
    folder = (school.output / table(school.output)["ada"]["report"]).parent
    stored = json.loads((folder / RESULT_NAME).read_text())
    stored["depends_on"]["ghostlap"] = "0" * 64
    (folder / RESULT_NAME).write_text(json.dumps(stored))
    assert load_result(folder).drives
    assert school.grade() == ["ada"]


def test_each_failure_has_its_reason_and_the_rest_go_on(school):
    school.grade(a="time", b="memory", c="idle", d="crash")
    rows = table(school.output)
    causes = {"a": "20 minutes of processor", "b": "4 GB of memory", "c": "hung", "d": "-11 (Segmentation fault)"}
    assert all(cause in rows[name]["problem"] for name, cause in causes.items())
    assert [(row["rank"], row["interventions"]) for row in rows.values()][2:] == [("3", "2"), *[("", "")] * 4]
    # These two may have been the computer's fault.
    assert school.grade() == ["c", "d"]


def test_tracks_can_be_listed_or_repeated_before_the_folder(school):
    school.grade("--track", "jungle", "--track", "lake", "random:1", "lake")
    assert school.jobs[0].grading.exam.tracks == ("jungle", "lake", "random:1")


def test_results_among_the_submissions_are_no_student(school):
    for name in ("first", "second", "second"):
        school.output = school.folder / name
        school.grade()
    assert list(table(school.output)) == ["ada", "bo", "cy"]


def test_what_cannot_work_is_refused_before_anybody_is_graded(school, capsys):
    assert school.grade("--track", "moon", exit_code=1) == []
    with filelock.FileLock(school.output / ".grading.lock"):
        assert school.grade(exit_code=1) == []
    school.output = school.folder
    assert school.grade(exit_code=1) == []
    said = capsys.readouterr().err
    assert all(cause in said for cause in ("no track 'moon'", "Another run is grading", "would mix the results"))


def test_a_recording_that_cannot_be_searched_on_is_the_teachers_problem(school, tmp_path, capsys):
    assert school.grade("--recording", write_recording(tmp_path / "straight", [0.0] * 40), exit_code=1) == []
    said = capsys.readouterr().err
    assert "--recording" in said and "too little driving" in said and not school.output.exists()


def test_the_spreadsheet_is_as_excel_wants_it_and_names_stay_text(tmp_path):
    results = {name: Result([drove(0)], model_file=name, weights_digest="1") for name in ODD_NAMES}
    save_gradebook(rows_of(results | {"x": Result(problem="=1, <b>\n  code")}), ["<i>"], Exam(), "<u>", tmp_path)
    assert (tmp_path / "grades.csv").read_bytes().startswith(b"\xef\xbb\xbfname,rank,interventions,problem,")
    rows = table(tmp_path)
    assert list(rows) == [f"'{ODD_NAMES[0]}", *ODD_NAMES[1:], "x"]
    assert not any(cell.startswith("=") for row in rows.values() for cell in row.values())
    page = (tmp_path / "grades.html").read_text(encoding="utf-8")
    assert (rows["x"]["problem"], "\n  code" in page) == ("'=1, <b> (see grades.html)", True)
    assert not any(tag in page for tag in ("<img", "<b>", "<i>", "<u>"))


@pytest.mark.slow
def test_on_a_phone_every_figure_shows_and_names_are_text_and_links_lead_to_the_reports(browser, tmp_path):
    drives = [drove(0), replace(drove(1), will_drive=None), drove(2)]
    results = {name: Result([drive], weights_digest="1") for name, drive in zip(ODD_NAMES, drives, strict=True)}
    rows = rows_of(results)
    save_gradebook(rows, [], Exam(), "class", tmp_path)
    write_files(tmp_path, {f"{rows[-1].folder}/lake.html": b"<p>the last report"})
    page = browser.new_page(viewport={"width": 390, "height": 800})
    page.goto((tmp_path / "grades.html").as_uri())
    assert page.locator(".ranking tbody th").all_inner_texts() == ODD_NAMES
    assert page.locator(".ranking .verdict").all_inner_texts() == ["Pass", "Cannot tell", "Fail"]
    edges_px = page.locator(".ranking tbody *").evaluate_all("all => all.map(it => it.getBoundingClientRect().right)")
    assert max(edges_px) <= 390
    page.goto(page.locator(".ranking a", has_text="Report").last.evaluate("link => link.href"))
    assert page.inner_text("p") == "the last report"


def job_for(folder, files, **changes):
    [submission] = read_roster(write_files(folder / "class", files)).submissions
    grading = replace(Grading(folder / "grades", Exam(), ResourceLimits()), **changes)
    job = worker.Job(submission, look_through(submission), grading, folder)
    job.copy.mkdir(), job.output.mkdir()
    return job


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"ada/drive.py": b"", "ada/laps/driving_log.csv": b""}, "It holds no model file."),
        ({"ada.zip": zipped({"essay.pdf": b""})}, "It holds no model file."),
        ({"ada.zip": b"PK"}, "ada.zip is not a whole zip"),
        ({"ada.rar": b"Rar!"}, "ada.rar is an archive, but not a zip"),
        ({"ada/model.h5": LAKE_MODEL.read_bytes()[:9999]}, f"{Path('ada/model.h5')} is damaged"),
        ({"ada/1.h5": b"1", "ada/2.h5": b"2"}, "The submission holds several models"),
        ({"ada.ipynb": b"{}"}, "ada.ipynb: it is a notebook"),
        ({"ada.pth.tar": PYTORCH}, "ada.pth.tar: it is a PyTorch file"),
        ({"ada.zip": zipped({"p/model.pth.tar": PYTORCH})}, "model.pth.tar: it is a PyTorch file"),
        ({"ada/1.pth": PYTORCH, "ada/2.pth": PYTORCH}, "1.pth: it is a PyTorch file"),
        ({"ada/model.pth": PYTORCH, "ada/examples/sample.h5": b""}, "model.pth: it is a PyTorch file"),
        ({"ada/model.h5": b"1", "ada/model.onnx": b"2"}, "Keep only the one to use."),
        ({"ada/net.h5": b"1", "ada/net.onnx": b"2"}, "or name it model and keep its ending."),
    ],
    ids=range(13),
)
def test_a_problem_names_the_students_own_files(tmp_path, files, cause):
    result = worker.grade_submission(job_for(tmp_path, files))
    assert cause in result.problem
    assert str(tmp_path) not in result.problem
    assert not result.drives


@pytest.mark.parametrize(
    ("chosen", "other"),
    [
        ("net.pth", "examples/sample.h5"),
        ("model.pth.tar", "sample.h5"),
        ("model.pth", "examples/sample.onnx"),
        ("exported.onnx", "model.pth"),
        ("export/net.onnx", "net.pth"),
        ("model.h5", "model.pth"),
        ("runs/best.h5", "model.tflite"),
    ],
)
def test_a_pytorch_model_gives_way_to_its_export_but_not_to_a_sample_and_the_row_names_both(tmp_path, chosen, other):
    result = worker.grade_submission(job_for(tmp_path, {f"ada/{chosen}": b"", f"ada/{other}": b""}))
    assert str(Path("ada", chosen)) in result.problem
    assert result.notes == [f"Passed over for {Path('ada', chosen)}: {Path('ada', other)}."]


@pytest.mark.parametrize("form", ["a zip", "loose files", "stated too"])
def test_a_students_drive_script_gives_the_steps(form, tmp_path):
    from tests.test_onnx import follower

    model = follower(tmp_path / "model.onnx", 16, 32, False).read_bytes()
    script = drive_script("x = cv2.resize(np.asarray(image)[20:], (32, 16))[None] / 255").replace(
        "model.h5", "best.onnx"
    )
    project = {"p/out/best.onnx": model, "p/model.onnx": b"not this one", "p/run/Test.py": script.encode()}
    files = {
        "a zip": {"ada.zip": zipped(project)},
        "loose files": {"ada.onnx": model, "ada.py": script.encode()},
        "stated too": {"ada.zip": zipped(project), "ada.txt": b"x/255"},
    }[form]
    result = worker.grade_submission(job_for(tmp_path, files, **BRIEF))
    assert not result.problem and "model.onnx" not in result.model_file
    if form == "stated too":
        assert result.preprocessing == "stated: rgb, resize 16x32, x/255"
    else:
        assert result.preprocessing == "read from the drive script: crop 20:160, rgb, resize 16x32, x/255"


@pytest.mark.parametrize(
    ("size", "gain", "said", "has_problem"),
    [
        ((160, 320), -1 / 255, "No recipe clearly wins, so it keeps the raw frame", False),
        ((16, 32), -1, "The best has a fit of", True),
    ],
)
def test_the_row_says_that_there_was_a_search_and_what_it_said(
    tmp_path, laps, monkeypatch, size, gain, said, has_problem
):
    from tests.test_onnx import follower

    monkeypatch.setattr("ghostlap.networks.probes.RoadTest.follows_the_road", lambda *_: False)
    model = follower(tmp_path / "model.onnx", *size, True, gain).read_bytes()
    few_rows = load_recordings(laps).select(slice(32))
    result = worker.grade_submission(job_for(tmp_path, {"ada.onnx": model}, recording=few_rows, **BRIEF))
    save_gradebook(rows_of({"ada": result}), [], Exam(), "class", tmp_path)
    row = table(tmp_path)["ada"]
    assert bool(row["problem"]) == has_problem, row["problem"]
    assert row["notes"].startswith("Searched for its preprocessing") and said in row["notes"]
    assert has_problem or row["preprocessing_from"] == "searched"
    assert said in (tmp_path / "grades.html").read_text(encoding="utf-8")


def test_what_was_not_opened_beside_a_model_is_noted_briefly(tmp_path):
    job = job_for(tmp_path, {"ada/model.h5": b"", **{f"ada/{number}.rar": b"" for number in range(9)}})
    notes = worker.grade_submission(job).notes
    assert notes[0].startswith(f"Not opened: {Path('ada/0.rar')} is an archive")
    assert notes[5:] == ["Not opened: 4 more."]


def test_a_graded_model_drives_once_and_under_the_exams_conditions(tmp_path, monkeypatch):
    speeds_mph, start = [], TrackCourse.start
    monkeypatch.setattr(TrackCourse, "start", lambda it, mph, *more: speeds_mph.append(mph) or start(it, mph, *more))
    job = job_for(tmp_path, {"ada.h5": TINY_MODEL.read_bytes()}, exam=Exam(laps=0.08, speed_mph=25), with_films=False)
    result = worker.grade_submission(job)
    assert speeds_mph == [25]
    assert result.drives[0].interventions > 0 and result.preprocessing_from == "own file"
    assert "evaluate graded.h5 --track lake --laps 0.08 --speed 25<" in (job.output / "lake.html").read_text("utf-8")


def test_a_students_report_has_the_notes_and_commands_that_need_nothing_of_the_teachers(
    tmp_path, lake_lap, monkeypatch
):
    laps = load_recordings(lake_lap)
    replay = exam_replay(laps)
    rows = np.arange(len(laps)) < 400
    exam = Exam(speed_mph=25, replay=replace(replay, survey=replay.survey.within(rows), examples=laps.select(rows)))
    files = {"ada/work/model.h5": TINY_MODEL.read_bytes(), "ada/work/old.h5": b""}
    job = job_for(tmp_path, files, exam=exam, with_films=False)
    result = worker.grade_submission(job)
    [drive] = result.drives
    assert (drive.track, drive.will_drive) == ("replay", False) and drive.interventions > 1
    page = html.unescape((job.output / drive.report).read_text(encoding="utf-8"))
    assert f"count for your rank</th><td>{drive.interventions}<" in page
    assert "old.h5" in result.notes[0] and result.notes[0] in page
    assert str(tmp_path.parent) not in page and sys.prefix not in page

    save_gradebook(rows_of({"ada": result}), [], exam, "class", tmp_path)
    speed_mph = float(table(tmp_path)["ada"]["mean_speed_mph"])
    assert f'<p class="value">{speed_mph} mph' in page and f"at a mean of {speed_mph:.0f} mph" in page

    evaluating, driving = re.findall("<pre.*?>(.*?)</pre>", page)
    assert driving == "uv run ghostlap drive graded.h5 --speed 25"
    assert (job.output / "graded.h5").read_bytes() == TINY_MODEL.read_bytes()
    monkeypatch.chdir(job.output)
    write_recording(Path("my_laps"), [0.1] * 20)
    assert run_command("evaluate", evaluating.removeprefix("uv run ghostlap evaluate ").split()) == 0


def test_a_statement_may_have_several_lines_and_comments(tmp_path):
    from tests.test_onnx import follower

    model = follower(tmp_path / "model.onnx", 8, 16, True, 1 / 255).read_bytes()
    files = {"ada/model.onnx": model, "ada/preprocessing.txt": b"crop 60:135,  # the road\nblur\n"}
    result = worker.grade_submission(job_for(tmp_path, files, **BRIEF))
    assert result.model_file == "ada/model.onnx", result.problem
    assert result.preprocessing == "stated: crop 60:135, rgb, blur 3, resize 8x16"


@pytest.mark.parametrize("with_films", [False, True])
def test_a_model_that_could_not_finish_in_time_is_refused_at_once(with_films, tmp_path, monkeypatch):
    """A film takes every frame once more."""
    monkeypatch.setattr(worker, "time", SimpleNamespace(process_time=count(step=0.5).__next__))
    changes = BRIEF | {"with_films": with_films, "resources": ResourceLimits(minutes=0.2)}
    result = worker.grade_submission(job_for(tmp_path, {"ada.h5": LAKE_MODEL.read_bytes()}, **changes))
    assert bool(re.search(r"takes 0\.5 s for one frame.* 0\.2 minutes", result.problem)) == with_films
    assert bool(result.drives) != with_films


def graded(folder, *options):
    assert run_command("grade", [str(folder), "-o", str(folder.with_name("grades")), "--no-films", *options]) == 0
    return table(folder.with_name("grades"))


@pytest.mark.slow
def test_nothing_in_a_description_changes_the_exams_speed(tmp_path):
    (tmp_path / "class").mkdir()
    shutil.copyfile(LAKE_MODEL, tmp_path / "class" / "honest.h5")
    with h5py.File(shutil.copyfile(LAKE_MODEL, tmp_path / "class" / "edited.h5"), "r+") as file:
        info = json.loads(file.attrs[INFO_ATTRIBUTE])
        always_a_bend = [0] * (len(info["bend_head"]) - 1) + [1]
        file.attrs[INFO_ATTRIBUTE] = json.dumps(info | {"bend_head": always_a_bend, "pace_mph": 3})
    rows = graded(tmp_path / "class", *SHORT, "--jobs", "1")
    assert rows["edited"]["mean_speed_mph"] == rows["honest"]["mean_speed_mph"]
    # Outside the exam, the edit does make it crawl.
    crawl = evaluate(tmp_path / "class" / "edited.h5", "lake", laps=0.04, speed_mph=20).scores
    assert crawl.km * 1000 / crawl.seconds / MPS_PER_MPH < float(rows["edited"]["mean_speed_mph"]) - 2


@pytest.mark.slow
def test_a_plain_keras_model_from_blackboard_is_graded(tmp_path):
    if not (download := ROOT.parent / "shared" / "data" / "faults" / "blackboard").is_dir():
        pytest.skip("the shared data is not here")
    [row] = graded(shutil.copytree(download, tmp_path / "class"), *SHORT).values()
    assert (row["problem"], row["rank"], row["preprocessing_from"]) == ("", "1", "raw frame")


@pytest.mark.skipif(os.name == "nt", reason="Windows has no limit on a file's size")
@pytest.mark.parametrize("name", ["ada.h5", "ada.zip"])
def test_a_full_disk_stops_the_run_and_is_not_blamed_on_a_student(tmp_path, name):
    import resource

    model = LAKE_MODEL.read_bytes()
    write_files(tmp_path / "class", {name: zipped({"model.h5": model}) if name.endswith(".zip") else model})
    limit = partial(resource.setrlimit, resource.RLIMIT_FSIZE, (len(model) // 2, len(model) // 2))
    with grading_process(tmp_path, preexec_fn=limit) as process:
        said = process.communicate()[0]
    assert process.returncode == 1 and "no more space" in said and "Traceback" not in said
    assert not (tmp_path / "grades" / "grades.csv").exists()


def grading_process(folder, *options, **more):
    command = [sys.executable, "-m", "ghostlap", "grade", "class", *SHORT, *options]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True, "errors": "replace"}
    return subprocess.Popen(command, cwd=folder, env=child_environment(), start_new_session=True, **pipes, **more)


@pytest.mark.slow
def test_a_real_class_from_end_to_end(tmp_path):
    from ghostlap.importing import open_model
    from ghostlap.networks.saving import load_network

    # The shipped network without its preprocessing is what a student would save.
    own = open_model(LAKE_MODEL)
    load_network(own).save(tmp_path / "bare.h5")
    bare, steps = (tmp_path / "bare.h5").read_bytes(), "crop 60:135, yuv, resize 66x200, x/127.5 - 1"
    # The exam takes only the steering.
    follow = load_model(LAKE_MODEL).follow()
    expected = evaluate(lambda frame: follow(frame, 0).steering, "lake", laps=0.04, speed_mph=20).scores
    trap = f"open({str(tmp_path / 'ran')!r}, 'w')".encode()
    files = {
        "Zoë/work/model.h5": LAKE_MODEL.read_bytes(),
        "Zoë/work/checkpoints/epoch-1.h5": b"old",
        **{f"Zoë/work/{name}.py": trap for name in ("model", "drive", "sitecustomize", "keras")},
        "=bo.zip": zipped({"p/model.h5": bare, "p/preprocessing.txt": steps.encode("utf-16")}),
        "cy.h5": bare,
    }
    write_files(tmp_path / "class", files)
    with grading_process(tmp_path) as process:
        said = process.communicate()[0]
    assert process.returncode == 0, said

    rows, output = table(tmp_path / "grades"), tmp_path / "grades"
    zoe, bo, cy = rows["Zoë"], rows["'=bo"], rows["cy"]
    assert (zoe["interventions"], float(zoe["mean_offset_m"])) == ("0", round(expected.mean_offset_m, 2))
    assert (zoe["preprocessing_from"], bo["preprocessing_from"]) == ("own file", "stated")
    assert float(bo["mean_speed_mph"]) == pytest.approx(float(zoe["mean_speed_mph"]), abs=0.5)
    assert zoe["same_weights_as"] == "ghostlap's own lake.h5 | =bo | cy"
    assert cy["rank"] == ""
    assert "preprocessing.txt" in cy["problem"]
    for row in (zoe, bo):
        assert ".unfinished" not in (output / row["report"]).read_text(encoding="utf-8")
        with av.open(str(output / row["film"])) as film:
            assert film.duration / av.time_base == pytest.approx(expected.seconds, abs=0.5)
    assert not (tmp_path / "ran").exists()
    assert ".unfinished" not in said


@pytest.mark.slow
@pytest.mark.skipif(os.name == "nt", reason="Windows ends a process without a signal")
@pytest.mark.parametrize("how", ["Ctrl-C", "kill"])
def test_after_a_real_stop_nothing_runs_on_and_the_run_resumes(tmp_path, how):
    load_model(LAKE_MODEL)
    (tmp_path / "class").mkdir()
    for name in ("ada", "bo"):
        shutil.copyfile(LAKE_MODEL, tmp_path / "class" / f"{name}.h5")
    with grading_process(tmp_path, "--jobs", "1", "--no-films") as process:
        assert any(line.startswith("[1/2] ada") for line in process.stdout)
        eventually(psutil.Process(process.pid).children)
        [child] = psutil.Process(process.pid).children()
        os.killpg(process.pid, signal.SIGINT) if how == "Ctrl-C" else process.kill()
        assert "Traceback" not in process.stdout.read()
    eventually(lambda: not child.is_running() or child.status() == psutil.STATUS_ZOMBIE, timeout_s=120)
    with grading_process(tmp_path, "--no-films") as process:
        said = process.communicate()[0]
    assert "[2/2] bo: 0 interventions" in said
    assert "] ada" not in said
    assert [row["rank"] for row in table(tmp_path / "grades").values()] == ["1", "1"]
    assert not (tmp_path / "grades" / ".unfinished").exists()
