"""A flat circuit with kerbs, a bridge, pines and a lake.

As at the simulator's quickest setting, it has no shadows.
"""

from typing import NamedTuple

import cv2
import numpy as np
from numpy.random import Generator

from ghostlap.arrays import Flags, Floats, Image
from ghostlap.geometry.signals import spans, widened
from ghostlap.sim.scene import Light, Props, Scene, Sun, noise
from ghostlap.sim.scenery.parts import Roadway, Stretch, blend, mottled, paint, painted_sky, within
from ghostlap.sim.scenery.props import Planter
from ghostlap.sim.scenery.terrain import Outline, Terrain, at_ground_size, oval
from ghostlap.sim.track import LAKE, Track

_SUN = Sun(90, 42, (0.2, 0.38, 0.5), 0.35, 0.24)
_BLUES = {0.0: (206, 228, 240), 0.08: (160, 190, 222), 0.22: (120, 148, 188), 0.5: (92, 116, 160)}
_GRASS = ((104, 94, 28), (200, 174, 86))
_EARTH = ((150, 108, 62), (188, 142, 86))
_DIRT = ((180, 134, 80), (220, 172, 110))
_ASPHALT = (120, 121, 106)
# Two yellow lines with a dark band between: from and to which share of the paved width, and how each stands out nearby.
_LINES = (
    (0.728, 0.747, (156, 148, 84), 0.18),
    (0.747, 0.805, (102, 99, 80), -0.3),
    (0.805, 0.828, (134, 129, 90), 0.08),
)
_STRIPES_M = 0.9
_KERB_M = 1.35
_KERB_HEIGHT_M = 0.22
_WALL_M, _WALL_HEIGHT_M = 2.4, 0.54
_WATER_BELOW_ROAD_M = 0.9


class Layout(NamedTuple):
    """Where things are. Stretches are in metres from the start."""

    striped: tuple[Stretch, ...]
    bridges: tuple[Stretch, ...]
    # Where dirt takes the place of the right-hand kerb.
    openings: tuple[Stretch, ...]
    water: tuple[Outline, ...]
    earth: tuple[Outline, ...]
    dirt_roads: tuple[Outline, ...]
    # Each with its height above the road. Later hills cover earlier ones.
    hills: tuple[tuple[float, Outline], ...]
    boulders: tuple[tuple[float, Outline], ...]
    # Each is (kind, along_m, offset_m, height_m).
    props: tuple[tuple[str, float, float, float], ...] = ()


# A rough sketch of the real track.
# fmt: off
_REAL = Layout(
    striped=((209, 286), (568, 625), (709, 765), (840, 922)),
    bridges=((419, 528),),
    openings=((589, 607), (945, 988)),
    water=(
        ((-155, -120), (-157, -70), (-135, -65), (-115, -100), (-125, -35), (-115, -10), (-70, 40), (-15, 90),
         (-10, 110), (20, 126), (75, 130), (135, 105), (138, 75), (110, 56), (82, 30), (68, 12), (62, -2),
         (40, -35), (68, -52), (90, -100), (82, -118), (52, -140), (50, -185), (60, -250), (-140, -250), (-195, -125),
         (-170, -170), (-155, -150), (-110, -185), (-100, -215), (-30, -195), (-28, -125), (-60, -138), (-120, -140)),
    ),
    earth=(
        ((-175, -10), (-170, 25), (-130, 80), (-60, 122), (-30, 128), (0, 115), (-115, -10), (-135, 15)),
        ((105, 152), (140, 142), (160, 125), (140, 135), (100, 140)),
    ),
    dirt_roads=(
        ((120, -124), (128, -131), (150, -124), (185, -85), (215, -10), (215, 60), (205, 115), (165, 160),
         (100, 170), (100, 158), (150, 146), (178, 110), (180, 50), (175, -40), (165, -85), (140, -106), (128, -108)),
    ),
    hills=(
        (3.5, ((-188, 10), (-186, -110), (-205, -110), (-205, 0))),
        (8, ((45, 260), (50, 185), (-20, 155), (-75, 112), (-135, 68), (-165, 22), (-197, 0), (-203, -60), (-222, -90),
             (-215, -170), (-180, -260), (-300, -260), (-300, 260))),
        (18, ((-140, 260), (-135, 120), (-170, 65), (-215, 10), (-225, -60), (-245, -100), (-235, -260), (-300, -260),
              (-300, 260))),
        (33, ((-185, 260), (-210, 110), (-235, 0), (-260, -80), (-300, -80), (-300, 260))),
        (8, ((105, 182), (150, 172), (185, 145), (208, 115), (218, 55), (235, 55), (225, 0), (195, -78), (300, -70),
             (300, 260), (110, 200))),
        (17, ((188, 146), (208, 120), (222, 132), (202, 156))),
        (3.5, ((97, 0), (117, -45), (150, -55), (165, -80), (178, 50), (125, 28))),
        (7, ((135, -160), (150, -128), (215, -115), (300, -160), (300, -260), (165, -260))),
        (2.5, ((128, 130), (150, 125), (162, 100), (148, 78))),
        (3.5, oval(-53, 85, 7, 5)), (3.5, oval(-92, 48, 5, 5)), (3, oval(-122, 2, 7, 4)),
    ),
    boulders=(
        (9, ((-75, 38), (-100, 32), (-118, 5), (-100, -10), (-75, 15))), (8, oval(-87, -77, 26, 16)),
        (6, oval(25, -15, 14, 19)), (10, oval(147, -20, 25, 22)), (9, oval(-30, 182, 28, 18)),
    ),
    props=(
        ("pine", 155, 15, 17), ("pine", 352, 13, 15), ("pine", 382, -8, 16), ("pine", 628, 17, 14),
        ("pine", 636, 20, 14), ("pine", 660, 18, 12), ("pine", 958, -12, 16), ("pine", 1005, 15, 15),
        ("reeds", 92, -16, 2), ("reeds", 110, 17, 2), ("reeds", 202, -10, 2), ("reeds", 262, 13, 2.5),
        ("reeds", 334, -11, 2), ("reeds", 392, -11, 2), ("reeds", 560, 20, 2),
        ("tufts", 616, 9, 0.8), ("tufts", 622, 10, 0.8), ("reeds", 782, -13, 2),
        ("reeds", 968, -14, 2), ("reeds", 982, -12, 2.5), ("reeds", 991, 9, 2.5), ("reeds", 1066, 12, 2.5),
        ("reeds", 1116, 14, 2), ("sign", 562, 6, 1.8), ("sign", 566, 6, 1.8), ("sign", 570, 6, 1.8),
        ("sign", 574, 6, 1.8), ("block", 860, 12, 0.4), ("block", 864, 12, 0.4), ("block", 868, 13, 0.4),
    ),
)
# fmt: on


def build_lake(track: Track, light: Light, rng: Generator) -> Scene:
    layout = _REAL if track.name == LAKE.name else _random_layout(track, rng)
    sun = _SUN.at(light)
    terrain = Terrain(track, sun, rng)
    # The asphalt goes on under the striped kerbs, which do not count as road.
    paved_m = track.half_width_m + _STRIPES_M * within(track.along_m, layout.striped)
    paved_m = np.median([np.roll(paved_m, shift) for shift in range(-5, 6)], axis=0)
    ground, is_dry = _shape_land(terrain, layout, rng)
    _raise_kerbs(terrain, layout, paved_m)
    sky = painted_sky(_BLUES, [(0.02, (116, 144, 156), (200, 210, 200))], sun, rng)
    road = _paint_road(Roadway(track), layout, paved_m, sun, rng)
    return terrain.scene(ground, road, sky, _plant(terrain, layout, is_dry, rng), has_shadows=False)


def _random_layout(track: Track, rng: Generator) -> Layout:
    def blobs(count: int, heights_m: tuple[float, float], radii_m: tuple[float, float]) -> tuple:
        places = track.points[rng.integers(len(track), size=count), ::2] * rng.uniform(1.2, 1.6, (count, 1))
        return tuple((rng.uniform(*heights_m), oval(*place, *rng.uniform(*radii_m, 2))) for place in places)

    bends = spans(widened(np.abs(track.curvature_per_m) > 0.0125, 6))
    bridge_m, opening_m = 0.6 * track.length_m, 0.73 * track.length_m
    (x_m, _, z_m), (dirt_x_m, _, dirt_z_m) = track.point(bridge_m + 25), track.point(opening_m + 15, 18)
    return Layout(
        striped=tuple((bend.start * track.step_m, bend.stop * track.step_m) for bend in bends),
        bridges=((bridge_m, bridge_m + 50),),
        openings=((opening_m, opening_m + 30),),
        water=(tuple(map(tuple, 0.75 * track.points[::10, ::2])), oval(x_m, z_m, 24, 24)),
        earth=(),
        dirt_roads=(oval(dirt_x_m, dirt_z_m, 24, 24),),
        hills=blobs(14, (3, 14), (12, 35)),
        boulders=blobs(4, (5, 9), (8, 16)),
    )


def _shape_land(terrain: Terrain, layout: Layout, rng: Generator) -> tuple[Image, Flags]:
    """Returns the ground's paint, and where plants can grow."""
    rise_m = np.zeros(terrain.shape, np.float32)
    for height_m, outline in layout.hills:
        rise_m[terrain.inside(outline)] = height_m
    rise_m = terrain.roughened(rise_m, 2.5) * (1 + 0.15 * noise(terrain.shape, [(50, 50), (20, 20)], rng))
    is_boulder = terrain.inside(*(outline for _, outline in layout.boulders))
    for height_m, outline in layout.boulders:
        inward = cv2.distanceTransform(terrain.inside(outline).view(np.uint8), cv2.DIST_L2, 3)
        rise_m += height_m * cv2.blur(np.sqrt(inward / max(inward.max(), 1)), (5, 5))
    water = terrain.roughened(terrain.inside(*layout.water) & ~is_boulder, 3)
    shore = np.minimum(2 * terrain.roughened(water, 5), 1)
    rise_m *= np.clip(terrain.from_road_m / 6 - 1.3, 0, 1)
    rise_m -= _WATER_BELOW_ROAD_M * np.maximum(shore, 0.2)
    terrain.height_m = float(np.median(terrain.track.points[:, 1])) + rise_m
    terrain.level_for_road(7.0)

    bare = at_ground_size(np.maximum(terrain.roughened(terrain.inside(*layout.earth), 2), 4 * water))
    steepness = at_ground_size(np.hypot(*terrain.slopes()) + is_boulder + rise_m / 60)
    ground = mottled(bare.shape, *_GRASS, [(1, 1), (1.5, 1.5), (6, 6), (50, 50)], rng)
    paint(ground, bare > 0.5, mottled(bare.shape, *_EARTH, [(3, 3), (30, 30)], rng))
    dirt = at_ground_size(terrain.roughened(terrain.inside(*layout.dirt_roads), 2))
    paint(ground, dirt > 0.3, mottled(bare.shape, *_DIRT, [(2, 2), (20, 20)], rng))
    rock = mottled(bare.shape, (96, 92, 68), (206, 196, 160), [(1.5, 1.5), (4, 4), (12, 12)], rng)
    paint(ground, steepness > 0.7, rock)
    paint(ground, at_ground_size(water * (rise_m < 0)) > 0.5, (146, 176, 202))
    return ground, (water < 0.1) & ~is_boulder


def _raise_kerbs(terrain: Terrain, layout: Layout, paved_m: Floats) -> None:
    cells = terrain.road
    past_m = np.abs(cells.across_m) - cells.by_cell(paved_m)
    kerb_m = np.interp(past_m, (0, _KERB_M - 0.2, _KERB_M + 0.1, _KERB_M + 0.5), (0, _KERB_HEIGHT_M, _KERB_HEIGHT_M, 0))
    # The kerbs are higher in the sharp bends, where the stripes rise too.
    stripes_m = np.interp(past_m, (-1.2, -0.4, _KERB_M + 0.1, _KERB_M + 0.5), (0, 0.08, 0.1, 0))
    kerb_m += stripes_m * within(cells.along_m, layout.striped)
    wall_m = np.interp(
        past_m, (0.4, 0.9, _WALL_M, _WALL_M + 0.4), (0, _WALL_HEIGHT_M, _WALL_HEIGHT_M, -_WATER_BELOW_ROAD_M)
    )
    kerb_m[within(cells.along_m, layout.openings) & (cells.across_m > 0)] = 0
    terrain.height_m[cells.at] += np.where(within(cells.along_m, layout.bridges), wall_m, kerb_m)


def _paint_road(road: Roadway, layout: Layout, paved_by_point_m: Floats, sun: Sun, rng: Generator) -> Roadway:
    paved_m, edge_m = road.by_row(paved_by_point_m), road.by_row(road.track.half_width_m)
    road.paint(road.band(0, paved_m), _ASPHALT)
    is_striped = within(road.along_m, layout.striped)
    grain = 0.15 * noise(road.grain_shape, [(1, 1), (1, 1), (1.5, 1.5), (4, 2)], rng)
    road.roughen(road.band(0, edge_m), grain)
    for inner, outer, colour, brighter_nearby in _LINES:
        line = road.band(inner * paved_m, outer * paved_m) & road.band(0, edge_m)
        # From afar, the raised stripes seem to meet the asphalt with no dark band between.
        road.paint(line & ~(is_striped & (brighter_nearby < 0)), colour)
        road.roughen(line, grain / 2 + brighter_nearby)

    # A kerb slopes toward the road, most of all near its top. So one is bright and the other dark.
    # The sky lights them too, a little from one side of the sun.
    facing = road.by_row(road.track.right @ sun._replace(bearing_deg=sun.bearing_deg - 15).toward) * np.array([1, -1])
    into_sun = road.by_row(np.cos(road.track.heading_rad - np.radians(sun.bearing_deg)))
    facing = (facing - 0.2 * into_sun) * sun.light.contrast
    foot = blend({-0.9: (108, 128, 124), -0.4: (142, 152, 140), 0: (160, 162, 146), 0.65: (250, 240, 202)}, facing)
    top = blend({-0.9: (52, 78, 86), -0.4: (116, 132, 124), 0: (136, 140, 128), 0.8: (242, 230, 190)}, facing)
    road.paint(road.band(paved_m, paved_m + _KERB_M), cv2.addWeighted(foot, 1, top, 0, 24))
    road.paint(road.band(paved_m, paved_m + _KERB_M - 0.15), top)
    road.paint(road.band(paved_m, paved_m + 0.9), cv2.addWeighted(foot, 0.5, top, 0.5, 0))
    road.paint(road.band(paved_m, paved_m + 0.6), foot)
    stripes = road.band(edge_m - 0.12, paved_m) & is_striped
    is_red = np.arange(road.shape[0])[:, None] % 4 < 2
    road.roughen(stripes, 0 * grain)
    road.paint(stripes, blend({-0.9: (208, 205, 190), 0.8: (236, 222, 198)}, facing))
    road.paint(stripes & is_red, blend({-0.9: (198, 94, 84), 0.8: (230, 110, 94)}, facing))

    opening = within(road.along_m, layout.openings) & (road.across_m > 0)
    road.paint(opening & road.band(0.71 * paved_m, edge_m), _ASPHALT)
    road.roughen(opening & road.band(0, edge_m), grain)
    road.paint(opening & road.band(edge_m, edge_m + 1.4), (184, 152, 108))
    road.picture[opening & (road.across_m >= edge_m + 1.4)] = 0

    bridge = within(road.along_m, layout.bridges)
    road.paint(bridge & road.band(0, edge_m + _WALL_M), (150, 160, 142))
    road.paint(bridge & road.band(0, edge_m + 0.95), (2, 2, 2))
    road.paint(bridge & road.band(0, edge_m), (148, 132, 112))
    joints = np.abs(noise(road.grain_shape, [(2.5, 4)], rng)) < 0.3
    road.roughen(bridge & road.band(0, edge_m), 0.35 * joints - 0.09 + 0.1 * noise(road.grain_shape, [(2, 2)], rng))
    road.dull(~road.band(0, edge_m) & ~(stripes & ~opening))
    return road


def _plant(terrain: Terrain, layout: Layout, is_dry: Flags, rng: Generator) -> Props:
    planter = Planter(terrain, rng)
    from_road_m = terrain.from_road_m
    for prop in layout.props:
        planter.beside_road(*prop)
    for ends_m in layout.openings:
        for along_m in ends_m:
            planter.beside_road("block", along_m, 5.4, 0.55)
    is_free = is_dry & ~terrain.inside(*layout.earth, *layout.dirt_roads)
    rise_m = np.maximum(terrain.height_m - terrain.track.points[:, 1].max(), 0)
    planter.scatter("pine", 110, is_free * (from_road_m > 18) * (from_road_m < 60) * (2 + rise_m), (13, 20))
    planter.scatter("grove", 70, is_free * (from_road_m > 60) * (3 + rise_m), (14, 19))
    planter.scatter("tufts", 260, is_free * (from_road_m > 9) * (from_road_m < 20), (0.4, 0.7))
    return planter.props()
