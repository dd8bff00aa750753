from dataclasses import dataclass, field

from ghostlap.networks.catalogue import ARCHITECTURES, DEFAULT_ARCHITECTURE
from ghostlap.samples.augment import AugmentSettings
from ghostlap.samples.balance import BalanceSettings
from ghostlap.samples.preprocessing import Preprocessing
from ghostlap.settings import Settings, setting


@dataclass(frozen=True)
class StopSettings(Settings):
    epochs: int = setting(30, "the most epochs to train for", (1, 10_000))
    patience: int = setting(6, "stop after this many epochs with no better model", (1, 10_000))
    stop_loss: float | None = setting(None, "stop once the validation loss (MSE) is this low", (0, 4))


@dataclass(frozen=True)
class FitSettings(Settings):
    arch: str = setting(DEFAULT_ARCHITECTURE, "the network", choices=tuple(ARCHITECTURES))
    seed: int = setting(0, "the same seed gives the same model", (0, 2**32 - 1))
    batch_size: int = setting(64, "samples in each step", (1, 2048))
    learning_rate: float = setting(1e-3, "Adam's learning rate", (1e-7, 1))
    dropout: float = setting(0.3, "dropout before the dense layers", (0, 0.9))
    held_out: float = setting(0.2, "share of the rows kept for validation", (0.01, 0.5))


@dataclass(frozen=True)
class TrainSettings:
    fit: FitSettings = field(default_factory=FitSettings)
    stop: StopSettings = field(default_factory=StopSettings)
    balance: BalanceSettings = field(default_factory=BalanceSettings)
    augment: AugmentSettings = field(default_factory=AugmentSettings)
    # None takes the parent's when retraining, and the default otherwise.
    preprocessing: Preprocessing | None = None
