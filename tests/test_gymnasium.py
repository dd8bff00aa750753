import math
import os
import re
import subprocess
import sys

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from ghostlap import GhostlapError
from ghostlap.sim.track import load_track
from tests.helpers import ROOT

DAGGER = ROOT / "examples" / "dagger.py"
ON_THE_LINE = {"along_m": 100, "offset_m": 0, "heading_error_rad": 0}


def make(**options):
    return gymnasium.make("ghostlap/Track-v0", **options)


def episode(env, policy, **start):
    """Its total reward, whether it was terminated and whether truncated, and each info."""
    infos, total = [env.reset(seed=0, options=start)[1]], 0.0
    while True:
        _, reward, terminated, truncated, info = env.step(policy(infos[-1]))
        infos.append(info)
        total += reward
        if terminated or truncated:
            return total, (terminated, truncated), infos


def python(*arguments):
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    done = subprocess.run([sys.executable, *arguments], capture_output=True, text=True, env=environment)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture
def unseen(monkeypatch):
    """For tests that never look at a frame."""
    monkeypatch.setattr("ghostlap.sim.track_world.TrackWorld.frame", lambda _: np.zeros((160, 320, 3), np.uint8))


@pytest.mark.parametrize("imports", ["ghostlap, gymnasium", "gymnasium, ghostlap"])
def test_it_is_registered_in_either_order_of_the_imports(imports):
    source = f"import {imports}; print(gymnasium.make('ghostlap/Track-v0', track='lake').reset()[0].shape)"
    assert python("-W", "error::UserWarning", "-c", source) == "(160, 320, 3)\n"


def test_importing_ghostlap_loads_neither_gymnasium_nor_numpy():
    assert python("-c", "import ghostlap, sys; print({'gymnasium', 'numpy'} & set(sys.modules))") == "set()\n"


@pytest.mark.filterwarnings("error")
def test_it_passes_gymnasiums_own_check_without_a_warning():
    check_env(make(track="lake").unwrapped)


def test_the_seed_chooses_the_start():
    env = make()
    (first, here), (_, elsewhere), (again, same) = (env.reset(seed=seed) for seed in (1, 2, 1))
    assert np.array_equal(first, again)
    assert here["along_m"] == same["along_m"] != elsewhere["along_m"]


def test_the_pose_is_the_cars_own_and_not_the_centre_lines():
    track = load_track("lake")
    _, info = make().reset(options={"along_m": 300, "offset_m": 2, "heading_error_rad": 0.2})
    x_m, _, z_m = track.point(300, 2)
    assert math.dist((info["x_m"], info["z_m"]), (x_m, z_m)) < 0.05
    assert math.remainder(info["heading_rad"] - track.heading_rad[track.index(300)], math.tau) == pytest.approx(0.2)
    assert (info["offset_m"], info["heading_error_rad"]) == pytest.approx((2, 0.2), abs=0.05)
    assert info["expert_action"][0] < -0.2


@pytest.mark.usefixtures("unseen")
@pytest.mark.parametrize("name", ["lake", "jungle", "hilly:3-reverse"])
def test_the_expert_drives_a_lap_in_its_lane_and_earns_nearly_its_length(name):
    env, length_m = make(track=name), load_track(name).length_m
    total, ending, infos = episode(env, lambda info: info["expert_action"])
    assert ending == (False, True)
    assert infos[-1]["finished"]
    assert infos[-1]["distance_m"] == pytest.approx(length_m, abs=1.5)
    assert all(info["in_lane"] and info["expert_action"] in env.action_space for info in infos)
    assert 0.85 * length_m < total <= infos[-1]["distance_m"]


@pytest.mark.usefixtures("unseen")
def test_the_reward_is_the_new_road_times_the_closeness_to_the_line():
    env, room_m = make(), load_track("lake").half_width_m[100]
    env.reset(options=ON_THE_LINE | {"offset_m": room_m / 2})
    steps = [env.step([0, 1]) for _ in range(15)]
    assert sum(step[1] for step in steps) == pytest.approx(steps[-1][4]["distance_m"] / 2, rel=0.1)


@pytest.mark.usefixtures("unseen")
def test_leaving_the_road_terminates():
    _, ending, infos = episode(make(), lambda _: [1, 1], **ON_THE_LINE)
    assert ending == (True, False)
    assert [info["off_road"] for info in infos[-2:]] == [False, True]


@pytest.mark.usefixtures("unseen")
@pytest.mark.parametrize("throttle", [0, -0.1])
def test_standing_or_reversing_earns_nothing_and_is_cut_short(throttle):
    total, ending, infos = episode(make(track="random:1"), lambda _: [0, throttle], **ON_THE_LINE)
    assert (total, ending, infos[-1]["finished"]) == (pytest.approx(0, abs=0.01), (False, True), False)
    assert infos[-1]["time_s"] == pytest.approx(15, abs=0.2)


def test_several_run_side_by_side():
    envs = gymnasium.make_vec("ghostlap/Track-v0", 2, vectorization_mode="sync")
    _, infos = envs.reset(seed=0)
    assert envs.step(infos["expert_action"])[0].shape == (2, 160, 320, 3)


@pytest.mark.parametrize("action", [0.1, [0.1], [0, 0, 0], [math.nan, 1], "left", None])
def test_a_bad_action_is_named(action):
    env = make().unwrapped
    env.reset()
    with pytest.raises(GhostlapError, match="Give two numbers"):
        env.step(action)


def test_bad_options_are_named():
    with pytest.raises(GhostlapError, match="There is no track 'moon'"):
        make(track="moon")
    with pytest.raises(GhostlapError, match="trak is not an option"):
        make(trak="lake")
    with pytest.raises(GhostlapError, match="offset is not an option"):
        make().reset(options={"offset": 1})


def test_the_dagger_example_is_short():
    assert len(DAGGER.read_text().splitlines()) < 60


@pytest.mark.slow
def test_dagger_improves_a_weak_model():
    before, after = map(int, re.findall(r"DAgger: (\d+)", python(DAGGER)))
    assert before >= 4
    assert after <= before / 2
