"""Whether a run made a better model than the run before. Both models drive the same road, now."""

import tempfile
from dataclasses import dataclass
from enum import Enum, auto
from pathlib import Path

from ghostlap.errors import GhostlapError
from ghostlap.evaluation.assessment import Assessment
from ghostlap.evaluation.closed_loop import run
from ghostlap.evaluation.comparison import Row, fails_clearly_less, is_clearly_quicker, with_driving
from ghostlap.evaluation.drive import Drive
from ghostlap.networks.model_file import ModelFile
from ghostlap.networks.model_info import ModelInfo
from ghostlap.pilot import load_model, require_steering
from ghostlap.recordings import Recording

# A smaller change of the loss is not called one.
_LEAST_LOSS_RATIO = 1.2
# A model that has learned this much more of the road than the other has an unfair start.
_UNFAIR_SHARE = 0.25


class Incomparable(Enum):
    """Why two validation losses cannot be compared."""

    UNKNOWN_SAMPLES = auto()
    OTHER_SAMPLES = auto()
    TRAINED_ON_THEM = auto()


@dataclass(frozen=True)
class Losses:
    before: float
    now: float

    @property
    def is_better(self) -> bool | None:
        if max(self.before, self.now) <= _LEAST_LOSS_RATIO * min(self.before, self.now):
            return None
        return self.now < self.before


@dataclass(frozen=True)
class Driving:
    before: Row
    now: Row

    @property
    def is_better(self) -> bool | None:
        if fails_clearly_less(self.now, self.before):
            return True
        return False if fails_clearly_less(self.before, self.now) else self.is_quicker

    @property
    def is_quicker(self) -> bool | None:
        """None unless neither needed help, and one was clearly the quicker."""
        if is_clearly_quicker(self.now, self.before):
            return True
        return False if is_clearly_quicker(self.before, self.now) else None

    @property
    def is_unfair(self) -> bool:
        """Whether the one that failed less had learned much more of this very road."""
        gained_share = (self.now.trained_share or 0) - (self.before.trained_share or 0)
        is_ahead = self.is_quicker is None and self.is_better == (gained_share > 0)
        return is_ahead and abs(gained_share) >= _UNFAIR_SHARE


def compare_losses(earlier: ModelInfo, info: ModelInfo, held_out: Recording) -> Losses | Incomparable:
    before, now = earlier.training, info.training
    if not (before and now and before.validation_id) or before.validation_loss is None or now.validation_loss is None:
        return Incomparable.UNKNOWN_SAMPLES
    if before.validation_id != now.validation_id:
        return Incomparable.OTHER_SAMPLES
    # A finishing epoch learns the held-out rows only after the loss was measured on them.
    runs = ((earlier, before), (info, now))
    if any(model.has_learned(held_out).any() and not record.finishing_samples for model, record in runs):
        return Incomparable.TRAINED_ON_THEM
    return Losses(before.validation_loss, now.validation_loss)


def compare_driving(before: ModelFile, info: ModelInfo, assessment: Assessment) -> Driving | None:
    """None unless both can drive the assessment's course."""
    frames = assessment.course.driven
    if not (assessment.drive and frames and before.info and (earlier_drive := _driven_by(before, assessment))):
        return None
    return Driving(
        with_driving(Row("Before", trained_share=before.info.has_learned(frames).mean()), earlier_drive),
        with_driving(Row("Now", trained_share=info.has_learned(frames).mean()), assessment.drive),
    )


def _driven_by(before: ModelFile, assessment: Assessment) -> Drive | None:
    """Its file has been replaced by now, so a copy is compiled."""
    try:
        with tempfile.TemporaryDirectory() as folder:
            copy = Path(folder, "before" + before.suffix)
            copy.write_bytes(before.content)
            model = load_model(copy, check=require_steering)
        return run(model, assessment.course, assessment.conditions)
    except GhostlapError:
        return None
