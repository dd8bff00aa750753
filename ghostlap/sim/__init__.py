"""Stand-ins for the Unity simulator: a replay of a recording, and the built-in tracks. See `course`."""

from typing import NamedTuple

# NVIDIA's estimate of the time that a person needs to take over, centre the car and hand back.
SECONDS_PER_INTERVENTION = 6.0


def autonomy(interventions: int, seconds: float) -> float:
    return max(0.0, 1 - interventions * SECONDS_PER_INTERVENTION / seconds)


class Position(NamedTuple):
    # Along the road since the start.
    distance_m: float
    # The same each time that the car passes this place.
    place_m: float
    # On the map.
    x_m: float
    z_m: float
    # To the right of the line to drive, and turned right from the road's direction.
    offset_m: float
    heading_error_rad: float
    # The steering that follows the road here.
    road_steering: float
    speed_mph: float
    in_lane: bool
    # From the line to drive to each edge of the road. The left one is negative.
    left_edge_m: float
    right_edge_m: float
    # Of a synthesised view. Up to 1, models steer on it much as they do on the true view.
    distortion: float = 0.0

    @property
    def room_m(self) -> float:
        """From the car's centre to the nearer edge. It is negative off the road."""
        return min(self.offset_m - self.left_edge_m, self.right_edge_m - self.offset_m)
