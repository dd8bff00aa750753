"""What the built-in tracks look like. Every picture is painted here, from seeded noise and plain shapes."""

from functools import lru_cache

import numpy as np

from ghostlap.sim.scene import LIGHTS, Scene
from ghostlap.sim.scenery.jungle import build_jungle
from ghostlap.sim.scenery.lake import build_lake
from ghostlap.sim.track import LAKE, VARIED, load_track
from ghostlap.sim.varied.ground import varied_scene
from ghostlap.sim.varied.land import varied_land
from ghostlap.sim.varied.look import Look


@lru_cache(maxsize=3)
def scene_for(track_name: str, light_name: str) -> Scene:
    track = load_track(track_name)
    light = LIGHTS[light_name]
    if track.theme.name == VARIED.name:
        land, rng = varied_land(track)
        return varied_scene(land, Look(land, rng, light.colour))
    build = build_lake if track.theme == LAKE else build_jungle
    return build(track, light, np.random.default_rng(track.seed))
