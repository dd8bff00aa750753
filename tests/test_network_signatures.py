"""A network says what it needs: windows, the speed and the throttle, in Keras models and in functions."""

import threading
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import ghostlap
from ghostlap.cli import run_command
from ghostlap.importing import open_model
from ghostlap.networks import adopting
from ghostlap.networks.backend import keras
from ghostlap.networks.bend_head import bend_head_weights, with_bend_head
from ghostlap.networks.catalogue import ARCHITECTURES
from ghostlap.networks.model_info import ModelInfo
from ghostlap.networks.parts import split_in_time
from ghostlap.networks.saving import save_model
from ghostlap.pilot import Pilot, PilotSettings, load_model
from ghostlap.pilot.attention import Attention
from ghostlap.samples.preprocessing import Preprocessing
from ghostlap.sim.vehicle import Drivetrain
from ghostlap.sim.wire import SimulatorWire
from ghostlap.training import planning
from tests.helpers import ROOT, ask, grey_jpeg, road_frame, serving

layers, SHAPE = keras.layers, (32, 32, 3)
PREPROCESSING = Preprocessing(height_px=32, width_px=32)


def encoder(*first):
    return keras.Sequential([*first, layers.Conv2D(4, 5, 4, activation="elu"), layers.Flatten(), layers.Dense(32)])


def windowed(*steps):
    return keras.Sequential([keras.Input((4, *SHAPE)), *steps, layers.Dense(1)])


def attending():
    pictures = keras.Input((4, *SHAPE))
    x = layers.TimeDistributed(encoder())(pictures)
    x = x + layers.MultiHeadAttention(2, 4)(x, x)
    return keras.Model(pictures, layers.Dense(1)(x[:, -1]))


def with_speed(speed_shape=(1,)):
    picture, speed = keras.Input(SHAPE), keras.Input(speed_shape, name="speed")
    x = layers.Concatenate()([encoder()(picture), layers.Flatten()(speed)])
    return keras.Model([speed, picture], [layers.Dense(1, name="throttle")(x), layers.Dense(1)(x)])


def with_everything():
    inputs = {"frames": keras.Input((4, *SHAPE), name="frames"), "speed": keras.Input((4, 1), name="speed")}
    x = layers.Concatenate()([layers.TimeDistributed(encoder())(inputs["frames"]), inputs["speed"]])
    x = layers.GRU(8, return_sequences=True)(x)
    return keras.Model(inputs, {"steering": layers.Dense(1)(x), "throttle": layers.Dense(1)(x)})


NETWORKS = {
    "gru": lambda: windowed(layers.TimeDistributed(encoder()), layers.GRU(8)),
    "layer by layer": lambda: windowed(
        layers.Lambda(lambda x: x * 2 - 0.1),
        layers.TimeDistributed(layers.Conv2D(4, 5, 4)),
        layers.BatchNormalization(),
        layers.TimeDistributed(layers.Lambda(keras.ops.tanh)),
        layers.TimeDistributed(layers.Flatten()),
        layers.Bidirectional(layers.LSTM(8, dropout=0.1)),
    ),
    "conv3d": lambda: windowed(
        layers.Conv3D(8, (2, 5, 5), (1, 2, 2)),
        layers.MaxPooling3D(2, padding="same"),
        layers.AveragePooling3D((1, 2, 2)),
        layers.Flatten(),
    ),
    "convlstm": lambda: windowed(layers.ConvLSTM2D(8, 5, 4), layers.Flatten()),
    "attention": attending,
    "speed": with_speed,
    "two values": lambda: keras.Sequential([keras.Input(SHAPE), encoder(), layers.Dense(2)]),
    "everything": with_everything,
}


@pytest.fixture(autouse=True)
def seeded():
    keras.utils.set_random_seed(0)


def saved(model, path):
    """With a bend head. Returns the network with that head, and its description."""
    network, window = adopting.adopt(model, SHAPE)
    network = adopting.with_features_marked(network)
    weights = (*np.full(len(bend_head_weights(with_bend_head(network))) - 1, 0.002).tolist(), 0.5)
    info = ModelInfo("mine", PREPROCESSING, bend_head=weights, window=window)
    adopting.refuse_code(network, path.suffix)
    save_model(network, path, info)
    return with_bend_head(network, weights), info


@pytest.mark.parametrize("name", NETWORKS)
def test_live_it_answers_as_keras_does_for_the_last_frames_and_foresees_bends(name, tmp_path):
    network, info = saved(NETWORKS[name](), tmp_path / "model.h5")
    frames, speeds_mph = [road_frame(step / 10 - 0.3) for step in range(6)], np.arange(15.0, 21)
    follow = load_model(tmp_path / "model.h5").follow()
    live = [follow(frame, step / 10, speeds_mph[step]) for step, frame in enumerate(frames)][-1]

    last_four = {"picture": list(map(PREPROCESSING.prepare, frames[-4:])), "speed": speeds_mph[-4:, None] / 30}
    timed = info.window.timed_streams
    inputs = [np.float32([last_four[each] if each in timed else last_four[each][-1]]) for each in info.window.streams]
    in_keras = np.reshape(network(inputs if inputs[1:] else inputs[0]), (-1, len(info.answers)))[-1]
    assert [getattr(live, each) for each in info.answers] == pytest.approx(in_keras.clip(-1, 1), abs=5e-3)
    assert (live.throttle is not None) == (name in ("speed", "two values", "everything"))


def test_the_server_hands_it_the_speed_and_sends_its_throttle_and_its_attention_can_be_drawn(tmp_path):
    model = with_speed()
    model.get_layer("throttle").set_weights([np.eye(33)[:, -1:], np.zeros(1)])
    saved(model, tmp_path / "model.h5")
    loaded = load_model(tmp_path / "model.h5")
    with serving(loaded, PilotSettings(cornering_mps2=30)) as server, SimulatorWire(server.port) as wire:
        assert ask(wire, grey_jpeg(), 9).throttle == pytest.approx(9 / 30, abs=1e-3)
    assert Attention(loaded)(road_frame(0.2)).max() > 200
    with pytest.raises(ghostlap.GhostlapError, match=r"model\(frame, speed_mph\)"):
        loaded(road_frame(0))


@pytest.mark.parametrize("name", ["gru", "layer by layer", "attention", "everything"])
def test_what_is_inside_time_distributed_is_left_out_of_the_work_for_a_window(name):
    _, head = split_in_time(*adopting.adopt(NETWORKS[name](), SHAPE))
    assert "Conv2D" not in head.to_json()


def test_outputs_are_told_by_name_and_else_by_order():
    model = with_speed()
    network, window = adopting.adopt(model, SHAPE)
    inputs = [np.ones((2, 1), "f"), np.ones((2, *SHAPE), "f")]
    throttle, steering = model(inputs)
    assert window.outputs == ("steering", "throttle")
    assert np.array(network(inputs)) == pytest.approx(np.hstack([steering, throttle]))


def test_a_window_that_scales_by_itself_gets_the_cameras_values():
    scale = layers.Lambda(lambda x: x / 255 - 0.5)
    inside = windowed(layers.TimeDistributed(encoder(scale)), layers.GRU(2))
    before = windowed(layers.Rescaling(1 / 255), layers.Conv3D(2, 3), layers.Flatten())
    gains = [adopting.suited_to(adopting.adopt(each, SHAPE)[0], PREPROCESSING).gain for each in (inside, before)]
    assert gains == [(1.0,), (1.0,)]
    assert adopting.suited_to(adopting.adopt(NETWORKS["gru"](), SHAPE)[0], PREPROCESSING) == PREPROCESSING


def joined(*inputs, units=1, name=None):
    x = layers.Concatenate()([layers.Flatten()(each) for each in inputs] * 2)
    return keras.Model(list(inputs), layers.Dense(units, name=name)(x))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: joined(keras.Input(SHAPE), keras.Input((1,), name="velocity")), "'velocity'.*name=\"speed\""),
        (lambda: joined(keras.Input(SHAPE), keras.Input(SHAPE, name="left")), "nothing to give.*'left'"),
        (lambda: with_speed((4,)), r"'speed', of shape \(4,\)"),
        (lambda: joined(keras.Input((4, *SHAPE)), keras.Input((3, 1), name="speed")), "length 3 and 4"),
        (lambda: joined(keras.Input((65, 4, 4, 3))), "from 1 to 64"),
        (lambda: keras.Sequential([keras.Input((None, *SHAPE)), layers.ConvLSTM2D(1, 3)]), "State one length"),
        (lambda: joined(keras.Input((1,), name="speed")), "sees no picture"),
        (lambda: joined(keras.Input(SHAPE), units=3), r"shape \(3,\).*Dense\(2\)"),
        (lambda: joined(keras.Input(SHAPE), name="throttle"), r"Dense\(1\) for the steering"),
        (lambda: windowed(layers.Conv3D(1, 3)), "cannot drive"),
    ],
)
def test_anything_else_is_refused_before_training_with_what_would_work(make, message, laps, tmp_path):
    with pytest.raises(ghostlap.GhostlapError, match=message):
        ghostlap.train(laps, tmp_path / "model.h5", model=make())
    assert not list(tmp_path.iterdir())


def test_data_without_speeds_is_refused_for_a_network_that_needs_them(laps):
    recording = ghostlap.load_recordings(laps)
    with pytest.raises(ghostlap.GhostlapError, match="speed, which this data lacks"):
        ghostlap.dataset(replace(recording, speed_mph=recording.speed_mph * np.nan), model=with_speed())


def test_the_throttle_is_taught_at_every_speed_and_leads_to_the_persons(laps):
    data = ghostlap.dataset(laps, model=with_speed(), batch_size=256)
    (speeds, _), (throttle, _) = data[0]
    speeds_mph = 30 * speeds
    # The person drives at 24.5 mph, which takes a throttle of 0.19.
    assert throttle[speeds_mph < 10].min() == 1 and speeds_mph.min() < 2 and throttle[speeds_mph > 28].max() < 0
    assert throttle[np.abs(speeds_mph - 24.5) < 0.3] == pytest.approx(0.19, abs=0.03)
    assert 30 * data.validation[0][0][0] == pytest.approx(24.5, abs=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["gru", "speed", "two values", "everything"])
def test_ones_own_fit_gets_its_inputs_and_labels_and_is_saved_and_scored(name, laps, tmp_path):
    model = NETWORKS[name]()
    data = ghostlap.dataset(laps, model=model)
    model.compile("adam", keras.tree.map_structure(lambda _: "mse", getattr(model, "output", None)))
    losses = model.fit(data, validation_data=data.validation, epochs=3, verbose=0).history["loss"]
    path = ghostlap.save_model(model, tmp_path / "model.h5")
    assert losses[-1] < losses[0] and open_model(path).window == data.info.window
    assert np.isfinite(ghostlap.evaluate(path, laps).open_loop.errors.rmse)


def test_a_model_that_was_fitted_on_another_kind_of_data_set_is_not_saved(laps, tmp_path):
    with pytest.raises(ghostlap.GhostlapError, match="cannot have learned"):
        data = ghostlap.dataset(laps, input_size="32x32")
        ghostlap.save_model(NETWORKS["two values"](), tmp_path / "model.h5", data)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["gru", "two values", "everything"])
def test_it_is_exported(name, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    _, info = saved(NETWORKS[name](), path := tmp_path / "model.h5")
    for suffix in (".tflite", ".keras", ".onnx"):
        assert run_command("model", [str(path), "--export", "-o", str(tmp_path / f"out{suffix}")]) == 0
    session = onnxruntime.InferenceSession(tmp_path / "out.onnx")
    assert {each.name for each in session.get_outputs()} == set(info.window.outputs)
    assert open_model(tmp_path / "out.keras").window == info.window


def final_speed_mph(model, settings=None):
    pilot, car = Pilot(model, settings), Drivetrain()
    for step in range(600):
        car.advance(pilot.step(road_frame(0), car.speed_mph, step / 10).throttle, 0.1)
    return car.speed_mph


def test_a_functions_throttle_works_the_pedals_under_the_ceiling_and_the_cornering_limit():
    assert Pilot(lambda frame, speed_mph: (0.1, speed_mph / 50)).step(road_frame(0), 10, 0) == pytest.approx((0.1, 0.2))
    assert final_speed_mph(lambda _: (0, 1)) == pytest.approx(30, abs=0.3)
    assert final_speed_mph(lambda _: np.array([[0, 1]]), PilotSettings(12)) == pytest.approx(12, abs=0.3)
    gently = PilotSettings(cornering_mps2=2)
    assert final_speed_mph(lambda _: (0.5, 1), gently) == pytest.approx(final_speed_mph(lambda _: 0.5, gently), abs=0.1)
    assert final_speed_mph(lambda _: (0, 0)) == 0


def test_braking_never_becomes_reverse():
    throttles = [Pilot(lambda _: (0, -1)).step(road_frame(0), speed_mph, 0).throttle for speed_mph in (20, 4)]
    assert throttles == [-0.025, 0]


def test_a_network_that_never_presses_the_pedal_still_pulls_away_and_can_be_the_throttle_model(tmp_path):
    model = NETWORKS["two values"]()
    model.layers[-1].set_weights([np.zeros((32, 2)), np.array([0, -0.5])])
    saved(model, tmp_path / "model.h5")
    pedals = load_model(tmp_path / "model.h5")
    assert 5 < final_speed_mph(pedals) < 7
    assert Pilot(lambda _: 0.1, throttle_model=pedals).step(road_frame(0), 10, 0) == pytest.approx((0.1, -0.0125))


@pytest.mark.parametrize("answer", [(0, 0, 0), (), "left", None, {"steering": 0}])
def test_a_function_that_returns_something_else_is_told_what_would_work(answer):
    with pytest.raises(ghostlap.GhostlapError, match=r"or the pair \(steering, throttle\)"):
        load_model(lambda _: answer)(road_frame(0))


def test_a_function_gets_one_drive_at_a_time_in_order(laps):
    class Remembering:
        def __init__(self):
            self.drives, self.threads = [], set()

        def reset(self):
            self.drives.append([])

        def __call__(self, frame, speed_mph):
            self.drives[-1].append(speed_mph)
            self.threads.add(threading.current_thread())
            return 0.0, 0.2

    recording = replace(ghostlap.load_recordings(laps), speed_mph=10 + np.arange(120) / 10)
    ghostlap.evaluate(driver := Remembering(), recording)
    assert driver.threads == {threading.current_thread()} and recording.speed_mph.tolist() in driver.drives


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_new_copies_a_network_with_its_presets(name, tmp_path):
    assert run_command("new", [str(tmp_path), "--arch", name]) == 0
    copy, original = planning.make_request(tmp_path / "model.py").architecture, ARCHITECTURES[name]
    text = (tmp_path / "model.py").read_text()
    assert text.startswith(Path(original.source or ROOT / "model.py").read_text()) and text.count("run_script(") == 1
    assert (copy.presets, copy.backbone) == (original.presets, original.backbone)


@pytest.mark.parametrize(
    ("presets", "message"), [("3", "not settings by name"), ('{"default": {"epoch": 1}}', "epochs")]
)
def test_wrong_presets_get_a_message(presets, message, tmp_path):
    (tmp_path / "mine.py").write_text(f"PRESETS = {presets}\ndef build_model(input_shape): ...")
    with pytest.raises(ghostlap.GhostlapError, match=message):
        planning.make_request(tmp_path / "mine.py")


@pytest.mark.slow
@pytest.mark.parametrize("example", ["gru.py", "speed_and_throttle.py"])
def test_an_example_trains_with_no_options_and_laps_the_lake(example, lake_survey, tmp_path):
    result = ghostlap.train(lake_survey, tmp_path / "model.h5", model=ROOT / "examples" / example)
    lap = ghostlap.evaluate(result, "lake")
    assert any(result.info.bend_head) and lap.scores.interventions == 0 and lap.lap_time_s < 130
