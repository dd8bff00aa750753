"""Writing a model for other programs: LiteRT, or Keras 3's own format. Each is checked against its source."""

from pathlib import Path

import numpy as np

from ghostlap.errors import GhostlapError
from ghostlap.files import writing
from ghostlap.networks.architecture import as_input
from ghostlap.networks.export import TOLERANCE, compile_model, probe_inputs
from ghostlap.networks.inspection import ModelFile, inspect_model
from ghostlap.networks.model_file import load_model, write_model
from ghostlap.networks.runtime import WHOLE


def export_litert(file: ModelFile, path: Path) -> list[Path]:
    """One file from the raw frame to the steering. A sequence model has one for each encoder, and one for its head."""
    try:
        parts = compile_model(file, with_bends=False)
    except GhostlapError as error:
        raise GhostlapError(f"Cannot export {file.path}: {error}") from error
    paths = {name: path if name == WHOLE else path.with_suffix(f".{name}{path.suffix}") for name in parts}
    for name, target in paths.items():
        with writing(target) as scratch:
            scratch.write_bytes(parts[name])
    return list(paths.values())


def export_keras(file: ModelFile, path: Path) -> list[Path]:
    model = load_model(file)
    inputs = as_input(probe_inputs(model, file))
    with writing(path) as scratch:
        write_model(model, file.info, scratch)
        saved, source = [each.predict_on_batch(inputs) for each in (load_model(inspect_model(scratch)), model)]
        if not np.allclose(saved, source, rtol=TOLERANCE, atol=TOLERANCE):
            raise GhostlapError(f"Saved as .keras, {file.path} gives other outputs. Export it to LiteRT instead.")
    return [path]
