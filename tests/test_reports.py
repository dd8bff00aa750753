"""What an evaluation says, on the terminal and on its page."""

import base64
import itertools
import math
import re
from dataclasses import replace
from datetime import datetime

import numpy as np
import pytest

from ghostlap import evaluate
from ghostlap.evaluation.closed_loop import Conditions
from ghostlap.evaluation.open_loop import OpenLoop
from ghostlap.evaluation.scores import Margin
from ghostlap.geometry.car import MPS_PER_MPH
from ghostlap.recordings.images import decode_frame
from ghostlap.reports import readings
from ghostlap.reports.charts import NARROW_PX, WIDE_PX
from ghostlap.reports.drive_charts import map_chart, road_chart
from ghostlap.reports.terminal import print_evaluation, print_next_step
from ghostlap.reports.verdicts import Verdict
from tests.helpers import LAKE_MODEL
from tests.reports import CURE, NAME, OTHER_CURE, bends_of, failing, text_of


@pytest.fixture(scope="module")
def failed(lake_survey):
    return failing(bends_of(lake_survey))


@pytest.fixture(scope="module")
def page(failed):
    return replace(failed, made_at=datetime(2031, 3, 4, 5, 6), trained_frames=30, scored_frames=40)._repr_html_()


def printed(evaluation, capsys):
    print_evaluation(evaluation)
    print_next_step(evaluation)
    return capsys.readouterr().out.strip().splitlines()


def test_the_terminal_has_the_verdict_six_figures_and_commands_in_one_piece(failed, capsys):
    lines = printed(failed, capsys)
    assert lines[0] == failed.verdict.headline and lines[-1] == f"Next: {CURE}" and f"    {OTHER_CURE}" in lines
    assert len([line for line in lines if re.match(r"  \w.*   \d", line)]) == 6
    text = "\n".join(lines)
    assert text.count(CURE) == text.lower().count("autonomy") == 1 and "MSE" not in text and "MAE" not in text


def test_several_commands_stand_one_under_the_other(failed, capsys):
    both = replace(failed, verdict=Verdict(False, "It fails.", [], "ghostlap record a\nghostlap train a"))
    assert printed(both, capsys)[-2:] == ["Next: ghostlap record a", "      ghostlap train a"]
    assert ">ghostlap record a\nghostlap train a</pre>" in both._repr_html_()


def test_without_a_next_command_there_is_no_next(failed, capsys):
    silent = replace(failed, verdict=Verdict(True, "It should drive.", []))
    assert "Next" not in "".join(printed(silent, capsys)) + text_of(silent._repr_html_())


def test_every_condition_is_on_the_terminal_and_the_page(failed, capsys):
    changed = replace(
        failed,
        conditions=Conditions(17, cornering_mps2=9, delay_s=0.25, darkness=0.3, start_offset_m=1.5, smoothing_s=0.4),
        limit_m=2.5,
        strays={2.5: replace(failed.scores, interventions=77)},
    )
    for text in (" ".join(printed(changed, capsys)), text_of(changed._repr_html_())):
        assert "speed limit 17 mph, cornering 9 m/s^2, delay 0.25 s, darkness 30%, start offset 1.5 m," in text
        assert "smoothing 0.4 s, limit 2.5 m" in text
        assert re.search(r"Over 2.5 m from the line +77 times", text)


def test_the_lap_time_the_mean_speed_and_the_sideways_acceleration_agree_with_the_track(capsys):
    lap = evaluate(LAKE_MODEL, "lake", speed_mph=20)
    track, scores = lap.course.track, lap.scores
    assert lap.lap_time_s * scores.mean_speed_mph * MPS_PER_MPH == pytest.approx(track.length_m, abs=1)
    sharpest_mps2 = (20 * MPS_PER_MPH) ** 2 * np.percentile(np.abs(track.curvature_per_m), 99)
    assert scores.sideways_mps2 == pytest.approx(sharpest_mps2, rel=0.35)
    for text in (" ".join(printed(lap, capsys)), text_of(lap._repr_html_())):
        assert re.search(rf"Lap time +{lap.lap_time_s:.1f} s, at a mean of {scores.mean_speed_mph:.1f} mph", text)
        assert re.search(rf"Sideways acceleration +{scores.sideways_mps2:.1f} m/s", text)


def test_the_page_states_the_model_the_date_and_the_overlap_beside_the_verdict(failed, page):
    assert f"{NAME} Tried on a replay of lake, on 4 March 2031 at 05:06." in text_of(page)
    verdict = text_of(page.partition('<section class="verdict')[2].partition("</section>")[0])
    assert "Fail Trained on 75% of these frames Expect it to leave the road." in verdict and CURE in verdict
    assert failed.scored_frames == len(failed.course.examples)


def test_the_page_needs_nothing_else_and_cannot_restyle_a_notebook(failed, page, tmp_path):
    whole = failed.save_report(tmp_path / "report.html").read_text(encoding="utf-8")
    for each in (whole, page):
        assert not re.search(r"<script|<b>|<img src=x|href=|url\(|@import| id=", each)
        assert all(source.startswith("data:image/") for source in re.findall(r' src(?:set)?="([^"]*)', each))
    assert whole.startswith("<!doctype html>") and "<html" not in page
    rules = re.sub(r"@media[^{]*{", "", page.partition("<style>")[2].partition("</style>")[0])
    selectors = [part.strip() for rule in re.findall(r"([^{}]+){", rules) for part in rule.split(",")]
    assert len(selectors) > 40 and all(selector.startswith(".ghostlap") for selector in selectors)
    assert failed.verdict.headline in repr(failed) and len(repr(failed)) < 200


def test_each_failure_has_its_own_number_place_and_frames(failed, page):
    cards = re.split(r'<div class="failure ', page)[1:]
    assert len(cards) == len(failed.drive.exits) > 3
    for number, (card, stop) in enumerate(zip(cards, failed.drive.exits, strict=True), start=1):
        assert f'"number">{number}<' in card and stop.place in card
        assert f"the {'right' if stop.position.offset_m > 0 else 'left'}" in card
        pictures = re.findall(r'alt="(\w+):[^"]*" src="data:image/jpeg;base64,([^"]*)', card)
        greys = {kind: round(decode_frame(base64.b64decode(data)).mean()) for kind, data in pictures}
        assert greys == {"Real": 10 * number, "Synthesised": 10 * number + 5}


def test_an_unsure_failure_keeps_its_number_and_is_not_counted(failed, capsys):
    kinds = (False, True, False)
    exits = [each._replace(is_sure=kind) for each, kind in zip(failed.drive.exits, kinds, strict=False)]
    mixed = replace(failed, drive=replace(failed.drive, exits=exits))
    page = mixed._repr_html_()
    assert re.findall(r'class="failure (\w+)', page) == ["unsure", "bad", "unsure"]
    assert re.search(r"1 Unsure: .* 2 It left the road .* 3 Unsure: .* distorted", text_of(page))
    assert "1, and 2 unsure" in text_of(page) and "1, and 2 unsure" in " ".join(printed(mixed, capsys))


@pytest.mark.parametrize("width_px", [NARROW_PX, WIDE_PX, None])
def test_the_charts_number_the_failures_alike_and_apart(failed, width_px):
    drive = replace(failed.drive, exits=failed.drive.exits[:8])
    figure = road_chart(drive, width_px) if width_px else map_chart(drive)
    badges = [badge for panel in figure.axes for badge in panel.texts]
    assert {badge.get_text(): tuple(badge.xy) for badge in badges} == {
        str(number): (at.distance_m, at.offset_m) if width_px else (at.x_m, at.z_m)
        for number, at in enumerate((stop.position for stop in drive.exits), start=1)
    }
    centres_px = [badge.axes.transData.transform(badge.xyann) for badge in badges]
    assert min(itertools.starmap(math.dist, itertools.combinations(centres_px, 2))) > 20


@pytest.mark.parametrize("width_px", [NARROW_PX, WIDE_PX, None])
def test_in_a_crowd_no_number_covers_another_or_its_dot_or_its_line(failed, width_px):
    first = failed.drive.exits[1]
    places = [{name: getattr(first.position, name) + 4 * n for name in ("distance_m", "x_m")} for n in range(30)]
    drive = replace(failed.drive, exits=[first._replace(position=first.position._replace(**at)) for at in places])
    figure = road_chart(drive, width_px) if width_px else map_chart(drive)
    figure.draw_without_rendering()
    badges = [badge for panel in figure.axes for badge in panel.texts]
    assert len(badges) > 10
    for badge, other in itertools.permutations(badges, 2):
        box, other_box = (each.get_bbox_patch().get_window_extent() for each in (badge, other))
        centre_px = box.get_points().mean(axis=0)
        assert math.dist(centre_px, other_box.get_points().mean(axis=0)) >= (box.width + other_box.width) / 2
        line_px = np.linspace(*other.axes.transData.transform([other.xy, other.xyann]), 50)
        assert np.linalg.norm(line_px - centre_px, axis=1).min() > 0.45 * box.width


def test_every_figure_has_a_meaning_and_a_range_and_a_good_model_is_within_them(lake_survey, failed, page):
    def every(evaluation):
        return readings.driving_readings(evaluation) + readings.steering_readings(evaluation.open_loop)

    for reading in every(failed):
        assert f"{reading.meaning} {reading.good_range}" in text_of(page)
    assert {"Interventions", "Room to the edge", "Steers back"} <= {
        it.label for it in every(failed) if it.is_good is False
    }
    assert [it for it in every(evaluate(LAKE_MODEL, "lake", laps=0.2)) if it.is_good is False] == []


def test_smooth_steering_follows_a_keyboards_bends_though_its_error_is_no_better_than_straight():
    road = 0.1 * np.sin(np.arange(900) / 30)
    keys = np.where(np.arange(900) % 5 == 0, 5 * road, 0)
    open_loop = OpenLoop(keys, road, None)
    assert open_loop.errors.mae > open_loop.straight_errors.mae and open_loop.agreement > 0.99
    assert OpenLoop(keys, 0 * road, None).agreement == 0
    assert OpenLoop(0 * keys, road, None).agreement is None


def test_a_sweep_says_how_far_it_drove_and_never_fails_at_nothing(failed, capsys):
    margins = {
        "speed_mph": Margin(None, 10),
        "delay_s": Margin(None, 0),
        "darkness": Margin(0.9, None),
        "start_offset_m": Margin(1, 1.5),
    }
    swept = replace(failed, margins=margins)
    assert f"Each step drove all {failed.scores.km:.2f} km" in " ".join(printed(swept, capsys))
    longer = replace(swept, drive=replace(failed.drive, distance_m=4200))
    for text in (" ".join(printed(longer, capsys)), text_of(longer._repr_html_())):
        assert "only the first 1,600 m of the 4.20 km" in text and "fails at 0" not in text
        for words in ("even at 10 mph", "even with no delay", "survives 90%, the most", "survives 1 m, fails at 1.5 m"):
            assert words in text


def test_with_no_drive_the_errors_take_its_place(lake_survey, capsys):
    evaluation = evaluate(lambda _: 0.1, lake_survey.recording.select(slice(100, 130)))
    terminal, page = " ".join(printed(evaluation, capsys)), evaluation._repr_html_()
    for text in (terminal, text_of(page)):
        assert "Cannot tell" in text and f"{evaluation.open_loop.errors.rmse:.4f}" in text and "Conditions" not in text
    assert "<details open>" in page and "Where it drove" not in page
