"""One import, from their file to an ordinary ghostlap model. It is written only if its preprocessing is sure."""

from collections.abc import Callable, Mapping
from pathlib import Path

from ghostlap.arrays import Floats
from ghostlap.errors import GhostlapError
from ghostlap.files import check_output, writing
from ghostlap.geometry.camera import FRAME_SHAPE
from ghostlap.importing.reading import checked_file, import_suffixes, read_stored, require_raw_frame
from ghostlap.importing.search import CLEAR_CHANCE, RAW_FRAME, Ranking, Trial, search, steer_alike
from ghostlap.importing.steps import FORM, ScriptRecipe, is_unchecked, stated_recipe, stated_shape, states_the_picture
from ghostlap.importing.their_networks import TheirNetwork, open_networks
from ghostlap.networks.model_file import WHICH_OUTPUT, blaming
from ghostlap.networks.model_info import ModelInfo
from ghostlap.networks.probes import BUILT_IN_TRACKS, RoadTest, built_in_test, check_steering
from ghostlap.networks.training_record import DecidedBy, ImportOrigin
from ghostlap.recordings import Recording

IMPORTED = "imported"
# For a file that stores none. The sizes of its weights mostly leave one.
USUAL_SHAPES = (FRAME_SHAPE, (66, 200, 3), (64, 64, 3), (80, 160, 3), (32, 128, 3), (32, 32, 3), (224, 224, 3))
_RANKS_SHOWN = 5
# Steering, throttle, brake and speed. More outputs are classes of angles, or the like.
_MOST_OUTPUTS_SEARCHED = 4
_RULED_OUT_CHANCE = 0.02
# On painted frames, only a fit this good shows that a recipe is better than the raw frame.
_CONVINCING_FIT = 0.8
# How far the spread of the steering may be from the recording's before the script must have scaled it.
_SPREAD_RATIOS = (0.2, 4.0)
_STATE_IT = f'Find its steps in the author\'s script, and state them: --preprocess "{FORM}".'

Report = Callable[[str], None]


def import_model(
    source: Path,
    output: Path,
    *,
    recording: Recording | None = None,
    preprocess: str | None = None,
    lambdas: Mapping[str, str] | None = None,
    report: Report = lambda _: None,
    progress: bool = False,
) -> ModelInfo:
    """Its preprocessing is stated, or searched for on a recording, or else it must take the raw frame."""
    steps = preprocess or "none"
    is_stated = states_the_picture(preprocess)
    shape = stated_shape(steps)
    stored = read_stored(source)
    file = checked_file(stored, lambdas or {}, shape)
    if file.info:
        raise GhostlapError(f"{source} is a ghostlap model, and knows its own preprocessing. Use it as it is.")
    check_output(output, *import_suffixes(file))
    if output.exists() and any(output.samefile(each) for each in file.sources):
        raise GhostlapError(f"{output} is the original, which is never changed. Choose another name with -o.")
    if not (is_stated or recording):
        require_raw_frame(file)
    test = RoadTest.of_recording(recording) if recording else None
    shapes = USUAL_SHAPES if test and not is_stated else (shape,)
    networks = {each.shape: each for each in open_networks(stored, lambdas or {}, shapes)}
    remarks: list[str] = []

    def remark(line: str) -> None:
        remarks.append(line)
        report(line)

    if not file.shape_is_stored:
        remark(f"{source.name} stores no input shape. Its weights fit {', '.join(f'{h}x{w}' for h, w, _ in networks)}.")
    with blaming(source):
        network, *_ = networks.values()
        recipe = stated_recipe(steps, network.shape)
        decided_by: DecidedBy = "stated" if is_stated else "raw frame"
        if test and not is_stated:
            _require_output(network, recipe, _MOST_OUTPUTS_SEARCHED)
            recipe, decided_by = _decide(search(list(networks.values()), test, recipe, progress), recipe, remark)
            network = networks[recipe.preprocessing.input_shape]
        _require_output(network, recipe)
        if recipe.preprocessing.input_shape != network.shape:
            raise GhostlapError(
                f"--preprocess makes pictures of shape {recipe.preprocessing.input_shape}, and it takes "
                f"{network.shape}. Mend the resize step, the colour or the channel."
            )
        if not is_unchecked(steps):
            follows_the_road = _check(network, recipe, test, remark)
            if not (follows_the_road or test or is_stated):
                _refuse_if_not_raw(network, recipe)
    origin = ImportOrigin(source.name, file.sha256, str(recipe), decided_by, tuple(remarks))
    info = ModelInfo(IMPORTED, recipe.preprocessing, imported_from=origin, trained_elsewhere=True)
    with writing(output) as scratch:
        network.save(scratch, info, recipe)
    return info


def _require_output(network: TheirNetwork, recipe: ScriptRecipe, most_unstated: int = 1) -> None:
    if recipe.output is None and network.output_count > most_unstated:
        raise GhostlapError(WHICH_OUTPUT)
    if (recipe.output or 0) >= network.output_count:
        raise GhostlapError(f"its outputs are numbered from 0 to {network.output_count - 1}. Mend the output step.")


def _decide(ranking: Ranking, stated: ScriptRecipe, report: Report) -> tuple[ScriptRecipe, DecidedBy]:
    """The recipe to write, and what decided it."""
    test = ranking.test
    winner = ranking.winner
    _report_ranking(ranking, report)
    is_believable = test.follows_the_road(winner.answers)
    certainty = ranking.certainty(winner)
    is_clear = is_believable and certainty >= CLEAR_CHANCE
    raw = _raw_trial(ranking)
    if raw and not is_clear and (not is_believable or ranking.certainty(raw) > _RULED_OUT_CHANCE):
        report("No recipe clearly wins, so it keeps the raw frame, which is the size that it takes.")
        return stated._replace(preprocessing=RAW_FRAME), "raw frame"
    if not is_believable:
        raise GhostlapError(
            f"no known recipe makes it steer like the recording. Try laps of the track that it learned. Or: {_STATE_IT}"
        )
    if not is_clear:
        raise GhostlapError(
            f"no recipe clearly wins, so nothing is written. The likeliest, with {certainty:.0%}, is "
            f'"{winner.recipe}", but others steer otherwise. {_STATE_IT}'
        )
    ratio = winner.answers.std() / test.wanted.std()
    problem = test.objection(winner.answers, winner is raw)
    if problem or not _SPREAD_RATIOS[0] < ratio < _SPREAD_RATIOS[1]:
        problem = problem or f"it steers {ratio:.2g} times as much as the recording. Its script may scale the output"
        raise GhostlapError(f'it follows the road best with "{winner.recipe}", but {problem}.')
    report(f"The winner is clear: it and the recipes that steer alike have a chance of {certainty:.0%}.")
    return winner.recipe, "searched"


def _raw_trial(ranking: Ranking) -> Trial | None:
    return next((trial for trial in ranking.trials if trial.recipe.preprocessing == RAW_FRAME), None)


def _report_ranking(ranking: Ranking, report: Report) -> None:
    """The lines of the table are indented, and the sentences are not."""
    winner = ranking.winner
    rival = next((trial for trial, _ in ranking.in_order if not steer_alike(winner, trial)), None)
    frames = ranking.test.wanted.size
    report(f"Searched for its preprocessing among {ranking.recipes_tried} recipes, on {frames} frames.")
    report(f"The best has a fit of {winner.fit:.2f}, where 1 is perfect.")
    report("  Chance   Fit  Recipe")
    for rank, (trial, chance) in enumerate(ranking.in_order):
        if rank < _RANKS_SHOWN or trial is rival or trial is winner:
            likeness = "steers alike" if steer_alike(winner, trial) else "steers otherwise"
            report(f"{chance:8.0%}{trial.fit:6.2f}  {trial.recipe}  ({'the winner' if trial is winner else likeness})")


def _check(network: TheirNetwork, recipe: ScriptRecipe, given: RoadTest | None, report: Report) -> bool:
    """Refuse flat or senseless steering, and say whether it follows a road."""

    def answer(test: RoadTest) -> Floats:
        return recipe.steering(test.outputs(network.outputs, recipe.preprocessing))

    follows_the_road, objection = check_steering(answer, recipe.preprocessing == RAW_FRAME, given)
    if objection:
        or_else = "" if given else ", or name real laps with --recording"
        raise GhostlapError(f'with "{recipe}", {objection}. Compare the steps with the author\'s script{or_else}.')
    if not follows_the_road:
        where = given.name if given else "the built-in tracks"
        report(
            f"It hardly follows the road on {where}. It may be weak, or need other steps. "
            "Evaluate it before you trust it."
        )
    return follows_the_road


def _refuse_if_not_raw(network: TheirNetwork, recipe: ScriptRecipe) -> None:
    """Nothing was stated, and the size of its input is all that speaks for the raw frame."""
    ranking = search([network], built_in_test(BUILT_IN_TRACKS[0]), recipe)
    raw = _raw_trial(ranking)
    if raw and ranking.winner.fit >= _CONVINCING_FIT and ranking.certainty(raw) < _RULED_OUT_CHANCE:
        raise GhostlapError(
            "it takes pictures of the frame's size, but follows a road only when their colours or their scale are "
            "changed. Have the steps found with --recording YOUR_LAPS, or state them with --preprocess."
        )
