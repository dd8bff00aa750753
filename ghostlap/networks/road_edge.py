"""A small shipped network that sees whether the car is still on the road. `training.road_edge` makes it."""

from functools import cache
from pathlib import Path

from ghostlap.arrays import Image
from ghostlap.networks.litert import LiteRtNetwork
from ghostlap.samples.preprocessing import Preprocessing

NETWORK_FILE = Path(__file__).with_name("road_edge.tflite")
PREPROCESSING = Preprocessing(crop_top_px=36, crop_bottom_px=28, height_px=48, width_px=160, stretched=True)


def nose_past_edge_m(frame: Image) -> float:
    """How far the middle of the front bumper is beyond the road's edge, from about -2 (well on the road) to 2."""
    return float(edge_network().run(PREPROCESSING.prepare(frame))[0])


@cache
def edge_network() -> LiteRtNetwork:
    return LiteRtNetwork(NETWORK_FILE.read_bytes())
