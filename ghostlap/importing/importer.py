"""One import, from their file to an ordinary ghostlap model."""

from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from ghostlap.arrays import Floats
from ghostlap.errors import BrokenInstall, GhostlapError
from ghostlap.files import check_output, writing
from ghostlap.foreign.steps import EXAMPLE, in_words, stated_preprocessing
from ghostlap.foreign.their_files import TheirFile, open_model, require_raw_frame
from ghostlap.foreign.upgrading import Shape
from ghostlap.geometry.camera import FRAME_SHAPE
from ghostlap.importing.search import LEAST_BELIEVABLE_SCORE, Ranking, search
from ghostlap.networks.architecture import NETWORK_LAYER
from ghostlap.networks.child import with_tensorflow
from ghostlap.networks.inspection import MODEL_SUFFIXES, blaming
from ghostlap.networks.lazy import keras
from ghostlap.networks.model_info import ModelInfo
from ghostlap.networks.runtime import Runtime
from ghostlap.recordings import Recording

IMPORTED = "imported"
# For a file that stores none. The sizes of its weights mostly leave one.
USUAL_SHAPES = (FRAME_SHAPE, (66, 200, 3), (64, 64, 3), (80, 160, 3), (32, 128, 3), (32, 32, 3), (224, 224, 3))
_CHANNEL_COUNTS = (1, 3)
_RANKS_SHOWN = 5
_CLEAR_SHARE = 0.95


class TheirNetwork:
    """Someone else's model as a network from one prepared picture, with its channels last, to the steering."""

    def __init__(self, file: TheirFile) -> None:
        from ghostlap.networks.export import load_bounded
        from ghostlap.networks.model_file import check_output_is_steering

        theirs, shape = load_bounded(file), file.input_shape
        self._channels_first = shape[0] in _CHANNEL_COUNTS and shape[2] not in _CHANNEL_COUNTS
        self.shape = (*shape[1:], shape[0]) if self._channels_first else shape
        with blaming(file.path):
            if self.shape[2] not in _CHANNEL_COUNTS:
                raise GhostlapError(f"its input of shape {shape} is not one picture. Use a model of single frames.")
            check_output_is_steering(theirs)
        self._runtime = Runtime(with_tensorflow("ghostlap.networks.export:check_as_it_is", file, True))
        picture, theirs.name = keras.Input(self.shape, name="picture"), "imported"
        [steering] = keras.tree.flatten(
            theirs(keras.layers.Permute((3, 1, 2))(picture) if self._channels_first else picture)
        )
        self.model = keras.Model(picture, keras.layers.Reshape((1,))(steering), name=NETWORK_LAYER)

    def steer(self, picture: Floats) -> Floats:
        return self._runtime.run(picture.transpose(2, 0, 1) if self._channels_first else picture)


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

    from ghostlap.networks.model_file import save_model

    shapes = USUAL_SHAPES if recording else (stated_shape,)
    networks = {each.shape: each for each in open_networks(source, lambdas or {}, shapes)}
    remarks: list[str] = []

    def remark(line: str) -> None:
        remarks.append(line)
        report(line)

    if not file.shape_is_stored:
        remark(f"{source.name} stores no input shape. Its weights fit {', '.join(f'{h}x{w}' for h, w, _ in networks)}.")
    if recording:
        rankings = {shape: search(each.steer, shape, recording, progress) for shape, each in networks.items()}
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
        save_model(networks[shape].model, scratch, info)
    return info


def open_networks(path: Path, lambdas: Mapping[str, str], shapes: tuple[Shape, ...]) -> Iterator[TheirNetwork]:
    """With the file's own input shape, or else with each of those that fits its weights."""
    errors = []
    for shape in shapes:
        file = open_model(path, lambdas, shape)
        assert isinstance(file, TheirFile)
        try:
            yield TheirNetwork(file)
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
        raise GhostlapError("No recipe clearly wins. State the model's own steps with --preprocess.")
