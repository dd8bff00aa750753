"""One import, from their file to an ordinary ghostlap model. It is written only if its preprocessing is sure."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from ghostlap.arrays import Floats
from ghostlap.commands import command
from ghostlap.errors import GhostlapError
from ghostlap.files import check_output, writing
from ghostlap.geometry.camera import FRAME_SHAPE
from ghostlap.importing.projects import read_model, script_of
from ghostlap.importing.reading import checked_file, import_suffixes, require_raw_frame
from ghostlap.importing.scripts import Script
from ghostlap.importing.search import Trial, search
from ghostlap.importing.steps import (
    FORM,
    RAW_FRAME,
    ScriptRecipe,
    is_unchecked,
    stated_recipe,
    stated_shape,
    states_the_picture,
    states_the_steering,
)
from ghostlap.importing.their_networks import TheirNetwork, open_networks
from ghostlap.importing.upgrading import old_keras_version
from ghostlap.networks.model_file import WHICH_OUTPUT, blaming
from ghostlap.networks.model_info import ModelInfo
from ghostlap.networks.probes import BUILT_IN_TRACKS, RoadTest, built_in_test, check_steering
from ghostlap.networks.training_record import DecidedBy, ImportOrigin
from ghostlap.recordings import Recording

IMPORTED = "imported"
# For a file that stores none. The sizes of its weights mostly leave one.
USUAL_SHAPES = (FRAME_SHAPE, (66, 200, 3), (64, 64, 3), (80, 160, 3), (32, 128, 3), (32, 32, 3), (224, 224, 3))
_MOST_CANDIDATES_SHOWN = 5
# Steering, throttle, brake and speed. More outputs are classes of angles, or the like.
_MOST_OUTPUTS_SEARCHED = 4
# On painted frames, only a fit this good shows that a recipe is better than the raw frame.
_CONVINCING_FIT = 0.8
# OpenCV took red for blue in YUV until 3.2, and projects went on using it until about this Keras.
_LAST_KERAS_WITH_EARLY_YUV = (2, 0)
# On painted frames, a public model fitted better by 0.09 with the wrong one of the two.
_CLEARLY_OTHER_YUV = 0.2
_STATE_IT = f'Put the author\'s drive script beside it, or state its steps: --preprocess "{FORM}".'

Report = Callable[[str], None]


def import_model(
    source: Path,
    output: Path,
    *,
    project: Path | None = None,
    recording: Recording | None = None,
    preprocess: str | None = None,
    lambdas: Mapping[str, str] | None = None,
    report: Report = lambda _: None,
    progress: bool = False,
) -> ModelInfo:
    """Its steps are stated, or read from its script, or searched for on a recording. Or else it takes the raw frame.

    `source` may be a project's folder. If it is a file, `project` may say which folder is its project.
    """
    steps = preprocess or "none"
    shape = stated_shape(steps)
    stored = read_model(source, project)
    source = stored.path
    file = checked_file(stored, lambdas or {}, shape)
    if file.info:
        raise GhostlapError(f"{source} is a ghostlap model, and knows its own preprocessing. Use it as it is.")
    check_output(output, *import_suffixes(file))
    if output.exists() and any(output.samefile(each) for each in file.sources):
        raise GhostlapError(f"{output} is the original, which is never changed. Choose another name with -o.")
    if script := script_of(stored, file, preprocess):
        shape = script.recipe.preprocessing.input_shape
    is_known = bool(script) or states_the_picture(preprocess)
    if not (is_known or recording):
        require_raw_frame(file)
    test = RoadTest.of_recording(recording) if recording else None
    shapes = USUAL_SHAPES if test and not is_known else (shape,)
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
        decided_by: DecidedBy = "script" if script else "stated" if is_known else "raw frame"
        if script:
            script = _settled(script, network, recipe if states_the_steering(steps) else None)
            script = _with_its_yuv(script, network, test, old_keras_version(stored))
            recipe = script.recipe
            for line in script.lines:
                remark(line)
        elif test and not is_known:
            _require_output(network, recipe, _MOST_OUTPUTS_SEARCHED)
            found = search(list(networks.values()), test, recipe, progress)
            words = [source, *(word for pair in (lambdas or {}).items() for word in ("--lambda", "=".join(pair)))]
            recipe, decided_by = _decide(found, test, recipe, words, remark)
            network = networks[recipe.preprocessing.input_shape]
        _require_output(network, recipe)
        if recipe.preprocessing.input_shape != network.shape:
            raise GhostlapError(
                f"--preprocess makes pictures of shape {recipe.preprocessing.input_shape}, and it takes "
                f"{network.shape}. Mend the resize step, the colour or the channel."
            )
        if not is_unchecked(steps):
            follows_the_road = _check(network, recipe, test, remark)
            if not (follows_the_road or test or is_known):
                _refuse_if_not_raw(network, recipe)
    origin = ImportOrigin(source.name, file.sha256, str(recipe), decided_by, tuple(remarks))
    info = ModelInfo(IMPORTED, recipe.preprocessing, imported_from=origin, trained_elsewhere=True)
    with writing(output) as scratch:
        network.save(scratch, info, recipe)
    return info


def _settled(script: Script, network: TheirNetwork, stated: ScriptRecipe | None) -> Script:
    """Steps that are stated for the steering take the place of the script's."""
    recipe = stated._replace(preprocessing=script.recipe.preprocessing) if stated else script.recipe
    if recipe.output == 0 and network.output_count == 1:
        recipe = recipe._replace(output=None)
    return script._replace(recipe=recipe)


def _with_its_yuv(
    script: Script, network: TheirNetwork, given: RoadTest | None, keras: tuple[int, int] | None
) -> Script:
    """The script does not say which OpenCV it ran with. The model's age and its fit to a road must tell."""
    today = script.recipe
    colour = {"yuv": "old-yuv", "old-yuv": "yuv"}.get(today.preprocessing.colour)
    if not (colour and keras and keras <= _LAST_KERAS_WITH_EARLY_YUV):
        return script
    early = today._replace(preprocessing=replace(today.preprocessing, colour=colour))
    likelier, other = (early, today) if keras < _LAST_KERAS_WITH_EARLY_YUV else (today, early)
    test = given or built_in_test(BUILT_IN_TRACKS[0])
    fit, other_fit = (
        test.fit(it.steering(test.outputs(network.outputs, it.preprocessing))) for it in (likelier, other)
    )
    if fit <= other_fit < fit + _CLEARLY_OTHER_YUV:
        raise GhostlapError(
            f"{script.name} converts to YUV, which OpenCV did otherwise before 3.2, and the model may be of either "
            f'time. Evaluate it with --preprocess "{early}" and with --preprocess "{today}".'
        )
    if (likelier if fit > other_fit else other) is today:
        return script
    places = script.places | {"colour": f"{script.places['colour']}, as OpenCV did it before 3.2"}
    return script._replace(recipe=early, places=places)


def _require_output(network: TheirNetwork, recipe: ScriptRecipe, most_unstated: int = 1) -> None:
    if recipe.output is None and network.output_count > most_unstated:
        raise GhostlapError(WHICH_OUTPUT)
    if (recipe.output or 0) >= network.output_count:
        raise GhostlapError(f"its outputs are numbered from 0 to {network.output_count - 1}. Mend the output step.")


def _decide(
    found: list[Trial], test: RoadTest, stated: ScriptRecipe, words: Sequence[object], report: Report
) -> tuple[ScriptRecipe, DecidedBy]:
    """The recipe to write, and what decided it. `words` name the model in a command."""
    winner = found[0]
    is_raw = winner.recipe.preprocessing == RAW_FRAME
    is_believable = test.follows_the_road(winner.answers)
    report(f"Searched for its preprocessing on {test.wanted.size} frames.")
    report(f"The best has a fit of {max(each.fit for each in found):.2f}, where 1 is perfect.")
    if winner.recipe.preprocessing.input_shape == FRAME_SHAPE and (not is_believable or (is_raw and len(found) > 1)):
        report("No recipe clearly wins, so it keeps the raw frame, which is the size that it takes.")
        return stated._replace(preprocessing=RAW_FRAME), "raw frame"
    if not is_believable:
        raise GhostlapError(
            f"no known recipe makes it steer like the recording. Try laps of the track that it learned. Or: {_STATE_IT}"
        )
    if len(found) > 1:
        lines = [
            f"  fit {each.fit:.2f}: {command('drive', *words, '--preprocess', str(each.recipe))}"
            for each in sorted(found[:_MOST_CANDIDATES_SHOWN], key=lambda it: -it.fit)
        ]
        raise GhostlapError(
            "no recipe clearly wins, so nothing is written. Put the author's drive script beside it, or try these, "
            "which steer differently:\n" + "\n".join(lines)
        )
    problem = test.objection(winner.answers, is_raw)
    if problem or not winner.is_in_scale:
        scaled = f"it steers {winner.spread_ratio:.2g} times as much as the recording. Its script may scale the output"
        raise GhostlapError(f'it follows the road best with "{winner.recipe}", but {problem or scaled}.')
    report(f'The winner is clear: "{winner.recipe}". Its near rivals steer alike.')
    return winner.recipe, "searched"


def _check(network: TheirNetwork, recipe: ScriptRecipe, given: RoadTest | None, report: Report) -> bool:
    """Refuse flat or senseless steering, and say whether it follows a road."""

    def answer(test: RoadTest) -> Floats:
        return recipe.steering(test.outputs(network.outputs, recipe.preprocessing))

    follows_the_road, objection = check_steering(answer, recipe.preprocessing == RAW_FRAME, given)
    if objection:
        or_else = "" if given else ", or name real laps with --recording"
        raise GhostlapError(
            f'with "{recipe}", {objection}. Compare the steps with the author\'s script{or_else}. '
            "To drive it anyway, add the step unchecked to --preprocess."
        )
    if not follows_the_road:
        where = given.name if given else "the built-in tracks"
        report(
            f"It hardly follows the road on {where}. It may be weak, or need other steps. "
            "Evaluate it before you trust it."
        )
    return follows_the_road


def _refuse_if_not_raw(network: TheirNetwork, recipe: ScriptRecipe) -> None:
    """Nothing was stated, and the size of its input is all that speaks for the raw frame."""
    found = search([network], built_in_test(BUILT_IN_TRACKS[0]), recipe)
    if found[0].fit >= _CONVINCING_FIT and all(each.recipe.preprocessing != RAW_FRAME for each in found):
        raise GhostlapError(
            "it takes pictures of the frame's size, but follows a road only when their colours or their scale are "
            "changed. Have the steps found with --recording YOUR_LAPS, or state them with --preprocess."
        )
