"""How a network learns: its loss, optimiser, learning rate, metrics and callbacks.

An option or a keyword of `train` wins over the model's `compile`, and that wins over the recipe and the preset.
"""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from importlib.util import find_spec
from typing import Any, TypeAlias

from ghostlap.errors import GhostlapError, first_line
from ghostlap.networks.backend import keras
from ghostlap.networks.training_record import Value
from ghostlap.training.losses import OwnLoss
from ghostlap.training.muon import Muon
from ghostlap.training.settings import LOSSES, OPTIMISERS, Given, KerasObjects, TrainSettings

Schedule: TypeAlias = keras.optimizers.schedules.LearningRateSchedule
Report = Callable[[str], None]

# The outputs that a user's network can have, in their order.
_OUTPUTS = ("steering", "throttle")
_SETTING_THE_RATE = (keras.callbacks.ReduceLROnPlateau, keras.callbacks.LearningRateScheduler)
_SAME_AS_KERAS = {
    "mse": (keras.losses.mean_squared_error, keras.losses.MeanSquaredError),
    "mae": (keras.losses.mean_absolute_error, keras.losses.MeanAbsoluteError),
}


@dataclass(frozen=True)
class Method:
    """The settings say as much of it as they can. An object stands in for the setting of the same name."""

    settings: TrainSettings
    own_loss: OwnLoss | None = None
    # Only a pattern: each run makes its own copy.
    own_optimiser: keras.Optimizer | None = None
    own_schedule: Schedule | None = None
    # By the output's name.
    other_losses: Mapping[str, str | OwnLoss] = field(default_factory=dict)
    loss_weights: Mapping[str, float] = field(default_factory=dict)
    metrics: tuple[Any, ...] = ()
    run_eagerly: bool = False
    callbacks: tuple[keras.callbacks.Callback, ...] = ()

    @property
    def loss(self) -> str | OwnLoss:
        return self.own_loss or self.settings.loss

    @property
    def rate_setters(self) -> list[keras.callbacks.Callback]:
        """The callbacks that are known to set the learning rate, and so take the schedule's place."""
        return [each for each in self.callbacks if isinstance(each, _SETTING_THE_RATE)]

    @property
    def beyond_settings(self) -> dict[str, str]:
        """For the record. An object is written as the call that makes it, as in "SGD(momentum=0.9)"."""
        described = {
            "loss": self.own_loss and self.own_loss.name,
            "optimiser": self.own_optimiser and _as_call(self.own_optimiser),
            "schedule": ", ".join(map(_as_call, filter(None, [self.own_schedule, *self.rate_setters]))),
            **{f"{output}_loss": _name_of(loss) for output, loss in self.other_losses.items()},
            "loss_weights": ", ".join(f"{output} {weight:g}" for output, weight in self.loss_weights.items()),
            "callbacks": ", ".join(type(each).__name__ for each in self.callbacks),
        }
        return {name: text for name, text in described.items() if text}

    @property
    def as_recorded(self) -> dict[str, Value]:
        values = vars(self.settings) | self.beyond_settings | ({"learning_rate": None} if self.own_schedule else {})
        return {name: value for name, value in values.items() if value is not None}

    @property
    def fingerprint(self) -> str:
        """Of all that the settings do not say. A run resumes only if it is the same."""
        losses = [each.fingerprint for each in (self.loss, *self.other_losses.values()) if isinstance(each, OwnLoss)]
        rates = [f"{float(self.own_schedule(10**power)):.5g}" for power in range(5)] if self.own_schedule else []
        return " ".join([*self.beyond_settings.values(), *losses, *rates])

    def new_optimiser(self, rate: float | Schedule) -> keras.Optimizer:
        """The user's own is left as it is, for their next `fit`, and for the next fold."""
        pattern = self.own_optimiser
        if pattern is None:
            return (Muon if self.settings.optimiser == "muon" else keras.optimizers.Adam)(rate)
        optimiser = type(pattern).from_config(_config_of(pattern) | {"learning_rate": rate})
        if names := getattr(pattern, "_exclude_from_weight_decay_pattern", None):
            optimiser.exclude_from_weight_decay(var_names=[names.pattern])
        return optimiser


def keras_objects(loss: object, optimiser: object, callbacks: object) -> KerasObjects:
    """Keywords of `train`, in any form that `compile` and `fit` take."""
    listed = tuple(keras.tree.flatten(callbacks)) if callbacks else ()
    for each in listed:
        if not isinstance(each, keras.callbacks.Callback):
            raise GhostlapError(
                f"callbacks holds {each!r:.80}. Give Keras callbacks, as in [keras.callbacks.EarlyStopping()]."
            )
        if isinstance(each, keras.callbacks.TensorBoard) and not find_spec("tensorboard"):
            raise GhostlapError("The TensorBoard callback needs another package. Run: pip install tensorboard")
    return KerasObjects(
        None if loss is None else _from_keras("loss", loss),
        None if optimiser is None else _from_keras("optimiser", optimiser),
        listed,
    )


def choose_method(
    settings: TrainSettings,
    given: Given,
    objects: KerasObjects,
    source: keras.Model | None,
    outputs: tuple[str, ...],
    report: Report,
) -> Method:
    """`source` is the model as `build_model` returned it."""
    compiled = _compile_arguments(source)
    losses = {name: _as_loss(each) for name, each in _by_output(compiled.get("loss"), source, outputs).items()}
    metrics = [compiled.get("metrics"), compiled.get("weighted_metrics")]
    if any(_by_output(each, source, outputs).keys() - {outputs[0]} for each in metrics if isinstance(each, dict)):
        raise GhostlapError(f"Metrics are measured on the {outputs[0]} only. Drop the others from compile().")
    method = Method(
        settings,
        other_losses={name: loss for name, loss in losses.items() if name != outputs[0]},
        loss_weights=_by_output(compiled.get("loss_weights"), source, outputs),
        metrics=tuple(each for each in keras.tree.flatten(metrics) if each is not None),
        run_eagerly=bool(compiled.get("run_eagerly")),
        callbacks=objects.callbacks,
    )

    compiled_loss = losses.get(outputs[0])
    loss = _as_loss(objects.loss) if objects.loss else given.get("loss", compiled_loss)
    if loss and compiled_loss and _name_of(loss) != _name_of(compiled_loss):
        report(f"The loss that you gave, {_name_of(loss)}, replaces the compiled one, {_name_of(compiled_loss)}.")
    if isinstance(loss, OwnLoss):
        method = replace(method, own_loss=loss)
    elif loss:
        method = _with_settings(method, loss=loss)

    compiled_optimiser = compiled.get("optimizer")
    if compiled_optimiser and (objects.optimiser or "optimiser" in given):
        report(f"The optimiser that you gave replaces the compiled {type(compiled_optimiser).__name__}, and its rate.")
        compiled_optimiser = None
    if optimiser := objects.optimiser or compiled_optimiser:
        method = _with_optimiser(method, optimiser, given, report)
    return _making_way_for_callbacks(method, given)


def _compile_arguments(model: keras.Model | None) -> dict[str, Any]:
    if model is None:
        return {}
    for name in ("train_step", "compute_loss"):
        if not getattr(type(model), name).__module__.startswith("keras."):
            raise GhostlapError(
                f"This model has a {name} of its own, which ghostlap's training would not call. "
                "Remove it, or train with model.fit(ghostlap.dataset(laps))."
            )
    # The public `get_compile_config` turns the user's functions into mere names.
    return dict(model._compile_config.config) if model.compiled else {}


def _by_output(argument: Any, model: keras.Model | None, outputs: tuple[str, ...]) -> dict[str, Any]:
    """An argument of `compile` is one value for all outputs, or a list, or a dictionary by their names."""
    if argument is None:
        return {}
    own = [outputs[0], *(name for name in outputs[1:] if name in _OUTPUTS)]
    if not isinstance(argument, dict | list | tuple):
        return dict.fromkeys(own, argument)
    in_model = list(getattr(model, "output_names", None) or own)
    # Names that ghostlap does not know stand for its own, in their order.
    unknown, free = [name for name in in_model if name not in own], [name for name in own if name not in in_model]
    meaning = dict(zip(unknown, free, strict=False))
    pairs = argument.items() if isinstance(argument, dict) else zip(in_model, argument, strict=False)
    found = {own[0] if len(own) == 1 else meaning.get(name, name): value for name, value in pairs}
    if len(found) < len(argument) or not found.keys() <= set(own):
        raise GhostlapError(f"compile() got {argument!r:.80}, but the outputs are {', '.join(own)}. Give one for each.")
    return {name: value for name, value in found.items() if value is not None}


def _from_keras(keyword: str, identifier: object) -> Any:
    module, names = (keras.losses, LOSSES) if keyword == "loss" else (keras.optimizers, OPTIMISERS)
    try:
        return module.get(identifier)
    except (ValueError, TypeError) as error:
        raise GhostlapError(
            f"The {keyword} is {identifier!r:.80}. Choose one of: {', '.join(names)}. Or give a Keras {keyword}."
        ) from error


def _as_loss(identifier: object) -> str | OwnLoss:
    """The setting's value, if there is one that computes the same."""
    function = _from_keras("loss", identifier)
    for name, (same_function, same_class) in _SAME_AS_KERAS.items():
        if function is same_function or (type(function) is same_class and not _chosen_in(function)):
            return name
    return OwnLoss(_as_call(function), function)


def _name_of(loss: str | OwnLoss) -> str:
    return loss if isinstance(loss, str) else loss.name


def _with_settings(method: Method, **changes: Any) -> Method:
    return replace(method, settings=replace(method.settings, **changes))


def _with_optimiser(method: Method, optimiser: keras.Optimizer, given: Given, report: Report) -> Method:
    """It runs as it would in `fit`: at its own rate, which falls only if it has a schedule."""
    # Scaling the loss belongs to --precision mixed, which adds it again.
    optimiser = getattr(optimiser, "inner_optimizer", optimiser)
    if getattr(optimiser, "_exclude_from_weight_decay", None):
        raise GhostlapError("Training copies the weights, so give exclude_from_weight_decay var_names, not var_list.")
    is_plain_adam = type(optimiser) is keras.optimizers.Adam and not _chosen_in(optimiser)
    method = _with_settings(method, optimiser="adam") if is_plain_adam else replace(method, own_optimiser=optimiser)
    try:
        method.new_optimiser(1.0)
    except Exception as error:  # The user's class may raise anything.
        raise GhostlapError(
            f"The optimiser {type(optimiser).__name__} cannot be copied ({first_line(error)}). Choose another, or "
            "train with model.fit(ghostlap.dataset(laps))."
        ) from error

    method = _with_settings(method, schedule=given.get("schedule", "constant"))
    # The public `learning_rate` is only the present value of a schedule.
    rate = optimiser._learning_rate
    if "learning_rate" in given:
        report(f"The learning rate that you gave, {given['learning_rate']:g}, replaces the optimiser's own.")
        return method
    if isinstance(rate, keras.Variable):
        # Seven digits undo the rounding to 32 bits.
        return _with_settings(method, learning_rate=float(f"{float(rate.numpy()):.7g}"))
    if not isinstance(rate, keras.optimizers.schedules.LearningRateSchedule):
        raise GhostlapError("The optimiser's learning rate is a function. Give a number, or a LearningRateSchedule.")
    if "schedule" in given:
        raise GhostlapError(f"The optimiser has a schedule of its own, {_as_call(rate)}. Drop that, or --schedule.")
    return replace(method, own_schedule=rate)


def _making_way_for_callbacks(method: Method, given: Given) -> Method:
    """What a callback does, the recipe does not do as well."""
    stops_itself = any(isinstance(each, keras.callbacks.EarlyStopping) for each in method.callbacks)
    if stops_itself and "patience" not in given:
        method = _with_settings(method, patience=None)
    # They count in whole epochs or in steps, so ghostlap's own rule must not end the run before them.
    if stops_itself or method.rate_setters or method.own_schedule:
        method = replace(method, settings=method.settings.with_a_length())
    if not method.rate_setters:
        return method
    if method.own_schedule or given.get("schedule", "constant") != "constant":
        raise GhostlapError(
            f"{type(method.rate_setters[0]).__name__} and a schedule would both set the rate. Drop one."
        )
    return _with_settings(method, schedule="constant")


def _as_call(thing: object) -> str:
    arguments = ", ".join(f"{name}={value!r}" for name, value in _chosen_in(thing).items())
    return f"{getattr(thing, '__name__', type(thing).__name__)}({arguments})"


def _chosen_in(thing: object) -> dict[str, object]:
    """Its plain arguments that are not the defaults."""
    defaults: dict[str, object] = {}
    for kind in reversed(type(thing).__mro__[:-1]):
        parameters = inspect.signature(vars(kind).get("__init__", lambda: None)).parameters
        defaults |= {name: parameter.default for name, parameter in parameters.items()}
    return {
        name: value
        for name, value in _config_of(thing).items()
        if name not in ("name", "dtype", "learning_rate") and not isinstance(value, dict | None)
        if repr(value) != repr(defaults.get(name))
    }


def _config_of(thing: Any) -> dict[str, Any]:
    if isinstance(thing, keras.callbacks.Callback):
        # Without `min_delta`, whose sign Keras changes as it runs.
        names = inspect.signature(type(thing)).parameters.keys() - {"min_delta", "verbose"}
        return {name: it for name, it in vars(thing).items() if name in names and isinstance(it, str | int | float)}
    if isinstance(thing, keras.Optimizer):
        # Without its schedule, since a user's own seldom has the `get_config` that Keras would call.
        bare: Any = object.__new__(type(thing))
        vars(bare).update(vars(thing), _learning_rate=None)
        return dict(bare.get_config())
    try:
        return dict(thing.get_config())
    except (AttributeError, NotImplementedError):
        return {}
