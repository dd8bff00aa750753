"""The networks that `--arch` can name: model.py, and the files like it in `architectures/`."""

import ast
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from ghostlap.errors import GhostlapError
from ghostlap.networks import papers
from ghostlap.networks.papers import Preset
from ghostlap.own_code import OwnFunction, Source

DEFAULT_ARCHITECTURE = "pilotnet"
DEFAULT_PRESET = "default"


@dataclass(frozen=True)
class Architecture:
    """A `build_model` function, whether it is the user's or the catalogue's."""

    name: str
    source: Source = None

    @cached_property
    def build_model(self) -> OwnFunction:
        return OwnFunction("build_model", self.source)

    @cached_property
    def presets(self) -> dict[str, Preset]:
        """Those in its file's PRESETS. A file that has none trains as PilotNet does."""
        presets = self.build_model.constant("PRESETS", papers.PILOTNET)
        if not (isinstance(presets, dict) and all(isinstance(preset, dict) for preset in presets.values())):
            raise GhostlapError(
                f"The PRESETS beside {self.build_model.title} are not settings by name. "
                'Write them like this: PRESETS = {"default": {"epochs": 10}}'
            )
        return {DEFAULT_PRESET: {}} | presets

    @property
    def backbone(self) -> bool:
        """Whether it has ImageNet layers, for which --weights and --backbone are meant."""
        return self.build_model.takes("weights") and self.build_model.takes("train_backbone")

    @property
    def purpose(self) -> str:
        if not isinstance(self.source, Path):
            return "The default: NVIDIA's network, in model.py."
        return str(ast.get_docstring(ast.parse(self.source.read_bytes()))).splitlines()[0]


_FILES = {path.stem.replace("_", "-"): path for path in Path(__file__).with_name("architectures").glob("[!_]*.py")}
ARCHITECTURES = {name: Architecture(name, _FILES.get(name)) for name in (DEFAULT_ARCHITECTURE, *sorted(_FILES))}
