"""compile, Keras objects, callbacks and the history work as a user of Keras expects."""

import csv
import json
import sys
from dataclasses import replace

import numpy as np
import pytest

from ghostlap import GhostlapError, load_model, train
from ghostlap.cli import run_command
from ghostlap.importing import open_model
from ghostlap.networks.backend import keras
from ghostlap.reports.training_commands import repeating_options
from ghostlap.training import planning
from ghostlap.training.losses import OwnLoss, loss_for
from ghostlap.training.method import keras_objects
from ghostlap.training.run import train_one_model
from tests.test_training import fail_at, weights

callbacks, layers, optimizers = keras.callbacks, keras.layers, keras.optimizers
BRIEF = {"balance": lambda steering, rng: np.arange(64), "epochs": 2, "held_out": 0.05}


def small(*compiled, **more):
    """A `build_model`. Its layer of 32 gets the output that foresees bends."""

    def build_model(shape):
        hidden = [layers.AveragePooling2D(16), layers.Flatten(), layers.Dense(32, activation="elu")]
        model = keras.Sequential([keras.Input(shape), *hidden, layers.Dense(1)])
        if compiled:
            model.compile(*compiled, **more)
        return model

    return build_model


@pytest.fixture
def run(lake_survey, tmp_path):
    """Trains with no verdict and no page."""

    def run(model, name="model.h5", report=print, objects=(None, None), callbacks=None, **options):
        request = planning.make_request(model, **BRIEF | options)
        request = replace(request, keras_objects=keras_objects(*objects, callbacks))
        return train_one_model(request, lake_survey, tmp_path / name, report)

    return run


def method_of(record):
    return tuple(record.settings.get(name) for name in ("loss", "optimiser", "learning_rate", "schedule"))


def rows_of(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


class Spy(callbacks.Callback):
    def __init__(self):
        super().__init__()
        self._weights = []
        self.heard = []

    def on_epoch_end(self, epoch, logs):
        self._weights.append(self.model.get_weights())
        self.heard.append(epoch)


class Scripted(callbacks.Callback):
    """Logs a figure that is best in the second epoch, for the callbacks after it to monitor."""

    def on_epoch_end(self, epoch, logs):
        logs["figure"] = [2.0, 1.0, 3.0, 4.0, 5.0, 6.0][epoch]


def test_a_compiled_loss_and_optimiser_are_what_moves_the_weights(run):
    def pushing_right(labels, answers):
        return -answers

    model = small(optimizers.SGD(0.01), pushing_right)((66, 200, 3))
    trained = run(model, precision="full")
    # This loss has the slope -1 in the last bias, whatever the pictures are, and there are four steps.
    assert model.layers[-1].bias.numpy() == pytest.approx([4 * 0.01])
    assert method_of(open_model(trained.path).info.training) == ("pushing_right()", "SGD()", 0.01, "constant")
    assert not model.optimizer.built


def test_the_usual_compile_is_the_same_as_its_options_and_an_option_wins(run):
    lines = []
    compiled = run(small("adam", "mae"), "compiled.h5")
    by_options = run(small("sgd", "huber"), report=lines.append, optimiser="adam", loss="mae", schedule="constant")
    assert method_of(compiled.record) == method_of(by_options.record) == ("mae", "adam", 0.001, "constant")
    assert np.array_equal(weights(compiled.path), weights(by_options.path))
    assert compiled.record.validation_id == by_options.record.validation_id
    assert sum("replaces the compiled" in line for line in lines) == 2


def test_a_compiled_model_trains_with_no_options(run):
    record = run(small("adam", "mse"), report=fail_at("Epoch 1", KeyboardInterrupt), **dict.fromkeys(BRIEF)).record
    assert method_of(record) == ("mse", "adam", 0.001, "constant")
    assert record.keras_history["learning_rate"] == pytest.approx([0.001])


def test_keras_objects_reach_the_page_the_history_and_its_file(lake_survey, run, tmp_path):
    class Halving(optimizers.schedules.LearningRateSchedule):
        def __call__(self, step):
            return 0.01 * 0.5 ** keras.ops.cast(step, "float32")

    objects = {"loss": keras.losses.Huber(delta=0.5), "optimiser": optimizers.SGD(Halving(), momentum=0.9)}
    model = small("adam", "mse", metrics=["mae", keras.metrics.RootMeanSquaredError()])
    logger = callbacks.CSVLogger(tmp_path / "log.csv")
    result = train(lake_survey, tmp_path / "model.h5", model=model, callbacks=[logger], **objects, **BRIEF)
    record = open_model(result.path).info.training
    assert method_of(record) == ("Huber(delta=0.5)", "SGD(momentum=0.9)", None, "Halving()")
    for text in ("Huber(delta=0.5)", "SGD(momentum=0.9)", "Halving()", "CSVLogger"):
        assert text in result.page.read_text(encoding="utf-8")
    assert repeating_options(replace(record, code={})) is None

    history = result.history
    keras_keys = {prefix + name for prefix in ("", "val_") for name in ("loss", "mae", "root_mean_squared_error")}
    assert history.keys() == keras_keys | {"learning_rate"} and history == record.keras_history
    assert history["learning_rate"] == pytest.approx([0.005, 0.00125])
    for path, names in ((result.history_file, history), (logger.filename, keras_keys)):
        rows = rows_of(tmp_path / path)
        assert {name: [float(row[name]) for row in rows] for name in names} == {name: history[name] for name in names}

    lines = []
    again = run(result.path, "again.h5", lines.append, epochs=1).record
    assert method_of(again) == ("mse", "muon", 0.001, "cosine")
    assert sum(line.startswith("Not kept") for line in lines) == 3


def test_a_metric_is_measured_on_the_same_answers_as_the_loss(run):
    def in_numpy(labels, answers):
        assert np.isfinite(answers.numpy()).all()
        return keras.ops.abs(answers - labels)

    model = small("adam", in_numpy, metrics=["mae", "accuracy"], loss_weights=[2], run_eagerly=True)
    history = run(model, recipe="classic", balance=None, samples_per_epoch=None, epochs=1).record.keras_history
    assert history["loss"] == pytest.approx([2 * history["mae"][0]], rel=1e-4)
    assert history["val_loss"] == pytest.approx(history["val_mae"], rel=1e-4) and "val_accuracy" in history


def test_each_output_can_have_a_loss_and_a_weight():
    labels, answers = np.array([[0, 0], [0, np.nan]], "f"), np.array([[3, 3], [-4, 9]], "f")
    others = {"throttle": OwnLoss("mae()", keras.losses.mean_absolute_error)}
    loss = loss_for("mse", ("steering", "throttle"), others, {"throttle": 0.5})
    assert float(loss(labels, answers)) == pytest.approx(12.5 + 0.5 * 3 / 2)


def test_a_callback_that_only_watches_changes_nothing_and_hears_every_hook(run):
    heard = []

    class Listener(callbacks.Callback):
        def on_train_end(self, logs):
            heard.append(self.model.predict(np.zeros((2, 66, 200, 3)), verbose=0).shape)

    listener = Listener()
    parts = ("epoch", "train_batch", "test", "test_batch")
    hooks = {f"on_{part}_{end}" for part in parts for end in ("begin", "end")}
    for hook in hooks:
        setattr(listener, hook, lambda *_, hook=hook, **__: heard.append(hook))
    watched, alone = run(small(), "watched.h5", callbacks=[listener]), run(small())
    assert weights(watched.path) == pytest.approx(weights(alone.path), abs=1e-6)
    assert set(heard[:-1]) == hooks and heard[-1] == (2, 1) and heard.count("on_train_batch_end") == 4


@pytest.mark.parametrize("schedule", ["cosine", "constant"])
def test_a_users_callback_can_set_the_rate_and_stop(schedule, run):
    class Freezing(Spy):
        def on_epoch_begin(self, epoch, logs=None):
            if epoch == 1:
                self.model.optimizer.learning_rate = 0.0

        def on_train_batch_end(self, batch, logs):
            self.model.stop_training = len(self.heard) == 2

    spy = Freezing()
    record = run(small(), callbacks=[spy], epochs=5, schedule=schedule).record
    assert [epoch.samples for epoch in record.history] == [64, 64, 32]
    assert all(map(np.array_equal, spy._weights[0], spy._weights[2]))
    assert record.settings["schedule"] == f"a callback (in place of {schedule})"


def test_the_usual_callbacks_do_their_work_and_resume_exactly(run, tmp_path, lake_survey):
    def usual(name):
        watching = {"monitor": "figure", "mode": "min"}
        return [
            Scripted(),
            Spy(),
            callbacks.ReduceLROnPlateau(factor=0.5, patience=2, **watching),
            callbacks.EarlyStopping(patience=3, restore_best_weights=True, **watching),
            callbacks.ModelCheckpoint(tmp_path / f"{name}-best.keras", save_best_only=True, **watching),
            callbacks.ModelCheckpoint(tmp_path / f"{name}.weights.h5", save_weights_only=True),
            callbacks.CSVLogger(tmp_path / f"{name}.csv"),
        ]

    listed = usual("whole")
    whole = run(small(), "whole.h5", callbacks=listed, epochs=6)
    assert (whole.record.epochs, whole.record.best_epoch) == (5, 2)
    assert whole.record.keras_history["learning_rate"] == pytest.approx([0.003] * 4 + [0.0015])
    assert (
        whole.record.settings["schedule"] == "ReduceLROnPlateau(monitor='figure', mode='min', factor=0.5, patience=2)"
    )
    # ModelCheckpoint has kept the best epoch too, as a model file that drives.
    best, frame = load_model(tmp_path / "whole-best.keras"), lake_survey.recording.frame(0)
    assert best.info.bend_head == whole.info.bend_head and best(frame) == load_model(whole.path)(frame)
    last = small()((66, 200, 3))
    last.load_weights(tmp_path / "whole.weights.h5")
    assert np.array_equal(last.get_weights()[0], listed[1]._weights[-1][0])

    with pytest.raises(SystemExit):
        run(small(), report=fail_at("Epoch 3", SystemExit), callbacks=usual("resumed"), epochs=6)
    with pytest.raises(GhostlapError, match="Cannot resume"):
        run(small(), must_resume=True, schedule="constant", epochs=6)
    listed = usual("resumed")
    resumed = run(small(), callbacks=listed, must_resume=True, epochs=6)
    assert replace(resumed.record, seconds=0) == replace(whole.record, seconds=0)
    assert listed[1].heard == [0, 1, 2, 3, 4]
    assert rows_of(tmp_path / "resumed.csv") == rows_of(tmp_path / "whole.csv")
    for files in (("model.h5", "whole.h5"), ("resumed-best.keras", "whole-best.keras")):
        assert np.array_equal(*(weights(tmp_path / name) for name in files))


def test_a_callback_finds_the_users_own_model_up_to_date(run):
    model, spy, seen = small()((66, 200, 3)), Spy(), []
    looking = callbacks.LambdaCallback(on_epoch_end=lambda *_: seen.append(model.get_weights()[0]))
    run(model, callbacks=[spy, looking], precision="mixed")
    assert np.array_equal(seen, [each[0] for each in spy._weights]) and not np.array_equal(*seen)


def test_a_callback_that_compiles_again_is_not_ignored(run):
    class Switching(callbacks.Callback):
        def on_epoch_end(self, epoch, logs):
            self.model.compile("sgd", "mse")

    with pytest.raises(GhostlapError, match="once for each stage"):
        run(small(), callbacks=[Switching()])


def test_a_run_with_an_edited_loss_is_not_resumed(run):
    def weighted(factor):
        return lambda labels, answers: factor * (answers - labels) ** 2

    with pytest.raises(SystemExit):
        run(small(), report=fail_at("Epoch 1", SystemExit), objects=(weighted(1), None))
    with pytest.raises(GhostlapError, match="other code"):
        run(small(), objects=(weighted(2), None), must_resume=True)


@pytest.mark.slow
def test_tensorboard_gets_both_curves(run, tmp_path):
    events = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    import tensorflow as tf

    history = run(small(), callbacks=[callbacks.TensorBoard(tmp_path, histogram_freq=1)]).record.keras_history
    for folder, name in (("train", "loss"), ("validation", "val_loss")):
        written = events.EventAccumulator(str(tmp_path / folder)).Reload().Tensors("epoch_loss")
        assert [float(tf.make_ndarray(each.tensor_proto)) for each in written] == pytest.approx(history[name])


class OwnStep(keras.Sequential):
    def train_step(self, data):
        return {}


def decaying():
    return optimizers.Adam(optimizers.schedules.ExponentialDecay(0.01, 10, 0.5))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (lambda: {"loss": "mes"}, "The loss is 'mes'. Choose one of: mse"),
        (lambda: {"optimiser": 3}, "The optimiser is 3"),
        (lambda: {"callbacks": [callbacks.EarlyStopping]}, "Give Keras callbacks"),
        (lambda: {"callbacks": [callbacks.TensorBoard()]}, "pip install tensorboard"),
        (lambda: {"loss": lambda answers: answers}, r"The loss <lambda>\(\) failed"),
        (lambda: {"callbacks": [callbacks.ReduceLROnPlateau()], "schedule": "cosine"}, "both set the rate"),
        (lambda: {"callbacks": [callbacks.ReduceLROnPlateau()], "optimiser": decaying()}, "both set the rate"),
        (lambda: {"optimiser": decaying(), "schedule": "steps"}, "a schedule of its own, ExponentialDecay"),
        (lambda: {"model": small("adam", ["mse", "mae"])}, "Give one for each"),
        (lambda: {"model": small("adam", "mse", metrics=["mea"])}, "metric failed.*mea"),
        (lambda: {"model": lambda shape: OwnStep(small()(shape).layers)}, "train_step of its own"),
    ],
)
def test_what_cannot_be_honoured_is_refused_before_training(options, message, lake_survey, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorboard", None)
    with pytest.raises(GhostlapError, match=message):
        train(lake_survey, tmp_path / "model.h5", **BRIEF | {"model": small()} | options())
    assert not list(tmp_path.iterdir())


def test_json_is_all_that_train_py_prints(laps, tmp_path, capsys):
    network = tmp_path / "mine.py"
    network.write_text("from tests.test_keras_habits import small\nbuild_model = small('rmsprop', 'log_cosh')\n")
    words = [laps, "--arch", network, "--epochs", 2, "-o", tmp_path / "model.h5", "--json"]
    assert run_command("train", list(map(str, words))) == 0
    printed = capsys.readouterr()
    result = json.loads(printed.out)
    assert result["training"]["settings"]["optimiser"] == "RMSprop()" and "Loss: log_cosh()" in printed.err
    assert len(result["history"]["val_loss"]) == len(rows_of(tmp_path / result["history_file"])) == 2
    assert result["evaluation"]["verdict"]
