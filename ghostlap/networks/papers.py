"""How each paper trained. docs/networks.md says which values are ghostlap's, where a paper gives none."""

from typing import Any

# Values of training settings, by their field names.
Preset = dict[str, Any]

# Every row once, with its recorded label.
AS_RECORDED: Preset = {
    "zero_drop": 0.0,
    "side_cameras": "off",
    "flip_share": 0.0,
    "shift_px": 10.0,
    "shift_steering_per_px": 0.0,
    "trim": 0.0,
}
# A picture that is mirrored or shifted has no other acceleration, so that would teach nothing.
# The loss is not the paper's MAE. That learns the median, which for a tapped key is coasting, so the car would crawl.
ACCELERATION: Preset = AS_RECORDED | {"recipe": "classic", "shift_share": 0.0, "schedule": "cosine", "epochs": 12}
_UNAUGMENTED: Preset = dict.fromkeys(
    ("shift_share", "brightness", "shadow_share", "rotation_deg", "vertical_shift_px", "blur_share"), 0.0
)
_ADAM: Preset = AS_RECORDED | {"recipe": "classic", "optimiser": "adam", "learning_rate": 1e-4, "schedule": "constant"}

# "Enhanced Behavioral Cloning Based self-driving Car Using Transfer Learning"
TRANSFER_LEARNING: Preset = _ADAM | _UNAUGMENTED | {"loss": "mse", "epochs": 100, "input_size": "66x200"}

# "Self-Driving Car Steering Angle Prediction: Let Transformer Be a Car Again"
TRANSFORMER: Preset = _ADAM | {
    "loss": "rmse",
    "schedule": "steps",
    "epochs": 160,
    "patience": 160,
    "input_size": "224x224",
    "shift_share": 1.0,
    "vertical_shift_px": 10.0,
    "backbone": "trained",
}

# "Waymo Driverless Car Data Analysis and Driving Modeling using CNN and LSTM"
WAYMO: Preset = _ADAM | _UNAUGMENTED | {"loss": "mae", "learning_rate": 1e-3, "epochs": 100, "input_size": "160x240"}

PILOTNET = {"paper": TRANSFER_LEARNING, "transformer-paper": TRANSFORMER | {"input_size": "120x320"}}
