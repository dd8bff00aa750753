"""One import, from their file to an ordinary ghostlap model."""

from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ghostlap.arrays import Floats
from ghostlap.errors import GhostlapError
from ghostlap.files import check_output
from ghostlap.geometry.camera import FRAME_SHAPE
from ghostlap.importing.search import LEAST_BELIEVABLE_SCORE, Ranking, search
from ghostlap.networks.foreign.steps import EXAMPLE, in_words, stated_preprocessing
from ghostlap.networks.inspection import MODEL_SUFFIXES, inspect_model, require_raw_frame
from ghostlap.networks.model_info import ModelInfo
from ghostlap.recordings import Recording

IMPORTED = "imported"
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
    file = inspect_model(source, lambdas, stated_shape)
    if file.info:
        raise GhostlapError(f"{source} is a ghostlap model, and knows its own preprocessing. Use it as it is.")
    if output.exists() and any(output.samefile(each) for each in file.sources):
        raise GhostlapError(f"{output} is the original, which is never changed. Choose another name with -o.")
    if not (preprocess or recording):
        require_raw_frame(file)

    from ghostlap.importing.their_network import USUAL_SHAPES, open_networks
    from ghostlap.networks.model_file import save_model

    networks = {
        tuple(network.inputs[0].shape[1:]): network
        for _, network in open_networks(source, lambdas or {}, USUAL_SHAPES if recording else (stated_shape,))
    }
    if not file.shape_is_stored:
        report(f"{source} stores no input shape. Its weights fit {', '.join(f'{h}x{w}' for h, w, _ in networks)}.")
    if recording:
        rankings = {
            shape: search(partial(_steer, network), shape, recording, progress) for shape, network in networks.items()
        }
        shape, ranking = max(rankings.items(), key=lambda item: item[1].winner.score)
        _report_ranking(ranking, report)
        preprocessing, how = ranking.winner.preprocessing, {"score": ranking.winner.score}
    else:
        [shape] = networks
        preprocessing, how = stated_preprocessing(preprocess or "none", shape), {}
    if preprocessing.input_shape != shape:
        raise GhostlapError(
            f"--preprocess makes pictures of shape {preprocessing.input_shape}, and {source} takes {shape}. "
            "Mend its resize step or its colour."
        )
    origin = {"name": source.name, "sha256": file.sha256, "preprocess": in_words(preprocessing), **how}
    info = ModelInfo(IMPORTED, preprocessing, training={"imported_from": origin}, trained_elsewhere=True)
    save_model(networks[shape], output, info)
    return info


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
        report("Check it with evaluate.py, or state the model's own steps with --preprocess.")
