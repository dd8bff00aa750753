"""How a step of training runs: on one device or on several through `tf.distribute`, and with which numbers.

The weights, and the saved model, always have 32 bits.
"""

import importlib
import logging
import math
import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from ghostlap.arrays import Floats, Indices
from ghostlap.errors import GhostlapError, first_line
from ghostlap.networks.architecture import as_input
from ghostlap.networks.backend import keras
from ghostlap.networks.quiet import native_logs_hidden
from ghostlap.training.losses import Loss

Step = Callable[[list[Floats], Floats], float]
# Is told the labels and the answers of each step.
Watch = Callable[[Floats, Floats], None]
FULL, MIXED, BFLOAT = "float32", "mixed_float16", "mixed_bfloat16"
IN_WORDS = {FULL: "full precision", MIXED: "mixed precision", BFLOAT: "mixed precision (bfloat16)"}
# Only networks of these layers were measured to gain.
_GAINING_LAYERS = {"InputLayer", "Conv2D", "Dense", "Flatten", "Dropout", "Activation", "Identity", "Concatenate"}
# With these, PilotNet learned the jungle from as few samples, in steps that took half the time.
_RESTING_CONVOLUTIONS = 2
_LEAST_RESTING_PLACES = 400
_WHOLE_STEPS_AT_FIRST = 192
_WHOLE_STEP_EVERY = 8
_log = logging.getLogger(__name__)


class OneDevice:
    worker, workers, replicas = 0, 1, 1

    @property
    def name(self) -> str:
        return "one GPU" if gpu_count() else "the processor (no GPU was found)"

    def scope(self) -> AbstractContextManager[Any]:
        return nullcontext()

    def stepper(
        self,
        network: keras.Model,
        optimiser: keras.Optimizer,
        loss: Loss,
        watch: Watch | None = None,
        rests: bool = False,
    ) -> Step:
        """If it `rests`, most steps leave the first convolutions alone. Only TensorFlow on one device can do that."""
        is_eager = network.run_eagerly
        if keras.backend.backend() == "tensorflow":
            # For `predict`. On a GPU, Keras would compile it anew for each size of batch.
            network.jit_compile = False
            later = _after_first_convolutions(network) if rests else None
            steps = [
                _gradient_step(network, each, optimiser, loss) for each in (network.trainable_weights, later or [])
            ]
            whole, short = steps if is_eager else map(_traced_once, steps)

            def own_step(inputs: list[Floats], labels: Floats) -> float:
                number = int(optimiser.iterations.numpy()) if later else 0
                is_short = number >= _WHOLE_STEPS_AT_FIRST and number % _WHOLE_STEP_EVERY
                value, answers = (short if is_short else whole)(inputs, labels)
                if watch:
                    watch(labels, np.asarray(answers, np.float32))
                return float(value)

            return own_step
        # JAX has no fast way but to compile.
        is_compiled = keras.backend.backend() == "jax" and not is_eager
        network.compile(optimiser, loss, run_eagerly=is_eager, jit_compile=is_compiled, auto_scale_loss=False)

        def step(inputs: list[Floats], labels: Floats) -> float:
            if watch:
                watch(labels, self.predict(network, inputs))
            network.reset_metrics()
            return float(network.train_on_batch(as_input(inputs), labels))

        return step

    def share(self, order: Indices) -> Indices:
        """This worker's part of an epoch."""
        return order

    def predict(self, network: keras.Model, inputs: list[Floats]) -> Floats:
        # With oneDNN, a batch of one takes a hundred times as long as a batch of two.
        padded = [values.repeat(2, axis=0) for values in inputs] if len(inputs[0]) == 1 else inputs
        return np.asarray(network.predict_on_batch(as_input(padded)), np.float32)[: len(inputs[0])]

    def mean(self, value: float) -> float:
        """Over the workers, so that all decide alike."""
        return value

    def check_agreement(self, mark: int) -> None:
        """Workers that disagree would wait for each other for ever."""
        if self.mean(abs(self.mean(mark) - mark)) > 0.01:
            raise GhostlapError(
                "The workers differ in their data, their code, their options or their checkpoints. "
                "Give all the same, and copy the chief's checkpoint to the others or delete it."
            )


def _after_first_convolutions(network: keras.Model) -> list[keras.Variable] | None:
    """None unless it begins with convolutions of large maps.

    Those take most of a step's time. But each picture shows them hundreds of places, so they need fewer steps.
    """
    first = [layer for layer in network.layers if isinstance(layer, keras.layers.Conv2D)][:_RESTING_CONVOLUTIONS]
    large = [layer for layer in first if math.prod(layer.output.shape[1:3]) >= _LEAST_RESTING_PLACES]
    if not large:
        return None
    resting = {id(each) for layer in network.layers[: network.layers.index(large[-1]) + 1] for each in layer.weights}
    return [each for each in network.trainable_weights if id(each) not in resting]


def _gradient_step(
    network: keras.Model, weights: list[keras.Variable], optimiser: keras.Optimizer, loss: Loss, replicas: int = 1
) -> Callable[[list[Any], Any], Any]:
    """From a batch to its loss and its answers, as Keras's own step computes them, in less time.

    The optimiser adds the replicas' gradients up, so each has its share of the loss.
    """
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
        optimiser.apply(tape.gradient(scaled, weights), weights)
        return value, answers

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


def _traced_once(step: Callable[[list[Any], Any], Any]) -> Callable[[list[Any], Any], Any]:
    """For batches of any size, so that an epoch's short last one does not cost a second trace."""
    tf = importlib.import_module("tensorflow")

    @cache
    def graph(*shapes: tuple[int, ...]) -> Any:
        *inputs, labels = (tf.TensorSpec((None, *shape)) for shape in shapes)
        return tf.function(step, autograph=False).get_concrete_function(inputs, labels)

    return lambda inputs, labels: graph(*(each.shape[1:] for each in (*inputs, labels)))(inputs, labels)


class Distributed(OneDevice):
    """Keras 3's own steps fail under `MultiWorkerMirroredStrategy`, so these run under `strategy.run`."""

    def __init__(self, strategy: Any) -> None:
        self._strategy = strategy
        self._tf = importlib.import_module("tensorflow")
        self.replicas = strategy.num_replicas_in_sync
        self._own_replicas = len(strategy.extended.worker_devices)
        self.workers = self.replicas // self._own_replicas
        if resolver := strategy.cluster_resolver:
            chiefs = len(resolver.cluster_spec().as_dict().get("chief", ()))
            self.worker = (resolver.task_id or 0) + (chiefs if resolver.task_type == "worker" else 0)

    @property
    def name(self) -> str:
        kind = "GPUs" if gpu_count() else "processors"
        return f"{self.replicas} {kind} in all; this is worker {self.worker + 1} of {self.workers}"

    def scope(self) -> AbstractContextManager[Any]:
        return self._strategy.scope()

    def stepper(
        self,
        network: keras.Model,
        optimiser: keras.Optimizer,
        loss: Loss,
        watch: Watch | None = None,
        rests: bool = False,
    ) -> Step:
        tf, strategy = self._tf, self._strategy
        replica_step = _gradient_step(network, network.trainable_weights, optimiser, loss, self.replicas)
        whole_step = tf.function(lambda batch: strategy.reduce("SUM", strategy.run(replica_step, batch)[0], axis=None))

        def step(inputs: list[Floats], labels: Floats) -> float:
            def part(context: Any) -> Any:
                own = context.replica_id_in_sync_group % self._own_replicas
                return tf.nest.map_structure(
                    lambda values: tf.constant(values[own :: self._own_replicas]), (inputs, labels)
                )

            if watch:
                watch(labels, self.predict(network, inputs))
            return self._together(
                lambda: float(whole_step(strategy.experimental_distribute_values_from_function(part)))
            )

        return step

    def share(self, order: Indices) -> Indices:
        # Every replica must take as many steps as the others, so the first few samples may come twice.
        return np.resize(order, -(-len(order) // self.replicas) * self.replicas)[self.worker :: self.workers]

    def predict(self, network: keras.Model, inputs: list[Floats]) -> Floats:
        return np.asarray(network(as_input(inputs), training=False), np.float32)

    def mean(self, value: float) -> float:
        values = self._strategy.experimental_distribute_values_from_function(lambda _: self._tf.constant(float(value)))
        return self._together(lambda: float(self._strategy.reduce("MEAN", values, axis=None)))

    def _together(self, work: Callable[[], float]) -> float:
        errors = self._tf.errors
        try:
            return work()
        except (errors.UnavailableError, errors.AbortedError, errors.CancelledError) as error:
            raise GhostlapError(
                f"Another worker has gone ({first_line(error)}). Start all of them again, and they will resume."
            ) from error


def gpu_count() -> int:
    backend = keras.backend.backend()
    library = importlib.import_module(backend)
    if backend == "tensorflow":
        return len(library.config.list_physical_devices("GPU"))
    return library.cuda.device_count() if backend == "torch" else sum(it.platform == "gpu" for it in library.devices())


@cache
def find_devices() -> OneDevice:
    """With TF_CONFIG set, this joins the cluster, which must come before any other use of TensorFlow."""
    in_cluster = "TF_CONFIG" in os.environ
    if keras.backend.backend() != "tensorflow":
        if in_cluster:
            raise GhostlapError("TF_CONFIG needs the TensorFlow backend. Unset it or KERAS_BACKEND.")
        return OneDevice()
    distribute = importlib.import_module("tensorflow").distribute
    if not in_cluster:
        return Distributed(distribute.MirroredStrategy()) if gpu_count() > 1 else OneDevice()
    try:
        resolver = distribute.cluster_resolver.TFConfigClusterResolver()
        port = resolver.cluster_spec().task_address(resolver.task_type, resolver.task_id).rpartition(":")[2]
        # The port is open while the workers wait for each other, so this is said first.
        _log.warning(
            "TensorFlow opens port %s on every network interface, with no password, and has no setting to prevent "
            "that. Anyone who can reach the port can run code as you. Use a firewall, or a network that you trust.",
            port,
        )
        with native_logs_hidden():
            return Distributed(distribute.MultiWorkerMirroredStrategy(resolver))
    except Exception as error:  # A faulty TF_CONFIG raises many kinds.
        raise GhostlapError(
            f"Cannot join the cluster in TF_CONFIG ({first_line(error)}). Correct it, or unset it."
        ) from error


def policy_for(precision: str | None, network: keras.Model, devices: OneDevice) -> str:
    """Keras's name for it. With no choice made, bfloat16 is used where it is quicker."""
    if precision:
        return MIXED if precision == "mixed" else FULL
    layers = {type(layer).__name__ for layer in network.layers}
    is_plain = keras.backend.backend() == "tensorflow" and devices.replicas == 1 and not gpu_count()
    is_quicker = layers <= _GAINING_LAYERS and has_bfloat16_instructions() and _onednn_uses_every_instruction()
    return BFLOAT if is_plain and is_quicker else FULL


def _onednn_uses_every_instruction() -> bool:
    """Only oneDNN has quick bfloat16 kernels. Switched off it is 7 times slower, and held to AVX2 it fails."""
    limits = {os.environ.get(f"{prefix}_MAX_CPU_ISA", "").upper() for prefix in ("ONEDNN", "DNNL")}
    return os.environ.get("TF_ENABLE_ONEDNN_OPTS", "").lower() in ("1", "true") and limits <= {"", "ALL", "DEFAULT"}


def has_bfloat16_instructions() -> bool:
    """Without them it would be slower. Only Linux says, and it was measured only there."""
    with suppress(OSError):
        return b" avx512_bf16" in Path("/proc/cpuinfo").read_bytes()
    return False
