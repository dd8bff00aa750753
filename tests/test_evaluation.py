"""Evaluating: its arguments, its conditions and what it writes."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from ghostlap import evaluate
from ghostlap.cli import run_command
from ghostlap.errors import GhostlapError
from ghostlap.evaluation.closed_loop import DelayLine
from ghostlap.networks.backend import keras
from ghostlap.pilot import load_model
from ghostlap.recordings import load_recordings
from tests.helpers import LAKE_MODEL, TINY_MODEL, write_recording
from tests.reports import part_of


@pytest.fixture(scope="module")
def good():
    return load_model(LAKE_MODEL)


@pytest.fixture(scope="module")
def bends(lake_survey):
    """The part of the lap that has its sharp bends."""
    return part_of(lake_survey, 480, 880)


def test_the_delay_line_applies_each_command_late():
    line = DelayLine(0.15, "held")
    pieces = [line.commands(name, 0.1 * step, 0.1) for step, name in enumerate("abc")]
    assert [[(name, round(seconds, 6)) for name, seconds in piece] for piece in pieces] == [
        [("held", 0.1)],
        [("held", 0.05), ("a", 0.05)],
        [("a", 0.05), ("b", 0.05)],
    ]


@pytest.mark.slow
def test_the_sweep_finds_where_a_model_gives_out(good, bends, monkeypatch):
    monkeypatch.setattr("ghostlap.evaluation.scores.SWEEP_STEPS", {"darkness": (0, 0.2, 0.7), "delay_s": (0, 1.5)})
    margins = evaluate(lambda frame: good(frame) if frame.mean() > 70 else 0.0, bends, sweep=True).margins
    assert margins == {"darkness": (0.2, 0.7), "delay_s": (0, 1.5)}


def test_it_says_when_the_model_was_trained_on_the_frames(bends):
    model = load_model(LAKE_MODEL)
    model = replace(model, info=replace(model.info, trained_frames=bends.examples.fingerprint[::2]))
    assert "trained on 50% of these frames" in evaluate(model, bends)._repr_html_()


def test_without_speeds_or_enough_road_there_are_errors_and_a_reason(lake_survey):
    short = lake_survey.recording.select(slice(100, 130))
    for laps, reason in ((short, "too little"), (replace(short, speed_mph=short.speed_mph * np.nan), "no speeds")):
        summary = evaluate(lambda _: 0.1, laps).to_dict()
        assert reason in summary["verdict"]
        assert summary["interventions"] is None
        assert summary["mae"] == pytest.approx(np.abs(short.steering - 0.1).mean())


@pytest.mark.slow
def test_any_keras_model_of_the_raw_frame_can_be_scored(lake_lap, tmp_path, capsys):
    layers = [
        keras.Input((160, 320, 3)),
        keras.layers.GlobalAveragePooling2D(),
        keras.layers.Dense(1, None, False, "zeros"),
    ]
    keras.Sequential(layers).save(tmp_path / "theirs.keras")
    assert run_command("evaluate", [str(tmp_path / "theirs.keras"), str(lake_lap), "--json", "--limit", "2"]) == 0
    summary = json.loads(capsys.readouterr().out)
    assert summary["km"] == pytest.approx(1.13, abs=0.02)
    assert summary["nvidia_1m"]["interventions"] > summary["interventions"] > 15
    assert summary["rmse"] == summary["always_straight"]["rmse"]


def test_a_recording_a_path_and_a_list_of_paths_are_the_same(laps):
    first, *others = (evaluate(np.std, where).to_dict() for where in (load_recordings(laps), laps, str(laps), [laps]))
    assert others == [first] * 3 and first["course"] == f"a replay of {laps.name}"


def test_a_name_is_a_track_unless_a_folder_has_it_too(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    evaluation = evaluate(lambda _: 0.0, "lake", laps=0.02, light="dusk", speed_mph=9)
    assert evaluation.course.name == "the built-in lake track (dusk)" and evaluation.scores.mean_speed_mph < 10
    (tmp_path / "lake").mkdir()
    with pytest.raises(GhostlapError, match="is a built-in track and a folder"):
        evaluate(lambda _: 0.0, "lake")


@pytest.mark.parametrize(
    ("model", "where", "options", "words"),
    [
        (None, "lake", {}, "not a model"),
        (np.std, None, {}, "Say where to drive"),
        (np.std, 7, {}, "Say where to drive"),
        (np.std, np.zeros((2, 160, 320, 3)), {}, "Say where to drive"),
        (np.std, "moon", {}, "moon"),
        (np.std, [], {}, "No recording"),
        (np.std, "lake", {"speed": 9}, "speed_mph"),
        (np.std, "lake", {"delay_s": "long"}, "Give a number"),
        (np.std, "lake", {"limit_m": 2}, "not an option here"),
        (np.std, "LAPS", {"light": "dusk"}, "not an option here"),
        (np.std, "LAPS", {"paper_smoothing": 0}, "above 0"),
        (lambda: 0.0, "LAPS", {}, "must take one RGB frame"),
        (lambda frame: frame, "LAPS", {}, "must return one number"),
        (lambda _: np.nan, "LAPS", {}, "cannot be scored"),
    ],
)
def test_wrong_arguments_are_named(model, where, options, words, laps):
    with pytest.raises(GhostlapError, match=words):
        evaluate(model, laps if isinstance(where, str) and where == "LAPS" else where, **options)


def test_a_report_and_a_film_keep_the_earlier_ones(laps, tmp_path):
    evaluation = evaluate(lambda _: 0.0, load_recordings(laps).select(slice(70)))
    for name, save in (("a.html", evaluation.save_report), ("a&b.mp4", evaluation.film)):
        path = tmp_path / name
        path.write_text("earlier")
        saved = save(path)
        assert Path(saved) == path and path.stat().st_size > 10_000
        assert [kept.read_text() for kept in tmp_path.glob(f"previous/*{path.name}")] == ["earlier"]
        for wrong in (None, tmp_path / "a.txt"):
            with pytest.raises(GhostlapError, match=f"ends in {path.suffix}"):
                save(wrong)
    assert 'src="data:video/mp4;base64,' in saved._repr_html_() and "a&amp;b.mp4" in saved._repr_html_()


def test_the_film_shows_the_reports_drive_whatever_the_limit_and_the_model_do(lake_survey, tmp_path, monkeypatch):
    captions, rng = [], np.random.default_rng(0)
    monkeypatch.setattr(
        "ghostlap.reports.films.annotated",
        lambda frame, *_, caption, title: captions.append(f"{title}: {caption}") or frame,
    )
    result = evaluate(lambda _: rng.normal(0.1, 0.3), part_of(lake_survey, 20, 110), limit_m=0.5)
    result.film(tmp_path / "drive.mp4")
    failures = len(result.drive.exits)
    assert 0 < failures < result.at_limit.interventions
    assert len(captions) == len(result.drive.trace.steering) and captions[-1].endswith(f"failures so far: {failures}")
    assert captions[0].startswith(f"{result.model.name} on a replay of lake: ")
    exits = [result.drive.exits[0]._replace(is_sure=False), *result.drive.exits[1:]]
    replace(result, drive=replace(result.drive, exits=exits)).film(tmp_path / "unsure.mp4")
    assert any(caption.endswith("failures so far: 1 (1 unsure; number 1 was unsure)") for caption in captions)


@pytest.fixture
def beside_laps(laps, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(TINY_MODEL, "m.h5")
    shutil.copytree(laps, "laps")
    shutil.make_archive("zipped", "zip", laps)
    write_recording(tmp_path / "other", np.zeros(3))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("words", "recordings", "films", "smoothing"),
    [
        ("m.h5 --video laps", "laps", ["evaluation.mp4"], None),
        ("m.h5 --video laps other", "laps, other", ["evaluation.mp4"], None),
        ("m.h5 other --video zipped.zip", "zipped.zip, other", ["evaluation.mp4"], None),
        ("--video m.h5 laps", "laps", ["evaluation.mp4"], None),
        ("m.h5 --video a.mp4 laps", "laps", ["a.mp4"], None),
        ("m.h5 --paper-smoothing laps", "laps", [], 0.35),
        ("m.h5 --paper-smoothing 0.5 laps --video", "laps", ["evaluation.mp4"], 0.5),
    ],
)
def test_a_recording_after_an_option_stays_a_recording(words, recordings, films, smoothing, beside_laps, capsys):
    assert run_command("evaluate", ["--json", *words.split()]) == 0
    summary = json.loads(capsys.readouterr().out)
    assert (summary["course"], summary["paper_smoothing"]) == (f"a replay of {recordings}", smoothing)
    assert [film.name for film in Path().glob("*.mp4")] == films


@pytest.mark.parametrize(
    ("words", "complaint"), [("m.h5 --video mistyped", "mistyped does not exist"), ("m.h5 laps --video a.avi", ".mp4")]
)
def test_a_wrong_word_after_video_is_refused_as_what_it_must_be(words, complaint, beside_laps, capsys):
    assert run_command("evaluate", words.split()) == 1
    assert complaint in capsys.readouterr().err
