"""Settings that state their default, range and help once, for the library and the command line."""

import numbers
import typing
from dataclasses import dataclass, field, fields
from typing import Any

from ghostlap.errors import GhostlapError


def setting(
    default: Any,
    help: str,
    between: tuple[float, float] | None = None,
    *,
    choices: tuple[str, ...] | None = None,
    flag: str | None = None,
) -> Any:
    """A field of a `Settings` class. Its option is named after it unless `flag` is given."""
    return field(default=default, metadata={"help": help, "between": between, "choices": choices, "flag": flag})


def option_name(name: str, flag: str | None) -> str:
    return flag or "--" + name.replace("_", "-")


@dataclass(frozen=True)
class Settings:
    def __post_init__(self) -> None:
        for spec in fields(self):
            value = getattr(self, spec.name)
            if value is None or not spec.metadata:
                continue
            option = option_name(spec.name, spec.metadata["flag"])
            between, choices = spec.metadata["between"], spec.metadata["choices"]
            whole = int in (spec.type, *typing.get_args(spec.type))
            if between and not isinstance(value, numbers.Integral if whole else numbers.Real):
                raise GhostlapError(f"{option} is {value!r}. Give a {'whole number' if whole else 'number'}.")
            if between and not between[0] <= value <= between[1]:
                meaning = spec.metadata["help"]
                raise GhostlapError(f"{option} is {value}. Choose from {between[0]} to {between[1]}: {meaning}.")
            if choices and value not in choices:
                raise GhostlapError(f"{option} is {value!r}. Choose one of: {', '.join(choices)}.")


def settings_from(options: dict[str, Any], *kinds: type[Settings]) -> list[Any]:
    """Share keyword options among those kinds of settings. None leaves an option at its default."""
    specs = {spec.name: spec for kind in kinds for spec in fields(kind)}
    given = {name: value for name, value in options.items() if value is not None}
    for name, value in given.items():
        if name not in specs:
            raise GhostlapError(f"{name} is not an option here. Choose from: {', '.join(specs)}.")
        if specs[name].type is str and not isinstance(value, str):
            raise GhostlapError(f"{name} must be text, not a {type(value).__name__}.")
    return [kind(**{spec.name: given[spec.name] for spec in fields(kind) if spec.name in given}) for kind in kinds]
