"""What the built-in tracks look like. Every picture is painted here, from seeded noise and plain shapes."""

from functools import lru_cache

import numpy as np

from ghostlap.sim.scene import LIGHTS, Scene
from ghostlap.sim.scenery.jungle import build_jungle
from ghostlap.sim.scenery.lake import build_lake
from ghostlap.sim.track import LAKE, load_track


@lru_cache(maxsize=3)
def scene_for(track_name: str, light_name: str) -> Scene:
    track = load_track(track_name)
    build = build_lake if track.theme == LAKE else build_jungle
    return build(track, LIGHTS[light_name], np.random.default_rng(track.seed))
