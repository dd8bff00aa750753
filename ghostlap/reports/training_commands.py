"""Commands that train a model again as its user trained it, with only the change that the advice names."""

import hashlib
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

from ghostlap.commands import command, python_command
from ghostlap.errors import GhostlapError
from ghostlap.files import free_name, shipped_models_folder
from ghostlap.networks.catalogue import ARCHITECTURES, DEFAULT_ARCHITECTURE
from ghostlap.networks.model_file import MODEL_SUFFIXES
from ghostlap.networks.training_record import FEW_SAMPLES, FULL_EPOCHS, Code, SourceFile, TrainingRecord
from ghostlap.own_code import FILES
from ghostlap.pilot import Model
from ghostlap.training.settings import (
    CLASSIC,
    RECIPES,
    VIEWPOINTS,
    BalanceSettings,
    ClassicSettings,
    as_options,
    check_given,
    names_in,
)

USUAL_MODEL = Path("model.h5")
# A model of another's making says nothing of its run.
_NO_RECORD = TrainingRecord(recipe="")
_SHORTENING = ("--samples-per-epoch", "--patience", "--stop-loss")
_CLASSIC_SETTINGS = names_in(ClassicSettings) | names_in(BalanceSettings)
# Any of these may select the classic recipe.
_OTHER_RECIPE = ("--recipe", "--preset", *as_options(dict.fromkeys(_CLASSIC_SETTINGS, "")))
# The defaults of ghostlap's own augment.py.
_USUAL_LIGHT = {"brightness": 0.2, "shadow_share": 0.25, "lighting": 0.6}
_LIGHT = tuple(as_options(_USUAL_LIGHT))


@dataclass(frozen=True)
class OwnRun:
    """The run that made a model, as train.py would repeat it."""

    record: TrainingRecord = _NO_RECORD
    # The Keras file that the user named. None for a function, an ONNX model and a Keras model.
    file: Path | None = None
    # False for a shipped model, and for a file that does not say what its options were. They get the defaults.
    is_known: bool = False
    options: Mapping[str, object] = field(default_factory=dict)
    # False where no command can repeat it, as when it was given a function.
    has_a_command: bool = True

    @classmethod
    def of(cls, model: Model) -> Self:
        record = (model.info and model.info.training) or _NO_RECORD
        named = Path(model.named_as[0]) if model.named_as else None
        file = named if named and named.suffix in MODEL_SUFFIXES else None
        if record.options is None or (named and named.resolve().parent == shipped_models_folder().resolve()):
            return cls(record, file)
        if (options := repeating_options(record)) is None:
            return cls(record, file, is_known=True, options=as_options(record.options), has_a_command=False)
        return cls(record, file, is_known=True, options=options)

    @property
    def was_cut_short(self) -> bool:
        record = self.record
        return record.options is None or record.interrupted or record.stopped_early or bool(self._shortening_options())

    def light_change(self) -> tuple[list[str], dict[str, str]]:
        """The options to drop, and those to add, so that it learns other light as default training does."""
        record = self.record
        names = (*_LIGHT, *_OTHER_RECIPE) if record.recipe == CLASSIC else _LIGHT
        given = [name for name in as_options(record.options or {}) if name in names]
        if not record.parent:
            return given, {}
        # What --from is not given it keeps from the parent, so the usual values must be stated.
        if record.recipe == CLASSIC:
            return [name for name in given if name != "--recipe"], {"--recipe": VIEWPOINTS}
        numbers = {name: value for name, value in record.settings.items() if not isinstance(value, str)}
        return [], as_options({name: usual for name, usual in _USUAL_LIGHT.items() if numbers.get(name, usual) < usual})

    def changed(self, without: Sequence[str] = (), adding: Mapping[str, object] | None = None) -> Self:
        kept = {name: value for name, value in self.options.items() if name not in without}
        return replace(self, options=kept | dict(adding or {}))

    def unmirrored(self) -> Self:
        """Only the default recipe can leave out the mirroring, and it then refuses --flip-share."""
        other_recipe = _OTHER_RECIPE if self.record.recipe == CLASSIC else ()
        return self.changed(without=[*other_recipe, "--flip-share"], adding={"--mirror": "off"})

    def in_full(self, can_be_replayed: bool) -> Self:
        """With the epochs stated, it does not stop early. But they would shorten a long run that ended by itself."""
        full = self.changed(without=self._shortening_options())
        recipe = full.options.get("--recipe", self.record.recipe)
        stays_classic = recipe == CLASSIC and full.options.keys() & set(_OTHER_RECIPE)
        record = self.record
        is_open_ended = (
            self.is_known and not record.parent and bool(record.settings) and "epochs" not in record.settings
        )
        if (
            "--epochs" in full.options
            or stays_classic
            or not can_be_replayed
            or (is_open_ended and not record.stopped_early)
        ):
            return full
        return full.changed(adding={"--epochs": FULL_EPOCHS})

    def further(self) -> Self:
        """From its own weights, which bring the network and the settings with them."""
        code = {name: each for name, each in self.record.code.items() if name != "build_model"}
        options = {"--from": self.file, "--held-out": 0.02, "--epochs": 4}
        return replace(self, record=replace(self.record, code=code), options=options, has_a_command=True)

    def command(self, laps: Sequence[Path], output: Path | None = None) -> str | None:
        """Only the user's own run writes to the model's file. None if that run needs something that is not here."""
        files = [value for value in self.options.values() if isinstance(value, Path)]
        if not (self.has_a_command and all(map(Path.exists, files))):
            return None
        if output is None:
            output = self.file if self.file and self.is_known else free_name(USUAL_MODEL)
        words = [*laps, *(word for option in self.options.items() for word in option)]
        if not output == self.file == USUAL_MODEL:
            words += ["-o", output]
        edited = [name for name in self.record.edited if name != "build_model" or "--arch" not in self.options]
        if not (self.is_known and edited):
            return command("train", *words)
        script = self._script_beside(edited)
        return python_command(script, *words) if script else None

    def _shortening_options(self) -> list[str]:
        given = self.record.options or {}
        names = ["--epochs"] if given.get("epochs") in range(FULL_EPOCHS) else []
        if (self.record.samples_seen or 0) < FEW_SAMPLES:
            names += [name for name in as_options(given) if name in _SHORTENING]
        return names

    def _script_beside(self, edited: list[str]) -> Path | None:
        """`ghostlap train` would use ghostlap's own files, so the user's need the train.py that stands beside them."""
        files = [self.record.code[name].file for name in edited]
        if not all(file and file.name in FILES.values() for file in files):
            return None
        folders = [*(file.path.parent for file in files if file and file.path), Path(), Path(*sys.argv[:1]).parent]
        for folder in folders:
            if (folder / "train.py").is_file() and all(_is_edited(name, folder / FILES[name]) for name in edited):
                return Path("train.py") if folder.resolve() == Path.cwd() else folder / "train.py"
        return None


def repeating_options(record: TrainingRecord | None) -> dict[str, str | Path] | None:
    """The options with which train.py repeats that run, given the same laps and the same three files beside it.

    None if no command can: the run was given a function, or the model file does not say how it was trained.
    """
    if record is None or record.options is None or record.recipe not in RECIPES:
        return None
    for name, code in record.code.items():
        # train.py has no option for an augment.py or a balance.py of another name.
        if code.file is None or (name != "build_model" and code.file.name != FILES[name]):
            return None
    try:
        check_given(dict(record.options))
    except GhostlapError:
        return None
    options: dict[str, str | Path] = dict(as_options(record.options))
    # Some settings can be given only in Python.
    if len(options) < len(record.options):
        return None
    if record.parent:
        options.pop("--arch", None)
        return {"--from": record.parent.path or Path(record.parent.name)} | options
    arch = record.options.get("arch", DEFAULT_ARCHITECTURE)
    network = record.code.get("build_model")
    if network and network.file and arch != DEFAULT_ARCHITECTURE:
        return options | {"--arch": network.file.path or Path(network.file.name)}
    return options if arch in ARCHITECTURES else None


def _is_edited(function: str, path: Path) -> bool:
    if not path.is_file():
        return False
    return Code.of(function, SourceFile(path.name, hashlib.sha256(path.read_bytes()).hexdigest())).is_edited
