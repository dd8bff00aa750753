"""An evaluation's figures in words, for the terminal and the pages alike.

`python -m benchmarks.good_ranges` shows how good and bad models fall on each side of the ranges here.
"""

import math
from dataclasses import fields
from typing import NamedTuple

from ghostlap.evaluation.assessment import Assessment
from ghostlap.evaluation.closed_loop import Conditions
from ghostlap.evaluation.open_loop import Errors, OpenLoop
from ghostlap.evaluation.scores import SWEEP_M, Margin, Scores
from ghostlap.geometry.car import GRIP_MPS2
from ghostlap.networks.training_record import TrainingRecord
from ghostlap.pilot import PilotSettings
from ghostlap.recordings.data_sets import SIMULATOR
from ghostlap.reports.verdicts import times
from ghostlap.settings import option_name
from ghostlap.sim import SECONDS_PER_INTERVENTION

# Two recordings can share a few frames, such as those of the car at the start line.
LEAST_OVERLAP = 0.01
# Each condition's name, the form of its value, and what it does.
_CONDITION_WORDS = {
    "speed_mph": ("Speed limit", "{:g} mph", "The car goes no faster than this, and slower in bends."),
    "cornering_mps2": ("Cornering", "{:g} m/s^2", "The sideways acceleration that the speed in bends is planned for."),
    "delay_s": ("Delay", "{:g} s", "The time from a frame to its command. A slow laptop has more."),
    "darkness": ("Darkness", "{:.0%}", "The share of the light that is taken away."),
    "start_offset_m": (
        "Start offset",
        "{:g} m",
        "The car is put this far off its line every 100 m, if the road has room.",
    ),
    "smoothing_s": ("Smoothing", "{:g} s", "The steering is evened out over this time."),
}


class Reading(NamedTuple):
    label: str
    value: str
    meaning: str
    good_range: str
    # None where no value is good or bad in itself.
    is_good: bool | None = None
    # The terminal has room for a few.
    is_key: bool = False
    # That of `value`, where there is a good range.
    number: float = math.nan


class Metric(NamedTuple):
    """A figure that has a good range."""

    label: str
    form: str
    meaning: str
    least: float = -math.inf
    most: float = math.inf
    # Many good models fall outside such a range, so that is not marked.
    is_loose: bool = False

    def read(self, number: float, is_key: bool = False, remark: str = "") -> Reading:
        bound, way = (self.least, "more") if math.isfinite(self.least) else (self.most, "less")
        value = self.form.format(number)
        limit = self.form.format(bound)
        # A value that is rounded to the bound must not be called outside it.
        is_good = bool(self.least <= number <= self.most) or value == limit or (None if self.is_loose else False)
        meaning = f"{self.meaning} {remark}".strip()
        return Reading(self.label, value, meaning, f"Good: {limit} or {way}", is_good, is_key, number)


ROOM = Metric(
    "Room to the edge",
    "{:.1f} m",
    "The distance from the middle of the car to the edge of the road, where it came nearest.",
    least=0.5,
)
OFFSET = Metric(
    "Mean offset",
    "{:.1f} m",
    "The distance from the line to follow, which is the lane or the middle of the road. "
    "A model that prefers another line can still drive well.",
    most=1.0,
    is_loose=True,
)
WEAVING = Metric(
    "Weaving",
    "{:.1f} degrees",
    "How much the car swings from side to side. Expect about 2 on the lake, and more on the jungle.",
    most=5.0,
)
JERK = Metric(
    "Steering jerk",
    "{:.0f} m/s³",
    "How suddenly the sideways push on a passenger changes. It grows with the speed.",
    most=10,
)
SIDEWAYS = Metric(
    "Sideways acceleration",
    "{:.1f} m/s^2",
    "How hard the steering pushes the car sideways in the hardest hundredth of the drive. "
    "Above the good range the tyres slip, and the car turns less than it is asked to.",
    most=GRIP_MPS2,
)
IN_LANE = Metric("In lane", "{:.0%}", "The share of the time that the car was in its own lane.", least=0.9)
AGREEMENT = Metric(
    "Follows the bends",
    "{:z.2f}",
    "How well its steering matches the dark line: 1 is perfect, and 0 is no match. "
    "A model that prefers another line scores less.",
    least=0.7,
    is_loose=True,
)
RECOVERY = Metric(
    "Steers back",
    "{:z.3f}",
    "How much it steers back when it is shown a side camera's frame, as if the car had drifted. Full lock is 1.",
    least=0.04,
)


class Condition(NamedTuple):
    label: str
    option: str
    value: str
    meaning: str
    is_in_force: bool


class Overlap(NamedTuple):
    """Whether the model was trained on the frames that it is scored on. Both are empty if there is nothing to say."""

    tag: str = ""
    sentence: str = ""


def driving_readings(evaluation: Assessment) -> list[Reading]:
    scores, drive = evaluation.scores, evaluation.drive
    if scores is None or drive is None:
        return []
    room = ROOM.read(drive.least_room_m, is_key=not drive.exits)
    if scores.unsure_exits and not scores.interventions:
        room = room._replace(meaning=f"{room.meaning} This is from an unsure failure.", is_good=None)
    readings = [
        Reading(
            "Distance",
            f"{scores.km:.2f} km in {scores.seconds:.0f} s",
            "How far it drove. The verdict is about this road only.",
            "A whole lap is a good test.",
            is_key=True,
        ),
        _quickness(scores, evaluation.lap_time_s),
        SIDEWAYS.read(scores.sideways_mps2, is_key=True),
        Reading(
            "Interventions",
            f"{scores.interventions}" + (f", and {scores.unsure_exits} unsure" if scores.unsure_exits else ""),
            "How often the car left the road, so that a person would have had to put it back.",
            "Good: 0",
            False if scores.interventions else None if drive.exits else True,
            is_key=True,
            number=scores.interventions,
        ),
        room,
        Reading(
            "Autonomy",
            f"{scores.autonomy:.0%}",
            f"The share of the time that it drove alone, if an intervention takes {SECONDS_PER_INTERVENTION:g} s. "
            "This is NVIDIA's measure.",
            "Good: 100%",
            not scores.interventions,
            is_key=not room.is_key,
            number=scores.autonomy,
        ),
        OFFSET.read(scores.mean_offset_m, remark=f"At worst it was {scores.worst_offset_m:.1f} m away."),
        WEAVING.read(scores.weaving_deg, is_key=True),
        JERK.read(scores.steering_jerk_mps3),
    ]
    # In a replay of a person who keeps to no lane, the car is never out of it.
    if evaluation.course.is_exact or scores.in_lane < 1:
        readings.append(IN_LANE.read(scores.in_lane))
    chosen_first = sorted(evaluation.strays, key=lambda limit_m: limit_m != evaluation.limit_m)
    return readings + [_strays(evaluation, limit_m) for limit_m in chosen_first]


def _quickness(scores: Scores, lap_time_s: float | None) -> Reading:
    label, value = "Mean speed", f"{scores.mean_speed_mph:.1f} mph"
    if lap_time_s:
        label, value = "Lap time", f"{lap_time_s:.1f} s, at a mean of {value}"
    meaning = "The mean speed is the length of the road over the time that it took, with the slow start."
    return Reading(label, value, meaning, "Of two models that need no help, the quicker is the better.", is_key=True)


def _strays(evaluation: Assessment, limit_m: float) -> Reading:
    is_chosen = limit_m == evaluation.limit_m
    remark = "NVIDIA counts these as interventions. These roads are wide, and good models often stray so far."
    return Reading(
        f"Over {limit_m:g} m from the line",
        times(evaluation.strays[limit_m].interventions),
        f"In a separate drive of {evaluation.strays[limit_m].km:.2f} km, the car is put back whenever it does so. "
        + ("You chose this limit." if is_chosen else remark),
        "Fewer is tidier. It never changes the verdict.",
        is_key=is_chosen,
    )


def steering_readings(open_loop: OpenLoop) -> list[Reading]:
    readings = [] if (alike := open_loop.agreement) is None else [AGREEMENT.read(alike)]
    if recovery := open_loop.recovery:
        remark = f"It steered the right way in {recovery.right_way_share:.0%} of the frames."
        readings.append(RECOVERY.read(recovery.steering, remark=remark))
    if open_loop.data_set == SIMULATOR:
        return readings
    # The ranges were measured in the simulator.
    return [each._replace(good_range="Higher is better.", is_good=None) for each in readings]


def errors_title(open_loop: OpenLoop) -> str:
    smoothing = f", smoothed by {open_loop.smoothing:g}" if open_loop.smoothing else ""
    return f"Steering error, in {open_loop.data_set.steering_unit}{smoothing}"


def error_rows(open_loop: OpenLoop, by_size: bool) -> dict[str, Errors]:
    groups = {"all": open_loop.errors, **open_loop.errors_by_part, **(open_loop.errors_by_size if by_size else {})}
    rows = {f"{name.capitalize()} ({errors.frames:,} frames)": errors for name, errors in groups.items()}
    return rows | {"Always steering straight": open_loop.straight_errors}


def conditions_of(evaluation: Assessment) -> list[Condition]:
    chosen = evaluation.conditions
    conditions = []
    for spec in (spec for spec in fields(Conditions) if spec.name in _CONDITION_WORDS):
        label, form, meaning = _CONDITION_WORDS[spec.name]
        value = getattr(chosen, spec.name)
        text = form.format(value) if value else _own_speed(evaluation) if spec.name == "speed_mph" else "none"
        option = option_name(spec.name, spec.metadata["flag"])
        conditions.append(Condition(label, option, text, meaning, bool(value) or spec.name == "speed_mph"))
    if chosen.perturb:
        meaning = "What spoils each frame before the model sees it."
        conditions.append(Condition("Perturbation", "--perturb", str(chosen.perturb), meaning, True))
    if evaluation.at_limit:
        meaning = "An extra count of how often the car strays this far from its line."
        conditions.append(Condition("Limit", "--limit", f"{evaluation.limit_m:g} m", meaning, True))
    return conditions


def _own_speed(evaluation: Assessment) -> str:
    model = evaluation.model
    whose = (
        "the model's own" if model.pace_mph else "the car's own" if model.ceiling_mph else "as the model states none"
    )
    return f"{PilotSettings().cruise_mph(model):.0f} mph ({whose})"


def conditions_line(evaluation: Assessment) -> str:
    """Empty if nothing was driven."""
    in_force = [f"{each.label.lower()} {each.value}" for each in conditions_of(evaluation) if each.is_in_force]
    return f"Conditions: {', '.join(in_force)}." if evaluation.drive else ""


def overlap(trained_frames: int | None, frames: int) -> Overlap:
    if trained_frames is None:
        return Overlap(
            "Training frames unknown",
            "This model does not say which frames it was trained on. If on these, a new lap is a harder test.",
        )
    if (share := trained_frames / frames) >= LEAST_OVERLAP:
        return Overlap(
            f"Trained on {share:.0%} of these frames",
            f"It was trained on {share:.0%} of these frames, so a new lap is a harder test.",
        )
    return Overlap("Not trained on these frames")


def overlap_of(evaluation: Assessment) -> Overlap:
    if evaluation.course.survey:
        return overlap(evaluation.trained_frames, evaluation.scored_frames)
    return Overlap(sentence="The built-in tracks have painted scenery, so a model may fare otherwise on the real ones.")


def held_out_remark(record: TrainingRecord | None) -> str:
    remark = "The validation loss and any errors are from held-out rows only"
    return f"{remark}, before a last epoch learned those too." if record and record.finishing_samples else f"{remark}."


def replay_notes(evaluation: Assessment) -> list[str]:
    survey = evaluation.course.survey
    if not (survey and evaluation.drive):
        return []
    notes = []
    if survey.left_out_text:
        notes.append(f"Left out of the replay: where the person {survey.left_out_text}.")
    if not evaluation.course.has_seen_edges:
        notes.append("The road's edges could not be found in all of these frames, so some are assumed.")
    if None in survey.yaw_scales:
        notes.append("The images did not show how sharply the car turns, so the simulator's own figure was used.")
    return notes


def sweep_method(evaluation: Assessment) -> str:
    km = evaluation.scores.km if evaluation.scores else 0
    road = f"only the first {SWEEP_M:,.0f} m of the {km:.2f} km" if km * 1000 > SWEEP_M else f"all {km:.2f} km"
    return f"Each condition was made harder in steps, until the car left the road. Each step drove {road}."


def margin_rows(evaluation: Assessment) -> dict[str, str]:
    return {_CONDITION_WORDS[name][0]: _margin_text(name, margin) for name, margin in evaluation.margins.items()}


def _margin_text(name: str, margin: Margin) -> str:
    label, form, _ = _CONDITION_WORDS[name]
    if margin.fails is None:
        return "not tried" if margin.survives is None else f"survives {form.format(margin.survives)}, the most tried"
    if margin.survives is None:
        if not margin.fails:
            return f"no margin: it leaves the road even with no {label.lower()}"
        return f"no margin: it leaves the road even at {form.format(margin.fails)}, the least tried"
    if not margin.survives:
        return f"survives only with none, and fails at {form.format(margin.fails)}"
    return f"survives {form.format(margin.survives)}, fails at {form.format(margin.fails)}"
