"""From the entries of a teacher's folder to one submission for each student."""

import hashlib
import os
import re
import unicodedata
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from ghostlap.errors import GhostlapError

MAX_SUBMISSIONS = 2000
# How Moodle and Blackboard name what one student has handed in.
_PLATFORM_NAMES = (
    re.compile(r"(?P<student>.+_\d+)_assignsubmission_[a-z]+_?(?P<file>.*)"),
    re.compile(r"(?P<student>.+_attempt_\d{4}(?:-\d\d){5})_(?P<file>.+)"),
)
# Canvas writes the name in small letters, the student's number and the file's. No word marks the name as its own.
_CANVAS_NAME = re.compile(r"(?P<student>[^_A-Z]+_(?:LATE_|late_)?\d{3,})_\d{5,}_(?P<file>.+)")
_ENDING = re.compile(r"(\.weights|\.keras|\.h5|\.tar|\.pth?|\.ckpt)?\.[a-z]\w{0,10}$|\.7z$", re.IGNORECASE)
# Such a file belongs to the submission of the same name, and is not one itself.
_STATEMENT_ENDING = re.compile(r"([._ -]preprocess(ing)?)?(\.txt|\.rtf)+$", re.IGNORECASE)
_MODEL_PART_ENDING = re.compile(r"(\.json|\.onnx\.data)$", re.IGNORECASE)
_PAPERWORK = (".csv", ".html", ".md", ".xlsx", ".xls", ".ods")
# Beside a submission of the same name, these are ignored. Alone, they get a row, so that no student goes missing.
_EXTRAS = (".py", ".ipynb", ".pdf", ".docx", ".mp4", ".png", ".jpg")
_SYSTEM_FILES = ("__macosx", "thumbs.db", "desktop.ini")
# Control characters, line breaks, and those that turn the direction of the text round.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


class Submission(NamedTuple):
    name: str
    # Its files and folders, by the names that the student gave them.
    entries: dict[str, Path]
    # The text files beside it that carry its name, and so state its preprocessing.
    statements: list[Path]

    @property
    def folder_name(self) -> str:
        """Allowed on every system, and different for each student even where capital letters do not count."""
        words = "_".join(re.findall(r"\w+", self.name))[:40]
        return f"{words or 'student'}-{hashlib.sha256(self.name.encode()).hexdigest()[:8]}"


class Roster(NamedTuple):
    submissions: list[Submission]
    # The names of the entries that are nobody's submission.
    left_out: list[str]


def printable(text: str) -> str:
    """macOS stores a letter and its accent apart, and a zip from another system can hold bytes that are no text."""
    return _UNPRINTABLE.sub("\N{REPLACEMENT CHARACTER}", unicodedata.normalize("NFC", text))


def read_roster(folder: Path, holds_results: Callable[[Path], bool] = lambda _: False) -> Roster:
    advice = "Name a folder that holds one folder, zip or model file for each student."
    if not folder.is_dir():
        what = "is not a folder. If it is a zip, unpack it first" if folder.exists() else "does not exist"
        raise GhostlapError(f"{folder} {what}. {advice}")
    by_student: dict[str, dict[str, Path]] = {}
    own, companions, extras, left_out = [], [], [], []
    paths = sorted(folder.iterdir())
    from_canvas = _named_by_canvas(paths)
    for path in paths:
        name = path.name
        if name.startswith((".", "~$")) or name.lower() in _SYSTEM_FILES:
            continue
        if holds_results(path):
            left_out.append(name)
        elif found := next(
            filter(None, (pattern.fullmatch(name) for pattern in _PLATFORM_NAMES)), from_canvas.get(path)
        ):
            entries = by_student.setdefault(found["student"], {})
            entries[found["file"] if found["file"] not in ("", ".", "..", *entries) else name] = path
        elif _is_folder(path):
            own.append(path)
        elif _STATEMENT_ENDING.search(name) or _MODEL_PART_ENDING.search(name):
            companions.append(path)
        elif path.suffix.lower() in _PAPERWORK:
            left_out.append(name)
        elif path.suffix.lower() in _EXTRAS:
            extras.append(path)
        else:
            own.append(path)
    stems = set(map(_stem, own))
    own += [path for path in extras if _stem(path) not in stems]
    if len(own) + len(by_student) > MAX_SUBMISSIONS:
        raise GhostlapError(f"{folder} holds over {MAX_SUBMISSIONS:,} submissions. Grade them in several folders.")

    submissions = [Submission(student, entries, []) for student, entries in by_student.items()]
    submissions += [Submission(_stem(path), {path.name: path}, []) for path in own]
    left_out += [path.name for path in companions if not _give_to_namesakes(path, submissions)]
    if not submissions:
        raise GhostlapError(f"{folder} holds no submissions. {advice}")
    return Roster(_named_apart(submissions), sorted(map(printable, left_out)))


def _named_by_canvas(paths: list[Path]) -> dict[Path, re.Match[str]]:
    """lab_101_1234567_ada.zip has the same form, so files stay apart if they could be those of several students."""
    by_student: dict[str, dict[Path, re.Match[str]]] = {}
    for path in paths:
        if (found := _CANVAS_NAME.fullmatch(path.name)) and not _is_folder(path):
            by_student.setdefault(found["student"], {})[path] = found
    named: dict[Path, re.Match[str]] = {}
    for files in by_student.values():
        works = [found["file"] for found in files.values() if not _only_accompanies(found["file"])]
        if len(works) <= 1 or sum(name.lower().startswith("model") for name in works) == 1:
            named |= files
    return named


def _only_accompanies(name: str) -> bool:
    is_companion = _STATEMENT_ENDING.search(name) or _MODEL_PART_ENDING.search(name)
    return bool(is_companion) or name.lower().endswith(_PAPERWORK + _EXTRAS)


def _is_folder(path: Path) -> bool:
    # Unlike Path.is_dir, this does not raise for an entry that cannot be read. That one gets its own row later.
    return os.path.isdir(path)  # noqa: PTH112


def _stem(path: Path) -> str:
    return path.name if _is_folder(path) else _ENDING.sub("", path.name)


def _give_to_namesakes(companion: Path, submissions: list[Submission]) -> bool:
    """Returns whether there was one."""
    is_statement = bool(_STATEMENT_ENDING.search(companion.name))
    stem = (_STATEMENT_ENDING if is_statement else _MODEL_PART_ENDING).sub("", companion.name)
    namesakes = [each for each in submissions if stem == each.name or stem in each.entries]
    for submission in namesakes:
        if is_statement:
            submission.statements.append(companion)
        else:
            submission.entries[companion.name] = companion
    return bool(namesakes)


def _named_apart(submissions: list[Submission]) -> list[Submission]:
    """Those that would share a name, such as ada.zip and ada.h5, keep their endings. If that fails, they count."""
    shared = Counter(printable(each.name) for each in submissions)
    named: dict[str, Submission] = {}
    for submission in submissions:
        name = printable(submission.name)
        first = name = printable(next(iter(submission.entries.values())).name) if shared[name] > 1 else name
        number = 1
        while name in named:
            name = f"{first} ({(number := number + 1)})"
        named[name] = submission._replace(name=name)
    return sorted(named.values(), key=lambda each: (each.name.casefold(), each.name))
