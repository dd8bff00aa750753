"""What the author's drive script does around the model, from the frame's decoding to the steering that is sent."""

import ast
import re
from pathlib import Path, PureWindowsPath
from typing import Any, NamedTuple

import numpy as np

from ghostlap.errors import GhostlapError
from ghostlap.importing.arithmetic import Affine, NotPlain
from ghostlap.importing.operations import OUTPUTS, Answer
from ghostlap.importing.sources import USABLE_SUFFIXES, Sources, Unreadable
from ghostlap.importing.steps import FORM, ScriptRecipe
from ghostlap.importing.tracing import Tracer
from ghostlap.importing.values import Bound, Function, Place, Unknown

# A script that smooths its steering, or starts gently, is followed until that has settled.
MAX_FRAMES = 400
# Some scripts skip frames, or wait for a few.
_MOST_IDLE_FRAMES = 30
_SETTLED_WITHIN = 1e-7
# Enough for a script that rounds its steering to two decimals.
_STRAIGHT_WITHIN = 0.006
_LAYOUTS = ("hwc", "hw1", "hw", "chw")
_TAKES_FRAMES = re.compile(rb"""["']telemetry["']|def (on_)?telemetry\b""")
_LONGEST_QUOTE = 100
HEADING = "Read the author's script"
STATE_IT = f'State the steps yourself: --preprocess "{FORM}", or --preprocess none for the raw frame.'


class Script(NamedTuple):
    name: str
    recipe: ScriptRecipe
    # The files and lines of the steps, by their kind.
    places: dict[str, str]
    smooths: bool = False
    names_another_model: bool = False

    @property
    def lines(self) -> list[str]:
        """The steps are indented, and the sentences are not."""
        words = {kind: word for kind, word in self.recipe.words.items() if word != "rgb"}
        width = max(map(len, words.values()), default=0)
        ending = ":" if words else ". It gives the model the raw frame."
        lines = [f"{HEADING} {self.name}, without running it{ending}"]
        lines += [f"  {word:{width}}  {self.places.get(kind, '')}".rstrip() for kind, word in words.items()]
        if self.names_another_model:
            lines.append("It loads a model of another name. If this one needs other steps, give them to --preprocess.")
        if self.smooths:
            lines.append("It also smooths the steering over several frames. To do that here, drive with --smoothing.")
        return lines


class _NoModel(GhostlapError):
    """The script may be one that only records."""


def read_script(
    sources: Sources, model: Path, shape: tuple[int, ...] | None, is_old: bool, picture_only: bool = False
) -> Script | None:
    """None if the model has no drive script. `shape` is that of its input, if it stores one."""
    try:
        files = _drive_scripts(sources)
        naming = [file for file in files if model.stem.lower() in _models_named(sources, file)]
        # A script that loads another model says nothing of this one, if this one has its own.
        files = [file for file in files if not naming or file in naming or not _models_named(sources, file)]
        outcomes = [_outcome(sources, file, is_old, picture_only) for file in files]
    except Unreadable as error:
        raise GhostlapError(f"its script cannot be followed, because {error}. {STATE_IT}") from error
    scripts = [each for each in outcomes if isinstance(each, Script)]
    errors = [each for each in outcomes if not isinstance(each, Script)]
    if errors := [each for each in errors if not isinstance(each, _NoModel)] or ([] if scripts else errors):
        raise errors[0]
    if not scripts:
        return None
    fitting = [each for each in scripts if not shape or sorted(each.recipe.preprocessing.input_shape) == sorted(shape)]
    if not fitting:
        raise GhostlapError(
            f"it takes pictures of shape {shape}, and {scripts[0].name} makes them of shape "
            f"{scripts[0].recipe.preprocessing.input_shape}. That script is for another model. {STATE_IT}"
        )
    first = fitting[0]
    if other := next((each for each in fitting if _essence(each) != _essence(first)), None):
        raise GhostlapError(
            f'its drive scripts disagree. {first.name} does "{first.recipe}", and {other.name} does "{other.recipe}". '
            "Give the right steps to --preprocess, or remove the other script."
        )
    return first._replace(names_another_model=not naming and all(_models_named(sources, file) for file in files))


def models_named(sources: Sources) -> set[str]:
    """The stems of the model files that its drive scripts name, in lower case."""
    try:
        return {stem for file in _drive_scripts(sources) for stem in _models_named(sources, file)}
    except Unreadable:
        return set()


def _essence(script: Script) -> str:
    return str(script.recipe._replace(output=script.recipe.output or None))


def _drive_scripts(sources: Sources) -> list[Path]:
    """The nearest files that take the simulator's frames. If another file starts one of them, it is that file."""
    seen: list[Path] = []
    for group in sources.nearest_first():
        seen += group
        if servers := [file for file in group if _TAKES_FRAMES.search(sources.text(file))]:
            return list(dict.fromkeys(each for server in servers for each in _starting(sources, server, seen)))
    return []


def _starting(sources: Sources, server: Path, files: list[Path]) -> list[Path]:
    if b"__main__" in sources.text(server):
        return [server]
    importing = re.compile(rb"^[ \t]*(from|import) [\w., ]*\b" + re.escape(server.stem.encode()) + rb"\b", re.MULTILINE)
    return [file for file in files if file != server and importing.search(sources.text(file))] or [server]


def _models_named(sources: Sources, file: Path) -> set[str]:
    texts = [each.value for each in ast.walk(sources.tree(file)) if isinstance(each, ast.Constant)]
    paths = [PureWindowsPath(text.lower()) for text in texts if isinstance(text, str)]
    return {path.stem for path in paths if path.suffix in (*USABLE_SUFFIXES, ".pt", ".pth")}


def _outcome(sources: Sources, file: Path, is_old: bool, picture_only: bool) -> Script | GhostlapError:
    name = sources.name(file)
    try:
        return _script(name, _steady_state(sources, file, is_old), picture_only)
    except GhostlapError as error:
        return error
    except RecursionError as error:
        raise Unreadable(f"the code of {name} is nested too deeply") from error


def _steady_state(sources: Sources, file: Path, is_old: bool) -> Tracer:
    """The script has started, and has been handed one frame again and again."""
    tracer = Tracer(sources, is_old)
    tracer.module(file, "__main__")
    handler = tracer.found.get("handler")
    if not isinstance(handler, Function | Bound):
        return tracer
    node = (handler.function if isinstance(handler, Bound) else handler).node
    at = Place(sources.name(file), node)
    # Socket.IO names the connection first, and Flask-SocketIO does not.
    is_data_alone = len(node.args.args) - isinstance(handler, Bound) == 1
    before = None
    while tracer.frame < (MAX_FRAMES if "sent" in tracer.found else _MOST_IDLE_FRAMES):
        tracer.frame += 1
        data = {key: Unknown(at) for key in ("image", "speed", "steering_angle", "throttle")}
        tracer.call(handler, [data] if is_data_alone else [Unknown(at), data], {}, at)
        if isinstance(sent := tracer.found.get("sent"), Unknown):
            break
        if isinstance(sent, Answer):
            now = np.clip(sent.values, -1, 1)
            if before is not None and not tracer.counts_frames and np.abs(now - before).max() < _SETTLED_WITHIN:
                break
            before = now
    return tracer


def _script(name: str, tracer: Tracer, picture_only: bool) -> Script:
    sent = tracer.found.get("sent")
    answer = sent if isinstance(sent, Answer) else tracer.found.get("answer", sent)
    if answer is None:
        raise _NoModel(f"ghostlap cannot find where {name} gives the frame to the model. {STATE_IT}")
    if not isinstance(answer, Answer):
        raise GhostlapError(f"{_not_known(answer)} {STATE_IT}")
    picture = answer.picture
    places = {kind: str(place) for kind, place in picture.places.items()}
    try:
        if picture.axes.lstrip("1") not in _LAYOUTS:
            raise NotPlain
        script = Script(name, ScriptRecipe(picture.preprocessing()), {"colour": places.get("channel", "")} | places)
    except (NotPlain, GhostlapError) as error:
        where = places.get("colour", answer.asked_at)
        raise GhostlapError(f"{where} leaves a picture that ghostlap has no steps for. {STATE_IT}") from error
    if picture_only:
        return script
    or_else = f'To drive with the model\'s own steering, add --preprocess "{script.recipe}".'
    if not isinstance(sent, Answer):
        problem = _not_known(sent) if sent else f"ghostlap cannot find where {name} sends the model's answer."
        raise GhostlapError(f"{problem} {or_else}")
    where = "; ".join(dict.fromkeys(map(str, sent.places)))
    try:
        line, clip = _straight(sent)
    except NotPlain as error:
        raise GhostlapError(f"its script does more than scale and clip the steering ({where}). {or_else}") from error
    recipe = script.recipe._replace(output=sent.output, line=line, clip=clip)
    return Script(name, recipe, script.places | {"steering": where, "clip": where}, sent.frame < tracer.frame)


def _not_known(value: Any) -> str:
    if not isinstance(value, Unknown):
        return "its script sends something other than the model's answer."
    quote = "".join(filter(str.isprintable, ast.unparse(value.place.node).partition("\n")[0]))[:_LONGEST_QUOTE]
    return f"ghostlap cannot follow `{quote}` in {value.place}, and it never runs a script."


def _straight(sent: Answer) -> tuple[Affine, tuple[float, float] | None]:
    """The line and the clip that give the same steering. The simulator clips it to full lock in any case."""
    steering = np.clip(sent.values, -1, 1)
    least, most = steering.min(), steering.max()
    free = (steering > least + _STRAIGHT_WITHIN) & (steering < most - _STRAIGHT_WITHIN)
    if free.sum() < 3:
        raise NotPlain
    line = Affine(*(round(float(each), 5) + 0.0 for each in np.polyfit(OUTPUTS[free], steering[free], 1)))
    straight = np.clip(OUTPUTS * line.scale + line.offset, -1, 1)
    for clip in (None, (round(float(least), 5), round(float(most), 5))):
        if np.abs(np.clip(straight, *clip or (-1, 1)) - steering).max() < _STRAIGHT_WITHIN:
            return line, clip
    raise NotPlain
