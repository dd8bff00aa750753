"""The built-in tracks as the Gymnasium environment "ghostlap/Track-v0". See docs/simulator.md."""

import math
from dataclasses import dataclass
from typing import Any

import gymnasium
import numpy as np

from ghostlap.arrays import Floats, Image
from ghostlap.errors import GhostlapError
from ghostlap.geometry.camera import FRAME_SHAPE
from ghostlap.pilot import Command
from ghostlap.settings import Settings, setting, settings_from
from ghostlap.sim import Position
from ghostlap.sim.driver import expert_command
from ghostlap.sim.track import TrackSettings, wrapped_rad
from ghostlap.sim.track_world import FRAMES_PER_S, TrackCourse, TrackWorld

_STEP_S = 1 / FRAMES_PER_S
# How far a random start can be from the line, and turned from the road.
_START_OFFSET_M = 0.5
_START_HEADING_RAD = 0.05


@dataclass(frozen=True)
class Start(Settings):
    """The options of `reset`. Those that are not given are drawn from the seed."""

    along_m: float | None = setting(None, "metres along the road", (0, 10**6), flag="along_m")
    offset_m: float | None = setting(None, "metres right of the line to drive", (-10, 10), flag="offset_m")
    heading_error_rad: float | None = setting(
        None, "turned right from the road's direction", (-math.pi, math.pi), flag="heading_error_rad"
    )


class TrackEnvironment(gymnasium.Env[Image, Floats]):
    """The observation is the camera's frame, and the action is the steering and the throttle."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": FRAMES_PER_S}  # noqa: RUF012

    def __init__(self, render_mode: str | None = None, **options: Any) -> None:
        """The options are `track`, `laps` and `light`."""
        if render_mode not in (None, *self.metadata["render_modes"]):
            raise GhostlapError(f'render_mode is {render_mode!r}. Choose "rgb_array", or leave it out.')
        self.render_mode = render_mode
        self.observation_space = gymnasium.spaces.Box(0, 255, FRAME_SHAPE, np.uint8)
        self.action_space = gymnasium.spaces.Box(-1, 1, (2,), np.float32)
        self._course = TrackCourse(*settings_from(options, TrackSettings))

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Image, dict[str, Any]]:
        super().reset(seed=seed)
        course, track = self._course, self._course.track
        [given] = settings_from(options or {}, Start)
        drawn = self.np_random.uniform(
            (0, -_START_OFFSET_M, -_START_HEADING_RAD), (track.length_m, _START_OFFSET_M, _START_HEADING_RAD)
        )
        along_m, offset_m, turned_rad = (
            otherwise if value is None else value
            for value, otherwise in zip(vars(given).values(), drawn.tolist(), strict=True)
        )
        self._world = TrackWorld(track, course.renderer, along_m + course.settings.laps * track.length_m)
        self._world.car.place(along_m, track.theme.lane_offset_m + offset_m, turned_rad)
        self._start_m = self._farthest_m = self._world.car.along_m
        self._steps = 0
        return self._world.frame(), self._info()

    def step(self, action: Floats) -> tuple[Image, float, bool, bool, dict[str, Any]]:
        world = self._world
        world.advance([(_command(action), _STEP_S)])
        self._steps += 1
        # Only new road counts, so that rocking to and fro earns nothing.
        gained_m = max(world.car.along_m - self._farthest_m, 0.0)
        self._farthest_m += gained_m
        info = self._info()
        terminated = info["off_road"]
        # The frame shows neither the laps that are left nor how long the car has stood, so these are time limits.
        truncated = not terminated and bool(world.finished or world.needs_intervention)
        return world.frame(), gained_m * _closeness_to_line(world.position), terminated, truncated, info

    def render(self) -> Any:
        return self._world.frame() if self.render_mode else None

    def _info(self) -> dict[str, Any]:
        world = self._world
        car = self._world.car
        at = self._world.position
        return {
            "x_m": float(at.x_m),
            "z_m": float(at.z_m),
            "heading_rad": float(wrapped_rad(car.pose.heading_rad)),
            "offset_m": float(at.offset_m),
            "heading_error_rad": float(at.heading_error_rad),
            "along_m": float(car.along_m % world.track.length_m),
            "distance_m": float(car.along_m - self._start_m),
            "speed_mph": float(at.speed_mph),
            "time_s": self._steps * _STEP_S,
            "in_lane": bool(at.in_lane),
            "off_road": bool(car.is_off_road),
            "finished": bool(world.finished),
            "expert_action": np.array(expert_command(car, _STEP_S), np.float32),
        }


def _command(action: object) -> Command:
    try:
        steering, throttle = np.asarray(action, float).ravel().tolist()
    except (TypeError, ValueError):
        steering = throttle = math.nan
    if not math.isfinite(steering + throttle):
        raise GhostlapError(f"The action is {str(action)[:60]}. Give two numbers: the steering and the throttle.")
    return Command(steering, throttle)


def _closeness_to_line(at: Position) -> float:
    """From 1 on the line to drive, to 0 at the edge of the road."""
    room_m = at.right_edge_m if at.offset_m > 0 else -at.left_edge_m
    return float(max(0.0, 1 - abs(at.offset_m) / room_m))
