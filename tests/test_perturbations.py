"""Experiments: spoilt frames, several tracks, and the table of frames."""

import csv
import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ghostlap import evaluate
from ghostlap.cli import run_command
from ghostlap.errors import GhostlapError
from ghostlap.evaluation.closed_loop import Conditions, run
from ghostlap.pilot import load_model
from ghostlap.sim.perturbations import KINDS, Perturbation, shadows
from ghostlap.sim.track import TrackSettings, expand_track_names
from ghostlap.sim.track_world import TrackCourse
from tests.helpers import LAKE_MODEL, TINY_MODEL, road_frame

FRAME = road_frame(0.2)


@pytest.fixture(scope="module")
def lake():
    return load_model(LAKE_MODEL), TrackCourse(TrackSettings(laps=0.06))


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_is_repeatable_and_grows_with_its_strength(kind):
    frame, spoil = FRAME.copy(), KINDS[kind]
    changes = [np.abs(spoil(frame, strength, 7).astype(int) - FRAME).mean() for strength in (0, 0.3, 1)]
    assert changes[0] < 0.01 < changes[1] < changes[2]
    assert np.array_equal(spoil(frame, 0.5, 7), spoil(frame, 0.5, 7)) and np.array_equal(frame, FRAME)


def test_shadows_lie_on_the_ground_come_nearer_and_leave_what_is_dark_already():
    road, shade = (np.full((160, 320, 3), level, np.uint8) for level in (150, 40))
    frames = np.array([shadows(road, 0.4, number) for number in range(0, 320, 4)])
    assert (frames[:, :55] == 150).all() and np.array_equal(shadows(shade, 1, 0), shade)
    assert (frames[:, 130, 160, 0] < 100).mean() == pytest.approx(0.4, abs=0.08)
    red, _, blue = frames[:, 130].min(axis=(0, 1))
    assert red < blue < 60
    # Rows 81 and 99 show the ground 7 m and 4 m ahead, and each of these frames is 3 m after the one before.
    assert np.corrcoef(frames[:-1, 81, 160, 0], frames[1:, 99, 160, 0])[0, 1] > 0.9


@given(st.lists(st.tuples(st.sampled_from(list(KINDS)), st.integers(0, 100)), min_size=1, max_size=3))
def test_a_perturbation_reads_back_as_it_is_printed(parts):
    perturbation = Perturbation(tuple((kind, percent / 100) for kind, percent in parts))
    assert Perturbation.of(str(perturbation)) == perturbation


@pytest.mark.parametrize("wrong", ["snow", "fog:2", "fog:nan", "fog:0,5", "", 3])
def test_a_wrong_perturbation_is_refused(wrong):
    with pytest.raises(GhostlapError, match=r"fog:0\.5"):
        Conditions(perturb=wrong)


@pytest.mark.parametrize("function", [lambda frame: frame / 255, lambda frame: frame[0], lambda frame: None, lambda: 0])
def test_a_function_that_gives_no_frame_is_refused(function):
    with pytest.raises(GhostlapError, match="Your perturb function"):
        Perturbation.of(function)(FRAME, 0)


def test_the_model_sees_what_a_function_makes_of_the_frames():
    seen = []
    result = evaluate(lambda frame: seen.append(frame.max()) or 0.0, "lake", laps=0.01, perturb=np.zeros_like)
    assert seen.count(0) >= len(result.drive.trace.steering)
    assert json.loads(json.dumps(result.to_dict()))["conditions"]["perturb"] == "your function"


def test_a_model_in_a_function_drives_as_it_does_by_itself(lake):
    model, course = lake
    itself, wrapped = (run(each, course, Conditions()) for each in (model, load_model(lambda frame: model(frame))))
    assert itself.trace.speed_mph.max() > 25
    assert np.array_equal(itself.trace.speed_mph, wrapped.trace.speed_mph)


def test_ranges_of_seeds_are_written_out():
    assert expand_track_names(["lake", "random:1-3", "random:2", "hilly:4-4-reverse"]) == [
        *("lake", "random:1", "random:2", "random:3", "hilly:4-reverse")
    ]
    for wrong in ("random:5-1", "random:1-999999999", "moon"):
        with pytest.raises(GhostlapError, match=wrong):
            expand_track_names([wrong])


@pytest.mark.slow
def test_every_named_track_is_driven_and_every_frame_is_listed(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    words = [str(LAKE_MODEL), "--track", "lake", "--track", "random:1-2", "--laps", "0.02", "--csv"]
    assert run_command("evaluate", [*words, "--perturb", "fog:0.2", "--perturb", "rain", "--json"]) == 0
    results = json.loads(capsys.readouterr().out)
    assert [each["track"] for each in results] == ["lake", "random:1", "random:2"]
    assert {each["conditions"]["perturb"] for each in results} == {"fog:0.2,rain:0.5"}
    with (tmp_path / "frames.csv").open(encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    for each in results:
        own = [row for row in rows if row["course"] == each["course"]]
        assert len(own) == round(each["seconds"] * 15)
        assert np.mean([abs(float(row["offset_m"])) for row in own]) == pytest.approx(each["mean_offset_m"], abs=1e-3)
    assert run_command("evaluate", words) == 0
    assert (
        "of 3 tracks" in capsys.readouterr().out and (tmp_path / "report.html").read_text().count("<summary>ran") == 2
    )


def test_a_recording_after_the_csv_option_is_read_and_not_written_over(laps, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    before = (log := laps / "driving_log.csv").read_bytes()
    assert run_command("evaluate", [str(TINY_MODEL), "--json", "--csv", str(log)]) == 0
    assert log.read_bytes() == before and "steering" in (tmp_path / "frames.csv").read_text(encoding="utf-8-sig")


def test_a_command_that_takes_one_track_refuses_two(tmp_path, capsys):
    with pytest.raises(SystemExit):
        run_command("record", [str(tmp_path / "laps"), "--track", "lake", "--track", "jungle"])
    assert "one --track" in capsys.readouterr().err
