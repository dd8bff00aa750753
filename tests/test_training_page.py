"""The page that training writes."""

import re
import zipfile
from base64 import b64encode

import numpy as np
import pytest

from ghostlap import train
from ghostlap.importing import open_model
from ghostlap.networks.lazy import keras
from ghostlap.networks.saving import load_network
from ghostlap.reports import article_figures
from ghostlap.reports import training_plots as plots
from ghostlap.reports.charts import WIDE_PX
from ghostlap.reports.contact_sheet import first_samples
from ghostlap.reports.network_diagram import MOST_ROWS, blocks_of
from ghostlap.training import planning
from tests.helpers import LAKE_MODEL, built, write_recording
from tests.reports import text_of, tiny_network

# In bfloat16, which some processors get, the validation loss is not quite that of the saved 32-bit network.
QUICK = {"epochs": 1, "samples_per_epoch": 64, "learning_rate": 1e-7, "precision": "full"}


@pytest.fixture(scope="module")
def trained(lake_survey, tmp_path_factory):
    """A model that has hardly learned, in the place of one that drives."""
    path = tmp_path_factory.mktemp("page") / "model.h5"
    path.write_bytes(LAKE_MODEL.read_bytes())
    return train(lake_survey, path, **QUICK)


def pipeline_of(survey, **options):
    request = planning.make_request(**QUICK | options)
    return planning.plan_pipeline(request, survey)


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
    network = load_network(open_model(trained.path))
    pipeline = pipeline_of(lake_survey)
    labels, answers = pipeline.labels_and_answers(
        pipeline.validation_feed(), lambda inputs: network.predict_on_batch(inputs[0])
    )
    text = text_of(trained.page_content)
    assert f"one of {len(labels):,} validation samples" in text
    assert f"would miss by {np.sqrt(np.mean(labels**2)):.3f}" in text
    assert np.mean((labels - answers) ** 2) == pytest.approx(trained.info.training.validation_loss, rel=1e-3)


@pytest.mark.slow
def test_the_predictions_stand_against_the_label_that_is_learned(trained, lake_survey):
    pipeline = pipeline_of(lake_survey)
    lines = {
        line.get_label(): line.get_ydata()
        for line in plots.predictions_chart(trained.answers, pipeline, WIDE_PX).axes[0].lines
    }
    rows = np.flatnonzero(pipeline.split.validation)[:20]
    assert lines["label"][:20] == pytest.approx(pipeline.recipe.views(rows, *np.zeros((3, 20))).steering)
    assert lines["recorded"][:20] == pytest.approx(lake_survey.recording.steering[rows])


def classic_pipeline(survey, **options):
    return planning.plan_pipeline(planning.make_request(recipe="classic", **options), survey)


def figures_of(result):
    with zipfile.ZipFile(result.path.with_suffix(".figures.zip")) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


@pytest.mark.slow
def test_each_figure_of_the_page_is_a_file(laps, tmp_path):
    result = train(laps, tmp_path / "model.h5", model=tiny_network, recipe="classic", epochs=1)
    figures, page = figures_of(result), result.page_content
    named = {"network", "loss", "answers", "predictions", "balancing", "crop", "flip", "shift", "brightness", "shadow"}
    assert {f"{name}.png" for name in named} | {"histogram-7-trim.png", "sample-1-shown.jpg"} <= set(figures)
    assert len(figures) == page.count("<img ")
    assert all(b64encode(content).decode() in page for content in figures.values())


@pytest.mark.slow
def test_more_laps_are_asked_for_only_beside_a_drive_that_did_not_pass(trained, lake_survey, tmp_path):
    passed = train(lake_survey, tmp_path / "model.h5", model=LAKE_MODEL, **QUICK)
    assert passed.evaluation.verdict.will_drive and "needs more laps" not in text_of(passed.page_content)
    assert "needs more laps" in text_of(trained.page_content)
    assert {"drive.png", "map.png", "failure-1-recorded.jpg", "failure-1-shown.jpg"} <= set(figures_of(trained))


def test_a_mirrored_sample_is_captioned_with_its_mirrored_pose(lake_survey):
    def sometimes_mirrored(image, steering, rng):
        return (image[:, ::-1], 0.3 - steering) if rng.random() < 0.5 else (image, steering)

    pipeline = pipeline_of(lake_survey, augment=sometimes_mirrored)
    table = pipeline.training_samples(pipeline.rng_for(1))
    sides = set()
    for index, sample in enumerate(first_samples(pipeline, 12)):
        side = 1 if np.array_equal(sample.picture, pipeline.draw(table, index)) else -1
        assert sample.pose.startswith("mirrored") == (side < 0)
        if table.is_moved(index):
            sides.add(side)
            assert f"moved {side * table.offset_m[index]:+z.1f} m" in sample.pose
    assert sides == {1, -1}


def test_the_articles_histograms_come_in_its_order_and_end_with_the_epoch(tmp_path):
    steering = np.resize([0, 0, 0, 0.1, 0.1, 0.1, 0.1, 0.1, 0.1, 0.1, 0.1, 0.9], 240)
    laps = write_recording(tmp_path, steering + (steering > 0.5) * np.linspace(-1.8, 0.1, 240))
    pipeline = classic_pipeline(planning.survey_of(laps, lambda _: None))
    stages = article_figures.article_stages(pipeline)
    assert list(stages) == ["recorded", "zero drop", "side cameras", "flip", "shift", "outliers", "trim"]
    recorded, zero_drop, sides, flip, shift, outliers, trim = map(len, stages.values())
    assert recorded > zero_drop and flip == shift >= outliers > trim
    assert (sides, flip) == pytest.approx((3 * zero_drop, 6 * zero_drop), rel=0.05)
    assert trim == pytest.approx(len(pipeline.training_samples(pipeline.rng_for(1))), rel=0.02)


def test_each_change_is_shown_by_itself_and_only_if_the_run_made_it(laps):
    survey = planning.survey_of(laps, lambda _: None)
    changes = article_figures.each_change(classic_pipeline(survey))
    assert list(changes) == ["crop", "flip", "shift", "brightness", "shadow"]
    before, flipped = changes["flip"].values()
    assert np.array_equal(flipped, before[:, ::-1])
    _, shadowed = changes["shadow"].values()
    assert (shadowed <= before).all() and (shadowed == before).all(axis=2).any()
    assert "shadow" not in article_figures.each_change(classic_pipeline(survey, shadow_share=0))
    darker = classic_pipeline(survey, augment=lambda image, steering, rng: (image // 2, steering))
    assert list(article_figures.each_change(darker)) == ["crop"]
    assert list(article_figures.article_stages(darker))[-3:] == ["augment", "outliers", "trim"]


def test_losses_are_comparable_only_on_the_same_samples_and_labels(lake_survey):
    usual = pipeline_of(lake_survey).validation_id
    assert pipeline_of(lake_survey, seed=3, epochs=4).validation_id == usual
    for change in ({"held_out": 0.3}, {"look_ahead_m": 7}, {"loss": "mae"}):
        assert pipeline_of(lake_survey, **change).validation_id != usual


@pytest.mark.slow
def test_a_failure_to_draw_costs_neither_the_model_nor_its_verdict(laps, tmp_path, monkeypatch):
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda *_, **__: 1 / 0)
    lines = []
    result = train(laps, tmp_path / "model.h5", model=tiny_network, epochs=1, report=lines.append)
    assert open_model(result.path).info.training.epochs == 1 and result.evaluation.verdict.headline
    assert (result.page, result.plots, sum("but the model is saved" in line for line in lines)) == (None, (), 2)
    assert {path.name for path in tmp_path.iterdir()} == {"model.h5", "model.history.csv"}


@pytest.mark.slow
@pytest.mark.parametrize("name", ["pilotnet", "pilotnet-lstm", "accel-fusion"])
def test_the_diagram_has_every_weight_and_no_loose_end(name):
    network, _ = built(name)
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
