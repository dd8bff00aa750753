# SHIM
import sys
from functools import partial
from pathlib import Path
from typing import Any

from ghostlap.cli.import_options import add_import_options as add_foreign_options  # noqa: F401
from ghostlap.cli.import_options import read_import_options
from ghostlap.importing import open_model


def stated_lambdas(arguments: Any) -> Any:
    return read_import_options(arguments).lambdas


def ready_to_use(path: Path, arguments: Any, report: Any = None) -> Path:
    options = read_import_options(arguments)
    say = report or partial(print, file=sys.stderr if getattr(arguments, "json", False) else sys.stdout)
    return open_model(path, options, say).path if options else path
