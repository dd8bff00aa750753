import json
import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ghostlap import evaluate
from ghostlap.cli import run_command
from ghostlap.evaluation.acceleration import ACCELERATION_UNIT
from ghostlap.evaluation.comparison import Row, ranked
from ghostlap.reports.charts import save_chart
from ghostlap.reports.comparison import comparison_chart, notes, tables, winners
from tests.helpers import LAKE_MODEL, TINY_MODEL


def row(name, interventions=None, rmse=0.1, unit="degrees", **changes):
    driven = {"km": 1.0, "interventions": interventions, "will_drive": interventions == 0, "least_room_m": 0.0}
    driven["failures"] = interventions
    values = ({} if interventions is None else driven) | changes
    return Row(name, unit, rmse, 0.1, 0.2, 0.2, 1000, 1.0, None, 0.0, **values)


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
    ],
)
def test_the_order_is_by_driving_and_the_winner_or_the_tie_is_named(rows, order, sentence):
    assert " ".join(f"{each.name}{each.place}" for each in ranked(rows)) == order
    assert sentence in winners(ranked(rows))[0]


@given(st.lists(st.integers(0, 40), min_size=1, max_size=8))
def test_needing_more_help_never_gives_a_better_place(counts):
    rows = [row(str(number), count) for number, count in enumerate(counts)]
    places = {(each.interventions, each.place) for each in ranked(rows)}
    assert len(places) == len(set(counts)) and [place for _, place in sorted(places)] == sorted(p for _, p in places)


def test_it_says_why_a_column_is_missing():
    rows = ranked([row("a"), row("b", unit=ACCELERATION_UNIT)])
    assert [each.failures for each in rows] == [None, None]
    [table] = tables(rows)
    assert "Interventions" not in str(table) and "Training" not in str(table)
    text = " ".join(notes(rows, "the log has no speeds."))
    for words in ("No model could drive: the log has no speeds.", "no driving for b", "no training time for a and b"):
        assert words in text


def test_the_chart_says_what_was_scored_who_won_and_which_way_is_better(tmp_path):
    figure = comparison_chart(ranked([row("b", 7), row(r"$\bad{$", 0)]), "all of my_laps (9 frames)")
    save_chart(figure, tmp_path / "c.png")
    assert r"The winner: $\bad{$" in figure.get_suptitle() and "all of my_laps" in figure.get_suptitle()
    titles = [panel.get_title("left") for panel in figure.axes if panel.get_visible()]
    assert titles[:2] == ["Interventions\nfewer is better", "Room to edge (m)\nmore is better"]
    assert all(title.endswith("is better") for title in titles)


@pytest.mark.slow
def test_files_drive_the_whole_recording_as_in_evaluate_and_a_bad_one_is_left_out(lake_lap, tmp_path, capsys):
    cut = tmp_path / "cut.h5"
    cut.write_bytes(LAKE_MODEL.read_bytes()[:5000])
    models = [str(each) for each in (cut, TINY_MODEL, tmp_path / "missing.h5", LAKE_MODEL)]
    assert run_command("compare", [str(lake_lap), "--models", *models, "-o", str(tmp_path)]) == 0
    best, worst = json.loads((tmp_path / "comparison.json").read_text())
    alone = evaluate(TINY_MODEL, lake_lap)
    assert (worst["km"], worst["interventions"]) == (alone.scores.km, alone.scores.interventions)
    assert (worst["verdict"], best["name"], best["place"]) == (alone.verdict.headline, str(LAKE_MODEL), 1)
    printed = capsys.readouterr().out
    for words in (f"The winner: {LAKE_MODEL}", "Scored on all of lake", "cut.h5 is damaged", "missing.h5 is neither"):
        assert words in printed


@pytest.mark.slow
def test_files_can_still_be_scored_on_held_out_stretches(laps, tmp_path, capsys):
    models = [str(TINY_MODEL), shutil.copy(TINY_MODEL, str(tmp_path / "twin.h5"))]
    assert run_command("compare", [str(laps), "--models", *models, "--held-out", "0.25", "-o", str(tmp_path)]) == 0
    printed = capsys.readouterr().out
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
    assert "driven on a lap that includes the training frames" in capsys.readouterr().out
