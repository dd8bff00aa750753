import re
from dataclasses import dataclass, field

from ghostlap.errors import GhostlapError
from ghostlap.networks.catalogue import ARCHITECTURES, DEFAULT_ARCHITECTURE
from ghostlap.samples.augment import AugmentSettings
from ghostlap.samples.balance import BalanceSettings
from ghostlap.samples.preprocessing import Preprocessing
from ghostlap.samples.viewpoints import ViewpointSettings
from ghostlap.settings import Settings, setting

VIEWPOINTS, CLASSIC = RECIPES = ("viewpoints", "classic")
DEFAULT_PRESET = "default"
_PRESETS = (DEFAULT_PRESET, *sorted({name for each in ARCHITECTURES.values() for name in each.papers}))
_INPUT_SIDES_PX = range(32, 513)


@dataclass(frozen=True)
class StopSettings(Settings):
    epochs: int | None = setting(
        None, "the most epochs to train for (default: 6, or 30 for the classic recipe)", (1, 10_000)
    )
    patience: int = setting(6, "stop after this many epochs with no better model", (1, 10_000))
    stop_loss: float | None = setting(None, "stop once the validation loss is this low", (0, 4))


@dataclass(frozen=True)
class FitSettings(Settings):
    arch: str = setting(DEFAULT_ARCHITECTURE, "the network; see model.py --list", choices=tuple(ARCHITECTURES))
    preset: str = setting(
        DEFAULT_PRESET, "settings that suit a laptop, or those of the network's paper", choices=_PRESETS
    )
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
    input_size: str | None = setting(None, "the network's picture, as HEIGHTxWIDTH (default: the network's own)")
    loss: str = setting("mse", "what training makes small", choices=("mse", "rmse", "mae"))
    schedule: str | None = setting(
        None,
        "of the learning rate (default: cosine, or constant for the classic recipe)",
        choices=("cosine", "constant", "steps"),
    )
    backbone: str = setting("frozen", "whether ImageNet's layers learn too", choices=("frozen", "trained"))
    precision: str = setting("auto", "auto is mixed on a GPU, and full otherwise", choices=("auto", "mixed", "full"))

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.input_size is not None and self.input_px is None:
            raise GhostlapError(
                f"--input-size is {self.input_size!r}. Write it like 66x200, with sides from "
                f"{_INPUT_SIDES_PX[0]} to {_INPUT_SIDES_PX[-1]}."
            )

    @property
    def input_px(self) -> tuple[int, int] | None:
        found = re.fullmatch(r"(\d{1,4})[xX](\d{1,4})", self.input_size or "")
        if found and all(int(side) in _INPUT_SIDES_PX for side in found.groups()):
            return int(found[1]), int(found[2])
        return None


@dataclass(frozen=True)
class TrainSettings:
    fit: FitSettings = field(default_factory=FitSettings)
    stop: StopSettings = field(default_factory=StopSettings)
    viewpoints: ViewpointSettings = field(default_factory=ViewpointSettings)
    balance: BalanceSettings = field(default_factory=BalanceSettings)
    augment: AugmentSettings = field(default_factory=AugmentSettings)
    # None takes the parent's when retraining, and lets the recipe choose otherwise.
    preprocessing: Preprocessing | None = None
    # The names of settings that a preset must leave alone, even though they are at their defaults.
    typed: tuple[str, ...] = ()
