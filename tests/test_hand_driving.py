"""Driving by hand, below the page."""

import errno
import re
import signal
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from ghostlap.cli import run_command
from ghostlap.errors import GhostlapError
from ghostlap.recordings import load_recordings
from ghostlap.recordings.writer import remove_rows
from ghostlap.reports.driving import RecordedLaps, Saved, hand_ending
from ghostlap.server.hand_drive import HandDrive
from ghostlap.server.hand_server import HandServer
from ghostlap.server.page_server import PageAddress
from ghostlap.sim.driver import Controls, Hands, ideal_steering
from ghostlap.sim.track import TrackSettings
from tests.helpers import command_process, eventually, post, running

THROTTLE = Controls(pedal_key=1)


@pytest.fixture
def drive(tmp_path):
    drive = HandDrive(tmp_path / "laps", TrackSettings(), 20, print)
    yield drive
    drive.writer.close()


def hold(drive, controls, seconds):
    """Until the time is up, or it pauses. Without a steering key, it follows the road."""
    for _ in range(round(seconds * 15)):
        eventually(lambda: drive.writer.waiting_frames < 10 and not drive.writer.is_erasing)
        drive.advance(controls._replace(wheel=ideal_steering(drive.car, 0, 8)), 1 / 15)
        if drive.is_paused:
            return


def swerve(drive):
    """Four good seconds, and then full lock until a wheel is at the edge."""
    hold(drive, THROTTLE, 4)
    while drive.car.offset_m < 2.5:
        hold(drive, Controls(steering_key=1), 1 / 15)


def saved(drive):
    drive.writer.close()
    recording = load_recordings(drive.writer.folder)
    assert not (recording.problems or recording.notes)
    assert len(list(drive.writer.folder.glob("IMG/*"))) == 3 * len(recording) == 3 * drive.rows
    return recording


def step(server, page="a", seconds=1 / 15, **controls):
    return post(server, "step", page=page, seconds=seconds, **Controls(**controls)._asdict())


def test_keys_feel_as_in_the_real_simulator():
    hands = Hands()

    def after(seconds, **controls):
        return [hands.move(Controls(**controls), 0.02) for _ in range(round(seconds / 0.02))][-1]

    assert after(0.2, steering_key=1, pedal_key=1) == pytest.approx((0.5, 0.6))
    # On release the wheel takes Unity's own reading of the keys, which rose faster.
    assert after(0.1) == pytest.approx((0.3, 0.3))
    assert after(0.1) == pytest.approx((0, 0))
    assert after(0.4, steering_key=-1).steering == pytest.approx(-1)
    assert after(0.02, wheel=0.25, pedal=-0.5) == (0.25, -0.5)


def test_recording_starts_when_the_car_moves_and_is_in_the_simulators_format(drive):
    drive.resume()
    hold(drive, Controls(), 1)
    assert not (drive.writer.folder / "driving_log.csv").exists()
    hold(drive, THROTTLE, 2)
    recording = saved(drive)
    assert recording.speed_mph.min() >= 2 and recording.throttle[-1] == 1 and len(recording.runs()) == 1
    assert np.diff(recording.time_s) == pytest.approx(1 / 15, abs=0.001)
    centre, left, right = (recording.frame(0, camera).astype(float) for camera in range(3))
    assert min(np.abs(left - centre).mean(), np.abs(right - centre).mean()) > 2


def test_a_slow_page_gets_slow_motion(drive):
    drive.advance(THROTTLE, 30)
    # A held key presses the pedal at 3 a second, so this was a tenth of a second.
    assert drive.command.throttle == pytest.approx(3 * 0.1)


def test_cruise_holds_its_speed_until_the_brake_and_reversing_is_not_recorded(drive):
    drive.switch_cruise()
    hold(drive, Controls(), 5)
    assert drive.car.speed_mph == pytest.approx(20, abs=1)
    hold(drive, Controls(pedal_key=-1), 3)
    rows = drive.rows
    hold(drive, Controls(pedal_key=-1), 1)
    assert (drive.is_cruising, drive.car.velocity_mps < -1, drive.rows) == (False, True, rows)


def test_leaving_the_road_erases_the_run_up_and_the_drive_goes_on_unbroken(drive):
    hold(drive, THROTTLE, 4)
    hold(drive, Controls(steering_key=1, pedal_key=1), 5)
    assert "left the road. The last 3.0 s led off" in drive.message and abs(drive.car.offset_m) < 0.5
    hold(drive, THROTTLE, 1)
    assert drive.is_paused
    hold(drive, Controls(), 1)
    hold(drive, THROTTLE, 1)
    recording = saved(drive)
    assert np.abs(recording.steering).max() < 0.2 and np.diff(recording.time_s) == pytest.approx(1 / 15, abs=0.001)


@pytest.mark.parametrize(("turned_rad", "velocity_mps"), [(2.0, 5.0), (1.2, 0.4)], ids=["turned back", "creeping"])
def test_the_run_up_is_erased_though_the_last_moments_were_not_recorded(drive, turned_rad, velocity_mps):
    swerve(drive)
    rows, car = drive.rows, drive.car
    car.place(car.along_m, car.half_width_m - 0.3 * velocity_mps, turned_rad)
    car.velocity_mps = velocity_mps
    drive.advance(Controls(), 1 / 15)
    hold(drive, Controls(), 2)
    assert "The last 3.0 s led off the road" in drive.message
    assert len(saved(drive)) == rows - 45


def back_out(drive):
    drive.car.velocity_mps = 0
    hold(drive, Controls(pedal_key=-1), 1)


@pytest.mark.parametrize("give_up", [HandDrive.put_back, HandDrive.turn_round, back_out])
def test_a_swerve_that_is_given_up_is_erased_once(drive, give_up):
    swerve(drive)
    rows = drive.rows
    give_up(drive)
    assert "The last 3.0 s led off the road, and are erased" in drive.message
    drive.put_back()
    recording = saved(drive)
    assert len(recording) == rows - 45 > 0 and np.abs(recording.steering).max() < 0.2


def test_finishing_in_a_swerve_erases_it(drive):
    swerve(drive)
    said = []
    with running(HandServer(drive, PageAddress(), said.append)):
        pass
    assert "are erased" in said[-1] and np.abs(saved(drive).steering).max() < 0.2


def test_reversing_off_the_road_erases_nothing(drive):
    hold(drive, THROTTLE, 2)
    hold(drive, Controls(pedal_key=-1), 3)
    rows = drive.rows
    hold(drive, Controls(steering_key=1, pedal_key=-1), 10)
    assert "You left the road. Nothing is erased" in drive.message and len(saved(drive)) == rows


def test_erasing_stops_where_the_car_turned_round(drive):
    hold(drive, THROTTLE, 2)
    rows = drive.rows
    drive.turn_round()
    drive.resume()
    hold(drive, THROTTLE, 2)
    for words in ("Erased the last 1.", "nothing to erase since you turned round"):
        drive.erase()
        assert words in drive.message and drive.car.track.name == "lake-reverse"
    assert len(saved(drive)) == rows


def test_the_run_up_does_not_reach_back_past_being_put_back(drive):
    hold(drive, THROTTLE, 2)
    rows = drive.rows
    drive.put_back()
    drive.resume()
    hold(drive, THROTTLE, 1)
    hold(drive, Controls(steering_key=1, pedal_key=1), 5)
    assert "led off the road" in drive.message and len(saved(drive)) == rows


def held(*_, **__):
    raise PermissionError(errno.EACCES, "Permission denied")


def log_only(folder, times_ms):
    """The rows leave the log, and their images stay."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Path, "unlink", lambda path, **_: path.suffix == ".jpg" and held())
        return remove_rows(folder, times_ms)


@pytest.mark.parametrize("failing", [held, log_only])
def test_a_failed_erase_is_said_and_the_stretch_driven_again_is_saved(drive, monkeypatch, failing):
    hold(drive, THROTTLE, 6)
    with monkeypatch.context() as patch:
        patch.setattr("ghostlap.server.recorders.remove_rows", failing)
        drive.erase()
        eventually(lambda: drive.writer.problem)
        rows = drive.rows
        hold(drive, Controls(), 0.1)
        assert "not erased yet" in drive.message and "Permission denied" in drive.writer.problem
        assert (drive.is_paused, drive.rows) == (True, rows)
    drive.resume()
    hold(drive, THROTTLE, 1)
    recording = saved(drive)
    assert drive.writer.saved_frames == len(recording) == rows + 15 and len(recording.runs()) == 1
    assert not (drive.writer.problem or drive.writer.lost_frames)


def test_an_erase_that_never_works_is_said_at_the_end(drive, monkeypatch):
    monkeypatch.setattr("ghostlap.server.recorders.remove_rows", held)
    hold(drive, THROTTLE, 1)
    drive.erase()
    drive.resume()
    hold(drive, THROTTLE, 1)
    drive.writer.close()
    with running(HandServer(drive, PageAddress(), print)) as server:
        ending = server.ending()
    assert "could not be erased" in str(ending.advice) and not (ending.went_well or drive.rows)


def test_erasing_takes_five_seconds_and_leaves_no_empty_log(drive):
    hold(drive, THROTTLE, 6)
    rows = drive.rows
    drive.erase()
    eventually(lambda: drive.writer.saved_frames == drive.rows == rows - 75 and not drive.writer.waiting_frames)
    drive.erase()
    drive.writer.close()
    assert drive.laps == 0 and [path.name for path in drive.writer.folder.rglob("*")] == ["IMG"]


def test_putting_back_and_turning_round_each_start_a_new_run(drive):
    for action in (drive.put_back, drive.turn_round):
        hold(drive, THROTTLE, 1.5)
        place, heading_rad = drive.car.centre, drive.car.pose.heading_rad
        action()
        assert "erased" not in drive.message
        assert drive.car.speed_mph == 0 and drive.car.centre == pytest.approx(place, abs=0.5)
        hold(drive, Controls(), 1)
    assert np.cos(drive.car.pose.heading_rad - heading_rad) == pytest.approx(-1, abs=0.02)
    hold(drive, THROTTLE, 1.5)
    assert len(saved(drive).runs()) == 3 and min(drive.recorded_shares) > 0


def test_a_whole_lap_is_enough_and_what_is_missing_is_said(drive, monkeypatch):
    monkeypatch.setattr(drive.writer, "add", lambda *_: None)
    with running(HandServer(drive, PageAddress(), print)) as server:
        hold(drive, THROTTLE, 45)
        half = step(server).json()
        hold(drive, Controls(), 0.1)
        hold(drive, THROTTLE, 45)
        whole = step(server).json()
    share = half["road_shares"][0]
    assert not half["is_enough"] and f"{np.ceil(100 * (1 - share)):.0f}% of the road" in half["missing"]
    assert half["laps"] == pytest.approx(share, abs=0.01) and 0.4 < half["laps"] < 0.6
    assert whole["is_enough"] and "second lap" in whole["missing"]


@pytest.mark.parametrize(
    ("share", "commands"), [(0.1, ["record", "train"]), (1, ["review", "train", "record", "train"])]
)
def test_the_ending_offers_training_only_on_enough_and_says_how_to_record_more(tmp_path, share, commands):
    (tmp_path / "laps").mkdir()
    ending = hand_ending(RecordedLaps(Saved(tmp_path / "laps", 50, 0), share, [share, 0], ["--track", "jungle"]))
    given = [each for advice in ending.advice for each in advice.commands]
    assert [re.search("ghostlap ([a-z]+) ", each)[1] for each in given] == commands
    assert re.search("laps-2.* --driver me --track jungle$", given[-2]) and re.search("laps.* .*laps-2", given[-1])


def test_one_page_drives_and_another_watches_until_it_takes_the_throttle(drive, monkeypatch):
    monkeypatch.setattr("ghostlap.server.hand_server.DRIVER_IS_GONE_S", 600)
    with running(HandServer(drive, PageAddress(), print)) as server:
        step(server, "a", pedal_key=1)
        assert not step(server, "b", steering_key=1).json()["is_driver"]
        post(server, "action", page="b", action="turn-round")
        assert not drive.is_paused and drive.car.track.name == "lake"
        assert (drive.command.throttle, drive.command.steering) == (pytest.approx(3 / 15), 0)
        assert step(server, "b", pedal_key=1).json()["is_driver"] and not step(server, "a").json()["is_driver"]


def test_a_full_disk_is_said_and_is_never_called_enough(drive, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("ghostlap.server.hand_drive.append_row", full)
    hold(drive, THROTTLE, 1)
    drive.writer.close()
    with running(HandServer(drive, PageAddress(), print)) as server:
        state = step(server).json()
    assert "Free some space" in state["problem"] and "could not be saved" in state["missing"]


def test_a_recording_is_never_added_to(laps, capsys):
    with pytest.raises(GhostlapError, match="already holds a recording"):
        HandDrive(laps, TrackSettings(), 20, print)
    for options in (["--port", "0"], ["--driver", "me", "--laps", "2"]):
        assert run_command("record", [str(laps), *options]) == 1
        assert "rop them" in capsys.readouterr().err


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="it sends signals")
@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGKILL"])
def test_however_it_ends_the_recording_reads_whole(tmp_path, name):
    with command_process("record", "laps", "--driver", "me", cwd=tmp_path) as (process, port):
        while step(SimpleNamespace(port=port), seconds=0.1, pedal_key=1).json()["rows"] < 10:
            pass
        process.send_signal(getattr(signal, name))
        said = process.communicate(timeout=60)[0]
    recording = load_recordings(tmp_path / "laps")
    assert len(recording) >= 10 and not recording.problems and all(recording.image_paths.ravel())
    assert name == "SIGKILL" or (process.returncode == 0 and f"Wrote {len(recording)} rows" in said)
