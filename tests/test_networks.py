"""What is particular to each network."""

from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
from matplotlib import cbook
from PIL import Image
from safetensors.numpy import load_file, save_file

from ghostlap.cli import run_command
from ghostlap.errors import GhostlapError
from ghostlap.networks import imagenet
from ghostlap.networks.catalogue import ARCHITECTURES
from ghostlap.networks.parts import split_at_frozen, split_in_time
from ghostlap.samples.preprocessing import IMAGENET, Preprocessing
from ghostlap.training.fit import schedule_for
from ghostlap.training.losses import loss_for
from ghostlap.training.settings import TrainSettings, names_in
from tests.helpers import built, imagenet_weights, pipeline_for

MILITARY_UNIFORM = 652


def size(weights):
    return sum(np.prod(weight.shape) for weight in weights)


@pytest.mark.parametrize(
    ("name", "count"), [("pilotnet", 252_219), ("pilotnet-32", 196_699), ("pilotnet-16", 166_859), ("accel-mlp", 137)]
)
def test_parameter_counts(name, count):
    assert built(name)[0].count_params() == count


def test_vgg16_trains_its_last_block_only():
    network, _ = built("vgg16")
    assert size(network.non_trainable_weights) == 7_635_264
    assert size(weight for weight in network.trainable_weights if "timm" in weight.path) == 7_079_424


def test_a_resnet_is_frozen_unless_it_is_to_be_trained():
    frozen, trained = (built("transformer", (32, 32, 3), train_backbone=choice)[0] for choice in (False, True))
    assert size(trained.trainable_weights) - size(frozen.trainable_weights) == 11_176_512
    assert split_at_frozen(trained) is None
    assert size(split_at_frozen(frozen)[1].trainable_weights) == size(frozen.trainable_weights)


def test_the_flow_branch_attends_by_the_rgb_features_and_no_step_sees_ahead():
    _, head = split_in_time(*built("flow-transformer", (32, 32, 3)))
    features = np.random.default_rng(0).normal(size=(1, 5, 1024)).astype(np.float32).repeat(3, axis=0)
    features[1, :, 512:] = features[0, :, :511:-1]
    features[2, :, :512] = features[0, :, 511::-1]
    outputs = np.array(head(features))
    steering, flow_attention = outputs[:, 0], outputs[:, 2:52].reshape(3, 2, 5, 5)
    assert np.allclose(flow_attention[1], flow_attention[0], atol=1e-5) and abs(steering[1] - steering[0]) > 1e-3
    assert np.abs(flow_attention[2] - flow_attention[0]).max() > 1e-3
    assert np.abs(np.triu(flow_attention, 1)).max() < 1e-6


def test_frame_diff_has_no_dropout_or_batch_norm():
    text = built("frame-diff", dropout=0.5)[0].to_json()
    assert "Dropout" not in text and "BatchNormalization" not in text


@pytest.mark.slow
@pytest.mark.parametrize("backbone", imagenet.REPOSITORIES)
def test_a_backbone_knows_a_uniform_when_it_sees_one(backbone):
    path = imagenet_weights(backbone)
    model = getattr(imagenet, backbone)((224, 224, 3), path)
    with cbook.get_sample_data("grace_hopper.jpg") as file:
        photo = np.array(Image.open(file).resize((224, 224)))
    # A batch of two, because oneDNN takes minutes over a batch of one.
    maps = np.array(
        model(Preprocessing(height_px=224, width_px=224, **IMAGENET).to_channels(photo)[None].repeat(2, 0))
    )[0]
    weights = load_file(path)
    features, head = maps.mean(axis=(0, 1)), "fc"
    if backbone == "vgg16":
        features, head = maps.transpose(2, 0, 1).ravel(), "head.fc"
        for name in ("pre_logits.fc1", "pre_logits.fc2"):
            features = np.maximum(weights[f"{name}.weight"].reshape(4096, -1) @ features + weights[f"{name}.bias"], 0)
    assert MILITARY_UNIFORM in np.argsort(weights[f"{head}.weight"] @ features + weights[f"{head}.bias"])[-2:]


def test_missing_or_wrong_weights_are_an_error_and_never_a_random_start(laps, tmp_path, monkeypatch, capsys):
    def offline(*_):
        raise ConnectionError("no survey")

    monkeypatch.setattr("huggingface_hub.hf_hub_download", offline)
    command = [str(laps), "--arch", "vgg16", "-o", str(tmp_path / "model.h5")]
    assert run_command("train", command) == run_command("train", [*command, "--weights", str(tmp_path)]) == 1
    save_file({"features.0.weight": np.zeros((1, 1), np.float32)}, tmp_path / "model.safetensors")
    assert run_command("train", [*command, "--weights", str(tmp_path)]) == 1
    download, folder, content = capsys.readouterr().err.splitlines()
    assert "Cannot download" in download and "holds no" in folder and "is not the weights" in content
    assert not (tmp_path / "model.h5").exists()


def test_what_the_user_gave_beats_the_preset_even_at_its_default_value(laps):
    pipeline = pipeline_for(laps, arch="flow-transformer", preset="paper", learning_rate=0.01, zero_drop=0.95)
    settings = pipeline.settings
    assert (settings.loss, settings.optimiser, settings.backbone, settings.epochs) == ("rmse", "adam", "trained", 160)
    assert (settings.learning_rate, settings.zero_drop, settings.shift_px) == (0.01, 0.95, 10)
    assert pipeline.preprocessing.input_shape == (224, 224, 3)
    rates = [float(schedule_for(settings, 1600)(10 * epoch + 1)) for epoch in (29, 30, 89, 90, 149, 150)]
    assert rates == pytest.approx([0.01, 1e-3, 1e-3, 1e-4, 1e-4, 1e-5])
    assert pipeline_for(laps, arch="transformer", preset="paper", loss="mse").settings.loss == "mse"
    with pytest.raises(GhostlapError, match="no preset"):
        pipeline_for(laps, arch="pilotnet-lstm", preset="paper")


def test_a_chosen_colour_keeps_the_fitted_crop(lake_survey):
    hilly = replace(lake_survey, planes=lake_survey.planes - [25, 0, 0, 0])
    fitted = pipeline_for(hilly).preprocessing
    assert fitted.crop_top_px < 40 and pipeline_for(hilly, colour="rgb").preprocessing == replace(fitted, colour="rgb")


def test_every_preset_names_real_settings():
    known = names_in(TrainSettings)
    for architecture in ARCHITECTURES.values():
        assert "paper" in architecture.presets or architecture.name == "pilotnet-lstm"
        for preset in architecture.presets.values():
            assert set(preset) <= known


@pytest.mark.parametrize(("kind", "main"), [("mse", 12.5), ("rmse", 12.5**0.5), ("mae", 3.5)])
def test_losses(kind, main):
    labels, predicted = np.array([[0, 0], [0, np.nan]], "f"), np.array([[3, 3], [-4, 9]], "f")
    assert float(loss_for(kind, ("steering", "speed"))(labels, predicted)) == pytest.approx(main + 0.1 * 2.5 / 2)


@pytest.mark.slow
def test_the_list_shows_every_network(capsys):
    assert run_command("model", ["--list"]) == 0
    lines = capsys.readouterr().out.splitlines()[1:]
    assert [line.split()[0] for line in lines[:-1:2]] == list(ARCHITECTURES) and len(ARCHITECTURES) == 17
    assert any("196,699" in line and "picture, 66x200" in below for line, below in pairwise(lines))
