"""Unpacking a zip that anybody may have made: only the wanted files, only inside one folder, and within limits."""

import hashlib
import re
import stat
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePosixPath, PureWindowsPath

from ghostlap.errors import GhostlapError, first_line
from ghostlap.parallel import progress

OTHER_ARCHIVES = (".7z", ".rar", ".tar", ".gz", ".tgz", ".bz2", ".xz")
# Images and learned weights hardly shrink in a zip.
MAX_GROWTH = 20
# Python unpacks the other methods in one piece, whatever size the zip states.
_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
_NOT_IN_A_FILE_NAME = re.compile(r'[\x00-\x1f<>:"|?*]')
_CHUNK_BYTES = 1 << 20


class BadZip(GhostlapError):
    """Its message goes on from the zip's name, which the caller puts in front."""


@dataclass
class ZipLimits:
    """What may still be unpacked. Zips that are given the same one share it."""

    files: int
    size_bytes: float = float("inf")
    # What each zip may hold beyond `MAX_GROWTH`, for logs and untrained weights, which do shrink.
    slack_bytes: int = 50_000_000


class Zip:
    """The wanted files of a zip, by paths that are safe on every system. Hidden files are never wanted."""

    def __init__(
        self,
        path: Path,
        is_wanted: Callable[[PurePosixPath], bool],
        limits: ZipLimits,
        max_file_bytes: Callable[[PurePosixPath], float] = lambda _: float("inf"),
    ) -> None:
        self.path = path
        self.members: dict[PurePosixPath, zipfile.ZipInfo] = {}
        # These two are wanted, but are not unpacked.
        self.links: list[PurePosixPath] = []
        self.too_large: list[PurePosixPath] = []
        with _reading(), zipfile.ZipFile(path) as archive:
            listed = archive.infolist()
        self.all_names = {member.filename for member in listed}
        limits.files -= len(listed)
        if limits.files < 0:
            raise BadZip(f"holds {len(listed):,} files, which goes over the limit. Pack only what is needed.")
        for member in progress(listed, "Reading the zip", "files"):
            # No folder is made for its own entry, so the "/" that Dropbox writes does no harm.
            if member.filename.endswith(("/", "\\")):
                continue
            inner = _safe_path(member.filename)
            if any(map(is_hidden, inner.parts)) or not is_wanted(inner):
                continue
            _require_readable(member)
            if stat.S_ISLNK(member.external_attr >> 16):
                self.links.append(inner)
            elif member.file_size > max_file_bytes(inner):
                self.too_large.append(inner)
            else:
                self.members[inner] = member
        self.size_bytes = sum(member.file_size for member in self.members.values())
        if self.size_bytes > min(limits.size_bytes, limits.slack_bytes + MAX_GROWTH * path.stat().st_size):
            raise BadZip(
                f"would unpack to {self.size_bytes // 10**6:,} MB, which is too much. Pack only what is needed."
            )
        limits.size_bytes -= self.size_bytes

    def fingerprint(self) -> str:
        """It stays the same when the zip is renamed, or the same files are packed again in the same order."""
        listing = [(str(inner), member.file_size, member.CRC) for inner, member in self.members.items()]
        return hashlib.sha256(ascii(listing).encode()).hexdigest()

    def unpack(self, folder: Path) -> None:
        """A fault of the zip is a `BadZip`, and one of the disk an `OSError`. No file is ever overwritten."""
        with _reading():
            archive = zipfile.ZipFile(self.path)
        with archive:
            for inner, member in progress(self.members.items(), "Unpacking", "files"):
                try:
                    (folder / inner).parent.mkdir(parents=True, exist_ok=True)
                    with (folder / inner).open("xb") as file:
                        file.writelines(_chunks(archive, member))
                except (FileExistsError, NotADirectoryError) as error:
                    raise BadZip(f"holds {str(inner)[:80]!r}, whose name another file has. Pack it again.") from error


def is_hidden(name: str) -> bool:
    """macOS puts a `._` file beside each file on a memory stick, and in `__MACOSX` in a zip."""
    return name.startswith(".") or name == "__MACOSX"


def _safe_path(written: str) -> PurePosixPath:
    # Some Windows programs write backslashes.
    path = PureWindowsPath(written)
    if path.anchor or ".." in path.parts:
        raise BadZip(f"holds {written[:80]!r}, which points outside it. Pack it again.")
    return PurePosixPath(*(_NOT_IN_A_FILE_NAME.sub("_", part) for part in path.parts))


def _require_readable(member: zipfile.ZipInfo) -> None:
    if member.flag_bits & 1:
        raise BadZip("has a password. Pack it again without one, or unpack it.")
    if member.compress_type not in _METHODS:
        raise BadZip("is compressed in an unusual way. Pack it again as an ordinary zip, or unpack it.")


def _chunks(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> Iterator[bytes]:
    with _reading(), archive.open(member) as packed:
        while chunk := packed.read(_CHUNK_BYTES):
            yield chunk


@contextmanager
def _reading() -> Iterator[None]:
    try:
        yield
    except PermissionError:
        raise
    except Exception as error:  # Each kind of damage has its own kind of error.
        raise BadZip(
            f"is not a whole zip ({first_line(error)}). Wait for its upload to end, or pack it again."
        ) from error
