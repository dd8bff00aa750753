"""A two-lane mountain road between cliffs and drops."""

import numpy as np

from ghostlap.arrays import Floats
from ghostlap.geometry.signals import smoothed, widened
from ghostlap.sim.scene import UP, Light, Scene, SceneBuilder
from ghostlap.sim.scenery import parts
from ghostlap.sim.scenery.parts import mottled, noise
from ghostlap.sim.track import Track

_VERGE_M = 7.0
_TALLEST_CLIFF_M = 13.0
_DROP_M = 22.0
_LEAN = 0.15


def build_jungle(track: Track, light: Light, rng: np.random.Generator) -> Scene:
    builder, road = SceneBuilder(), parts.Roadway(track, _VERGE_M, light)
    ridges = [(0.26, (44, 54, 44), (116, 124, 88)), (0.08, (20, 26, 18), (84, 94, 58))]
    parts.add_sky(builder, ridges, light, rng)
    edge_m = track.theme.half_width_m
    road.picture = mottled(road.shape, (44, 60, 26), (122, 136, 70), [(2, 2), (12, 16)], rng)
    asphalt = mottled(road.shape, (128, 124, 124), (182, 176, 174), [(1, 1), (6, 60), (50, 90)], rng)
    road.paint(road.band(0, edge_m), asphalt)
    road.paint(road.band(edge_m - 0.22, edge_m - 0.04), (226, 226, 222))
    road.paint(road.band(0, 0.1), (232, 232, 228), road.along_m % 4 < 2.4)
    left_m, right_m = (_add_side(builder, road, side, light, rng) for side in (-1, 1))
    road.add_to(builder, left_m, right_m, reach_m=130)
    return builder.build()


def _add_side(builder: SceneBuilder, road: parts.Roadway, side: int, light: Light, rng: np.random.Generator) -> Floats:
    """Cliffs, drops, palms and posts on one side. Returns the offset at which the verge ends."""
    track = road.track
    # Where another stretch of road runs alongside or crosses, there is room for neither verge nor cliff.
    hemmed = widened(parts.clearance_m(track, track.points + side * _VERGE_M * track.right) < _VERGE_M - 0.6, 5)
    offset_m = side * np.interp(smoothed(hemmed.astype(float), 1), (0, 1), (_VERGE_M, track.theme.half_width_m))
    relief = noise((len(track), 1), [(1, 45), (1, 70), (1, 14)], rng)[:, 0] + 0.3
    height_m = np.where(hemmed, 0, np.clip(12 * relief, 0, _TALLEST_CLIFF_M))
    height_m *= rng.uniform(0.85, 1, len(track))

    rock = mottled((len(track) * 6, 110), (26, 32, 20), (132, 134, 96), [(9, 1.5), (30, 6), (4, 3), (60, 60)], rng)
    faces_away = side * (track.right @ light.shadow_per_m) < 0
    shadow = (255 * smoothed(faces_away.astype(float), 3)).astype(np.uint8)[:, None]
    texture = builder.texture(light.shine_on(rock, shadow), (_DROP_M, track.length_m))
    foot = track.points + offset_m[:, None] * track.right
    outward = side * _LEAN * track.right
    parts.add_wall(builder, track, foot, foot + height_m[:, None] * (UP + outward), texture, height_m > 0)
    parts.add_wall(builder, track, foot, foot + _DROP_M * (outward - UP), texture, (height_m == 0) & ~hemmed)
    road.cast_wall_shadow(offset_m, height_m)

    posts, leaves = (parts.cutout_texture(builder, kind, light, rng) for kind in ("post", "palm"))
    outside_of_bend = side * track.curvature_per_m < -0.03
    for index in range(len(track)):
        # As on the real track, posts guard the drops outside bends, and part two roads that run side by side.
        if index % 3 == 0 and (hemmed[index] or (height_m[index] == 0 and outside_of_bend[index])):
            outline, texture = parts.outline_m("post", 2.6, rng), posts
            stands_m = side * min(5.7, abs(offset_m[index]))
        elif not hemmed[index] and rng.random() < 0.04:
            outline, texture, stands_m = parts.outline_m("palm", rng.uniform(4, 8), rng), leaves, side * 6.6
        else:
            continue
        builder.cutout(track.points[index] + stands_m * track.right[index], outline, texture, reach_m=70)
        road.cast_shadow(index, stands_m, outline)
    return offset_m
