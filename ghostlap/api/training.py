"""The public `train`: it trains, lets the model drive, and writes the page about both."""

import csv
import html
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from ghostlap.api.evaluating import Evaluation, evaluate
from ghostlap.errors import first_line
from ghostlap.evaluation.acceleration import AccelerationScores, score_acceleration
from ghostlap.evaluation.open_loop import measure
from ghostlap.files import check_output, writing
from ghostlap.networks.model_file import MODEL_SUFFIXES
from ghostlap.networks.model_info import ModelInfo
from ghostlap.networks.training_record import TrainingRecord, as_stored
from ghostlap.own_code import Source
from ghostlap.pilot import load_model
from ghostlap.reports.pages import save_page
from ghostlap.reports.progress import Progress, progress_since, run_before
from ghostlap.reports.training_page import training_page
from ghostlap.reports.training_plots import HeldOutAnswers, save_plots
from ghostlap.road.survey import Survey
from ghostlap.sim.replay import ReplayCourse
from ghostlap.training import planning
from ghostlap.training.planning import Laps, Network, Request
from ghostlap.training.run import Report, Run, train_one_model
from ghostlap.training.settings import LOSSES, OPTIMISERS, KerasObjects
from ghostlap.training.split import Split, folds_by_stretches
from ghostlap.training.tensorflow_errors import explaining_tensorflow_errors

if TYPE_CHECKING:
    import keras


@dataclass(frozen=True, repr=False)
class TrainResult:
    """It can stand wherever the model file's path can. As the last line of a notebook's cell, it shows its page."""

    path: Path
    info: ModelInfo
    # The stretches that were validated on, ready for `evaluate`. A finishing epoch learns them afterwards.
    held_out: ReplayCourse
    interrupted: bool
    # False on a cluster's other workers, which write nothing.
    is_saved: bool = True
    # Its errors are on the held-out rows. None after Ctrl-C, and for a model that learned from all rows.
    evaluation: Evaluation | AccelerationScores | None = None
    answers: HeldOutAnswers | None = field(default=None, compare=False)
    plots: tuple[Path, ...] = ()
    history_file: Path | None = None
    folds: tuple["TrainResult", ...] = ()
    # Against the model that this one replaced.
    progress: Progress | None = None
    # The page's file and its content. None if it could not be drawn.
    page: Path | None = None
    page_content: str | None = None

    @property
    def history(self) -> dict[str, list[float | None]]:
        """A value for each epoch, under Keras's names: loss, val_loss, learning_rate and the compiled metrics."""
        assert self.info.training
        return self.info.training.keras_history

    def to_dict(self) -> dict[str, Any]:
        """What train.py prints with --json."""
        files = {"model": self.path if self.is_saved else None, "history_file": self.history_file, "page": self.page}
        return {
            **{name: path and str(path) for name, path in files.items()},
            "network": self.info.architecture,
            "interrupted": self.interrupted,
            "history": self.history,
            "training": as_stored(self.info.training),
            "evaluation": self.evaluation and self.evaluation.to_dict(),
            "better_than_before": self.progress and self.progress.is_better,
            "folds": [fold.to_dict() for fold in self.folds],
        }

    def __fspath__(self) -> str:
        return str(self.path)

    def __repr__(self) -> str:
        assert self.info.training
        verdict = f". {self.evaluation.verdict.headline}" if isinstance(self.evaluation, Evaluation) else ""
        return f"<{self.path}: {self.info.architecture}, trained for {self.info.training.epochs} epochs{verdict}>"

    def _repr_html_(self) -> str:
        return f"<p>Wrote <code>{html.escape(str(self.path))}</code></p>{self.page_content or ''}"


def train(
    laps: Laps,
    output: str | os.PathLike[str] = "model.h5",
    *,
    model: Network = None,
    augment: Source = None,
    balance: Source = None,
    callbacks: "Sequence[keras.callbacks.Callback] | None" = None,
    weights: str | os.PathLike[str] | None = None,
    must_resume: bool = False,
    in_full: bool = False,
    report: Report = print,
    **settings: Any,
) -> TrainResult:
    """Train a model on recorded laps, save it as `output`, try it, and write its page beside it.

    `model` is a `build_model` function, a Keras model (which is trained in place), a network's name, or a model file
    to retrain. `augment` and `balance` are functions like those in augment.py and balance.py. `weights` is a folder
    with ImageNet weights. The other keywords are train.py's options, such as `epochs=3`. `loss` and `optimiser` also
    take what Keras's `compile` takes, and win over a compiled model's. `callbacks` are those of Keras's `fit`.
    `in_full` never stops early. A run that was stopped goes on from its checkpoint.
    """
    objects = _keras_objects_from(settings, callbacks)
    request = planning.make_request(
        model, augment, balance, weights=weights, must_resume=must_resume, in_full=in_full, **settings
    )
    check_output(Path(output), *MODEL_SUFFIXES)
    return train_as_requested(replace(request, keras_objects=objects), laps, Path(output), report)


def _keras_objects_from(settings: dict[str, Any], callbacks: object) -> KerasObjects:
    """Takes them out of the settings."""
    loss = None if settings.get("loss") in (None, *LOSSES) else settings.pop("loss")
    optimiser = None if settings.get("optimiser") in (None, *OPTIMISERS) else settings.pop("optimiser")
    if loss is None and optimiser is None and callbacks is None:
        return KerasObjects()
    # This starts Keras, which takes seconds.
    from ghostlap.training.method import keras_objects

    return keras_objects(loss, optimiser, callbacks)


def train_as_requested(request: Request, laps: Laps, output: Path, report: Report = print) -> TrainResult:
    survey = planning.survey_of(laps, report)
    split = planning.usual_split(request, survey)
    with explaining_tensorflow_errors():
        if "folds" in request.given:
            return _cross_validate(request, survey, split, output, report)
        return _train_and_report(request, survey, split, output, report)


def _train_and_report(request: Request, survey: Survey, split: Split, output: Path, report: Report) -> TrainResult:
    # It is read now, because training replaces its file.
    before = run_before(output, request.parent)
    run = train_one_model(request, survey, output, report, split)
    result = _evaluate_and_plot(run, run.pipeline.test_drive, report)
    if not run.is_saved:
        return result
    driven = result.evaluation if isinstance(result.evaluation, Evaluation) else None
    if not result.interrupted:
        with _sparing_the_run("It could not be compared with the run before", report):
            result = replace(result, progress=progress_since(before, run.info, result.held_out.examples, driven))
    with _sparing_the_run("The page could not be written", report):
        page = output.with_suffix(".report.html")
        drawn = training_page(run, result.answers, driven, result.progress)
        save_page(drawn.content, f"{output.name}: training report", page)
        result = replace(result, page=page, page_content=drawn.content)
        report(f"Wrote {page}. Open it in a browser to see what was learned.")
        with _sparing_the_run("Its figures could not be written", report):
            drawn.save_figures(figures := output.with_suffix(".figures.zip"))
            report(f"Wrote {figures}, which has each of its figures as a file.")
    return result


def _cross_validate(request: Request, survey: Survey, split: Split, output: Path, report: Report) -> TrainResult:
    count = request.given["folds"]
    folds, best_epochs = [], []
    for number, fold in enumerate(folds_by_stretches(survey.recording, count, survey.is_spare), start=1):
        report(f"\nFold {number} of {count}.")
        run = train_one_model(request, survey, output.with_stem(f"{output.stem}.fold-{number}"), report, fold)
        folds.append(_evaluate_and_plot(run, run.pipeline.held_out, report))
        best_epochs.append(run.record.best_epoch or 0)
        if run.record.interrupted:
            return folds[-1]
    report("\nThe final model learns from all rows, so its validation loss is on rows that it trains on.")
    # No unseen rows are left to stop by, so the folds say how long to train.
    stopping = {"epochs": round(np.median(best_epochs)), "patience": None, "stop_loss": None}
    every_row = Split(np.ones(len(survey.recording), bool), split.validation)
    final = _train_and_report(replace(request, stopping=stopping), survey, every_row, output, report)
    return replace(final, folds=tuple(folds))


def _evaluate_and_plot(run: Run, course: ReplayCourse, report: Report) -> TrainResult:
    result = TrainResult(run.path, run.info, run.pipeline.held_out, run.record.interrupted, run.is_saved)
    if not run.is_saved:
        return result
    with _sparing_the_run("The history could not be written", report):
        result = replace(result, history_file=_save_history(run.record, run.path.with_suffix(".history.csv")))
        report(f"Wrote {result.history_file}")
    if run.pipeline.split.is_unseen and not result.interrupted:
        evaluation, answers = _evaluate(run, course)
        result = replace(result, evaluation=evaluation, answers=answers)
    with _sparing_the_run("The plots could not be drawn", report):
        result = replace(result, plots=save_plots(run, result.answers))
        report("Wrote " + " and ".join(map(str, result.plots)))
    return result


def _save_history(record: TrainingRecord, path: Path) -> Path:
    with writing(path) as scratch, scratch.open("w", newline="", encoding="utf-8") as file:
        table = csv.DictWriter(file, ["epoch", "samples", *record.keras_history])
        table.writeheader()
        for number, epoch in enumerate(record.history, start=1):
            table.writerow({"epoch": number, "samples": epoch.samples} | epoch.logs)
    return path


def _evaluate(run: Run, course: ReplayCourse) -> tuple[Evaluation | AccelerationScores, HeldOutAnswers]:
    # The run still knows where its files are, which the model file does not. Advice that repeats it needs that.
    model = replace(load_model(run.path), info=run.info)
    if not model.window.steers:
        scores = score_acceleration(model, course.examples)
        return scores, HeldOutAnswers(scores.recorded, scores.recorded, scores.predicted)
    evaluation = evaluate(model, course)
    if run.scored_model:
        # The verdict is on the saved model, but its errors would be on rows that it has learned.
        unseen = measure(run.scored_model, course.examples)
        evaluation = replace(evaluation, open_loop=replace(unseen, needed=evaluation.open_loop.needed))
    labels = run.pipeline.recipe.labels(run.pipeline.split.validation)
    steering = (evaluation.open_loop.recorded, labels, evaluation.open_loop.predicted)
    return evaluation, HeldOutAnswers(*(each * run.info.data_set.full_lock for each in steering))


@contextmanager
def _sparing_the_run(problem: str, report: Report) -> Iterator[None]:
    """The model is saved by now. What only describes it must not cost the user the result, or the next fold."""
    try:
        yield
    except Exception as error:  # Matplotlib, Keras and the user's own functions all run in here.
        report(f"{problem}, but the model is saved: {first_line(error)}")
