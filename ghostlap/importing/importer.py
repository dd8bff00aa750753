"""One import, from their file to an ordinary ghostlap model."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ghostlap.arrays import Floats
from ghostlap.errors import BrokenInstall, GhostlapError
from ghostlap.files import check_output, writing
from ghostlap.geometry.camera import FRAME_SHAPE
from ghostlap.importing.search import LEAST_BELIEVABLE_SCORE, Ranking, search
from ghostlap.importing.steps import EXAMPLE, in_words, stated_preprocessing
from ghostlap.importing.their_files import TheirFile, open_model, require_raw_frame
from ghostlap.importing.upgrading import Shape
from ghostlap.networks.architecture import NETWORK_LAYER
from ghostlap.networks.child import with_tensorflow
from ghostlap.networks.inspection import MODEL_SUFFIXES, blaming
from ghostlap.networks.lazy import keras
from ghostlap.networks.model_info import ModelInfo
from ghostlap.recordings import Recording

IMPORTED = "imported"
# For a file that stores none. The sizes of its weights mostly leave one.
USUAL_SHAPES = (FRAME_SHAPE, (66, 200, 3), (64, 64, 3), (80, 160, 3), (32, 128, 3), (32, 32, 3), (224, 224, 3))
_CHANNEL_COUNTS = (1, 3)
_RANKS_SHOWN = 5
_CLEAR_SHARE = 0.95
_BATCH_SIZE = 32


def import_model(
    source: Path,
    output: Path,
    *,
    recording: Recording | None = None,
    preprocess: str | None = None,
    lambdas: Mapping[str, str] | None = None,
    report: Callable[[str], None] = lambda _: None,
    progress: bool = False,
) -> ModelInfo:
    """Its preprocessing is stated, or searched for on a recording, or else it must take the raw frame."""
    check_output(output, *MODEL_SUFFIXES)
    stated_shape = stated_preprocessing(preprocess, None).input_shape if preprocess else FRAME_SHAPE
    file = open_model(source, lambdas, stated_shape)
    if not isinstance(file, TheirFile):
        raise GhostlapError(f"{source} is a ghostlap model, and knows its own preprocessing. Use it as it is.")
    if output.exists() and any(output.samefile(each) for each in file.sources):
        raise GhostlapError(f"{output} is the original, which is never changed. Choose another name with -o.")
    if not (preprocess or recording):
        require_raw_frame(file)

    from ghostlap.networks.export import require_room
    from ghostlap.networks.model_file import save_model

    networks = {
        tuple(network.inputs[0].shape[1:]): network
        for _, network in open_networks(source, lambdas or {}, USUAL_SHAPES if recording else (stated_shape,))
    }
    remarks: list[str] = []

    def remark(line: str) -> None:
        remarks.append(line)
        report(line)

    if not file.shape_is_stored:
        remark(f"{source.name} stores no input shape. Its weights fit {', '.join(f'{h}x{w}' for h, w, _ in networks)}.")
    if recording:
        rankings = {
            shape: search(partial(_steer, network), shape, recording, progress) for shape, network in networks.items()
        }
        shape, ranking = max(rankings.items(), key=lambda item: item[1].winner.score)
        _report_ranking(ranking, remark)
        preprocessing, how = ranking.winner.preprocessing, {"score": ranking.winner.score}
    else:
        [shape] = networks
        preprocessing, how = stated_preprocessing(preprocess or "none", shape), {}
    if preprocessing.input_shape != shape:
        raise GhostlapError(
            f"--preprocess makes pictures of shape {preprocessing.input_shape}, and {source} takes {shape}. "
            "Mend its resize step or its colour."
        )
    origin: dict[str, Any] = {"name": source.name, "sha256": file.sha256, "preprocess": in_words(preprocessing), **how}
    origin["remarks"] = remarks
    info = ModelInfo(IMPORTED, preprocessing, training={"imported_from": origin}, trained_elsewhere=True)
    with writing(output) as scratch:
        require_room(scratch, file)
        save_model(networks[shape], scratch, info)
    return info


def open_networks(path: Path, lambdas: Mapping[str, str], shapes: tuple[Shape, ...]) -> Iterator[tuple[TheirFile, Any]]:
    """Networks from one prepared picture to the steering: of the file's own input shape, or of each that fits."""
    errors = []
    for shape in shapes:
        file = open_model(path, lambdas, shape)
        assert isinstance(file, TheirFile)
        try:
            yield file, _as_network(file)
        except GhostlapError as error:
            if file.shape_is_stored or isinstance(error, BrokenInstall):
                raise
            errors.append(error)
        if file.shape_is_stored:
            return
    if len(errors) == len(shapes):
        raise GhostlapError(
            f"{path} stores no input shape, and its weights fit none that was tried. State it, as in --preprocess "
            f'"crop 60:135, resize 66x200". ({errors[0]})'
        )


def _as_network(file: TheirFile) -> Any:
    from ghostlap.networks.export import load_bounded
    from ghostlap.networks.model_file import check_output_is_steering

    with_tensorflow("ghostlap.networks.export:refuse_vast_tensors", file)
    model, shape = load_bounded(file), file.input_shape
    if shape[0] in _CHANNEL_COUNTS and shape[2] not in _CHANNEL_COUNTS:
        shape = (*shape[1:], shape[0])
    with blaming(file.path):
        if shape[2] not in _CHANNEL_COUNTS:
            raise GhostlapError(
                f"its input of shape {shape} is not one picture. Use a model that takes a single frame."
            )
        check_output_is_steering(model)
    picture = keras.Input(shape, name="picture")
    model.name = "imported"
    steering = model(picture if shape == file.input_shape else keras.layers.Permute((3, 1, 2))(picture))
    return keras.Model(picture, keras.layers.Reshape((1,))(keras.tree.flatten(steering)[0]), name=NETWORK_LAYER)


def _steer(network: Any, pictures: Floats) -> Floats:
    chunks = np.array_split(pictures, max(1, len(pictures) // _BATCH_SIZE))
    return np.concatenate([network.predict_on_batch(chunk) for chunk in chunks])


def _report_ranking(ranking: Ranking, report: Callable[[str], None]) -> None:
    winner, rival = ranking.winner, ranking.rival
    report(
        f"Tried {len(ranking.trials)} recipes on {ranking.frames} frames. A score of 0 is no better than not steering."
    )
    for rank, trial in enumerate(ranking.trials, start=1):
        if rank <= _RANKS_SHOWN or trial is rival:
            remark = (
                "" if trial is winner else "  (steers alike)" if ranking.steers_alike(trial) else "  (steers otherwise)"
            )
            report(f"{rank:4}. {trial.score:6.3f}  {in_words(trial.preprocessing)}{remark}")
    if winner.score < LEAST_BELIEVABLE_SCORE:
        raise GhostlapError(
            "No known recipe makes this model steer like the recording. Try laps of the track that it learned, or "
            f'find its script and state the steps, as in --preprocess "{EXAMPLE}".'
        )
    won = ranking.share_won_against(rival) if rival else 1.0
    clearness = "The winner is clear" if won >= _CLEAR_SHARE else "The winner is NOT clear"
    report(f"{clearness}: it beats the best recipe that steers otherwise in {won:.0%} of resamplings of the frames.")
    if won < _CLEAR_SHARE:
        report("Evaluate it before you trust it, or state the model's own steps with --preprocess.")
