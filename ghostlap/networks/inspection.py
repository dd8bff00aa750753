# SHIM
import pkgutil
from pathlib import Path

from ghostlap.networks.model_file import *  # noqa: F403
from ghostlap.networks.model_file import ModelFile


def inspect_model(path: str | Path) -> ModelFile:
    return pkgutil.resolve_name("ghostlap" + ".importing:open_model")(path, for_training=True)
