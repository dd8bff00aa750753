"""Evaluations whose every failure and finding is known, so that a page can be checked against them."""

import html
import re
import shlex
from dataclasses import replace

from ghostlap import evaluate
from ghostlap.pilot import load_model
from ghostlap.reports.advice import Finding
from ghostlap.reports.verdicts import Verdict
from ghostlap.sim.replay import ReplayCourse
from tests.helpers import grey_jpeg

NAME = "<img src=x onerror=alert(1)> $a$ {{ 7 * 7 }}.h5"
CURE = "python train.py 'my laps & more' " + " ".join(f"recording-{number}" for number in range(12)) + " --epochs 12"
OTHER_CURE = "python drive.py model.h5 --speed 15"
FINDINGS = [Finding("a", "It is <b>new</b>.", "Train on.", CURE), Finding("b", "It weaves.", "Slow down.", OTHER_CURE)]


def part_of(survey, from_m, to_m=float("inf"), kind=ReplayCourse):
    rows = (survey.distance_m > from_m) & (survey.distance_m < to_m)
    return kind(survey.within(rows), survey.recording.select(rows))


def bends_of(survey):
    return part_of(survey, 720)


def words_after(name, command):
    words = shlex.split(command)
    return words[words.index(name) + 1 :]


def failing(course, **options):
    """A real drive that steers straight. Failure N's real frame is grey at 10 N, and its seen frame at 10 N + 5."""
    model = replace(load_model(lambda _: 0.0), name=NAME)
    evaluation = evaluate(model, course, **options)
    stops = [
        stop._replace(recorded_jpeg=grey_jpeg(10 * number % 250), jpeg=grey_jpeg(10 * number % 250 + 5))
        for number, stop in enumerate(evaluation.drive.exits, start=1)
    ]
    verdict = Verdict(False, "Expect it to leave the road.", FINDINGS, CURE)
    return replace(evaluation, drive=replace(evaluation.drive, exits=stops), verdict=verdict)


def tiny_network(shape):
    import keras

    return keras.Sequential([keras.layers.AveragePooling2D(8), keras.layers.Flatten(), keras.layers.Dense(1)])


def text_of(page):
    return " ".join(html.unescape(re.sub(r"<style>.*?</style>|<[^>]*>", " ", page, flags=re.S)).split())
