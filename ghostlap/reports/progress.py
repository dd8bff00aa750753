"""Whether a run made a better model than the run before. Both models drive the same road, now."""

import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from ghostlap.errors import GhostlapError
from ghostlap.evaluation.assessment import Assessment
from ghostlap.evaluation.closed_loop import run
from ghostlap.evaluation.comparison import Row, fails_clearly_less, with_driving
from ghostlap.evaluation.drive import Drive
from ghostlap.networks.inspection import ModelFile, inspect_model
from ghostlap.networks.model_info import ModelInfo
from ghostlap.networks.training_record import TrainingRecord
from ghostlap.pilot import load_model, require_steering
from ghostlap.recordings import Recording
from ghostlap.reports import table
from ghostlap.reports.table import Table

_COLUMNS = (
    table.INTERVENTIONS,
    table.UNSURE,
    table.ROOM,
    table.OFFSET,
    table.WEAVING,
    table.SPEED,
    table.TRAINED_SHARE,
)
# A smaller change of the loss is not called one.
_LEAST_LOSS_RATIO = 1.2
# A model that has learned this much more of the road than the other has an unfair start.
_UNFAIR_SHARE = 0.25
_MOST_CHANGES = 12


@dataclass(frozen=True)
class Progress:
    # None where neither model is clearly better, or the two cannot be compared.
    is_better: bool | None
    sentence: str
    # Each figure's name, its value before and its value now.
    rows: list[tuple[str, ...]] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)
    changes: list[str] = field(default_factory=list)


def run_before(output: Path, parent: ModelFile | None) -> ModelFile | Progress:
    """The model that `output` is about to replace, or else the parent. With neither, the reason."""
    if not output.exists():
        return parent or Progress(None, f"There is no run before to compare with: this is the first {output.name}.")
    try:
        return inspect_model(output)
    except GhostlapError:
        return Progress(None, f"Not compared with the run before: ghostlap cannot read the earlier {output.name}.")


def progress_since(before: ModelFile, info: ModelInfo, held_out: Recording, evaluation: Assessment | None) -> Progress:
    assert before.info
    earlier, changes = before.info, _changes(before.info, info)
    losses, remark = _losses(earlier, info, held_out)
    rows: list[tuple[str, ...]] = [("Validation loss", f"{losses[0]:.3g}", f"{losses[1]:.3g}")] if losses else []
    remarks = [remark] if remark else []
    trace = evaluation and evaluation.drive and _driven_by(before, evaluation)
    if not (trace and evaluation and evaluation.drive):
        reason = "the two models could not both drive here"
        if not losses:
            return Progress(None, f"Not compared with the run before: {reason}.", rows, remarks, changes)
        is_better = _has_lower_loss(*losses)
        word = {True: "Better than", False: "Worse than", None: "About the same as"}[is_better]
        sentence = f"{word} the run before, by the validation loss alone: {losses[1]:.3g} against {losses[0]:.3g}."
        return Progress(is_better, sentence, rows, [f"Driving is not compared, because {reason}."], changes)

    assert evaluation.course.driven
    shares = [
        float(np.isin(evaluation.course.driven.fingerprint, each.trained_frames).mean()) for each in (earlier, info)
    ]
    old = with_driving(Row("Before", trained_share=shares[0]), trace)
    new = with_driving(Row("Now", trained_share=shares[1]), evaluation.drive)
    rows = [*Table([old, new], _COLUMNS).on_its_side(), *rows]
    old_count, new_count = (each.failures for each in (old, new))
    is_better = True if fails_clearly_less(new, old) else False if fails_clearly_less(old, new) else None
    kind = "failure" if old.unsure_exits or new.unsure_exits else "intervention"
    count = f"{new_count} {kind}{'s' * (new_count != 1)} against {old_count}"
    result = f"{count}, on the same {new.km:.2f} km"
    learned_more = shares[1] > shares[0]
    if abs(shares[1] - shares[0]) >= _UNFAIR_SHARE and is_better == learned_more:
        who = "the new" if learned_more else "the earlier"
        sentence = f"Cannot tell whether it is better than the run before: {result}, but {who} model learned more of"
        return Progress(None, f"{sentence} these very frames. Compare them on a new lap.", rows, remarks, changes)
    word = {True: "Better than", False: "Worse than", None: "It drives about as well as"}[is_better]
    sentence = f"{word} the run before: {result}."
    if is_better is None and losses and (is_lower := _has_lower_loss(*losses)) is not None:
        sentence += f" Its validation loss is {'lower' if is_lower else 'higher'}."
    return Progress(is_better, sentence, rows, remarks, changes)


def _driven_by(before: ModelFile, evaluation: Assessment) -> Drive | None:
    """None if that model cannot drive this car. Its file has been replaced by now, so a copy is compiled."""
    try:
        with tempfile.TemporaryDirectory() as folder:
            (copy := Path(folder, "before" + before.suffix)).write_bytes(before.content)
            model = load_model(copy, check=require_steering)
        return run(model, evaluation.course, evaluation.conditions)
    except GhostlapError:
        return None


def _losses(earlier: ModelInfo, info: ModelInfo, held_out: Recording) -> tuple[tuple[float, float] | None, str]:
    """Before and now, or else why they cannot be compared."""
    before, now = (each.training or TrainingRecord("") for each in (earlier, info))
    if before.validation_loss is None or now.validation_loss is None or before.validation_id is None:
        reason = "the earlier file does not say what its loss was measured on"
    elif before.validation_id != now.validation_id:
        reason = "they were measured on other frames, or against other labels"
    elif any(np.isin(held_out.fingerprint, each.trained_frames).any() for each in (earlier, info)):
        reason = "one of the models was trained on the validation frames"
    else:
        return (before.validation_loss, now.validation_loss), ""
    return None, f"The validation losses are not compared, because {reason}."


def _has_lower_loss(before: float, now: float) -> bool | None:
    return True if now * _LEAST_LOSS_RATIO < before else False if before * _LEAST_LOSS_RATIO < now else None


def _changes(earlier: ModelInfo, info: ModelInfo) -> list[str]:
    before, now = (each.training or TrainingRecord("") for each in (earlier, info))
    changes = ["The earlier run was stopped before its end."] * before.interrupted
    if earlier.architecture != info.architecture:
        changes.append(f"The network: {earlier.architecture} → {info.architecture}")
    if before.recordings and before.recordings != now.recordings:
        changes.append("The recordings are not the same.")
    if before.is_first_try != now.is_first_try:
        changes.append(f"Only the {'new' if now.is_first_try else 'earlier'} run ended with its short first try.")
    changes += [f"The code of {name} has changed." for name, *_ in _differences(before.code, dict(now.code))]
    for name, old, new in _differences(before.settings, dict(now.settings)):
        changes.append(f"{name}: {'default' if old is None else old} → {'default' if new is None else new}")
    surplus = len(changes) - _MOST_CHANGES
    return changes[:_MOST_CHANGES] + [f"And {surplus} more."] * (surplus > 0)


def _differences(before: Any, now: dict[str, Any]) -> list[tuple[str, Any, Any]]:
    """`before` comes from a file, and may be anything."""
    known = before if isinstance(before, dict) else {}
    return [(name, known[name], value) for name, value in now.items() if known.get(name, value) != value]
