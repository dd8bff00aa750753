"""What the three live pages say of a drive or a review, and the commands to try next. The terminal says the same."""

import math
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from enum import StrEnum
from pathlib import Path
from typing import NamedTuple

from ghostlap.commands import command
from ghostlap.files import free_name
from ghostlap.geometry.car import MPS_PER_MPH
from ghostlap.pilot import Model
from ghostlap.sim import autonomy
from ghostlap.sim.track import JUNGLE, LAKE

_LAPS_LISTED = 10
_SIMULATORS_LISTED = 5


@dataclass(frozen=True)
class Advice:
    words: str
    commands: tuple[str, ...] = ()


@dataclass(frozen=True)
class Ending:
    """The last thing that a page shows."""

    title: str
    figures: dict[str, str] = field(default_factory=dict)
    advice: list[Advice] = field(default_factory=list)
    went_well: bool = True

    def details(self) -> Iterator[str]:
        """The lines that follow the title in a terminal."""
        for label, value in self.figures.items():
            yield f"  {label:11}{value}"
        for advice in self.advice:
            yield advice.words
            yield from (f"  {each}" for each in advice.commands)


class Trouble(StrEnum):
    LEFT_ROAD = "The car left the road."
    SEEMS_OFF_ROAD = "The car seems to have left the road."
    WEAVING = "The car is weaving. Lower the speed, or the simulator's graphics."
    WEAVING_WITH_SMOOTHING = "The car is weaving. Lower the smoothing, or the speed."
    STUCK = "The car is stuck. Hold S in the simulator to back out, or press Esc to start again."
    CONSTANT_STEERING = "The steering does not change with the road. Evaluate the model to find out why."
    SLOW_MODEL = "The model is too slow for 30 frames a second. Lower the speed, or use a smaller one."


@dataclass
class LapTimes:
    """Of one simulator. The next may be on another track."""

    count: int = 0
    best_s: float | None = None
    latest_s: deque[float] = field(default_factory=lambda: deque(maxlen=_LAPS_LISTED))

    def add(self, lap_s: float) -> None:
        self.count += 1
        self.best_s = min(lap_s, self.best_s or lap_s)
        self.latest_s.append(lap_s)


class RunningLap(NamedTuple):
    number: int
    time_s: float
    # Compared with the best lap, at the same place. It is negative if the car is ahead.
    behind_s: float | None

    def __str__(self) -> str:
        words = f"Lap {self.number}: {self.time_s:.1f} s"
        return words if self.behind_s is None else f"{words}, {_gap_text(self.behind_s)} the best"


@dataclass
class DriveTotals:
    frames: int = 0
    bad_frames: int = 0
    # Times that the built-in simulator put the car back.
    put_back: int = 0
    distance_m: float = 0.0
    driven_s: float = 0.0
    # These two are parts of `driven_s`.
    weaving_s: float = 0.0
    person_s: float = 0.0
    # For each simulator that finished a lap.
    laps: deque[LapTimes] = field(default_factory=lambda: deque(maxlen=_SIMULATORS_LISTED))


class DemoOutcome(NamedTuple):
    passed: bool
    last_line: str


@dataclass
class Demo:
    track: str
    has_shipped_model: bool
    # The words of the other options that decide how the car drives.
    options: tuple[str, ...] = ()
    # None unless the built-in simulator has ended by itself.
    outcome: DemoOutcome | None = None


class Saved(NamedTuple):
    folder: Path
    frames: int
    lost_frames: int
    # Why erased frames are still on the disk.
    erase_problem: str = ""


def status_line(frames_per_s: float, speed_mph: float, latency_ms: dict[str, float], lap: RunningLap | None) -> str:
    status = f"{frames_per_s:.0f} frames/s, {speed_mph:.1f} mph, latency {_latency_text(latency_ms)}"
    return f"{status}. {lap}" if lap else status


def lap_line(number: int, lap_s: float, best_before_s: float | None) -> str:
    finished = f"Finished lap {number} in {lap_s:.1f} s"
    if best_before_s is None:
        return f"{finished}."
    if lap_s < best_before_s:
        return f"{finished}. That is the new best, by {best_before_s - lap_s:.1f} s."
    return f"{finished}, {_gap_text(lap_s - best_before_s)} the best of {best_before_s:.1f} s."


def _gap_text(behind_s: float) -> str:
    if round(behind_s, 1) == 0:
        return "level with"
    return f"{abs(behind_s):.1f} s {'behind' if behind_s > 0 else 'ahead of'}"


def stopped_line(totals: DriveTotals) -> str:
    bad = f", {totals.bad_frames:,} of them bad" if totals.bad_frames else ""
    return f"Stopped after {totals.frames:,} frames{bad}."


def drive_figures(totals: DriveTotals, takeovers: int, latency_ms: dict[str, float]) -> dict[str, str]:
    if not totals.driven_s:
        return {}
    unaided = min(autonomy(takeovers + totals.put_back, totals.driven_s), 1 - totals.person_s / totals.driven_s)
    laps = {
        "Laps": "; then ".join(map(_laps_text, totals.laps)),
        "Best lap": "; then ".join(f"{each.best_s:.1f} s" for each in totals.laps),
    }
    return {
        "Time": f"{totals.driven_s:.0f} s",
        "Distance": f"{totals.distance_m / 1000:.2f} km",
        "Speed": f"{totals.distance_m / totals.driven_s / MPS_PER_MPH:.1f} mph on average",
        **(laps if totals.laps else {}),
        "Weaving": f"{totals.weaving_s / totals.driven_s:.0%} of the time",
        "Takeovers": str(takeovers),
        **({"Put back": str(totals.put_back)} if totals.put_back else {}),
        "Autonomy": f"{unaided:.0%}",
        "Latency": _latency_text(latency_ms),
    }


def _laps_text(laps: LapTimes) -> str:
    times = ", ".join(f"{lap_s:.1f} s" for lap_s in laps.latest_s)
    return times if laps.count == len(laps.latest_s) else f"{laps.count}, ending with {times}"


def _latency_text(latency_ms: dict[str, float]) -> str:
    return ", ".join(f"{name} {ms:.1f} ms" for name, ms in latency_ms.items())


def drive_ending(
    model: Model, figures: dict[str, str], saved: list[Saved], demo: Demo | None, retraining: Advice | None
) -> Ending:
    advice = [*_what_was_saved(saved)]
    outcome = demo.outcome if demo else None
    if demo and outcome:
        advice += _after_the_demo(model, demo, outcome.passed)
    if retraining:
        advice.append(retraining)
    if outcome:
        return Ending(outcome.last_line, figures, advice, went_well=outcome.passed)
    return Ending("The drive has ended.", figures, advice)


def saved_line(saved: Saved) -> str:
    lost = f"; {saved.lost_frames:,} could not be saved" if saved.lost_frames else ""
    return f"Saved {saved.frames:,} frames to {saved.folder}{lost}."


def _what_was_saved(saved: list[Saved]) -> Iterator[Advice]:
    for each in saved:
        if each.frames or each.lost_frames:
            yield Advice(saved_line(each))
        if each.erase_problem:
            yield Advice(each.erase_problem)


def _after_the_demo(model: Model, demo: Demo, passed: bool) -> Iterator[Advice]:
    named = () if demo.has_shipped_model else model.named_as
    if not (named or demo.has_shipped_model):
        return
    if passed:
        other = LAKE.name if demo.track == JUNGLE.name else JUNGLE.name
        yield Advice("Next, try another track:", (command("drive", *named, "--demo", "--track", other, *demo.options),))
    else:
        evaluate = command("evaluate", *model.named_as, "--track", demo.track, *demo.options)
        yield Advice("To find out what went wrong:", (evaluate,))
    if demo.has_shipped_model:
        laps = free_name(Path("my_laps"))
        own_model = free_name(Path("model.h5"))
        yield Advice(
            "To make a model of your own, drive a lap in the browser, train on it, and watch it drive:",
            (
                command("record", laps, "--driver", "me", "--track", demo.track),
                command("train", laps, "-o", own_model),
                command("drive", own_model, "--demo", "--track", demo.track),
            ),
        )


def advise_retraining(model: Model, corrections: Path, demo: Demo | None) -> Advice:
    # A drive with no takeover starts without training's modules.
    from ghostlap.reports.training_commands import OwnRun

    in_words = f"To learn from your takeovers, train on {corrections} together with your laps"
    file = model.trainable_file
    if not (file and file.is_file()):
        return Advice(f"{in_words}.")
    laps = [path for path in _laps_of(model, file) if path.resolve() != corrections.resolve()]
    recording = []
    if demo and demo.has_shipped_model:
        laps = [free_name(Path("demo-laps"))]
        recording = [command("record", *laps, "--track", demo.track)]
    # --from brings the network and the settings with it.
    run = replace(OwnRun.of(model).further(), options={"--from": file})
    training = run.command([*(laps or [Path("YOUR_LAPS")]), corrections], free_name(Path(f"{file.stem}-corrected.h5")))
    if training is None:
        return Advice(f"{in_words}. Start from {file}, and use your own {' and '.join(run.record.edited)} again.")
    instead = "" if laps else ", put the folder of your laps in place of YOUR_LAPS"
    return Advice(f"To learn from your takeovers{instead}:", (*recording, training))


def _laps_of(model: Model, file: Path) -> list[Path]:
    """A model knows the names of its recordings. They are looked for here and beside it. Empty unless all are found."""
    names = [each.name for each in model.info.training.recordings] if model.info and model.info.training else []
    for folder in (Path(), file.parent):
        # Anybody may have written the names. As paths they could lead anywhere, on Windows even to another computer.
        with suppress(OSError):
            entries = {entry.name: entry for entry in folder.iterdir()}
            if all(name in entries and entries[name].is_dir() for name in names):
                return [entries[name] for name in names]
    return []


class RecordedLaps(NamedTuple):
    """What a person has recorded in the browser."""

    saved: Saved
    laps: float
    # Of the road, in each direction.
    road_shares: list[float]
    # The words of the options that choose the same track again.
    options: list[str]

    @property
    def is_enough(self) -> bool:
        return max(self.road_shares) == 1 and not self.saved.lost_frames

    @property
    def what_is_missing(self) -> str:
        least, most = sorted(self.road_shares)
        if self.saved.lost_frames:
            return f"{self.saved.lost_frames:,} rows could not be saved, so the laps have holes."
        if most < 1:
            return f"One whole lap is needed, and {math.ceil(100 * (1 - most))}% of the road is missing."
        if self.laps < 2:
            return "A second lap would make the model steadier."
        return "A lap in the other direction would teach it other bends." if least < 1 else "Nothing is missing."


def hand_ending(recorded: RecordedLaps) -> Ending:
    saved = recorded.saved
    if not saved.frames:
        return Ending("Nothing was recorded.", went_well=False)
    lost = f" {saved.lost_frames:,} could not be saved." if saved.lost_frames else ""
    title = f"Wrote {saved.frames:,} rows to {saved.folder}, which is {recorded.laps:.2f} laps.{lost}"
    faults = [Advice(saved.erase_problem)] if saved.erase_problem else []
    more = free_name(saved.folder.resolve() if saved.folder.name in ("", "..") else saved.folder)
    adding = (command("record", more, "--driver", "me", *recorded.options), command("train", saved.folder, more))
    if not recorded.is_enough:
        short = Advice(f"That is too little to train on. {recorded.what_is_missing}")
        again = Advice("Drive a whole lap into a new folder, and then train on both:", adding)
        return Ending(title, advice=[*faults, short, again], went_well=False)
    review = Advice("To look at it, and cut mistakes:", (command("review", saved.folder),))
    again = Advice("Or record more laps into a new folder, and train on both:", adding)
    return Ending(title, advice=[*faults, review, advise_training(saved.folder), again], went_well=not faults)


def review_ending(recordings: Sequence[Path], cut_rows: int, kept_rows: int, problem: str) -> Ending:
    if problem:
        return Ending("The cuts cannot be read.", advice=[Advice(problem)], went_well=False)
    title = f"{cut_rows:,} rows are cut, and {kept_rows:,} are marked to keep."
    return Ending(title, advice=[advise_training(*recordings)])


def advise_training(*recordings: Path) -> Advice:
    return Advice("To train on it:", (command("train", *recordings),))
