"""Layers of code: what is read from them is what they would do, and none is run."""

import base64
import contextlib
import inspect
import json
import sys
from pathlib import Path
from types import SimpleNamespace

import h5py
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ghostlap.errors import GhostlapError
from ghostlap.importing.arithmetic import NotPlain, read_arithmetic
from ghostlap.importing.code_layers import read_function, replace_code
from ghostlap.importing.importer import import_model
from ghostlap.importing.sources import Sources
from ghostlap.importing.stand_ins import StandIn
from ghostlap.importing.steps import read_steps, stated_recipe
from ghostlap.networks.backend import keras
from ghostlap.networks.compiling import tf
from ghostlap.pilot import load_model
from tests.lambdas import FOLLOWED, NOT_FOLLOWED, as_keras_saves, defined
from tests.scripts import write_files

OLD = Path(__file__).parent / "data" / "old_keras"
FUNCTIONS = json.loads((OLD / "functions.json").read_text())
PICTURE_FUNCTIONS = json.loads((OLD / "picture_functions.json").read_text())
PLAIN = {
    "x/127.5 - 1": (1 / 127.5, -1),
    "(x - 128)/128": (1 / 128, -1),
    "-x * (1.0/255) + 1": (-1 / 255, 1),
    "several statements": (2 / 255, -1),
    "a closure": (1 / 255, 0),
    "a default": (1 / 200, 0),
}
PICTURES = np.random.default_rng(0).integers(0, 256, (2, 20, 32, 3)).astype(np.float32)


def result_of(program, pictures=PICTURES):
    picture = keras.Input(pictures.shape[1:])
    return np.array(keras.Model(picture, StandIn(json.dumps(program)).built_in(picture))(pictures))


def line_of(program):
    [(_, _, settings)] = program or [("scale", [0], {"scale": 1, "offset": 0})]
    return settings["scale"], settings["offset"]


@pytest.mark.parametrize("python", FUNCTIONS)
def test_arithmetic_is_read_from_every_pythons_bytecode(python):
    for name, line in PLAIN.items():
        assert line_of(read_function(FUNCTIONS[python][name], {})) == pytest.approx(line)
    for name in ("a branch", "a square"):
        with pytest.raises(NotPlain):
            read_function(FUNCTIONS[python][name], {})


@pytest.mark.parametrize("python", PICTURE_FUNCTIONS)
def test_every_pythons_bytecode_is_read_as_this_ones(python):
    for name, source in FOLLOWED.items():
        if (python, name) == ("3.14", "grey by slices") and sys.version_info < (3, 12):
            continue  # xdis hashes its constants, and these Pythons cannot hash a slice. It is refused.
        ours = read_function(as_keras_saves(defined(source)), {})
        assert ours and read_function(PICTURE_FUNCTIONS[python][name], {}) == ours, name
    for name in NOT_FOLLOWED:
        with pytest.raises(NotPlain):
            read_function(PICTURE_FUNCTIONS[python][name], {})


@pytest.mark.parametrize("name", FOLLOWED)
def test_the_built_in_layers_do_what_tensorflow_does(name):
    old, ops = tf.compat.v1, keras.ops
    backend = SimpleNamespace(
        tf=old, sum=ops.sum, mean=ops.mean, expand_dims=ops.expand_dims, clip=ops.clip, tanh=ops.tanh
    )
    function = defined(
        FOLLOWED[name],
        tf=old if "resize_images" in FOLLOWED[name] else tf,
        ktf=old,
        K=backend,
        np=np,
        __builtins__={"__import__": lambda name, *_: backend if "keras" in name else old},
    )
    program = read_function(as_keras_saves(function), {})
    expected = np.array(function(tf.constant(PICTURES)))
    assert result_of(program) == pytest.approx(expected, abs=4e-3 * float(expected.std()))


@pytest.mark.slow
def test_every_kind_is_imported_saved_and_compiled(tmp_path):
    layers, picture, functions = keras.layers, keras.Input(PICTURES.shape[1:]), PICTURE_FUNCTIONS["3.5"]
    branches = [layers.Lambda(lambda x: x, name=f"code_{number}")(picture) for number in range(len(FOLLOWED))]
    means = [layers.GlobalAveragePooling1D()(layers.Reshape((-1, 1))(each)) for each in branches]
    total = layers.Dense(1, kernel_initializer=keras.initializers.Constant(1e-4))(layers.Concatenate()(means))
    keras.Model(picture, total).save(path := tmp_path / "theirs.h5")
    with h5py.File(path, "r+") as file:
        config = json.loads(file.attrs["model_config"])
        lambdas = [each["config"] for each in config["config"]["layers"] if each["class_name"] == "Lambda"]
        for layer, name in zip(lambdas, FOLLOWED, strict=True):
            layer["function"] = functions[name]
        file.attrs["model_config"] = json.dumps(config)
    import_model(path, tmp_path / "ours.h5", preprocess="crop 60:80, columns 0:32, unchecked")
    frame = np.random.default_rng(0).integers(0, 256, (160, 320, 3))
    given = np.float32([frame[60:80, :32]])
    expected = 1e-4 * sum(result_of(read_function(functions[name], {}), given).mean() for name in FOLLOWED)
    assert load_model(tmp_path / "ours.h5")(frame) == pytest.approx(expected, abs=1e-5)


def test_resize_is_that_of_the_files_own_tensorflow():
    program = read_function(as_keras_saves(lambda x: tf.image.resize(x, (5, 8))), {}, is_tensorflow_1=True)
    assert result_of(program) == pytest.approx(np.array(tf.compat.v1.image.resize(PICTURES, (5, 8))), abs=1e-3)


def test_tensorflows_own_function_may_be_the_lambda():
    function = inspect.unwrap(tf.image.rgb_to_grayscale)
    assert result_of(read_function(as_keras_saves(function), {})) == pytest.approx(
        np.array(function(PICTURES)), abs=1e-3
    )


@given(
    st.sampled_from(sorted(PICTURE_FUNCTIONS)),
    st.sampled_from(sorted(FOLLOWED)),
    st.integers(0, 200),
    st.binary(min_size=1, max_size=4),
)
def test_damaged_bytecode_is_read_or_refused(python, name, place, damage):
    code, *rest = PICTURE_FUNCTIONS[python][name]
    code = bytearray(base64.b64decode(code))
    code[place : place + len(damage)] = damage
    with contextlib.suppress(NotPlain):
        program = read_function([base64.b64encode(code).decode(), *rest], {})
        assert all(source <= step for step, (_, sources, _) in enumerate(program) for source in sources)


@given(
    st.recursive(
        st.sampled_from(["x", "2", "0.5", "255"]),
        lambda part: st.builds("({}{}{})".format, part, st.sampled_from("+-*/"), part),
        max_leaves=6,
    )
)
def test_what_is_read_from_text_or_bytecode_is_what_the_function_does(expression):
    function = eval(f"lambda x: {expression}")
    for read in (lambda: read_arithmetic(expression), lambda: line_of(read_function(as_keras_saves(function), {}))):
        with contextlib.suppress(NotPlain):
            scale, offset = read()
            assert [scale * x + offset for x in (3.0, 170.0)] == pytest.approx([function(3.0), function(170.0)])


HELPERS = """
import tensorflow
from sizes import *

def shrink(x, enlarge=False):
    if enlarge:
        return x
    return tensorflow.image.resize(x, (HEIGHT, WIDTH))
"""


@pytest.mark.parametrize("kind", ["a lambda", "a function that branches", "a name"])
def test_the_authors_helper_is_found_in_the_project(kind, tmp_path):
    branching = {}
    exec(compile("def shrink(x):\n    return x if x else None", "C:\\ann\\network.py", "exec"), branching)
    saved = {
        "a lambda": as_keras_saves(defined("f = lambda x: shrink(x)")),
        "a function that branches": as_keras_saves(branching["shrink"]),
        "a name": {"module": "builtins", "class_name": "function", "config": "shrink"},
    }[kind]
    model = tmp_path / "saved" / "model.h5"
    with pytest.raises(NotPlain):
        read_function(saved, {}, sources=Sources(model))
    write_files(tmp_path, {"network.py": HELPERS, "sizes.py": "HEIGHT, WIDTH = 5, 8"})
    expected = read_function(as_keras_saves(lambda x: tf.image.resize(x, (5, 8))), {})
    assert read_function(saved, {}, sources=Sources(model)) == expected
    if kind != "a function that branches":
        write_files(tmp_path, {"other.py": HELPERS.replace("HEIGHT,", "6,")})
        with pytest.raises(NotPlain):
            read_function(saved, {}, sources=Sources(model))


def test_a_hint_names_what_is_unknown_and_cannot_be_pasted_as_an_answer():
    entry = {
        "class_name": "Lambda",
        "config": {"name": "mine", "function": PICTURE_FUNCTIONS["3.5"]["a size from outside"]},
    }
    with pytest.raises(GhostlapError, match=r'HEIGHT, WIDTH.*--lambda "mine=STEPS"') as refusal:
        replace_code(entry, None, True)
    assert not any(letter.isdigit() for letter in str(refusal.value))
    with pytest.raises(GhostlapError, match="is not a step"):
        read_steps("STEPS")


@pytest.mark.parametrize("steps", ["crop 60:135, columns 10:-10, yuv, resize 8x9, x/255", "hls, channel 2", "grey"])
def test_stated_steps_do_the_same_in_a_lambda_as_before_the_model(steps):
    entry = {"class_name": "Lambda", "config": {"name": "mine"}}
    replace_code(entry, steps, False)
    frame = np.random.default_rng(0).integers(0, 256, (160, 320, 3), np.uint8)
    expected = stated_recipe(steps, None).preprocessing.prepare(frame)
    program = json.loads(entry["config"]["program"])
    assert result_of(program, np.float32([frame]))[0] == pytest.approx(expected, abs=float(expected.max()) / 200)
