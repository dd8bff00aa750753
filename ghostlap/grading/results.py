"""What was found for one student, and the file that lets a stopped run resume."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path

from ghostlap.geometry.car import MPS_PER_MPH

RESULT_NAME = "result.json"
FORMAT_VERSION = 2

# By name, as JSON holds them: the submission's hash, the exam, and so on.
Circumstances = dict[str, object]


@dataclass(frozen=True)
class TrackResult:
    """On one built-in track, or on the replay."""

    track: str
    interventions: int
    km: float
    seconds: float
    mean_offset_m: float
    will_drive: bool | None
    verdict: str
    # Files in the student's folder.
    report: str
    film: str | None
    mean_speed_mph: float


@dataclass(frozen=True)
class Result:
    """It has either drives or a problem."""

    drives: list[TrackResult] = field(default_factory=list)
    problem: str = ""
    model_file: str = ""
    # "own file", "stated", "script", "searched" or "raw frame", and a line about it for people.
    preprocessing_from: str = ""
    preprocessing: str = ""
    weights_digest: str = ""
    notes: list[str] = field(default_factory=list)
    # All that decided it. It is used again only while each of these is the same.
    depends_on: Circumstances = field(default_factory=dict)

    @property
    def interventions(self) -> int:
        return sum(drive.interventions for drive in self.drives)

    @property
    def seconds(self) -> float:
        return sum(drive.seconds for drive in self.drives)

    @property
    def mean_offset_m(self) -> float:
        """In whole centimetres, as it is ranked."""
        return round(sum(drive.mean_offset_m * drive.seconds for drive in self.drives) / self.seconds, 2)

    @property
    def mean_speed_mph(self) -> float:
        return sum(drive.mean_speed_mph * drive.seconds for drive in self.drives) / self.seconds

    @property
    def verdict(self) -> str:
        """The worst of its drives."""
        verdicts = {drive.will_drive for drive in self.drives}
        return "Fail" if False in verdicts else "Cannot tell" if None in verdicts else "Pass"


def save_result(result: Result, folder: Path) -> None:
    """The folder is still a scratch one, which is moved into place when it is whole."""
    text = json.dumps({"format_version": FORMAT_VERSION} | asdict(result), indent=1)
    (folder / RESULT_NAME).write_text(text, encoding="utf-8")


def load_result(folder: Path) -> Result | None:
    """None if it is missing, damaged or of a later version. The student is then graded again."""
    try:
        saved = json.loads((folder / RESULT_NAME).read_bytes())
        version = saved.pop("format_version")
        if version not in (1, FORMAT_VERSION):
            return None
        if version == 1:
            for drive in saved["drives"]:
                drive["mean_speed_mph"] = drive["km"] * 1000 / drive["seconds"] / MPS_PER_MPH
        return Result(**saved | {"drives": [TrackResult(**drive) for drive in saved["drives"]]})
    except (OSError, ValueError, KeyError, TypeError, AttributeError, ZeroDivisionError):
        return None
