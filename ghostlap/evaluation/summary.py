"""An evaluation as labelled lines, for the terminal and the report alike."""

from ghostlap.evaluation.evaluate import Evaluation
from ghostlap.evaluation.open_loop import Errors
from ghostlap.recordings.data_sets import SIMULATOR
from ghostlap.sim.replay import ReplayCourse

_SWEEP_WORDS = {
    "speed_mph": ("Speed", "{:g} mph"),
    "delay_s": ("Delay", "{:g} s"),
    "darkness": ("Darkness", "{:.0%}"),
    "start_offset_m": ("Starting offset", "{:g} m"),
}


def tables(evaluation: Evaluation) -> dict[str, dict[str, str]]:
    open_loop = evaluation.open_loop
    unit = "" if open_loop.data_set == SIMULATOR else f", in {open_loop.data_set.steering_unit}"
    smoothed = f", smoothed by {open_loop.smoothing:g}" if open_loop.smoothing else ""
    sections = {
        "Driving": _driving(evaluation),
        f"Steering error{unit}{smoothed}": _errors(evaluation),
        "Margins": _margins(evaluation),
    }
    return {title: rows for title, rows in sections.items() if rows}


def notes(evaluation: Evaluation) -> list[str]:
    course = evaluation.course
    if not isinstance(course, ReplayCourse):
        return ["The built-in tracks only resemble the real ones. A model trained on real laps alone may fail here."]
    lines = flattery(evaluation.trained_frames, len(course.examples))
    if evaluation.trace is None:
        return lines
    if left_out := course.route.left_out_text:
        lines.append(f"Left out of the replay: where the person {left_out}.")
    if None in course.route.yaw_scales:
        lines.append("The images did not show how sharply the car turns, so the simulator's own figure was used.")
    lines.append(
        "NVIDIA counts an intervention 1 m from the recorded line. People wander more than that on these wide "
        "roads, so good models fail it too; the lake road's edge is about 3 m away."
    )
    return lines


def flattery(trained_frames: int | None, frames: int) -> list[str]:
    if trained_frames is None:
        return ["This model does not say which frames it was trained on. If on these, the scores flatter it."]
    if share := trained_frames / frames:
        return [f"The model was trained on {share:.0%} of these frames, which flatters it. Score it on a new lap too."]
    return []


def error_text(errors: Errors) -> str:
    return f"MAE {errors.mae:.4f}, RMSE {errors.rmse:.4f}, MSE {errors.mse:.4f}"


def _driving(evaluation: Evaluation) -> dict[str, str]:
    scores, course = evaluation.scores, evaluation.course
    if scores is None:
        return {}
    where = f"{course.limit_m:g} m" if isinstance(course, ReplayCourse) else "the road's edge"
    between = f", one every {scores.km_between_interventions * 1000:.0f} m" if scores.km_between_interventions else ""
    rows = {
        "Distance": f"{scores.km:.2f} km at {scores.mean_speed_mph:.1f} mph",
        f"Interventions at {where}": f"{scores.interventions}{between}",
        "Autonomy": f"{scores.autonomy:.0%}",
        "Offset": f"mean {scores.mean_offset_m:.2f} m, worst {scores.worst_offset_m:.2f} m",
        "Weaving": f"{scores.weaving_deg:.1f} degrees",
        "Steering jerk": f"{scores.steering_jerk_mps3:.1f} m/s^3",
    }
    if evaluation.nvidia:
        rows["By NVIDIA's 1 m rule"] = (
            f"{evaluation.nvidia.interventions} interventions, autonomy {evaluation.nvidia.autonomy:.0%}"
        )
    if not isinstance(course, ReplayCourse):
        rows["In lane"] = f"{scores.in_lane:.1%} of the time"
    if evaluation.lap_time_s:
        rows["Lap time"] = f"{evaluation.lap_time_s:.1f} s"
    return rows


def _errors(evaluation: Evaluation) -> dict[str, str]:
    open_loop = evaluation.open_loop
    groups = {"all": open_loop.errors, **open_loop.errors_by_part, **open_loop.errors_by_size}
    rows = {f"{name.capitalize()} ({errors.frames:,} frames)": error_text(errors) for name, errors in groups.items()}
    rows["Always steering straight"] = error_text(open_loop.straight_errors)
    if recovery := open_loop.recovery:
        rows["Side cameras"] = (
            f"steers back by {recovery.steering:.3f}, the right way {recovery.right_way_share:.0%} of the time"
        )
    return rows


def _margins(evaluation: Evaluation) -> dict[str, str]:
    rows = {}
    for name, margin in evaluation.margins.items():
        label, form = _SWEEP_WORDS[name]
        parts = [
            f"{word} {form.format(value)}"
            for word, value in zip(("survives", "fails at"), margin, strict=True)
            if value is not None
        ]
        rows[label] = ", ".join(parts) + (", the most tried" if margin.fails is None else "")
    return rows
