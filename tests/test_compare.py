import csv
import inspect
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ghostlap import evaluate
from ghostlap.cli import EXIT_INTERRUPTED, run_command
from ghostlap.evaluation.acceleration import ACCELERATION_UNIT
from ghostlap.evaluation.comparison import Row, mean_of, ranked
from ghostlap.pilot import PilotSettings, load_model
from ghostlap.reports.comparison import Comparison
from ghostlap.reports.verdicts import Verdict
from tests.helpers import LAKE_MODEL, ROOT, TINY_MODEL
from tests.reports import tiny_network


def row(name, interventions=None, rmse=0.1, unit="degrees", **changes):
    driven = {"km": 1.0, "interventions": interventions, "will_drive": interventions == 0, "least_room_m": 0.0}
    driven["failures"] = interventions
    values = ({} if interventions is None else driven) | changes
    return Row(name, unit, rmse, 0.1, 0.2, 0.2, 1000, 1.0, None, 0.0, **values)


def seeds(name, counts, speeds_mph=(20, 20, 20)):
    pairs = enumerate(zip(counts, speeds_mph, strict=True))
    return mean_of(name, [row(f"{name} (seed {seed})", count, mean_speed_mph=mph) for seed, (count, mph) in pairs])


@pytest.mark.parametrize(
    ("rows", "order", "sentence"),
    [
        ([row("a", 9, rmse=0.01), row("b", 0), row("c", 1)], "b1 c2 a3", "The winner: b. It alone passed"),
        ([row("a", 0), row("b", 0, least_room_m=1.0), row("c", 4)], "b1 a1 c3", "A tie: b and a. Each passed"),
        ([row("a", 31), row("b", 30)], "b1 a1", "A tie: b and a. No model passed"),
        ([row("a", 30), row("b", 3)], "b1 a2", "The winner: b. It needed help least often, but no model passed"),
        ([row("a", 0, will_drive=None), row("b", 0)], "b1 a2", "The winner: b."),
        ([row("a", 0, will_drive=None), row("b", 2)], "a1 b2", "cannot tell whether it will drive"),
        ([row("a", rmse=0.2), row("b", rmse=0.1)], "b1 a2", "The winner: b. It has the lowest error"),
        ([row("a", rmse=0.101), row("b", rmse=0.1)], "b1 a1", "A tie: b and a. Their errors"),
        ([row("a", rmse=0.01, unit=ACCELERATION_UNIT), row("b", 5)], "b1 a1", "No winner for steering: b is the only"),
        ([row("a", 0, mean_speed_mph=16), row("b", 0, mean_speed_mph=22)], "b1 a2", "b. It is the quickest"),
        ([row("a", 0, mean_speed_mph=22), row("b", 0, mean_speed_mph=22.3)], "b1 a1", "none is clearly the quicker"),
        ([row("a", 1, mean_speed_mph=29), row("b", 0, mean_speed_mph=9)], "b1 a2", "b. It alone passed"),
        ([seeds("a", [0, 0, 0]), seeds("b", [4, 5, 6])], "a1 b2", "a. It alone passed with every seed"),
        ([seeds("a", [0, 0, 0]), seeds("b", [0, 0, 9])], "a1 b1", "beyond the spread over the seeds"),
        ([seeds("a", [1, 2, 9]), seeds("b", [4, 12, 20])], "a1 b1", "beyond the spread over the seeds"),
        ([seeds("a", [0, 0, 0], [18, 21, 24]), seeds("b", [0, 0, 0])], "a1 b1", "A tie"),
        ([seeds("a", [0, 0, 0], [23, 24, 25]), seeds("b", [0, 0, 0])], "a1 b2", "24.0 mph against 20.0"),
        ([seeds("a", [2, 2, 2]), seeds("b", [9, 9, 9]), seeds("c", [1, 1, 40])], "a1 b1 c1", "A tie"),
        ([row("a", rmse=0.2, learned_the_recorded=False), row("b", rmse=0.1)], "b1 a1", "No winner for steering"),
    ],
)
def test_the_order_is_by_driving_and_the_winner_or_the_tie_is_named(rows, order, sentence):
    assert " ".join(f"{each.name}{each.place}" for each in ranked(rows)) == order
    assert sentence in Comparison(ranked(rows), "laps").winners[0]


@given(st.lists(st.integers(0, 40), min_size=1, max_size=8))
def test_needing_more_help_never_gives_a_better_place(counts):
    rows = [row(str(number), count) for number, count in enumerate(counts)]
    places = {(each.interventions, each.place) for each in ranked(rows)}
    assert len(places) == len(set(counts)) and [place for _, place in sorted(places)] == sorted(p for _, p in places)


def test_it_says_why_a_column_is_missing():
    rows = ranked([row("a"), row("b", unit=ACCELERATION_UNIT)])
    assert [each.failures for each in rows] == [None, None]
    comparison = Comparison(rows, "laps", why_no_drive="the log has no speeds.")
    tables = " ".join(map(str, comparison.tables))
    assert "RMSE" in tables and "Interventions" not in tables and "Training" not in tables
    text = " ".join(comparison.notes)
    for words in ("No model could drive: the log has no speeds.", "no driving for b", "no training time for a and b"):
        assert words in text


def test_the_chart_says_what_was_scored_who_won_and_which_way_is_better(tmp_path):
    comparison = Comparison(ranked([row("b", 7), row(r"$\bad{$", 0)]), "all of my_laps (9 frames)")
    comparison.save(tmp_path / "c.png")
    figure = comparison.chart()
    assert r"The winner: $\bad{$" in figure.get_suptitle() and "all of my_laps" in figure.get_suptitle()
    titles = [panel.get_title("left") for panel in figure.axes if panel.get_visible()]
    assert titles[:2] == ["Interventions\nfewer is better", "Room to edge (m)\nmore is better"]
    assert all(title.endswith("is better") for title in titles) and "RMSE\nlower is better" in titles


def test_the_terminal_the_chart_and_the_sheet_all_have_the_spread_and_every_doubt(tmp_path):
    doubtful = row("c.h5", 0, will_drive=None, unsure_exits=7, learned_the_recorded=False)
    rows = ranked([seeds("--from a.h5", [4, 5, 9]), doubtful])
    verdicts = {"c.h5": Verdict(None, "Cannot tell: its views are distorted.", [])}
    comparison = Comparison(rows, "laps", "Conditions: speed limit 16 mph.", None, verdicts, {"d.h5": "It is damaged."})
    figure = comparison.chart()
    drawn = [figure.get_suptitle(), figure.get_supxlabel(), *(it.get_text() for ax in figure.axes for it in ax.texts)]
    printed = [comparison.heading, *map(str, comparison.tables), *comparison.notes]
    for text in (" ".join(" ".join(each).split()) for each in (drawn, printed)):
        for words in ("6.0 ± 2.6", "limit 16 mph", "c.h5: Cannot tell: its views", "Left out: d.h5. It is damaged."):
            assert words in text
        assert "different labels cannot be compared" in text
    titles = [panel.get_title("left").split("\n")[0] for panel in figure.axes]
    assert "Unsure" in titles and "RMSE" not in titles
    _, sheet, _ = comparison.save(tmp_path / "c.png")
    first, second, last = csv.DictReader(sheet.read_text(encoding="utf-8-sig").splitlines())
    assert (first["verdict"], first["unsure_exits"], last["left_out"]) == ("cannot tell", "7", "It is damaged.")
    assert (second["name"], second["seeds"], second["verdict"]) == ("'--from a.h5", "3", "0 of 3 pass")
    assert (float(second["interventions"]), float(second["interventions_sd"])) == pytest.approx((6, 7**0.5))


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        (["laps", "--models", "pilotnet", "--weights", "here"], "Drop --weights"),
        (["laps", "--models", "pilotnet", "a.h5", "--backbone", "trained"], "Drop --weights and --backbone"),
        (["laps", "--models", "pilotnet --weights here"], "Drop --weights"),
        (["laps", "--models", "a.h5", "--seeds", "3"], "would do nothing"),
        (["laps", "--models", "pilotnet", "--seeds", "0"], "Choose from 1"),
        (["laps", "--models", "pilotnet", "pilotnet --recipy classic"], "--recipy"),
        (["laps", "--models", "pilotnet --recipe 'classic"], "No closing quotation"),
        (["laps", "--models", "pilotnet --speed 9"], "options of train.py"),
        (["laps", "--models", "pilotnet --folds 3"], "Drop --folds"),
        (["laps", "--models", "pilotnet --arch mine.py"], "two networks"),
        (["laps", "--models", "a.h5 --epochs 2"], '"--from a.h5 --epochs 2"'),
        (["--models", "pilotnet", "--track", "lake"], "Name the recorded laps"),
        (["--models", "a.h5"], "or a built-in track"),
    ],
)
def test_an_option_that_cannot_be_used_is_refused_at_once(words, complaint, laps, tmp_path, capsys):
    assert run_command("compare", [*(str(laps) if it == "laps" else it for it in words), "-o", str(tmp_path)]) == 1
    assert complaint in capsys.readouterr().err and not list(tmp_path.iterdir())


@pytest.mark.slow
def test_files_drive_a_track_at_one_stated_speed_and_under_the_given_conditions(tmp_path, capsys):
    slow = ROOT / "models" / "jungle.h5"
    limit_mph = round(min(PilotSettings().cruise_mph(load_model(each)) for each in (LAKE_MODEL, slow)))
    options = ["--track", "lake", "--laps", "0.1", "--delay", "0.1", "--perturb", "fog:0.1", "-o", str(tmp_path)]
    assert run_command("compare", ["--models", str(LAKE_MODEL), str(slow), *options]) == 0
    printed = " ".join(capsys.readouterr().out.split())
    assert f"speed limit {limit_mph} mph" in printed and "delay 0.1 s, perturbation fog:0.1" in printed
    alone = evaluate(LAKE_MODEL, "lake", laps=0.1, speed_mph=limit_mph, delay_s=0.1, perturb="fog:0.1")
    speeds = {each["name"]: each["mean_speed_mph"] for each in json.loads((tmp_path / "comparison.json").read_text())}
    assert speeds[str(LAKE_MODEL)] == alone.scores.mean_speed_mph and speeds[str(slow)] < limit_mph


@pytest.mark.slow
def test_variants_train_for_each_seed_and_a_stopped_comparison_goes_on(laps, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    source = f"""from pathlib import Path
{inspect.getsource(tiny_network)}
def build_model(shape):
    if Path("stop").exists() and Path("comparison/my-net.seed-1.h5").exists():
        raise KeyboardInterrupt
    return tiny_network(shape)
"""
    Path("my net.py").write_text(source)
    words = [str(laps), "--models", "my net.py", "my net.py --epochs 2", "--epochs", "1", "--seeds", "2", "--json"]
    words += ["--track", "lake", "--laps", "0.02"]
    Path("stop").touch()
    assert run_command("compare", words) == EXIT_INTERRUPTED
    Path("stop").unlink()
    capsys.readouterr()
    assert run_command("compare", words) == 0
    printed = capsys.readouterr()
    assert printed.err.count("is trained already") == printed.err.count("Training my net.py") == 2
    assert "Training my net.py --epochs 2 (seed 1)" in printed.err
    for variant in json.loads(printed.out):
        errors = [run["rmse"] for run in variant["runs"]]
        assert (variant["rmse"], variant["rmse_sd"]) == pytest.approx((np.mean(errors), np.std(errors, ddof=1)))
        assert variant["rmse_sd"] > 0 and variant["trained_share"] == 0
    records = [load_model(f"comparison/my-net{it}.seed-1.h5").info.training for it in ("", "-epochs-2")]
    assert [(record.epochs, record.settings["seed"]) for record in records] == [(1, 1), (2, 1)]

    Path("my net.py").write_text(source.replace("2D(8)", "2D(6)"))
    assert run_command("compare", [word for word in words if word != "my net.py --epochs 2"]) == 0
    assert "is trained already" not in capsys.readouterr().err


@pytest.mark.slow
def test_files_drive_the_whole_recording_as_in_evaluate_and_a_bad_one_is_left_out(lake_lap, tmp_path, capsys):
    cut = tmp_path / "cut.h5"
    cut.write_bytes(LAKE_MODEL.read_bytes()[:5000])
    models = [str(each) for each in (cut, TINY_MODEL, tmp_path / "missing.h5", LAKE_MODEL)]
    assert run_command("compare", [str(lake_lap), "--models", *models, "-o", str(tmp_path)]) == 0
    best, worst = json.loads((tmp_path / "comparison.json").read_text())
    limit_mph = round(min(PilotSettings().cruise_mph(load_model(each)) for each in (TINY_MODEL, LAKE_MODEL)))
    alone = evaluate(TINY_MODEL, lake_lap, speed_mph=limit_mph)
    assert (worst["km"], worst["interventions"]) == (alone.scores.km, alone.scores.interventions)
    assert (worst["verdict"], best["name"], best["place"]) == (alone.verdict.headline, str(LAKE_MODEL), 1)
    printed = capsys.readouterr().out
    for words in (f"The winner: {LAKE_MODEL}", "Scored on all of lake", "cut.h5 is damaged", "missing.h5 is neither"):
        assert words in printed


@pytest.mark.slow
def test_files_can_still_be_scored_on_held_out_stretches(laps, tmp_path, capsys):
    models = [str(TINY_MODEL), shutil.copy(TINY_MODEL, str(tmp_path / "twin.h5"))]
    assert run_command("compare", [str(laps), "--models", *models, "--held-out", "0.25", "-o", str(tmp_path)]) == 0
    printed = " ".join(capsys.readouterr().out.split())
    assert "held-out stretches of" in printed and "(30 frames)" in printed and "A tie" in printed


def test_with_no_usable_model_it_fails(laps, tmp_path, capsys):
    assert run_command("compare", [str(laps), "--models", "a.h5", "b.h5", "-o", str(tmp_path)]) == 1
    printed = capsys.readouterr()
    assert "a.h5 is neither" in printed.out and "b.h5 is neither" in printed.err and not list(tmp_path.iterdir())


@pytest.mark.slow
def test_a_trained_network_drives_a_whole_lap_and_its_errors_are_held_out(lake_lap, tmp_path, capsys):
    options = ["--models", "pilotnet", "--epochs", "1", "--samples-per-epoch", "64", "-o", str(tmp_path)]
    assert run_command("compare", [str(lake_lap), *options]) == 0
    [trained] = json.loads((tmp_path / "comparison.json").read_text())
    assert trained["km"] > 1 and trained["trained_share"] == 0
    assert "driven on a lap that includes the training frames" in " ".join(capsys.readouterr().out.split())
