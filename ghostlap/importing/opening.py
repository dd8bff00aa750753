"""Opening any model. Someone else's is imported on the way, as its script or the options say, and kept in the cache."""

import hashlib
import json
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from ghostlap.cache import Cache
from ghostlap.commands import command
from ghostlap.errors import GhostlapError
from ghostlap.importing.projects import read_model, script_of
from ghostlap.importing.reading import checked_file, import_suffixes
from ghostlap.importing.scripts import Script
from ghostlap.importing.steps import RAW_FRAME, ScriptRecipe, stated_shape
from ghostlap.networks.child import with_tensorflow
from ghostlap.networks.model_file import ONNX_SUFFIX, ModelFile
from ghostlap.recordings import load_recordings

# Raise this when the same options would give another import.
_IMPORT_VERSION = 5
_IMPORTS = Cache("imported", most_entries=50)


@dataclass(frozen=True)
class ImportOptions:
    """What the user says of someone else's model: --recording, --preprocess and --lambda. False if that is nothing."""

    recording: str | os.PathLike[str] | None = None
    preprocess: str | None = None
    # What each layer of code does, by the layer's name.
    lambdas: Mapping[str, str] = field(default_factory=dict)

    def __bool__(self) -> bool:
        return bool(self.recording or self.preprocess or self.lambdas)

    @property
    def words(self) -> list[str]:
        """As they stand in a command."""
        options = [("--recording", self.recording), ("--preprocess", self.preprocess)]
        options += [("--lambda", f"{layer}={steps}") for layer, steps in self.lambdas.items()]
        return [word for option, value in options if value for word in (option, os.fspath(value))]


NO_OPTIONS = ImportOptions()


def open_model(
    path: str | Path,
    options: ImportOptions = NO_OPTIONS,
    report: Callable[[str], None] = lambda _: None,
    *,
    for_training: bool = False,
) -> ModelFile:
    """`path` may be a project's folder. With options or a script, the result is the model's import.

    Only a Keras file that ghostlap wrote opens `for_training`.
    """
    stored = read_model(Path(path))
    if for_training and stored.suffix == ONNX_SUFFIX:
        raise GhostlapError(f"{path} is an ONNX model, which can drive but cannot be trained. Use a Keras model.")
    if for_training and not stored.info:
        importing = command("model", stored.path, "--import")
        raise GhostlapError(f"{path} was not made by ghostlap. Import it first: {importing}")
    file = checked_file(stored, options.lambdas, stated_shape(options.preprocess))
    script = script_of(stored, file, options.preprocess)
    if not options and (not script or script.recipe == ScriptRecipe(RAW_FRAME)):
        for line in script.lines if script else ():
            report(line)
        return file
    imported = open_model(_cached_import(file, stored.project, script, options, report))
    origin = imported.info and imported.info.imported_from
    assert origin
    for line in origin.remarks:
        report(line)
    report(f'Using {stored.path} with --preprocess "{origin.preprocess}".')
    return replace(imported, sources=file.sources)


def _cached_import(
    file: ModelFile, project: Path | None, script: Script | None, options: ImportOptions, report: Callable[[str], None]
) -> Path:
    stated = [_IMPORT_VERSION, file.path.stem, file.sha256, options.preprocess, dict(options.lambdas)]
    stated += script.lines if script else []
    digest = hashlib.sha256(json.dumps(stated).encode())
    if options.recording:
        recording = load_recordings(Path(options.recording))
        digest.update(recording.fingerprint.tobytes() + recording.steering.tobytes())
    # The cache does not check hidden files.
    name = f"{file.path.stem.lstrip('.') or 'model'}{import_suffixes(file)[0]}"

    def fill(folder: Path) -> None:
        lines, error = with_tensorflow(f"{__name__}:_import", file.path, project, folder / name, options)
        if error:
            for line in lines:
                report(line)
            raise error

    return _IMPORTS.folder(digest.hexdigest()[:24], fill) / name


def _import(
    source: Path, project: Path | None, output: Path, options: ImportOptions
) -> tuple[list[str], GhostlapError | None]:
    """An import that fails has its lines to show as well as its error."""
    from ghostlap.importing.importer import import_model

    lines: list[str] = []
    try:
        import_model(
            source,
            output,
            project=project,
            recording=load_recordings(Path(options.recording)) if options.recording else None,
            preprocess=options.preprocess,
            lambdas=options.lambdas,
            report=lines.append,
        )
    except GhostlapError as error:
        return lines, error
    return lines, None
