import math
from dataclasses import dataclass
from pathlib import Path

from tqdm import tqdm

from ghostlap.arrays import Image
from ghostlap.errors import GhostlapError
from ghostlap.evaluation.closed_loop import Conditions, drive
from ghostlap.film.mp4 import filming
from ghostlap.film.overlay import annotated
from ghostlap.film.shots import Shot
from ghostlap.geometry.camera import AUTONOMOUS_PITCH_DEG, TRAINING_PITCH_DEG
from ghostlap.pilot import Command, CompiledModel, SteeringModel
from ghostlap.pilot.attention import Attention
from ghostlap.recordings.images import BadImage, decode_frame, read_jpeg
from ghostlap.recordings.recording import MAX_FRAME_GAP_S
from ghostlap.sim.replay import ReplayCourse
from ghostlap.sim.world import Course

_CLOSED_LOOP_FPS = 15


@dataclass(frozen=True)
class FilmStyle:
    fps: int = 60
    real_time: bool = False
    steering: bool = False
    attention: bool = False
    model: CompiledModel | None = None
    pitch_deg: float = AUTONOMOUS_PITCH_DEG


def film_shots(shots: list[Shot], path: Path, style: FilmStyle, progress: bool = False) -> list[str]:
    """Returns what was wrong with each frame that had to be left out."""
    if style.real_time and any(shot.time_s is None for shot in shots):
        raise GhostlapError("These frames' names carry no time, so --real-time cannot pace them. Use --fps.")
    attention = Attention(style.model) if style.attention and style.model else None
    problems, predict = [], style.model and style.model.follow()
    with filming(path, style.fps) as film:
        for number, shot in enumerate(tqdm(shots, unit=" frames", leave=False, disable=not progress)):
            try:
                picture = decode_frame(read_jpeg(shot.path))
            except BadImage as error:
                problems.append(f"{shot.path.name} {error}")
                continue
            if style.steering or attention:
                time_s = number / _CLOSED_LOOP_FPS if shot.time_s is None else shot.time_s
                steering = shot.steering | ({"model": predict(picture, time_s).steering} if predict else {})
                speed = "" if math.isnan(shot.speed_mph) else f"{shot.speed_mph:.0f} mph"
                looks = attention(picture) if attention else None
                picture = annotated(picture, steering if style.steering else {}, style.pitch_deg, looks, speed)
            until_s = shots[min(number + 1, len(shots) - 1)].time_s or 0
            lasts_s = min(max(until_s - (shot.time_s or 0), 0), MAX_FRAME_GAP_S)
            film.add(picture, lasts_s if style.real_time else None)
        if not film.frames:
            raise GhostlapError(f"No frame can be used: {problems[0]}. Name a folder of the simulator's frames.")
    return problems


def film_closed_loop(model: SteeringModel, course: Course, conditions: Conditions, path: Path) -> None:
    """Drive the course, and film in real time what the model sees and does."""
    world = course.start(conditions.speed_mph, math.inf)
    pitch_deg = TRAINING_PITCH_DEG if isinstance(course, ReplayCourse) else AUTONOMOUS_PITCH_DEG
    with filming(path, _CLOSED_LOOP_FPS) as film:

        def watch(frame: Image, command: Command, seconds: float, interventions: int) -> None:
            at = world.position
            caption = f"{at.speed_mph:.0f} mph, {at.offset_m:+.1f} m off the line, interventions: {interventions}"
            film.add(annotated(frame, {"model": command.steering}, pitch_deg, caption=caption), seconds)

        drive(model, world, conditions, watch)
