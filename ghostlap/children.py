"""Starting a part of ghostlap as a child process."""

import os
import sys
from pathlib import Path


def child_command(module: str, *arguments: object) -> list[str]:
    # -P keeps the current folder, which may be a stranger's project, off the import path.
    return [sys.executable, "-P", "-m", module, *map(str, arguments)]


def child_environment(**settings: str) -> dict[str, str]:
    """It finds this copy of ghostlap, installed or not."""
    search_path = [str(Path(__file__).parent.parent), os.environ.get("PYTHONPATH", "")]
    # A child is no member of its parent's cluster.
    inherited = {name: value for name, value in os.environ.items() if name != "TF_CONFIG"}
    return inherited | settings | {"PYTHONPATH": os.pathsep.join(filter(None, search_path))}
