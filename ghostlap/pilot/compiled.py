"""Models compiled once and cached, so that later starts never import TensorFlow."""

import hashlib
import os
import subprocess
import tempfile
import threading
from collections.abc import Callable
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path

import platformdirs

from ghostlap.arrays import Image
from ghostlap.children import child_command, child_environment
from ghostlap.errors import GhostlapError
from ghostlap.files import replacing
from ghostlap.networks.inspection import ModelFile, inspect_model
from ghostlap.networks.runtime import Runtime
from ghostlap.pilot.pilot import Prediction

CACHE_VARIABLE = "GHOSTLAP_CACHE_DIR"
MAX_CACHED_MODELS = 50
# Raise this when the same model file would compile to something else.
_EXPORT_VERSION = 1
_DIGEST_BYTES = hashlib.sha256().digest_size


class CompiledModel:
    """Call it with a raw RGB frame to get the steering. Several threads may."""

    def __init__(self, file: ModelFile, compiled: bytes) -> None:
        self.path = file.path
        self.info = file.info
        self.compiled = compiled
        self._of_thread = threading.local()
        self._of_thread.runtime = Runtime(compiled)

    @property
    def pace_mph(self) -> float | None:
        return self.info.pace_mph if self.info else None

    def __call__(self, frame: Image) -> float:
        return self.predict(frame).steering

    def predict(self, frame: Image) -> Prediction:
        if not hasattr(self._of_thread, "runtime"):
            self._of_thread.runtime = Runtime(self.compiled)
        return Prediction(*self._of_thread.runtime.run(frame).tolist())


def load_compiled(path: str | Path, report: Callable[[str], None] = lambda _: None) -> CompiledModel:
    file = inspect_model(path)
    digest = hashlib.sha256(file.content).hexdigest()
    folder = Path(os.environ.get(CACHE_VARIABLE) or platformdirs.user_cache_path("ghostlap"))
    entry = folder / f"{digest}-{version('ai-edge-litert')}-{_EXPORT_VERSION}.compiled"
    compiled = _read_entry(entry)
    if compiled is None:
        report(f"Compiling {file.path}. This happens once for each model.")
        compiled = _compile(file)
        _write_entry(entry, compiled)
    return CompiledModel(file, compiled)


def _read_entry(entry: Path) -> bytes | None:
    try:
        stored = entry.read_bytes()
    except OSError:
        return None
    # Damaged weights would load without complaint, and steer wrongly.
    compiled = stored[_DIGEST_BYTES:]
    return compiled if hashlib.sha256(compiled).digest() == stored[:_DIGEST_BYTES] else None


def _write_entry(entry: Path, compiled: bytes) -> None:
    # A cache that cannot be written costs only time.
    with suppress(GhostlapError, OSError):
        with replacing(entry) as scratch:
            scratch.write_bytes(hashlib.sha256(compiled).digest() + compiled)
        by_age = sorted(entry.parent.glob("*.compiled"), key=lambda path: path.stat().st_mtime)
        for stale in by_age[:-MAX_CACHED_MODELS]:
            stale.unlink()


def _compile(file: ModelFile) -> bytes:
    environment = child_environment(KERAS_BACKEND="tensorflow", CUDA_VISIBLE_DEVICES="-1")
    with tempfile.TemporaryDirectory() as folder:
        source, target = Path(folder, "model" + file.suffix), Path(folder, "model.tflite")
        source.write_bytes(file.content)
        command = child_command("ghostlap.networks.export", source, target)
        child = subprocess.run(command, env=environment, capture_output=True, text=True, errors="replace")
        if child.returncode == 0:
            return target.read_bytes()
        if target.with_suffix(".error").exists():
            reason = target.with_suffix(".error").read_text(encoding="utf-8")
        else:
            last_words = (child.stderr.strip().splitlines() or [f"exit code {child.returncode}"])[-1][:200]
            reason = f"compiling it failed ({last_words}). Check that it loads in Keras, or train it again."
        raise GhostlapError(f"Cannot use {file.path}: {reason}")
