import contextlib
import io
import json
import math
import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from ghostlap.cli import run_command
from ghostlap.errors import GhostlapError
from ghostlap.geometry.car import MPS_PER_MPH
from ghostlap.recordings import load_recordings
from ghostlap.recordings.formats import donkeycar, sully_chen
from ghostlap.recordings.log_lines import BadRow
from ghostlap.samples.labels import following_acceleration
from tests.helpers import SHARED, TINY_MODEL, needs_shared, road_frame

FORMATS = SHARED / "formats"
START_NS = 1_479_424_215_880_976_321


def photo(steering=0.0, seed=0, size=(640, 480), kind="JPEG"):
    buffer = io.BytesIO()
    Image.fromarray(road_frame(steering, seed)).resize(size).save(buffer, kind)
    return buffer.getvalue()


def write_challenge(folder, radians, evaluation=False):
    (folder / "center").mkdir(parents=True)
    lines = []
    for row, angle in enumerate(radians):
        stamp = START_NS + row * 50_000_000
        (folder / "center" / f"{stamp}.jpg").write_bytes(photo(-angle, row + 1000 * evaluation))
        if evaluation:
            lines.append(f"{stamp},{angle},{row % 2}")
        else:
            lines += [f"{stamp},{side}_camera,{side}/{stamp}.jpg,{angle},{2 * angle},10" for side in ("left", "center")]
    header = "frame_id,steering_angle,public" if evaluation else "timestamp,frame_id,filename,angle,torque,speed"
    (folder / ("CH2_final_evaluation.csv" if evaluation else "interpolated.csv")).write_text(
        "\n".join([header, *lines[::-1]])
    )
    return folder


def write_waymo(folder, segments=2, frames=20):
    """A car that faces the world's y and gains 2 m/s each second, behind another that is 1 m to its left."""
    pyarrow, parquet = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    camera, box = "[CameraImageComponent].", "[LiDARBoxComponent]."
    for segment in range(segments):
        tables = {"camera_image": [], "vehicle_pose": [], "lidar_box": []}
        for frame in range(frames):
            key = {"key.segment_context_name": str(segment), "key.frame_timestamp_micros": 15 * 10**14 + frame * 10**5}
            pose = [0.0, -1, 0, 5, 1, 0, 0, 6, 0, 0, 1, 7, 0, 0, 0, 1]
            tables["vehicle_pose"].append(key | {"[VehiclePoseComponent].world_from_vehicle.transform": pose})
            velocity = vector(camera + "velocity.linear_velocity", 0, 10 + 0.2 * frame, 0)
            for name, image in ((2, b"another camera"), (1, photo(seed=100 * segment + frame, size=(480, 320)))):
                tables["camera_image"].append(key | velocity | {"key.camera_name": name, camera + "image": image})
            others = [(1, 40, 0), (1, 20, 1), (1, 5, 4), (2, 8, 0), (1, -6, 0)] if frame else []
            for kind, ahead_m, left_m in others:
                motion = vector(box + "speed", -1, 9, 0) | vector(box + "acceleration", 0, -3, 0)
                tables["lidar_box"].append(
                    key | motion | vector(box + "box.center", ahead_m, left_m, 1) | {box + "type": kind}
                )
        for component, rows in tables.items():
            (folder / component).mkdir(parents=True, exist_ok=True)
            parquet.write_table(pyarrow.Table.from_pylist(rows), folder / component / f"{segment}.parquet")
    return folder


def vector(name, *values):
    return {f"{name}.{axis}": float(value) for axis, value in zip("xyz", values, strict=True)}


@needs_shared
def test_sully_chen_2017():
    recording = load_recordings(FORMATS / "sully_chen_2017")
    written = dict(line.split() for line in (FORMATS / "sully_chen_2017" / "data.txt").read_text().splitlines())
    assert (len(recording), len(recording.runs()), recording.frame(0).shape) == (101, 1, (256, 455, 3))
    assert recording.steering[100] * 375 == pytest.approx(float(written["100.jpg"])) != 0


def test_sully_chen_2018_does_not_pad_its_milliseconds(tmp_path):
    (tmp_path / "data").mkdir()
    for number in range(3):
        (tmp_path / "data" / f"{number}.jpg").write_bytes(photo(seed=number))
    lines = [f"{n}.jpg 37.5,2018-07-01 17:09:{time}" for n, time in enumerate(("44:972", "45:11", "45:76"))]
    (tmp_path / "data.txt").write_text("\r\n".join([*lines, "3.jpg 1"]), encoding="utf-8-sig")
    recording = load_recordings(tmp_path)
    assert np.diff(recording.time_s) == pytest.approx([0.039, 0.065], abs=1e-6)
    assert list(recording.steering) == [0.1] * 3 and [problem.line for problem in recording.problems] == [4]


@needs_shared
def test_the_real_challenge_2_files(tmp_path):
    (tmp_path / "center").mkdir()
    (tmp_path / "center" / f"{START_NS}.png").write_bytes(photo(kind="PNG"))
    (tmp_path / "center" / "1479425441182877835.jpg").write_bytes(photo())
    for log in (FORMATS / "udacity_challenge2").iterdir():
        shutil.copy(log, tmp_path)
    training, test = (
        load_recordings(tmp_path / name) for name in ("interpolated_head.csv", "CH2_final_evaluation.csv")
    )
    assert training.speed_mph[0] * MPS_PER_MPH == pytest.approx(23.0044313542)
    assert (training.steering[0], training.signals["torque"][0]) == pytest.approx(
        (-0.00103893906 / math.radians(375), -0.375)
    )
    assert (len(test), test.skipped_rows, list(test.signals["public"])) == (1, 5613, [0]) and test.steering[0] > 0


@needs_shared
def test_a_donkeycar_tub_without_its_deleted_and_corrupt_records(tmp_path):
    tub = shutil.copytree(FORMATS / "donkey_tub", tmp_path / "tub", copy_function=shutil.copyfile)
    manifest, catalog = tub / "manifest.json", tub / "catalog_0.catalog"
    manifest.write_text(manifest.read_text().replace('"deleted_indexes": []', '"deleted_indexes": [1, 2, 3]'))
    catalog.write_text(catalog.read_text().replace('{"_index": 500,', "\0\0"))
    recording = load_recordings(tub)
    assert (len(recording), [problem.line for problem in recording.problems]) == (996, [501])
    assert recording.steering[:2] == pytest.approx([0.2986, 0.4825], abs=1e-4) and np.isnan(recording.speed_mph).all()


@given(st.text(alphabet='0123456789.,:- jpgnaife{}"_[]', max_size=50))
def test_a_line_is_read_or_refused(text):
    record = json.dumps({"_index": 1, "cam/image_array": "a.jpg", "_timestamp_ms": 1, "user/angle": text})
    for read in (
        lambda: sully_chen.read_line(f"1.jpg {text}", has_clock="," in text),
        lambda: donkeycar.read_record(text, set()),
        lambda: donkeycar.read_record(record, set()),
    ):
        with contextlib.suppress(BadRow):
            assert math.isfinite(read().steering)


@pytest.mark.slow
def test_waymo_is_turned_into_the_cars_own_frame(tmp_path):
    recording = load_recordings(write_waymo(tmp_path))
    assert [(run.start, run.stop) for run in recording.runs()] == [(0, 20), (20, 40)]
    assert recording.states(0) == pytest.approx([10] + [0] * 10)
    assert recording.states(5) == pytest.approx([11, 0, 0, 20, -1, 9, -1, 0, -3, 0, 0])
    assert following_acceleration(recording, np.ones(40, bool))[:19] == pytest.approx(2, abs=1e-3)
    assert recording.frame(0).shape == (160, 240, 3)


@pytest.mark.slow
def test_waymo_trains_acceleration_and_not_steering(tmp_path, capsys):
    data, model = str(write_waymo(tmp_path / "waymo", segments=4)), str(tmp_path / "model.h5")
    assert run_command("train", [data, "-o", model]) == 1
    assert "no steering" in capsys.readouterr().err
    assert (
        run_command("train", [data, "-o", model, "--arch", "accel-fusion", "--batch-size", "8", "--dropout", "0"]) == 0
    )
    assert "model.report.html" in capsys.readouterr().out
    assert run_command("evaluate", [model, data, "--json"]) == 0
    scores = json.loads(capsys.readouterr().out)
    assert scores["always_steady"]["mae"] == pytest.approx(2, abs=1e-3) and scores["mae"] < 1
    assert (
        run_command("drive", [model])
        == run_command("drive", [str(TINY_MODEL), "--throttle-model", str(TINY_MODEL)])
        == 1
    )
    as_steering, as_pedals = capsys.readouterr().err.splitlines()
    assert "--throttle-model" in as_steering and "does not predict acceleration" in as_pedals


@pytest.mark.parametrize(
    ("damage", "cause"),
    [(lambda file: file.unlink(), "is missing"), (lambda file: file.write_bytes(file.read_bytes()[:99]), "cut off")],
)
@pytest.mark.slow
def test_a_damaged_waymo_file_is_named(tmp_path, damage, cause):
    damage(write_waymo(tmp_path, 1, 3) / "lidar_box" / "0.parquet")
    with pytest.raises(GhostlapError, match=cause):
        load_recordings(tmp_path)


@pytest.mark.slow
def test_challenge_2_is_scored_in_radians_by_its_split_and_never_drives(tmp_path, capsys):
    radians, model = 0.5 * np.sin(np.arange(100) / 4), str(tmp_path / "model.h5")
    data = load_recordings(write_challenge(tmp_path / "train", radians))
    assert data.steering * -math.radians(375) == pytest.approx(radians)
    options = ["--batch-size", "8", "--dropout", "0", "--input-size", "64x64", "--epochs", "6"]
    assert run_command("train", [str(tmp_path / "train"), "-o", model, *options]) == 0
    assert "model.report.html" in capsys.readouterr().out
    assert run_command("evaluate", [model, str(tmp_path / "train"), "--json"]) == 0
    learned = json.loads(capsys.readouterr().out)
    assert learned["always_straight"]["rmse"] == pytest.approx(np.sqrt(np.mean(radians**2)))
    assert learned["rmse"] < 0.6 * learned["always_straight"]["rmse"]

    test = str(write_challenge(tmp_path / "test", [0.3, -0.4] * 10, evaluation=True))
    assert run_command("evaluate", [model, test, "--json"]) == 0
    plain = json.loads(capsys.readouterr().out)
    assert run_command("evaluate", [model, test, "--json", "--paper-smoothing"]) == 0
    smoothed = json.loads(capsys.readouterr().out)
    assert (
        plain["always_straight"]["rmse"] == pytest.approx(0.125**0.5)
        and plain["error_unit"] == "steering-wheel radians"
    )
    assert [plain["by_part"][part]["frames"] for part in ("public", "private")] == [10, 10]
    assert smoothed["paper_smoothing"] == 0.35 and smoothed["rmse"] > plain["rmse"] + 0.05

    refused = [("drive", [model]), ("evaluate", [model, "--track", "lake"]), ("evaluate", [str(TINY_MODEL), test])]
    for command, arguments in refused:
        assert run_command(command, arguments + ["--json"] * (command == "evaluate")) == 1
        assert "other units" in capsys.readouterr().err


def test_a_challenge_2_log_from_a_spreadsheet_reads_the_same(tmp_path):
    log = write_challenge(tmp_path, [0.1, -0.25, 0.3]) / "interpolated.csv"
    clean, (header, *rows) = load_recordings(log), log.read_text().replace(",", " ; ").splitlines()
    rows = [row.replace("0.", "0,").replace("0,jpg", "0.jpg") for row in rows]
    log.write_text("\r\n".join(["My drive", header.upper(), " ; ; ", *rows]), encoding="utf-16")
    resaved = load_recordings(log)
    assert list(resaved.steering) == list(clean.steering) and len(resaved) == 3 and not resaved.problems


def test_data_sets_are_not_mixed(tmp_path, laps):
    with pytest.raises(GhostlapError, match="different data sets"):
        load_recordings([laps, write_challenge(tmp_path, [0.1])])


@pytest.mark.parametrize("name", ["final_example.csv", "my_answers.csv"])
def test_a_challenge_2_submission_is_never_read_as_labels(tmp_path, name):
    labels = write_challenge(tmp_path, [0.1, 0.2], evaluation=True) / "CH2_final_evaluation.csv"
    (tmp_path / name).write_text(f"frame_id,steering_angle\n{START_NS},-0.37\n")
    assert load_recordings(tmp_path).steering * -math.radians(375) == pytest.approx([0.1, 0.2])
    labels.unlink()
    for path in (tmp_path, tmp_path / name):
        with pytest.raises(GhostlapError, match="a submission, not labels"):
            load_recordings(path)


@needs_shared
def test_real_tubs_of_other_forms():
    other_key, old = (load_recordings(SHARED / "faults" / name) for name in ("donkey_other_key", "donkey_tub_v1"))
    assert (len(other_key), other_key.steering.mean()) == (60, pytest.approx(0.0940067, abs=1e-6))
    assert (len(old), len(old.runs()), list(old.steering[:2])) == (40, 1, [0.0829, 0.1636])


def test_a_version_1_tub_is_in_the_order_of_its_numbers_and_without_its_excluded_records(tmp_path):
    (tmp_path / "meta.json").write_text('{"inputs": [], "types": []}')
    (tmp_path / "exclude.json").write_text("[3]")
    for index in (2, 3, 10):
        (tmp_path / f"{index}.jpg").write_bytes(photo(size=(160, 120)))
        record = {"cam/image_array": f"{index}.jpg", "user/steering": index / 10}
        (tmp_path / f"record_{index}.json").write_text(json.dumps(record))
    assert list(load_recordings(tmp_path).steering) == [0.2, 1.0]
    for damaged in ("[3", '["3"]', "3"):
        (tmp_path / "exclude.json").write_text(damaged)
        with pytest.raises(GhostlapError, match=r"exclude\.json is not a list"):
            load_recordings(tmp_path)
    (tmp_path / "exclude.json").unlink()
    assert len(load_recordings(tmp_path)) == 3
    for record in tmp_path.glob("record_*"):
        record.unlink()
    with pytest.raises(GhostlapError, match=r"meta\.json, but no records"):
        load_recordings(tmp_path)
