"""`--from` keeps the way in which the parent was trained."""

import json
import shutil

import h5py
import pytest

from ghostlap import GhostlapError, train
from ghostlap.training.planning import make_request, plan_pipeline
from tests.helpers import ROOT
from tests.test_training import tiny


def settings_from(parent, survey, **given):
    planned = make_request(parent, **given)
    return plan_pipeline(planned, survey).settings


def with_record(training, version, folder):
    path = shutil.copy(ROOT / "tests" / "data" / f"format-{version}-steers.h5", folder)
    with h5py.File(path, "r+") as file:
        file.attrs["ghostlap"] = json.dumps(json.loads(file.attrs["ghostlap"]) | {"training": training})
    return path


def test_a_classic_parent_is_retrained_against_the_same_labels(lake_survey, tmp_path):
    options, lines = {"zero_drop": 0.99, "side_cameras": "off", "batch_size": 16, "held_out": 0.1, "epochs": 1}, []
    parent = train(lake_survey, tmp_path / "a.h5", model=tiny, **options)
    child = train(lake_survey, tmp_path / "b.h5", model=parent.path, stop_loss=1e-6, report=lines.append)
    before, after = parent.info.training, child.info.training
    assert after.settings == before.settings | {"stop_loss": 1e-6}
    assert (after.recipe, after.validation_id) == ("classic", before.validation_id)
    kept = "--recipe classic --epochs 1 --batch-size 16 --held-out 0.1 --zero-drop 0.99 --side-cameras off"
    assert f"Kept from a.h5: {kept}" in lines
    assert any("never reached the stop loss of 1e-06" in line for line in lines)

    changed = settings_from(child.path, lake_survey, zero_drop=0.5)
    assert (changed.zero_drop, changed.side_cameras, changed.stop_loss) == (0.5, "off", None)
    other = settings_from(child.path, lake_survey, recipe="viewpoints")
    assert (other.zero_drop, other.optimiser, other.epochs, other.batch_size) == (None, "muon", 2, 16)


@pytest.mark.parametrize("name", ["lake", "jungle", "anywhere"])
def test_the_shipped_models_are_fine_tuned_briefly(name, lake_survey):
    it = settings_from(ROOT / "models" / f"{name}.h5", lake_survey)
    assert (it.recipe, it.epochs, it.learning_rate, it.optimiser) == ("viewpoints", 2, 1e-3, "muon")
    assert (it.patience, it.zero_drop, it.shift_px, it.samples_per_epoch) == (None,) * 4


GROUPS = {"fit": {"recipe": None, "choose_by": "loss", "batch_size": 64}, "balance": {"zero_drop": 0.5, "trim": 3.0}}


@pytest.mark.parametrize(
    ("version", "training"),
    [
        (1, {"settings": GROUPS}),
        (2, {"recipe": "classic", "settings": GROUPS}),
        (2, {"recipe": "classic", "settings": {"batch_size": 64, "zero_drop": 0.5, "precision": "auto"}}),
        (3, {"recipe": "classic", "settings": {"batch_size": 64, "zero_drop": 0.5}, "chosen": ["zero_drop"]}),
    ],
)
def test_the_record_of_every_release_is_read(version, training, lake_survey, tmp_path):
    it = settings_from(with_record(training, version, tmp_path), lake_survey)
    assert (it.recipe, it.batch_size, it.zero_drop, it.trim, it.epochs) == ("classic", 64, 0.5, None, 30)


def test_the_default_recipe_keeps_its_options_and_a_smaller_learning_rate(lake_survey, tmp_path):
    stored = {"mirror": "off", "look_ahead_m": 8.0, "learning_rate": 1e-4, "epochs": 20}
    it = settings_from(with_record({"recipe": "viewpoints", "settings": stored}, 3, tmp_path), lake_survey)
    assert (it.mirror, it.look_ahead_m, it.learning_rate, it.epochs) == ("off", 8.0, 1e-4, 2)


def test_a_stored_setting_that_is_wrong_is_named_and_can_be_replaced(lake_survey, tmp_path):
    parent = with_record({"recipe": "classic", "settings": {"batch_size": "many"}}, 3, tmp_path)
    with pytest.raises(GhostlapError, match=r"cannot be kept.*--batch-size"):
        train(lake_survey, tmp_path / "model.h5", model=parent)
    assert settings_from(parent, lake_survey, batch_size=8).batch_size == 8
