"""Command-line options made from `Settings` classes."""

import argparse
import typing
from dataclasses import Field, fields
from typing import Any, TypeVar

from ghostlap.settings import Settings, option_name

AnySettings = TypeVar("AnySettings", bound=Settings)
_METAVAR_BY_ENDING = {"_s": "SECONDS", "_mph": "MPH", "_px": "PX", "_deg": "DEGREES", "_m": "METRES"}


class _OneTrack(argparse.Action):
    """evaluate.py takes several tracks, so another command must not keep just the last in silence."""

    def __call__(self, parser: argparse.ArgumentParser, given: argparse.Namespace, track: Any, _: Any = None) -> None:
        if given.track not in (None, track):
            parser.error("this command takes one --track. Run it once for each")
        given.track = track


def add_settings(
    parser: argparse.ArgumentParser, title: str, *kinds: type[Settings], leave_out: str = ""
) -> list[argparse.Action]:
    group = parser.add_argument_group(title)
    actions = []
    for spec in (spec for kind in kinds for spec in _options_of(kind) if spec.name != leave_out):
        value_type = (typing.get_args(spec.type) or (spec.type,))[0]
        unit = _METAVAR_BY_ENDING.get("_" + spec.name.rpartition("_")[2].replace(spec.name, ""))
        action = group.add_argument(
            option_name(spec.name, spec.metadata["flag"]),
            dest=spec.name,
            action=_OneTrack if spec.name == "track" else "store",
            type=value_type,
            choices=spec.metadata["choices"],
            metavar=None if value_type is str else unit or "N",
            help=spec.metadata["help"] + ("" if spec.default is None else f" (default: {spec.default})"),
        )
        actions.append(action)
    return actions


def given_options(arguments: argparse.Namespace, kind: type[Settings]) -> dict[str, Any]:
    """Only what the user typed."""
    values = {spec.name: getattr(arguments, spec.name) for spec in _options_of(kind)}
    return {name: value for name, value in values.items() if value is not None}


def read_settings(arguments: argparse.Namespace, kind: type[AnySettings]) -> AnySettings:
    return kind(**given_options(arguments, kind))


def _options_of(kind: type[Settings]) -> list[Field[Any]]:
    return [spec for spec in fields(kind) if spec.metadata]
