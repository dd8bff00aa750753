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
from ghostlap.importing.projects import MODEL_ENDINGS
from ghostlap.zips import OTHER_ARCHIVES

MAX_SUBMISSIONS = 2000
# As Moodle's downloader.php names a student's folder or file. The number is missing only for the default group.
_MOODLE_NAME = re.compile(r"(?P<student>.+)_assignsubmission_[a-z]+_?(?P<file>.*)")
# Beside the files of each attempt, Blackboard puts a receipt that has no name of its own.
_BLACKBOARD_NAME = re.compile(r"(?P<student>.+_attempt_\d{4}(?:-\d\d){5})(?:_(?P<file>.+)|\.txt)")
# As Canvas's content_zipper.rb does: the student's name in small letters and number, or a code in anonymous grading.
# Then come the file's number and name, or a word for a typed answer. No word marks the name as Canvas's own.
_CANVAS_NAME = re.compile(
    r"(?P<student>(?:LATE_)?anon_[a-zA-Z0-9]{5}|(?P<name>[^A-Z]+?)_(?:LATE_|late_)?\d+)"
    r"_(?:(?P<file_number>\d{3,})_|(?=(?:text|link)\.html$))(?P<file>.+)"
)
# A teacher's own names begin with a course or two, and Canvas's with many people.
_FEWEST_CANVAS_NAMES = 3
_ENDING = re.compile(r"(\.weights|\.keras|\.h5|\.tar|\.pth?|\.ckpt)?\.[a-z]\w{0,10}$|\.7z$", re.IGNORECASE)
# Such a file belongs to the submission of the same name, and is not one itself.
_STATEMENT_ENDING = re.compile(r"([._ -]preprocess(ing)?)?(\.txt|\.rtf)+$", re.IGNORECASE)
_MODEL_PART_ENDING = re.compile(r"(\.json|\.onnx\.data)$", re.IGNORECASE)
_PAPERWORK = (".csv", ".html", ".md", ".xlsx", ".xls", ".ods")
# Beside a submission of the same name, these are ignored, except a script.
# Alone, they get a row, so that no student goes missing.
_EXTRAS = (".py", ".ipynb", ".pdf", ".docx", ".mp4", ".mov", ".avi", ".mkv", ".webm", ".gif", ".png", ".jpeg", ".jpg")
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
    own = []
    companions = []
    extras = []
    left_out = []
    paths = sorted(folder.iterdir())
    from_canvas = _named_by_canvas(paths)
    for path in paths:
        name = path.name
        if name.startswith((".", "~$")) or name.lower() in _SYSTEM_FILES:
            continue
        if holds_results(path):
            left_out.append(name)
        elif found := _MOODLE_NAME.fullmatch(name) or _BLACKBOARD_NAME.fullmatch(name) or from_canvas.get(path):
            entries = by_student.setdefault(found["student"], {})
            if found["file"] is not None:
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
    for script in (path for path in extras if path.suffix == ".py"):
        for submission in (each for each in submissions if each.name == script.stem):
            submission.entries[script.name] = script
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
    # Only a code has no name.
    names = {found["name"] or student for student, files in by_student.items() for found in files.values()}
    named: dict[Path, re.Match[str]] = {}
    for files in by_student.values():
        # Canvas gives each file a number of its own.
        if len({found["file_number"] for found in files.values()}) < len(files):
            continue
        if len(names) >= _FEWEST_CANVAS_NAMES or _are_one_students([found["file"].lower() for found in files.values()]):
            named |= files
    return named


def _are_one_students(names: list[str]) -> bool:
    """Each student hands in a model, and at most one file that is called model or preprocessing."""
    works = [name for name in names if name.endswith((*MODEL_ENDINGS, ".zip", *OTHER_ARCHIVES))]
    models = [name for name in works if name.startswith("model")]
    statements = [name for name in names if name.startswith("preprocess")]
    return len(works) <= 1 or len(models) == 1 or (len(statements) == 1 and not models)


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
        if shared[name] > 1 and submission.entries:
            name = printable(next(iter(submission.entries.values())).name)
        first = name
        number = 1
        while name in named:
            number += 1
            name = f"{first} ({number})"
        named[name] = submission._replace(name=name)
    return sorted(named.values(), key=lambda each: (each.name.casefold(), each.name))
