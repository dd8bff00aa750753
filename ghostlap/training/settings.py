from dataclasses import dataclass, field

from ghostlap.networks.catalogue import ARCHITECTURES, DEFAULT_ARCHITECTURE
from ghostlap.samples.augment import AugmentSettings
from ghostlap.samples.balance import BalanceSettings
from ghostlap.samples.preprocessing import Preprocessing
from ghostlap.samples.viewpoints import ViewpointSettings
from ghostlap.settings import Settings, setting

VIEWPOINTS, CLASSIC = RECIPES = ("viewpoints", "classic")


@dataclass(frozen=True)
class StopSettings(Settings):
    epochs: int | None = setting(
        None, "the most epochs to train for (default: 6, or 30 for the classic recipe)", (1, 10_000)
    )
    patience: int = setting(6, "stop after this many epochs with no better model", (1, 10_000))
    stop_loss: float | None = setting(None, "stop once the validation loss (MSE) is this low", (0, 4))


@dataclass(frozen=True)
class FitSettings(Settings):
    arch: str = setting(DEFAULT_ARCHITECTURE, "the network", choices=tuple(ARCHITECTURES))
    recipe: str | None = setting(None, "how samples are made (default: viewpoints, if the laps allow)", choices=RECIPES)
    choose_by: str = setting("loss", "what picks the best epoch on held-out road", choices=("loss", "driving"))
    seed: int = setting(0, "the same seed gives the same model", (0, 2**32 - 1))
    batch_size: int = setting(32, "samples in each step", (1, 2048))
    optimiser: str | None = setting(None, "(default: muon, or adam for the classic recipe)", choices=("muon", "adam"))
    learning_rate: float | None = setting(None, "the step size (default: 0.002 for muon, 0.001 for adam)", (1e-7, 1))
    dropout: float | None = setting(
        None, "dropout before the dense layers (default: 0, or 0.3 for the classic recipe)", (0, 0.9)
    )
    held_out: float = setting(0.2, "share of the rows kept for validation", (0.01, 0.5))


@dataclass(frozen=True)
class TrainSettings:
    fit: FitSettings = field(default_factory=FitSettings)
    stop: StopSettings = field(default_factory=StopSettings)
    viewpoints: ViewpointSettings = field(default_factory=ViewpointSettings)
    balance: BalanceSettings = field(default_factory=BalanceSettings)
    augment: AugmentSettings = field(default_factory=AugmentSettings)
    # None takes the parent's when retraining, and lets the recipe choose otherwise.
    preprocessing: Preprocessing | None = None
