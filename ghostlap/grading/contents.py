"""What matters in one submission: finding it, copying it out, and reading the student's preprocessing.

A model is only ever opened from the copy, which holds no links or devices. Its scripts are read, and never run.
"""

import hashlib
import math
import os
import re
import shutil
import stat
from collections.abc import Iterator
from pathlib import Path, PurePath
from typing import NamedTuple

from striprtf.striprtf import rtf_to_text

from ghostlap.errors import GhostlapError
from ghostlap.files import DISK_IS_FULL
from ghostlap.grading.roster import Submission
from ghostlap.importing.projects import MODEL_ENDINGS
from ghostlap.networks.guards import MAX_MODEL_BYTES
from ghostlap.networks.model_file import CONFIG_MEMBER, WEIGHTS_MEMBER
from ghostlap.recordings.driving_log import read_text
from ghostlap.zips import OTHER_ARCHIVES, BadZip, Zip, ZipLimits, is_hidden

STATEMENT_NAME = "preprocessing.txt"
MAX_FILES = 200_000
# Of the models and zips in one submission, and again of all that is unpacked from those zips.
MAX_BYTES = 4_000_000_000
MAX_STATEMENT_BYTES = 20_000
MAX_ZIP_DEPTH = 3
# For untrained weights, which shrink in a zip as learned ones do not.
ZIP_SLACK_BYTES = 100_000_000
# Notepad adds a second ending, TextEdit its own, and a browser or a platform a number.
_STATEMENT = re.compile(r"preprocess(ing)?([-_ ]?\(?\d+\)?)?(\.txt|\.rtf)*", re.IGNORECASE)
# What may lie beside a model: its layers as JSON, and the weights of a SavedModel or a checkpoint.
_MODEL_PART = re.compile(r".*\.(json|index|data-\d+-of-\d+)", re.IGNORECASE)
_SKIPPED_FOLDERS = {"IMG", "site-packages", "node_modules"}
# What an editor makes of a typed minus, x or space. \x96 is the dash of Windows' older encoding.
_AS_TYPED = str.maketrans("\u2013\u2014\u2212\x96\u00d7\u00a0\u2028", "----x \n")


class Contents(NamedTuple):
    # By their paths in the copy.
    files: dict[Path, Path]
    # Sentences about what may have held a model, and was not opened.
    skipped: list[str]
    # It changes whenever anything above does.
    sha256: str


def look_through(submission: Submission) -> Contents:
    """This reads bytes and parses none, so it is safe outside the child process."""
    files = {}
    skipped = []
    size_bytes = 0
    for inner, path in _files_of(submission):
        # The teacher's own entries may be links. What a student made may not.
        is_entry = len(inner.parts) == 1
        status = path.stat(follow_symlinks=is_entry)
        if stat.S_ISLNK(status.st_mode):
            if _matters(inner) or not inner.suffix:
                skipped.append(_is_a_link(inner))
        elif inner.suffix.lower() in OTHER_ARCHIVES and not _matters(inner):
            skipped.append(f"{inner} is an archive, but not a zip. Unpack it, or hand in a zip.")
        elif _matters(inner) or (is_entry and len(submission.entries) == 1):
            if not stat.S_ISREG(status.st_mode):
                skipped.append(f"{inner} is not an ordinary file. Hand it in again.")
            elif status.st_size > MAX_MODEL_BYTES and not _is_zip(inner):
                skipped.append(_too_large(inner))
            elif (size_bytes := size_bytes + status.st_size) > MAX_BYTES:
                raise GhostlapError(
                    f"Its models and zips take over {MAX_BYTES // 10**9} GB, which is the limit. Hand in one model."
                )
            else:
                files[inner] = path
    digest = hashlib.sha256(ascii(skipped).encode())
    for inner, path in files.items():
        with path.open("rb") as file:
            digest.update(ascii(inner.parts).encode() + hashlib.file_digest(file, "sha256").digest())
    return Contents(files, skipped, digest.hexdigest())


def _files_of(submission: Submission) -> Iterator[tuple[Path, Path]]:
    """Each file's path in the copy, and its real one."""

    def refuse(error: OSError) -> None:
        raise error

    for number, path in enumerate(submission.statements):
        yield Path(f"preprocessing ({number + 1}).txt" if number else STATEMENT_NAME), path
    count = 0
    for name, entry in submission.entries.items():
        if not entry.is_dir():
            yield Path(name), entry
            continue
        for parent, folders, names in os.walk(entry, onerror=refuse):
            if (count := count + len(names) + len(folders)) > MAX_FILES:
                raise GhostlapError(f"It holds over {MAX_FILES:,} files, which is the limit. Hand in only the model.")
            folders[:] = sorted(folder for folder in folders if not _is_clutter(folder))
            links = [folder for folder in folders if Path(parent, folder).is_symlink()]
            for each in sorted(each for each in names + links if not each.startswith(".")):
                yield Path(name, Path(parent).relative_to(entry), each), Path(parent, each)


def _is_clutter(name: str) -> bool:
    return is_hidden(name) or name in _SKIPPED_FOLDERS


def _matters(inner: PurePath) -> bool:
    is_model = inner.name.lower().endswith(MODEL_ENDINGS) or _MODEL_PART.fullmatch(inner.name)
    return bool(is_model or inner.suffix == ".py" or _is_zip(inner) or _STATEMENT.fullmatch(inner.name))


def _is_zip(inner: PurePath) -> bool:
    return inner.suffix.lower() == ".zip"


def _is_a_link(inner: PurePath) -> str:
    return f"{inner} is a link, and links are not followed. Hand in the file itself."


def _too_large(inner: PurePath) -> str:
    return f"{inner} is over the limit of {MAX_MODEL_BYTES // 10**9} GB. Hand in a smaller model."


def copy_out(contents: Contents, copy: Path) -> list[str]:
    """A zip becomes a folder of the same name. Returns the sentences about all that was skipped."""
    copier = _Copier(contents.skipped)
    for inner, path in contents.files.items():
        (copy / inner).parent.mkdir(parents=True, exist_ok=True)
        if _is_zip(inner):
            copier.unpack(path, copy / inner, depth=1)
        else:
            shutil.copyfile(path, copy / inner)
    return copier.skipped


class _Copier:
    """All the zips of one submission share the limits."""

    def __init__(self, skipped: list[str]) -> None:
        self.skipped = list(skipped)
        self._limits = ZipLimits(MAX_FILES, MAX_BYTES, ZIP_SLACK_BYTES)

    def unpack(self, source: Path, folder: Path, depth: int) -> None:
        """A zip that cannot be used is only skipped. It may be the student's recording, beside a sound model."""
        try:
            self._unpack(source, folder, depth)
            return
        except BadZip as error:
            self.skipped.append(f"{folder} {error}")
        except OSError as error:
            if error.errno in DISK_IS_FULL:
                raise
            # Such as a name that is too long for this system.
            self.skipped.append(f"{folder} cannot be unpacked ({error.strerror}). Pack it again, or unpack it.")
        shutil.rmtree(folder, ignore_errors=True)

    def _unpack(self, source: Path, folder: Path, depth: int) -> None:
        if depth > MAX_ZIP_DEPTH:
            raise BadZip(f"lies inside {MAX_ZIP_DEPTH} other zips, which is the limit. Hand in one zip.")
        archive = Zip(
            source,
            lambda inner: _matters(inner) and not any(map(_is_clutter, inner.parts)),
            self._limits,
            lambda inner: math.inf if _is_zip(inner) else MAX_MODEL_BYTES,
        )
        self.skipped += [_is_a_link(folder / inner) for inner in archive.links]
        self.skipped += [_too_large(folder / inner) for inner in archive.too_large]
        folder.mkdir()
        # A .keras file is a zip, and some browsers rename it so.
        if {CONFIG_MEMBER, WEIGHTS_MEMBER} <= archive.all_names:
            shutil.copyfile(source, folder / "model.keras")
            return
        archive.unpack(folder)
        for inner in filter(_is_zip, archive.members):
            # No member is hidden, so this name is free.
            packed = (folder / inner).rename(folder / ".packed")
            self.unpack(packed, folder / inner, depth + 1)
            packed.unlink()


def stated_steps(copy: Path, model: Path) -> str | None:
    """The student's text. A file beside the model counts before those elsewhere in the submission."""
    files = [path for path in sorted(copy.rglob("*")) if _STATEMENT.fullmatch(path.name) and path.is_file()]
    files = [path for path in files if path.parent == model.parent] or files
    texts = {_read_statement(path) for path in files} - {""}
    if len(texts) > 1:
        raise GhostlapError(f"{files[0]} and {files[-1]} state different preprocessing. Keep one of them.")
    return next(iter(texts), None)


def _read_statement(path: Path) -> str:
    if path.stat().st_size > MAX_STATEMENT_BYTES:
        raise GhostlapError(f"{path} is over {MAX_STATEMENT_BYTES // 1000} kB. Write only the steps in it.")
    text = read_text(path)
    # TextEdit saves rich text unless it is told otherwise.
    text = rtf_to_text(text, errors="replace") if text.startswith("{\\rtf") else text
    return "\n".join(text.translate(_AS_TYPED).splitlines()).strip()
