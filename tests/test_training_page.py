"""The page that training writes, and its comparison with the run before."""

import re
from dataclasses import replace

import numpy as np
import pytest
from ghostlap.training.progress import progress_since, run_before, validation_id

from ghostlap import train
from ghostlap.networks.architecture import Plan
from ghostlap.networks.catalogue import ARCHITECTURES, build_network
from ghostlap.networks.inspection import inspect_model
from ghostlap.networks.lazy import keras
from ghostlap.networks.model_file import load_network
from ghostlap.reports import training_plots as plots
from ghostlap.reports.charts import WIDE_PX
from ghostlap.reports.network_diagram import MOST_ROWS, blocks_of
from ghostlap.reports.training_page import _validation_answers
from ghostlap.training import planning
from tests.helpers import LAKE_MODEL
from tests.reports import text_of, tiny_network

QUICK = {"epochs": 1, "samples_per_epoch": 64, "learning_rate": 1e-7}


@pytest.fixture(scope="module")
def trained(lake_survey, tmp_path_factory):
    """A model that has hardly learned, in the place of one that drives."""
    path = tmp_path_factory.mktemp("page") / "model.h5"
    path.write_bytes(LAKE_MODEL.read_bytes())
    return train(lake_survey, path, **QUICK)


def pipeline_of(survey, **options):
    design = planning.design(**QUICK | options)
    return planning.plan_pipeline(survey, planning.usual_split(survey.recording, design), design)


@pytest.mark.slow
def test_the_page_holds_the_whole_run(trained):
    page = trained.page.read_text(encoding="utf-8")
    assert trained.page == trained.path.with_name("model.report.html") and trained.page_content in trained._repr_html_()
    for words in (
        "Histograms",
        "Recorded: ",
        "Shown: moved",
        "A diagram",
        "The training loss",
        "The model&#39;s answers",
    ):
        assert f'alt="{words}' in page
    text = text_of(page)
    assert trained.evaluation.verdict.headline in text and trained.progress.sentence in text
    assert f"{trained.info.training.validation_loss:.3g}" in text and "from held-out rows only" in text


@pytest.mark.slow
def test_the_answers_on_the_page_are_those_of_the_validation_loss(trained, lake_survey):
    network = load_network(inspect_model(trained.path))
    labels, answers = _validation_answers(
        pipeline_of(lake_survey), lambda inputs: network.predict_on_batch(inputs[0]), 800
    )
    assert np.mean((labels - answers) ** 2) == pytest.approx(trained.info.training.validation_loss, rel=0.02)


@pytest.mark.slow
def test_the_predictions_stand_against_the_label_that_is_learned(trained, lake_survey):
    pipeline = pipeline_of(lake_survey)
    lines = {
        line.get_label(): line.get_ydata() for line in plots.predictions_chart(trained, pipeline, WIDE_PX).axes[0].lines
    }
    rows = np.flatnonzero(pipeline.split.validation)[:20]
    assert lines["label"][:20] == pytest.approx(pipeline.recipe.views(rows, *np.zeros((3, 20))).steering)
    assert lines["recorded"][:20] == pytest.approx(lake_survey.recording.steering[rows])


@pytest.mark.slow
def test_it_is_worse_than_a_model_that_drives_and_as_good_as_itself(trained, lake_survey):
    assert trained.progress.is_better is False and trained.progress.sentence.startswith("Worse than the run before")
    assert "validation losses are not compared" in trained.progress.remarks[0]
    file, pipeline = inspect_model(trained.path), pipeline_of(lake_survey)
    same = progress_since(file, trained.info, pipeline, trained.evaluation)
    assert (same.is_better, same.changes, same.rows[-1][0]) == (None, [], "Validation loss")
    assert all(before == now for _, before, now in same.rows)


@pytest.mark.slow
def test_a_model_that_knows_more_of_the_road_is_not_called_the_better(trained, lake_survey):
    file = inspect_model(LAKE_MODEL)
    knowing = replace(file, info=replace(file.info, trained_frames=lake_survey.recording.fingerprint))
    info = replace(trained.info, trained_frames=trained.info.trained_frames[:10])
    progress = progress_since(knowing, info, pipeline_of(lake_survey), trained.evaluation)
    assert progress.is_better is None and "the earlier model learned more of these very frames" in progress.sentence


@pytest.mark.slow
@pytest.mark.parametrize(("ratio", "is_better"), [(2, True), (1.05, None), (0.5, False)])
def test_without_a_drive_the_same_validation_decides_and_changes_are_named(trained, lake_survey, ratio, is_better):
    now = trained.info.training
    then = now | {"validation_loss": now["validation_loss"] * ratio, "settings": {"epochs": 9}, "code": "damaged"}
    file = replace(inspect_model(trained.path), info=replace(trained.info, training=then))
    progress = progress_since(file, trained.info, pipeline_of(lake_survey), None)
    assert (progress.is_better, progress.changes) == (is_better, ["epochs: 9 → 1"])


def test_losses_are_comparable_only_on_the_same_samples_and_labels(lake_survey):
    usual = validation_id(pipeline_of(lake_survey))
    assert validation_id(pipeline_of(lake_survey, seed=3, epochs=4)) == usual
    for change in ({"held_out": 0.3}, {"look_ahead_m": 7}, {"loss": "mae"}):
        assert validation_id(pipeline_of(lake_survey, **change)) != usual


def test_with_no_model_before_it_says_why(tmp_path):
    assert "this is the first m.h5" in run_before(tmp_path / "m.h5", None).sentence
    assert run_before(tmp_path / "m.h5", parent := inspect_model(LAKE_MODEL)) is parent
    (tmp_path / "m.h5").write_text("not a model")
    assert "cannot read the earlier m.h5" in run_before(tmp_path / "m.h5", None).sentence


@pytest.mark.slow
def test_a_failure_to_draw_costs_neither_the_model_nor_its_verdict(laps, tmp_path, monkeypatch):
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda *_, **__: 1 / 0)
    lines = []
    result = train(laps, tmp_path / "model.h5", model=tiny_network, epochs=1, report=lines.append)
    assert inspect_model(result.path).info.training.epochs == 1 and result.evaluation.verdict.headline
    assert (result.page, result.plots, sum("but the model is saved" in line for line in lines)) == (None, (), 2)
    assert [path.name for path in tmp_path.iterdir()] == ["model.h5"]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["pilotnet", "pilotnet-lstm", "accel-fusion"])
def test_the_diagram_has_every_weight_and_no_loose_end(name):
    network = build_network(name, Plan((66, 200, 3), ARCHITECTURES[name].window))
    blocks = blocks_of(network)
    assert sum(block.weights for block in blocks) == network.count_params()
    assert {row for block in blocks for row in block.sources} == set(range(len(blocks) - 1))
    assert sum(not block.sources for block in blocks) == len(network.inputs)
    assert any(block.title.startswith("LSTM") for block in blocks) == ("lstm" in name)


@pytest.mark.slow
def test_a_long_network_with_a_shortcut_is_drawn_in_bounded_rows():
    given = features = keras.Input((4,))
    for _ in range(60):
        features = keras.layers.Dense(4)(features)
    blocks = blocks_of(keras.Model(given, features + given))
    assert len(blocks) == MOST_ROWS and blocks[-1].sources == (0, MOST_ROWS - 2)
    assert sum(block.weights for block in blocks) == 60 * 20
    assert [block.sources for block in blocks[1:-1]] == [(row,) for row in range(MOST_ROWS - 2)]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"model": tiny_network, "recipe": "classic", "smooth_labels_s": 0.3}, "copies to mirror"),
        ({"model": "accel-mlp"}, "predicts acceleration"),
        ({"model": "pilotnet-lstm", "input_size": "64x64"}, "Augmented pictures"),
        ({"model": tiny_network, "folds": 2}, "learned from all rows"),
    ],
)
def test_every_kind_of_run_gets_one_page(settling, tmp_path, options, words):
    result = train(settling, tmp_path / "model.keras", epochs=1, **options)
    assert list(tmp_path.glob("*.html")) == [result.page] and words in text_of(result.page_content)
    assert not re.search(r"\b(nan|None)\b", text_of(result.page_content))


@pytest.mark.slow
def test_a_stopped_run_replaces_the_earlier_page_and_gives_no_verdict(laps, tmp_path):
    def stop(line):
        if line.startswith("Epoch 1"):
            raise KeyboardInterrupt

    (tmp_path / "model.report.html").write_text("about another model")
    result = train(laps, tmp_path / "model.h5", model=tiny_network, report=stop)
    assert "No verdict Training was stopped" in text_of(result.page.read_text(encoding="utf-8"))
