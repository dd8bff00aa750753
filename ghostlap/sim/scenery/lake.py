"""A flat circuit with kerbs, a bridge, pines and a lake."""

import cv2
import numpy as np

from ghostlap.arrays import Flags
from ghostlap.geometry.signals import widened
from ghostlap.sim.scene import UP, Light, Scene, SceneBuilder
from ghostlap.sim.scenery import parts
from ghostlap.sim.scenery.parts import mottled, noise
from ghostlap.sim.track import Track

_VERGE_M = 7.0
_GROUND_M = 1100.0
_GROUND_PX = 1100
_GRASS = ((112, 116, 48), (214, 196, 104))
_EARTH = ((140, 104, 66), (200, 166, 118))
# Shares of the lap. On the real track the dirt opening follows the bridge, on the right.
_BRIDGE = (0.615, 0.67)
_OPENING = (0.73, 0.77)


def build_lake(track: Track, light: Light, rng: np.random.Generator) -> Scene:
    builder, road = SceneBuilder(), parts.Roadway(track, _VERGE_M, light)
    share = track.along_m / track.length_m
    bridge, opening = ((start < share) & (share < stop) for start, stop in (_BRIDGE, _OPENING))
    ridges = [(0.09, (110, 135, 150), (160, 178, 184)), (0.035, (70, 86, 48), (196, 180, 124))]
    parts.add_sky(builder, ridges, light, rng)
    _add_ground(builder, track, bridge, light, rng)
    _paint_road(road, bridge, opening, rng)

    stone = light.shine_on(mottled((4000, 8), (24, 24, 24), (84, 80, 72), [(3, 3)], rng))
    wall = builder.texture(stone, (1, track.length_m))
    edge_m = np.where(widened(bridge, 2), track.theme.half_width_m + 0.4, _VERGE_M)
    for side in (-1, 1):
        foot = track.points + side * (track.theme.half_width_m + 0.4) * track.right
        parts.add_wall(builder, track, foot, foot + 0.8 * UP, wall, bridge)
    _plant(builder, road, bridge, light, rng)
    road.add_to(builder, -edge_m, edge_m, reach_m=220)
    return builder.build()


def _paint_road(road: parts.Roadway, bridge: Flags, opening: Flags, rng: np.random.Generator) -> None:
    edge_m = road.track.theme.half_width_m
    earth = mottled(road.shape, *_EARTH, [(2, 2), (20, 40)], rng)
    road.picture = mottled(road.shape, *_GRASS, [(2, 2), (20, 30)], rng)
    road.paint(road.band(0, edge_m + 1.9), earth)
    road.paint(
        road.band(0, edge_m), mottled(road.shape, (74, 72, 64), (150, 146, 130), [(1, 1), (2, 1), (40, 150)], rng)
    )
    road.paint(road.band(edge_m - 0.52, edge_m - 0.4), (196, 168, 70))
    road.paint(road.band(edge_m - 0.4, edge_m), mottled(road.shape, (70, 68, 58), (104, 100, 84), [(2, 9)], rng))
    road.paint(road.band(edge_m, edge_m + 1.2), mottled(road.shape, (160, 158, 140), (226, 220, 200), [(4, 200)], rng))
    bends = road.rows_of(widened(np.abs(road.track.curvature_per_m) > 0.0125, 6))
    road.paint(road.band(edge_m - 0.3, edge_m + 0.6), (240, 232, 220), bends)
    road.paint(road.band(edge_m - 0.3, edge_m + 0.6), (226, 92, 78), bends & (road.along_m % 1.2 < 0.6))
    road.paint(road.across_m > edge_m - 0.3, earth, road.rows_of(opening))
    cobbles = mottled(road.shape, (104, 88, 78), (196, 176, 156), [(3, 2)], rng)
    road.paint(road.band(0, _VERGE_M), cobbles, road.rows_of(bridge))


def _add_ground(builder: SceneBuilder, track: Track, bridge: Flags, light: Light, rng: np.random.Generator) -> None:
    shape, px_per_m = (_GROUND_PX, _GROUND_PX), _GROUND_PX / _GROUND_M
    zero = track.points.mean(axis=0) - (_GROUND_M / 2, 0.05, _GROUND_M / 2)
    outline = np.rint((track.points - zero)[:, ::2] * px_per_m).astype(np.int32)
    inside = cv2.fillPoly(np.zeros(shape, np.uint8), [outline], 1)
    shore_m = cv2.distanceTransform(inside, cv2.DIST_L2, 3) / px_per_m + 7 * noise(shape, [(60, 60)], rng) * inside
    water = (shore_m > 24).astype(np.uint8)
    cv2.circle(water, outline[np.flatnonzero(bridge)].mean(axis=0).astype(int).tolist(), int(bridge.sum() / 2), 1, -1)
    picture = mottled(shape, *_GRASS, [(3, 3), (25, 25)], rng)
    sand = np.maximum(cv2.dilate(water, np.ones((11, 11), np.uint8)), noise(shape, [(45, 45)], rng) > 0.9)
    cv2.copyTo(mottled(shape, *_EARTH, [(6, 6)], rng), sand, picture)
    cv2.copyTo(mottled(shape, (122, 156, 186), (160, 188, 208), [(20, 20)], rng), water, picture)
    east, north = np.array([1.0, 0, 0]), np.array([0, 0, 1.0])
    corners = zero + _GROUND_M * np.array([0 * east, east, east + north, north])
    texture = builder.texture(light.shine_on(picture), (_GROUND_M, _GROUND_M))
    builder.face(corners, texture, zero, east, north, behind_m=2000)


def _plant(builder: SceneBuilder, road: parts.Roadway, bridge: Flags, light: Light, rng: np.random.Generator) -> None:
    track, leaves = road.track, parts.cutout_texture(builder, "pine", light, rng)
    ashore = np.flatnonzero(~widened(bridge, 12))
    for kind, count, heights_m, spread_m in (("pine", 330, (7, 15), 16), ("bush", 170, (0.7, 1.6), 4)):
        for index in rng.choice(ashore, count):
            offset_m = rng.choice([-1, 1]) * (8.5 + rng.exponential(spread_m))
            foot = track.points[index] + offset_m * track.right[index]
            if parts.clearance_m(track, foot[None])[0] > 8:
                outline = parts.outline_m(kind, rng.uniform(*heights_m), rng)
                builder.cutout(foot, outline, leaves, reach_m=260 if kind == "pine" else 90)
                road.cast_shadow(index, offset_m, outline)
