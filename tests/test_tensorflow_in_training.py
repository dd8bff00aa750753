"""Training where TensorFlow is set up in another way, or fails."""

import pytest

from ghostlap import GhostlapError, train
from ghostlap.networks.backend import keras
from tests.test_training import fail_at, tiny

tf = pytest.importorskip("tensorflow")


@pytest.mark.parametrize(
    ("name", "value"), [("TF_ENABLE_ONEDNN_OPTS", "0"), ("ONEDNN_MAX_CPU_ISA", "AVX2"), ("DNNL_MAX_CPU_ISA", "avx2")]
)
def test_bfloat16_is_not_used_without_its_quick_kernels(name, value, laps, tmp_path, monkeypatch):
    def report(line):
        assert not line.startswith("Device") or line.endswith("in full precision.")
        fail_at("Device", SystemExit)(line)

    monkeypatch.setenv(name, value)
    with pytest.raises(SystemExit):
        train(laps, tmp_path / "model.h5", report=report)


def failing_with(words):
    return lambda gradient: tf.debugging.Assert(tf.reduce_sum(tf.abs(gradient)) < 0, [words])


def too_large(gradient):
    return tf.print(tf.random.uniform([2**30, 2**20 + tf.cast(tf.reduce_sum(gradient) > 0, tf.int32)], seed=1))


@pytest.mark.parametrize(
    ("fail", "message"),
    [
        (too_large, r"\(OOM when allocating .*Lower --batch-size"),
        (failing_with("libdevice not found at ./libdevice.10.bc"), "libdevice not found.*gpu extra"),
        (failing_with("DNN library initialization failed."), "gpu extra.*CUDA_VISIBLE_DEVICES"),
        (failing_with("something new"), "something new.*--precision full"),
    ],
)
def test_a_failed_step_gets_one_line_with_the_next_step(fail, message, laps, tmp_path, monkeypatch):
    monkeypatch.setattr(keras.optimizers.Adam, "update_step", lambda _, gradient, *__: fail(gradient))
    with pytest.raises(GhostlapError, match=message) as caught:
        train(laps, tmp_path / "model.h5", model=tiny, recipe="classic")
    assert "\n" not in str(caught.value) and "File" not in str(caught.value)


def test_tensorflows_error_in_augment_is_the_users_own(laps, tmp_path):
    calls = iter(range(60))

    def augment(image, steering, rng):
        if next(calls, None) is None:
            tf.reshape(image, [7])
        return image, steering

    with pytest.raises(GhostlapError, match=r"(?s)^your augment function, line \d+: InvalidArgumentError.*tf\.reshape"):
        train(laps, tmp_path / "model.h5", model=tiny, augment=augment)
