"""The built-in tracks' car, rules and scenery."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ghostlap.errors import GhostlapError
from ghostlap.geometry.camera import AUTONOMOUS_PITCH_DEG, RAY_TO_PIXEL, Camera
from ghostlap.geometry.car import Pose
from ghostlap.pilot import Command
from ghostlap.sim.driver import ScriptedDriver
from ghostlap.sim.renderer import camera_pose, lean, renderer_for
from ghostlap.sim.scenery import scene_for
from ghostlap.sim.track import TrackSettings, is_track_name, load_track
from ghostlap.sim.track_world import TrackCourse
from ghostlap.sim.vehicle import Drivetrain, Vehicle, steer

LAKE, JUNGLE = load_track("lake"), load_track("jungle")


def world_on(name):
    return TrackCourse(TrackSettings(name)).start()


def colours_at(track, along_m, ahead_m, offsets_m):
    """What a car in its lane sees of those places on the road."""
    car = Vehicle(track, along_m)
    eye, axes = camera_pose(car, Camera.CENTRE, math.radians(AUTONOMOUS_PITCH_DEG))
    rays = np.array([RAY_TO_PIXEL @ axes @ (track.point(along_m + ahead_m, each) - eye) for each in offsets_m])
    columns, rows = np.rint(rays[:, :2] / rays[:, 2:]).astype(int).T
    return renderer_for(track, "noon").draw(car)[rows, columns].astype(int)


def is_grey(colours):
    return np.ptp(colours, axis=1) < 0.2 * colours.max(axis=1)


def test_the_car_turns_less_and_later_than_a_bicycle():
    pose, bicycle_per_m = Pose(), math.tan(math.radians(7.5)) / 2.87
    steer(pose, 0.3, 12.0, 0.1)
    assert pose.curvature_per_m == pytest.approx(0.94 * bicycle_per_m * (1 - 1 / math.e))
    steer(pose, 0.3, 12.0, 1.9)
    assert pose.heading_rad == pytest.approx(0.94 * bicycle_per_m * 12 * 1.9, rel=0.01)


@pytest.mark.parametrize(("asked_mps2", "made_share"), [(4, 1), (8, 1), (12.5, 0.9), (20, 0.87)])
def test_the_car_makes_less_of_a_turn_that_asks_for_more_than_its_grip(asked_mps2, made_share):
    pose = Pose()
    steer(pose, math.degrees(math.atan(asked_mps2 / 13**2 * 2.87 / 0.94)) / 25, 13.0, 2.0)
    assert pose.curvature_per_m * 13**2 == pytest.approx(made_share * asked_mps2)


@pytest.mark.parametrize(("speed_mps", "outward_m"), [(1, 0), (13, 0.022)])
def test_the_rear_axle_slips_outward_at_speed(speed_mps, outward_m):
    pose = Pose(curvature_per_m=0.94 * math.tan(math.radians(25)) / 2.87)
    steer(pose, 1, speed_mps, 0.2 / speed_mps)
    assert -pose.x_m == pytest.approx(outward_m, abs=0.008)


def test_a_slope_moves_the_car_and_the_brake_has_a_limit():
    rolling, braking = Drivetrain(), Drivetrain(13.0)
    rolling.advance(0, 1, pitch_rad=-0.2)
    braking.advance(-1, 0.5)
    assert rolling.velocity_mps == pytest.approx(9.81 * math.sin(0.2) * 0.95, rel=0.01)
    assert braking.velocity_mps == pytest.approx(13 - 0.5 * (9 + 1.05), abs=0.05)


def test_a_run_starts_where_autonomous_mode_does():
    for name, place in (("lake", (-40.62, 108.73)), ("jungle", (170.63, -46.57))):
        position = world_on(name).position
        assert math.dist((position.x_m, position.z_m), place) < 0.5


def test_a_wheel_on_the_kerb_is_no_intervention_but_the_centre_is():
    world = world_on("lake")
    for along_m, half_width_m in ((100, 4.6), (240, 3.8), (500, 5.9)):
        world.car.place(along_m, 0.5 - half_width_m)
        position = world.position
        assert (position.left_edge_m, position.right_edge_m) == pytest.approx((-half_width_m, half_width_m), abs=0.1)
        assert (position.x_m, position.z_m) == pytest.approx(LAKE.point(along_m, 0.5 - half_width_m)[::2])
        assert world.car.has_wheel_off_road and not position.in_lane and not world.needs_intervention
        world.car.place(along_m, -0.2 - half_width_m)
        assert world.needs_intervention


def test_the_jungles_lane_holds_the_whole_body_and_the_car_is_put_back_in_it():
    world = world_on("jungle")
    for offset_m, in_lane in ((-2.5, False), (1.1, False), (1.3, True), (3.7, True), (3.9, False)):
        world.car.place(90, offset_m)
        assert world.position.in_lane == in_lane and not world.needs_intervention
    world.put_back()
    assert world.car.offset_m == pytest.approx(2.5, abs=0.01)
    assert (world.position.left_edge_m, world.position.right_edge_m) == pytest.approx((-7.5, 2.5), abs=0.1)


def test_a_stalled_car_is_moved_on_with_its_brake_free():
    world = world_on("lake")
    world.car.velocity_mps = 2.3
    world.advance([(Command(0, -0.1), 0.02), (Command(0, 1), 14)])
    assert world.car.speed_mph == 0 and not world.needs_intervention
    world.advance([(Command(0, 1), 1.1)])
    assert world.needs_intervention
    world.put_back()
    world.advance([(Command(0, 1), 1)])
    assert world.car.along_m > 12


@given(st.floats(0, JUNGLE.length_m))
def test_the_other_direction_is_the_same_road_with_the_other_lane(along_m):
    back = JUNGLE.reversed()
    assert back.point(along_m * back.length_m / JUNGLE.length_m, 2.5) == pytest.approx(
        JUNGLE.point(-along_m, -2.5), abs=0.1
    )
    assert back.reversed() is JUNGLE


def test_a_name_takes_reverse_once():
    assert is_track_name("hilly:3-reverse") and load_track("hilly:3-reverse").forward.name == "hilly:3"
    with pytest.raises(GhostlapError, match="no track 'lake-reverse-reverse'"):
        load_track("lake-reverse-reverse")


@pytest.mark.parametrize("name", ["jungle", "varied:3"])
def test_both_directions_have_the_same_scenery(name):
    forward, back = load_track(name), load_track(f"{name}-reverse")
    car = Vehicle(forward, 100)
    assert np.array_equal(renderer_for(forward, "noon").draw(car), renderer_for(back, "noon").draw(car))


@pytest.mark.parametrize("name", ["lake", "lake-reverse", "jungle", "jungle-reverse"])
def test_the_scripted_driver_laps_with_every_wheel_on_the_road(name):
    track = load_track(name)
    car, driver = Vehicle(track), ScriptedDriver("smooth", track.theme.pace_mph, np.random.default_rng(0))
    for _ in range(2500):
        car.advance(driver.command(car, 0.08), 0.08)
        assert not car.has_wheel_off_road
        if car.along_m > track.length_m:
            return
    pytest.fail(f"It only got {car.along_m:.0f} m.")


# Across the start line, on a ramp, on the overpass, and under it.
@pytest.mark.parametrize("along_m", [JUNGLE.length_m - 6, 640, 820, 1346])
def test_the_jungles_road_is_drawn_where_it_lies(along_m):
    asphalt, line = colours_at(JUNGLE, along_m, 6, [-2, -1]), colours_at(JUNGLE, along_m, 6, [4.67, 4.2])
    assert is_grey(asphalt).all() and asphalt.min() > 100
    assert line[0].mean() > 1.2 * line[1].mean()


def test_the_lake_has_its_kerbs_bridge_and_dirt():
    asphalt, kerb, earth = colours_at(LAKE, 40, 9, [0, 5.2, 8.5])
    assert is_grey(asphalt[None]) and kerb.min() > 170 and earth[0] > 1.8 * earth[2]
    [stripes] = colours_at(LAKE, 230, 14, [4.4])
    assert stripes[0] > 1.2 * stripes[1]
    assert colours_at(LAKE, 450, 9, [-6.2, 6.2]).max() < 20
    left, dirt = colours_at(LAKE, 955, 9, [-3.9, 6.5])
    assert is_grey(left[None]) and dirt[0] > 1.6 * dirt[2]


def test_a_wheel_on_the_kerb_tilts_the_view():
    ground, car = scene_for("lake", "noon").ground, Vehicle(LAKE)
    rolls_rad = []
    for offset_m in (-4.4, 0, 4.4):
        car.place(100, offset_m)
        rolls_rad.append(lean(car, ground)[0])
    assert rolls_rad == pytest.approx([-0.07, 0, 0.07], abs=0.025)


@pytest.mark.slow
@settings(max_examples=6)
@given(st.sampled_from(["random", "hilly"]), st.integers(0, 10**6))
def test_nothing_covers_the_road_of_a_random_track(kind, seed):
    track = load_track(f"{kind}:{seed}")
    for along_m in np.linspace(0, track.length_m, 40):
        [(red, green, blue)] = colours_at(track, along_m, 5, [track.theme.lane_offset_m])
        assert 25 < green < 1.25 * red and blue > 0.7 * green
