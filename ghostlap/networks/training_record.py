"""Where a model came from: the run that trained it, or the file that it was imported from.

People share models, and a path names its owner. So files are stored by their names alone.
"""

import math
import re
import types
import typing
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, fields, is_dataclass
from pathlib import Path, PureWindowsPath
from typing import Any, Literal, TypeVar

from ghostlap.errors import GhostlapError
from ghostlap.own_code import OwnFunction

# The value of one setting.
Value = str | int | float
DecidedBy = Literal["stated", "script", "searched", "raw frame"]
_Kind = TypeVar("_Kind")

# The length of a run that trains in full.
FULL_EPOCHS = 6
# Those epochs show the network 30,000 samples or more. A run with fewer than these was short.
FEW_SAMPLES = 20_000
# How the SHA-256 of every released model.py, augment.py and balance.py begins, with Unix and with Windows line ends.
# In a checkout the user edits those very files, so there is no other copy to compare with.
_RELEASED_CODE = {
    "build_model": ("1d13e92036b1e2ba", "ce39bbaf38d5e531"),
    "augment": ("ccc9a8dbe2bd15f1", "3f7453835ca865dd", "1f99be9d88622a80", "638d25f9efb4a2a9"),
    "balance": ("69437ed836875877", "b015bc8c1285e5e2"),
}


@dataclass(frozen=True)
class SourceFile:
    name: str
    sha256: str
    # Only the run itself knows this. It is never stored.
    path: Path | None = field(default=None, compare=False)


@dataclass(frozen=True)
class Code:
    """One of `build_model`, `augment` and `balance`."""

    # None for a function or a Keras model that a program or a notebook passed.
    file: SourceFile | None
    is_edited: bool

    @classmethod
    def of(cls, function: str, file: SourceFile | None) -> "Code":
        return cls(file, is_edited=not (file and file.sha256.startswith(_RELEASED_CODE[function])))

    @classmethod
    def of_own(cls, function: OwnFunction) -> "Code":
        path, sha256 = function.home, function.sha256
        return cls.of(function.name, SourceFile(path.name, sha256, path) if path and sha256 else None)


@dataclass(frozen=True)
class RecordingSize:
    name: str
    rows: int


@dataclass(frozen=True)
class Epoch:
    samples: int
    training_loss: float
    validation_loss: float
    # The learning rate, the compiled metrics and what callbacks logged, by Keras's names. None is not a number.
    others: Mapping[str, float | None] = field(default_factory=dict)
    # The RMSE on the held-out road of the hardest track, whatever the loss is.
    miss: float | None = None

    @property
    def logs(self) -> dict[str, float | None]:
        return {"loss": self.training_loss, "val_loss": self.validation_loss, **self.others}


@dataclass(frozen=True)
class TrainingRecord:
    """None stands for what an earlier release did not store."""

    recipe: str
    recordings: tuple[RecordingSize, ...] = ()
    parent: SourceFile | None = None
    # By the function's name. A paper's network and a parent's have no `build_model`.
    code: Mapping[str, Code] = field(default_factory=dict)
    # The settings that the user gave. See `reports.training_commands.repeating_options`.
    options: Mapping[str, Value] | None = None
    # Every setting that had a value. Its `epochs` is the most that the run might take.
    # A Keras object stands as the call that makes it, as in "Huber(delta=0.5)".
    settings: Mapping[str, Value] = field(default_factory=dict)
    # The names of the settings that a run with no options and no parent's settings would not have had.
    differing: tuple[str, ...] | None = None
    # Whether the recipe let any of the laps be mirrored.
    is_mirrored: bool | None = None

    history: tuple[Epoch, ...] = ()
    # The epochs that really ran, and the one that was saved.
    epochs: int | None = None
    best_epoch: int | None = None
    # Whether it had no stated length, and ended before `FEW_SAMPLES`.
    stopped_early: bool = False
    samples_seen: int | None = None
    validation_loss: float | None = None
    # The losses of two runs can be compared if this is the same.
    validation_id: str | None = None
    # Of one more epoch, which learned the held-out rows too. It came after everything above was measured.
    finishing_samples: int = 0
    # A resumed run cannot tell how long its earlier part took.
    seconds: float | None = None
    interrupted: bool = False
    # What an earlier release stored that has no place above. It is shown to people, and decides nothing.
    former: Mapping[str, object] = field(default_factory=dict)

    @property
    def edited(self) -> tuple[str, ...]:
        """The functions that were not ghostlap's own."""
        return tuple(name for name, code in self.code.items() if code.is_edited)

    @property
    def keras_history(self) -> dict[str, list[float | None]]:
        """As Keras's `History.history`."""
        names = dict.fromkeys(name for epoch in self.history for name in epoch.logs)
        return {name: [epoch.logs.get(name) for epoch in self.history] for name in names}

    @property
    def loss_title(self) -> str:
        loss = self.settings.get("loss", "mse")
        return str(loss) if is_keras_object(loss) else str(loss).upper()

    @property
    def optimiser_title(self) -> str:
        optimiser = self.settings.get("optimiser", "adam")
        return str(optimiser) if is_keras_object(optimiser) else str(optimiser).capitalize()

    @property
    def rate_title(self) -> str:
        """An optimiser with a schedule of its own has no one rate."""
        rate, schedule = self.settings.get("learning_rate"), self.settings.get("schedule", "constant")
        return str(schedule) if rate is None else f"{rate}, schedule: {schedule}"


@dataclass(frozen=True)
class ImportOrigin:
    name: str
    sha256: str
    # In the words of --preprocess.
    preprocess: str
    decided_by: DecidedBy
    remarks: tuple[str, ...] = ()
    former: Mapping[str, object] = field(default_factory=dict)


def is_keras_object(value: Value | None) -> bool:
    """Whether that value of a setting only describes an object, which a model file cannot hold."""
    return isinstance(value, str) and value.endswith(")")


def as_stored(origin: TrainingRecord | ImportOrigin | None) -> dict[str, object]:
    """The description's `training`."""
    if origin is None:
        return {}
    stored = asdict(origin, dict_factory=lambda items: {name: value for name, value in items if name != "path"})
    if not origin.former:
        del stored["former"]
    return {"imported_from": stored} if isinstance(origin, ImportOrigin) else stored


def from_stored(stored: dict[str, Any], format_version: int, architecture: str) -> TrainingRecord | ImportOrigin | None:
    if not stored:
        return None
    is_former = format_version < 4
    if "imported_from" in stored:
        origin = stored["imported_from"]
        return _checked(ImportOrigin, _upgraded_import(origin) if is_former else origin, "imported_from")
    if "first_try_epochs" in stored:
        stored = dict(stored)
        stored["stopped_early"] = stored.pop("first_try_epochs") == stored.get("epochs")
    return _checked(TrainingRecord, _upgraded_run(stored, architecture) if is_former else stored, "training")


def _checked(kind: type[_Kind], value: object, where: str) -> _Kind:
    try:
        return typing.cast(_Kind, _as_type(kind, value))
    except (TypeError, OverflowError) as error:
        raise GhostlapError(f"`{where}` in its description is damaged ({error}). Copy the file again.") from error


def _as_type(kind: Any, value: Any) -> object:
    """JSON from anybody's file, as the type that a field above declares. Raises TypeError if it is something else."""
    container, parts = typing.get_origin(kind), typing.get_args(kind)
    if container is types.UnionType:
        return _as_type(type(value) if type(value) in parts else parts[0], value)
    if container is tuple and isinstance(value, list):
        return tuple(_as_type(parts[0], each) for each in value)
    if container is Mapping and isinstance(value, dict):
        return {_as_type(str, name): _as_type(parts[1], each) for name, each in value.items()}
    if isinstance(kind, type) and is_dataclass(kind) and isinstance(value, dict):
        known = {spec.name: spec.type for spec in fields(kind) if spec.name != "path"}
        values = {name: _as_type(known[name], each) for name, each in value.items() if name in known}
        if "name" in values:
            values["name"] = PureWindowsPath(str(values["name"])).name
        return kind(**values)
    if kind is str and isinstance(value, str):
        # A terminal would obey these codes.
        return re.sub(r"[\x00-\x1f\x7f-\x9f]", "?", value)
    if kind in (int, float) and type(value) in (int, kind) and math.isfinite(value):
        return value
    if container is Literal and value in parts:
        return value
    if kind is object or (kind in (bool, types.NoneType) and type(value) is kind):
        return value
    raise TypeError(f"{value!r:.40} is in the wrong place")


# What follows reads formats 1 to 3.

# Releases before 0.3.0 stored their settings in groups, with these defaults filled in. Nobody chose them.
_FORMER_DEFAULTS = {
    "patience": 6,
    "samples_per_epoch": 10_000,
    "lighting": 1.0,
    "zero_drop": 0.95,
    "outlier_limit": 1.0,
    "trim": 3.0,
    "flip_share": 1.0,
    "shift_share": 0.5,
    "shift_px": 25.0,
    "shift_steering_per_px": 0.004,
    "brightness": 0.4,
    "shadow_share": 0.5,
    "rotation_deg": 1.5,
    "vertical_shift_px": 4.0,
    "blur_share": 0.1,
}
# Any one of these selected the classic recipe, and now it takes --recipe to do that.
_SELECTED_CLASSIC = {"flip_share", "rotation_deg", "vertical_shift_px"}
_SELECTED_CLASSIC |= {"shift_share", "shift_px", "shift_steering_per_px"}


def _upgraded_import(stored: dict[str, Any]) -> dict[str, Any]:
    # Before 0.4.0, only a search left a mark.
    return _with_former(ImportOrigin, {"decided_by": "searched" if "score" in stored else "stated"} | stored)


def _upgraded_run(stored: dict[str, Any], architecture: str) -> dict[str, Any]:
    # The first release had only the classic recipe, and did not name it.
    run: dict[str, Any] = {"recipe": "classic"} | stored
    run.pop("is_first_try", None)
    settings = run.get("settings", {})
    if groups := [group for group in settings.values() if isinstance(group, dict)]:
        run["grouped_settings"] = settings
        settings = {name: it for group in groups for name, it in group.items() if it != _FORMER_DEFAULTS.get(name)}
    # anywhere.h5 had its two settings beside the results.
    settings = settings | {name: run.pop(name) for name in ("seed", "steps") if name in run}
    settings = {name: int(it) if isinstance(it, bool) else it for name, it in settings.items() if isinstance(it, Value)}
    run["settings"] = settings

    file_names = {"build_model": architecture if architecture.endswith(".py") else "model.py"}
    run["code"] = {}
    for function, sha256 in stored.get("code", {}).items():
        file = SourceFile(file_names.get(function, f"{function}.py"), sha256) if sha256 else None
        run["code"][function] = asdict(Code.of(function, file))

    if "chosen" in run:
        options = {name: settings[name] for name in run.pop("chosen") if name in settings}
        if run["recipe"] == "classic" and options.keys() & _SELECTED_CLASSIC:
            options["recipe"] = "classic"
        if not run.get("parent") and architecture not in ("pilotnet", "your own"):
            options["arch"] = architecture
        run["options"] = options
        run["differing"] = list(options)
    return _with_former(TrainingRecord, run)


def _with_former(kind: type[TrainingRecord | ImportOrigin], stored: dict[str, Any]) -> dict[str, Any]:
    known = {spec.name for spec in fields(kind)}
    return stored | {"former": {name: value for name, value in stored.items() if name not in known}}
