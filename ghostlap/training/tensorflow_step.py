"""One step of training as a TensorFlow graph. It computes what Keras's own step does, in less time."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from ghostlap.networks.architecture import as_input
from ghostlap.networks.backend import keras


def gradient_step(
    network: keras.Model, optimiser: keras.Optimizer, loss: Callable[[Any, Any], Any], replicas: int = 1
) -> Callable[[list[Any], Any], Any]:
    """From a batch to its loss. The optimiser adds the replicas' gradients up, so each has its share of the loss."""
    import tensorflow as tf

    @tf.custom_gradient
    def elu(values: Any) -> Any:
        result = tf.nn.elu(values)
        return result, lambda slopes: tf.raw_ops.EluGrad(gradients=slopes, outputs=result)

    def step(inputs: list[Any], labels: Any) -> Any:
        # TensorFlow takes ELU's slope from its input, which keeps it from being fused with the convolution before it.
        with tf.GradientTape() as tape, _replacing_activation(network, keras.activations.elu, elu):
            answers = network(as_input(inputs), training=True)
            penalties = sum(tf.reduce_sum(tf.cast(each, "float32")) for each in network.losses)
            value = (loss(labels, answers) + penalties) / replicas
            scaled = optimiser.scale_loss(value)
        optimiser.apply(tape.gradient(scaled, network.trainable_weights), network.trainable_weights)
        return value

    return step


@contextmanager
def _replacing_activation(network: keras.Model, usual: Any, other: Any) -> Iterator[None]:
    layers = [layer for layer in network.layers if vars(layer).get("activation") is usual]
    for layer in layers:
        layer.activation = other
    try:
        yield
    finally:
        for layer in layers:
            layer.activation = usual
