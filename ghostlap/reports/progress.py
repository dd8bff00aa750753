"""The comparison with the run before, in words."""

from dataclasses import dataclass, field
from pathlib import Path

from ghostlap.errors import GhostlapError
from ghostlap.evaluation.assessment import Assessment
from ghostlap.evaluation.run_before import Driving, Incomparable, Losses, compare_driving, compare_losses
from ghostlap.importing import open_model
from ghostlap.networks.model_file import ModelFile
from ghostlap.networks.model_info import ModelInfo
from ghostlap.networks.training_record import TrainingRecord
from ghostlap.recordings import Recording
from ghostlap.reports import table
from ghostlap.reports.table import Table

_MOST_CHANGES = 12
_COLUMNS = (
    table.INTERVENTIONS,
    table.UNSURE,
    table.ROOM,
    table.OFFSET,
    table.WEAVING,
    table.SPEED,
    table.SIDEWAYS,
    table.TRAINED_SHARE,
)
_BETTER_OR_WORSE = {True: "Better than", False: "Worse than"}
_QUICKER_OR_SLOWER = {True: "Quicker than", False: "Slower than"}
_WHY_NOT = {
    Incomparable.UNKNOWN_SAMPLES: "the earlier file does not say what its loss was measured on",
    Incomparable.OTHER_SAMPLES: "they were measured on other frames, or against other labels",
    Incomparable.TRAINED_ON_THEM: "one of the models was trained on the validation frames",
}
_NO_DRIVING = "the two models could not both drive here"


@dataclass(frozen=True)
class Progress:
    # None where neither model is clearly better, or the two cannot be compared.
    is_better: bool | None
    sentence: str
    # Each figure's name, its value before and its value now.
    rows: list[tuple[str, ...]] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)
    changes: list[str] = field(default_factory=list)


def run_before(output: Path, parent: ModelFile | None) -> ModelFile | str:
    """The model that `output` is about to replace, or else the parent. With neither, a sentence that says so."""
    if not output.exists():
        return parent or f"There is no run before to compare with: this is the first {output.name}."
    try:
        return open_model(output, for_training=True)
    except GhostlapError:
        return f"Not compared with the run before: ghostlap cannot read the earlier {output.name}."


def progress_since(
    before: ModelFile | str, info: ModelInfo, held_out: Recording, assessment: Assessment | None
) -> Progress:
    if isinstance(before, str):
        return Progress(None, before)
    assert before.info
    driving = compare_driving(before, info, assessment) if assessment else None
    rows = Table([driving.before, driving.now], _COLUMNS).on_its_side() if driving else []
    remarks = []
    compared = compare_losses(before.info, info, held_out)
    if isinstance(compared, Incomparable):
        losses = None
        remarks.append(f"The validation losses are not compared, because {_WHY_NOT[compared]}.")
    else:
        losses = compared
        rows.append(("Validation loss", f"{losses.before:.3g}", f"{losses.now:.3g}"))
        if not driving:
            remarks.append(f"Driving is not compared, because {_NO_DRIVING}.")
    is_better, sentence = _by_driving(driving, losses) if driving else _by_loss(losses)
    return Progress(is_better, sentence, rows, remarks, _changes(before.info, info))


def _by_driving(driving: Driving, losses: Losses | None) -> tuple[bool | None, str]:
    before, now = driving.before, driving.now
    kind = "failure" if before.unsure_exits or now.unsure_exits else "intervention"
    result = f"{_counted(round(now.failures or 0), kind)} against {before.failures}, on the same {now.km:.2f} km"
    result += f", at a mean of {now.mean_speed_mph:.1f} mph against {before.mean_speed_mph:.1f}"
    if driving.is_unfair:
        who = "the new" if driving.is_better else "the earlier"
        return None, (
            f"Cannot tell whether it is better than the run before: {result}, but {who} model learned more of these "
            "very frames. Compare them on a new lap."
        )
    if driving.is_better is not None:
        words = _BETTER_OR_WORSE if driving.is_quicker is None else _QUICKER_OR_SLOWER
        return driving.is_better, f"{words[driving.is_better]} the run before: {result}."
    sentence = f"It drives about as well as the run before: {result}."
    if losses and losses.is_better is not None:
        sentence += f" Its validation loss is {'lower' if losses.is_better else 'higher'}."
    return None, sentence


def _by_loss(losses: Losses | None) -> tuple[bool | None, str]:
    if not losses:
        return None, f"Not compared with the run before: {_NO_DRIVING}."
    opening = "About the same as" if losses.is_better is None else _BETTER_OR_WORSE[losses.is_better]
    figures = f"{losses.now:.3g} against {losses.before:.3g}"
    return losses.is_better, f"{opening} the run before, by the validation loss alone: {figures}."


def _changes(earlier: ModelInfo, info: ModelInfo) -> list[str]:
    changes = []
    if earlier.architecture != info.architecture:
        changes.append(f"The network: {earlier.architecture} → {info.architecture}")
    if earlier.training and info.training:
        changes += _changes_of_run(earlier.training, info.training)
    if len(changes) > _MOST_CHANGES:
        changes[_MOST_CHANGES:] = [f"And {len(changes) - _MOST_CHANGES} more."]
    return changes


def _changes_of_run(before: TrainingRecord, now: TrainingRecord) -> list[str]:
    changes = []
    if before.epochs and _length(before) != _length(now):
        changes.append(f"The new run {_length(now)}. The run before {_length(before)}.")
    if before.recordings and before.recordings != now.recordings:
        changes.append("The recordings are not the same.")
    for name, code in now.code.items():
        if before.code.get(name, code) != code:
            changes.append(f"The code of {name} has changed.")
    # The earliest releases stored only some settings, so a missing one says nothing.
    names = before.settings if before.options is None else {**before.settings, **now.settings}
    for name in names:
        old, new = (run.settings.get(name, "default") for run in (before, now))
        # The setting `epochs` is only the most that a run might take.
        if old != new and name != "epochs":
            changes.append(f"{name}: {old} → {new}")
    return changes


def _length(run: TrainingRecord) -> str:
    epochs = _counted(run.epochs or 0, "epoch")
    if run.interrupted:
        return f"was stopped before its end, after {epochs}"
    return f"stopped early, after {epochs}" if run.stopped_early else f"trained for {epochs}"


def _counted(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count} {noun}s"
