"""A two-lane mountain road between cliffs and drops."""

from typing import NamedTuple

import cv2
import numpy as np
from numpy.random import Generator

from ghostlap.arrays import Floats, Image
from ghostlap.geometry.signals import spans
from ghostlap.sim.scene import Light, Props, Scene, Sun, noise
from ghostlap.sim.scenery.parts import Roadway, Stretch, blend, mottled, paint, painted_sky
from ghostlap.sim.scenery.props import Planter
from ghostlap.sim.scenery.terrain import Outline, Terrain, at_ground_size, oval
from ghostlap.sim.track import JUNGLE, Track

_SUN = Sun(150, 50, (0.28, 0.31, 0.39), -0.08, 0.2)
_BLUES = {0.0: (190, 216, 232), 0.15: (130, 160, 198), 0.35: (100, 127, 168), 0.7: (80, 104, 144)}
_TERRACE_M = 5.0
_DASH_EVERY_M, _DASH_M = 4.0, 2.6
# The height of each kind of marker, and the gap between two.
_MARKERS_M = {"sign": (2.6, 3.0), "mast": (5.0, 2.6), "trestle": (1.3, 6.3)}


class Layout(NamedTuple):
    """Where things are. Heights are on the track's own scale, and stretches in metres from the start."""

    # The land outside each outline rises to that height.
    rims: tuple[tuple[float, Outline], ...]
    # The land inside each has that height: a peak or a pit.
    patches: tuple[tuple[float, Outline], ...]
    # Each is (kind, stretch, offset_m).
    markers: tuple[tuple[str, Stretch, float], ...]
    # The palms that stand close to the road, as (along_m, offset_m).
    palms: tuple[tuple[float, float], ...] = ()
    overpasses: tuple[Stretch, ...] = ()


# A rough sketch of the real track.
# fmt: off
_REAL = Layout(
    rims=(
        (-60, ((-36, -75), (-35, -110), (-15, -131), (20, -141), (72, -152), (105, -155), (116, -135), (120, -115),
               (155, -114), (174, -104), (187, -115), (185, -135), (200, -150), (225, -158), (250, -142), (260, -100),
               (262, -55), (252, -10), (243, 25), (215, 48), (195, 62), (160, 68), (130, 82), (100, 78), (84, 62),
               (82, 35), (45, 5), (26, -12), (26, -60), (0, -72))),
        (-45, ((-42, -60), (-42, -115), (-22, -131), (0, -138), (30, -155), (76, -157), (110, -170), (125, -150),
               (126, -128), (140, -122), (165, -121), (178, -130), (180, -150), (205, -165), (250, -170), (280, -150),
               (285, -100), (283, -40), (270, 0), (245, 40), (220, 68), (195, 78), (150, 82), (135, 100), (95, 90),
               (65, 55), (45, 25), (15, 5), (10, -55))),
    ),
    patches=(
        (-95, ((45, -3), (75, 8), (72, 28), (105, 42), (130, 25), (117, 12), (118, -15), (128, -18), (113, -28),
               (115, -42), (140, -46), (135, -62), (115, -72), (90, -75), (80, -66), (62, -58), (64, -40), (80, -38),
               (75, -18))),
        (-95, ((24, -98), (45, -104), (70, -107), (92, -95), (95, -102), (82, -122), (55, -120), (32, -112))),
        (-68, ((140, -2), (175, 0), (212, -5), (205, -18), (152, -18))),
        (-38, ((147, -4), (165, -3), (186, -9), (184, -16), (154, -13))),
        (-50, ((186, -8), (198, -7), (196, -14), (184, -16))),
        (-65, ((122, -93), (140, -89), (152, -80), (159, -74), (168, -61), (185, -55), (170, -100))),
        (-72, ((218, -36), (240, -36), (246, -44), (222, -44))),
        (30, ((243, -200), (268, -186), (290, -178), (330, -200), (330, -240), (243, -240))),
        (-20, ((302, 30), (300, -110), (340, -110), (340, 30))),
    ),
    markers=(
        ("sign", (228, 244), 6.5), ("sign", (272, 304), 5.8), ("sign", (364, 378), 5.6), ("sign", (408, 420), 5.8),
        ("sign", (440, 476), 5.8), ("sign", (444, 456), -6), ("sign", (674, 688), 5.8), ("mast", (803, 852), 5.2),
        ("mast", (803, 852), -5.2), ("trestle", (906, 940), 5), ("sign", (1086, 1094), 5.8),
        ("sign", (1112, 1126), -5.8), ("sign", (1402, 1420), 7),
    ),
    palms=(
        (100, -8), (112, -7), (205, -8), (222, -8), (258, 6.5), (270, 7), (278, -6.5), (330, -6.5), (336, 7), (344, 7),
        (352, 7), (388, 6.5), (594, 7), (622, 6.5), (765, 6.5), (876, 6.5), (955, 7), (971, 7), (1050, 8), (1200, 7),
        (1452, 7),
    ),
    overpasses=((798, 848),),
)
# fmt: on


def build_jungle(track: Track, light: Light, rng: Generator) -> Scene:
    layout = _REAL if track.name == JUNGLE.name else _random_layout(track, rng)
    sun = _SUN.at(light)
    terrain = Terrain(track, sun, rng, layout.overpasses)
    ground, steepness = _shape_land(terrain, layout, rng)
    sky = painted_sky(_BLUES, [(0.2, (66, 72, 54), (118, 122, 86))], sun, rng)
    props = _plant(terrain, layout, steepness, rng)
    return terrain.scene(ground, _paint_road(Roadway(track), rng), sky, props, has_shadows=True)


def _random_layout(track: Track, rng: Generator) -> Layout:
    def rim(away_m: float) -> Outline:
        places = track.points[::12, ::2]
        gaps_m = away_m + rng.uniform(0, 14, (len(places), 1))
        return tuple(map(tuple, places * (1 + gaps_m / np.linalg.norm(places, axis=1, keepdims=True))))

    top_m = track.points[:, 1].max()
    spots = track.points[rng.integers(len(track), size=16)]
    patches = [
        (
            height_m + rng.choice([-15, 12, 25]),
            oval(*rng.uniform(0.6, 0.85) * np.array([x_m, z_m]), *rng.uniform(8, 20, 2)),
        )
        for x_m, height_m, z_m in spots
    ]
    markers = [
        ("sign", (bend.start * track.step_m, bend.stop * track.step_m), 5.8 * side)
        for side in (-1, 1)
        for bend in spans(side * track.curvature_per_m < -0.04)
    ]
    return Layout(((top_m + 5, rim(10)), (top_m + 20, rim(26))), tuple(patches), tuple(markers))


def _shape_land(terrain: Terrain, layout: Layout, rng: Generator) -> tuple[Image, np.ndarray]:
    """Returns the ground's paint, and a map of how steep it is."""
    height_m = np.floor(terrain.height_m / _TERRACE_M + 0.3) * _TERRACE_M
    for top_m, outline in layout.rims:
        height_m[~terrain.inside(outline)] = top_m
    for level_m, outline in layout.patches:
        height_m[terrain.inside(outline)] = level_m
    crags_m = np.clip(terrain.from_road_m / 4 - 9, 0, 8) * np.abs(noise(terrain.shape, [(40, 40), (14, 14)], rng))
    terrain.height_m = terrain.roughened(height_m + crags_m, 0.9)
    terrain.level_for_road(6.0)

    steepness = cv2.dilate(np.hypot(*terrain.slopes()), np.ones((3, 3), np.uint8))
    rocky = at_ground_size(steepness + terrain.from_road_m / 60)
    ground = mottled(rocky.shape, (64, 76, 52), (146, 150, 104), [(1, 1), (1.5, 1.5), (5, 5), (20, 20)], rng)
    paint(
        ground,
        rocky > 1.0,
        mottled(rocky.shape, (56, 60, 50), (152, 148, 116), [(1, 1), (1.5, 1.5), (4, 4), (30, 30)], rng),
    )
    return ground, steepness


def _paint_road(road: Roadway, rng: Generator) -> Roadway:
    # Tyres have darkened the middle of each lane.
    worn = blend(
        {0.3: (160, 159, 154), 1.4: (148, 147, 143), 3: (144, 143, 140), 4.5: (156, 155, 150)},
        np.abs(road.across_m)[None],
    )
    road.paint(road.band(0, 4.8), worn)
    road.roughen(road.band(0, 4.8), 0.015 + 0.035 * noise(road.grain_shape, [(1, 1), (1, 1), (1.5, 30)], rng))
    road.paint(road.band(4.57, 4.77), (214, 213, 206))
    road.paint(road.band(0, 0.08) & (road.along_m % _DASH_EVERY_M < _DASH_M), (216, 215, 210))
    return road


def _plant(terrain: Terrain, layout: Layout, steepness: Floats, rng: Generator) -> Props:
    planter = Planter(terrain, rng)
    from_road_m = terrain.from_road_m
    for kind, stretch, offset_m in layout.markers:
        height_m, gap_m = _MARKERS_M[kind]
        for along_m in np.arange(*stretch, gap_m):
            planter.beside_road(kind, along_m, offset_m, height_m)
    for along_m, offset_m in layout.palms:
        planter.beside_road("palm", along_m, offset_m, rng.uniform(6, 8))
    planter.scatter("palm", 260, (steepness < 0.4) * (from_road_m > 10) * (from_road_m < 35), (4, 7))
    return planter.props()
