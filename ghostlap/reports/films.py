"""Writing MP4 files, with the steering and the attention drawn on the frames."""

import base64
import html
import math
import unicodedata
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from urllib.parse import quote

import cv2
import numpy as np
import PIL.Image
from PIL import ImageDraw
from tqdm import tqdm

from ghostlap.arrays import Image
from ghostlap.errors import GhostlapError
from ghostlap.evaluation.assessment import Assessment
from ghostlap.evaluation.closed_loop import play_back
from ghostlap.evaluation.drive import Drive
from ghostlap.files import writing
from ghostlap.geometry.camera import AUTONOMOUS_PITCH_DEG
from ghostlap.geometry.path import wheel_paths_px
from ghostlap.pilot import Model
from ghostlap.pilot.attention import Attention, highlighted
from ghostlap.recordings.data_sets import SIMULATOR, DataSet
from ghostlap.recordings.images import BadImage, decode_saved
from ghostlap.recordings.recording import MAX_FRAME_GAP_S
from ghostlap.reports.encoder import encoding
from ghostlap.reports.lettering import font
from ghostlap.reports.shots import Shot
from ghostlap.settings import Settings, setting
from ghostlap.sim.track_world import FRAMES_PER_S

_SCALE = 3
_LETTERS_PX = 18
_COLOURS = {"model": (61, 220, 132), "person": (255, 190, 60)}
# For a model with a memory, when the frames' names carry no time.
_ASSUMED_FPS = 15
# A notebook holds the film itself up to this size, and above it a link to the file.
_MOST_EMBEDDED_BYTES = 30_000_000


@dataclass(frozen=True)
class Film:
    """A saved film. As the last line of a notebook's cell, it plays."""

    path: Path

    def __fspath__(self) -> str:
        return str(self.path)

    def _repr_html_(self) -> str:
        source = quote(self.path.as_posix())
        if self.path.is_file() and self.path.stat().st_size <= _MOST_EMBEDDED_BYTES:
            source = "data:video/mp4;base64," + base64.b64encode(self.path.read_bytes()).decode()
        video = f'<video controls style="max-width: 100%" src="{source}"></video>'
        return f"{video}<p>Saved as {html.escape(str(self.path))}</p>"


@dataclass(frozen=True)
class FilmStyle(Settings):
    fps: int = setting(60, "frames a second; a recording plays at its own rate unless you give this", (1, 240))
    real_time: bool = False
    steering: bool = False
    attention: bool = False
    model: Model | None = None
    pitch_deg: float = AUTONOMOUS_PITCH_DEG
    data_set: DataSet = SIMULATOR


@contextmanager
def filming(path: Path, fps: int, enlarged: bool) -> Iterator[Callable[[Image, float], None]]:
    """Yields a function that shows a picture for some seconds."""
    # An enlarged frame has no fine detail to lose, and a notebook has to hold the whole film.
    with writing(path) as scratch, encoding(scratch, fps, crf=30 if enlarged else 21) as add:
        frames = 0
        total_s = 0.0

        def show(picture: Image, seconds: float) -> None:
            nonlocal frames, total_s
            total_s += seconds
            # OpenCV converts it ten times as quickly as the encoder would.
            planes = cv2.cvtColor(picture, cv2.COLOR_RGB2YUV_I420)
            while frames < max(1, round(total_s * fps)):
                add(planes)
                frames += 1

        yield show


def annotated(
    frame: Image,
    steering: dict[str, float],
    pitch_deg: float,
    attention: Image | None = None,
    caption: str = "",
    title: str = "",
) -> Image:
    """An enlarged frame, with the path of each of "model" and "person" that `steering` has."""
    if attention is not None:
        frame = highlighted(frame, attention)
    picture = cv2.resize(frame, None, fx=_SCALE, fy=_SCALE, interpolation=cv2.INTER_CUBIC)
    for line, (who, value) in enumerate(steering.items()):
        paths = np.rint((wheel_paths_px(value, pitch_deg) + 0.5) * _SCALE).astype(np.int32)
        cv2.polylines(picture, list(paths), False, _COLOURS[who], 3, cv2.LINE_AA)
        _label(picture, f"{who} {value:+.2f}", 12 + 170 * line, 28, _COLOURS[who])
    for line, text in enumerate(filter(None, (caption, title))):
        _label(picture, text, 12, picture.shape[0] - 14 - 32 * line, (255, 255, 255))
    return picture


def _label(picture: Image, text: str, left_px: int, base_px: int, colour: tuple[int, int, int]) -> None:
    # The numbers change with every frame, but the letters are few.
    lettering = np.hstack([_letter(letter, colour) for letter in f" {unicodedata.normalize('NFC', text)} "])
    place = picture[base_px + 8 - len(lettering) : base_px + 8, left_px - 6 :][:, : lettering.shape[1]]
    place[:] = lettering[:, : place.shape[1]]


@lru_cache(maxsize=1024)
def _letter(letter: str, colour: tuple[int, int, int]) -> Image:
    letter = letter if letter.isprintable() else "?"
    strip = PIL.Image.new("RGB", (round(font(_LETTERS_PX).getlength(letter)), 28), (16, 20, 26))
    ImageDraw.Draw(strip).text((0, 20), letter, colour, font(_LETTERS_PX), anchor="ls")
    return np.asarray(strip)


def film_drive(evaluation: Assessment, path: Path) -> Film:
    drive, course = evaluation.drive, evaluation.course
    assert drive
    title = f"{Path(evaluation.model.name).name} on {course.name}"
    with filming(path, FRAMES_PER_S, enlarged=True) as show:
        for number, step in enumerate(play_back(drive, course, evaluation.conditions)):
            at = step.position
            caption = f"{at.distance_m:.0f} m, {at.speed_mph:.0f} mph, {_failures_before(number, drive)}"
            if course.survey:
                caption = f"Synthesised view, {caption}"
            steering = {"model": step.command.steering}
            show(annotated(step.frame, steering, AUTONOMOUS_PITCH_DEG, caption=caption, title=title), step.seconds)
    return Film(path)


def _failures_before(step: int, drive: Drive) -> str:
    exits = [each for each in drive.exits if each.step < step]
    words = f"failures so far: {len(exits)}"
    if unsure := sum(not each.is_sure for each in exits):
        words += f" ({unsure} unsure; number {len(exits)} was {'sure' if exits[-1].is_sure else 'unsure'})"
    return words


def film_shots(shots: list[Shot], path: Path, style: FilmStyle) -> list[str]:
    """Returns what was wrong with each frame that had to be left out."""
    if style.real_time and any(shot.time_s is None for shot in shots):
        raise GhostlapError("These frames' names carry no time, so --real-time cannot pace them. Use --fps.")
    attention = Attention(style.model) if style.attention and style.model else None
    predict = style.model and style.model.follow()
    title = Path(style.model.name).name if style.model else ""
    problems = []
    with filming(path, style.fps, style.steering or style.attention) as show:
        for number, shot in enumerate(tqdm(shots, unit=" frames", leave=False)):
            try:
                picture = decode_saved(shot.path, style.data_set)
            except BadImage as error:
                problems.append(f"{shot.path.name} {error}")
                continue
            if style.steering or attention:
                time_s = number / _ASSUMED_FPS if shot.time_s is None else shot.time_s
                steering = shot.steering | (
                    {"model": predict(picture, time_s, shot.speed_mph).steering} if predict else {}
                )
                speed = "" if math.isnan(shot.speed_mph) else f"{shot.speed_mph:.0f} mph"
                looks = attention(picture) if attention else None
                picture = annotated(picture, steering if style.steering else {}, style.pitch_deg, looks, speed, title)
            until_s = shots[min(number + 1, len(shots) - 1)].time_s or 0
            lasts_s = min(max(until_s - (shot.time_s or 0), 0), MAX_FRAME_GAP_S)
            # H.264 needs an even width.
            show(
                np.ascontiguousarray(picture[:, : picture.shape[1] // 2 * 2]),
                lasts_s if style.real_time else 1 / style.fps,
            )
        if len(problems) == len(shots):
            raise GhostlapError(f"No frame can be used: {problems[0]}. Name a folder of the simulator's frames.")
    return problems
