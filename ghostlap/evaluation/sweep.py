"""How much speed, delay, darkness and starting offset a model survives."""

from dataclasses import replace
from typing import NamedTuple

from ghostlap.evaluation.closed_loop import Conditions, run
from ghostlap.parallel import map_in_threads
from ghostlap.pilot import SteeringModel
from ghostlap.sim.world import Course

SWEEP_M = 1600.0
STEPS = {
    "speed_mph": (10, 15, 20, 25, 30),
    "delay_s": (0, 0.05, 0.1, 0.15, 0.2, 0.3, 0.4, 0.6),
    "darkness": (0, 0.3, 0.5, 0.7, 0.8, 0.9),
    "start_offset_m": (0, 0.5, 1, 1.5, 2, 2.5),
}


class Margin(NamedTuple):
    # The last step with no intervention, and the first with one. None where there was no such step.
    survives: float | None
    fails: float | None


def sweep(model: SteeringModel, course: Course, conditions: Conditions) -> dict[str, Margin]:
    """Raise one condition at a time, until the first intervention."""

    def margin(name: str) -> Margin:
        survives = None
        for value in STEPS[name]:
            if name == "start_offset_m" and value >= course.room_m:
                break
            if run(model, course, replace(conditions, **{name: value}), SWEEP_M).interventions:
                return Margin(survives, value)
            survives = value
        return Margin(survives, None)

    return dict(zip(STEPS, map_in_threads(margin, list(STEPS), chunk=1), strict=True))
