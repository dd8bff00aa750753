"""Whether a run made a better model than the run before, and what changed."""

from dataclasses import replace

import pytest

from ghostlap import evaluate, train
from ghostlap.importing import open_model
from ghostlap.reports.progress import progress_since, run_before
from tests.helpers import LAKE_MODEL
from tests.reports import part_of, text_of


@pytest.fixture(scope="module")
def trained(lake_survey, tmp_path_factory):
    """A model that has hardly learned, in the place of one that drives."""
    path = tmp_path_factory.mktemp("before") / "model.h5"
    path.write_bytes(LAKE_MODEL.read_bytes())
    return train(lake_survey, path, epochs=1, samples_per_epoch=64, learning_rate=1e-7)


def with_record(info, **changes):
    return replace(info, training=replace(info.training, **changes))


def without_driving(trained, before, now):
    return progress_since(replace(open_model(trained.path), info=before), now, trained.held_out.examples, None)


@pytest.mark.slow
def test_it_is_worse_than_a_model_that_drives_and_as_good_as_itself(trained):
    assert trained.progress.is_better is False and trained.progress.sentence.startswith("Worse than the run before")
    assert "validation losses are not compared" in trained.progress.remarks[0]
    assert "Before Now Interventions 0 " in text_of(trained.page_content)
    same = progress_since(open_model(trained.path), trained.info, trained.held_out.examples, trained.evaluation)
    assert (same.is_better, same.changes, same.rows[-1][0]) == (None, [], "Validation loss")
    assert all(before == now for _, before, now in same.rows)


@pytest.mark.parametrize(("share", "is_better", "opening"), [(0.8, True, "Quicker than"), (1.2, False, "Slower than")])
def test_of_two_runs_that_need_no_help_the_quicker_is_the_better(lake_survey, share, is_better, opening):
    before = open_model(LAKE_MODEL)
    now = evaluate(LAKE_MODEL, part_of(lake_survey, 20, 200))
    trace = replace(now.drive.trace, step_s=now.drive.trace.step_s * share)
    now = replace(now, drive=replace(now.drive, trace=trace))
    progress = progress_since(before, before.info, now.course.examples, now)
    assert progress.is_better is is_better and progress.sentence.startswith(opening)
    assert f"at a mean of {now.scores.mean_speed_mph:.1f} mph against" in progress.sentence
    assert {"Mean mph", "Sideways (m/s^2)"} <= {row[0] for row in progress.rows}


@pytest.mark.slow
def test_a_model_that_knows_more_of_the_road_is_not_called_the_better(trained, lake_survey):
    file = open_model(LAKE_MODEL)
    knowing = replace(file, info=replace(file.info, trained_frames=lake_survey.recording.fingerprint))
    info = replace(trained.info, trained_frames=trained.info.trained_frames[:10])
    progress = progress_since(knowing, info, trained.held_out.examples, trained.evaluation)
    assert progress.is_better is None and "the earlier model learned more of these very frames" in progress.sentence


@pytest.mark.slow
@pytest.mark.parametrize(("ratio", "is_better"), [(2, True), (1.05, None), (0.5, False)])
def test_without_a_drive_the_same_validation_decides_and_changes_are_named(trained, ratio, is_better):
    now = trained.info.training
    settings = now.settings | {"seed": 9, "trim": 2}
    before = with_record(trained.info, validation_loss=now.validation_loss * ratio, settings=settings)
    progress = without_driving(trained, before, trained.info)
    assert (progress.is_better, progress.changes) == (is_better, ["seed: 9 → 0", "trim: 2 → default"])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("run", "words"),
    [
        ({"stopped_early": True}, "stopped early, after 3 epochs"),
        ({"interrupted": True}, "was stopped before its end, after 3 epochs"),
        ({}, "trained for 3 epochs"),
    ],
)
def test_the_epochs_are_those_that_really_ran(trained, run, words):
    now = with_record(trained.info, epochs=3, settings=trained.info.training.settings | {"epochs": 6}, **run)
    changes = without_driving(trained, trained.info, now).changes
    assert changes == [f"The new run {words}. The run before trained for 1 epoch."]


def test_with_no_model_before_it_says_why(tmp_path):
    assert "this is the first m.h5" in run_before(tmp_path / "m.h5", None)
    assert run_before(tmp_path / "m.h5", parent := open_model(LAKE_MODEL)) is parent
    (tmp_path / "m.h5").write_text("not a model")
    assert "cannot read the earlier m.h5" in run_before(tmp_path / "m.h5", None)
