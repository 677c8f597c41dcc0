"""How an agent sees, drives and is rewarded in CarRacing, on any backend."""

import importlib.util
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import gymnasium
import numpy as np

from jaxppo.envs import config
from jaxppo.envs.car_racing import preprocess
from jaxppo.envs.car_racing.game import RacingGame
from jaxppo.envs.car_racing.sim import camera, domains
from jaxppo.envs.car_racing.sim import constants as c
from jaxppo.errors import UsageError
from jaxppo.fields import setting
from jaxppo.types import Spec, TimeStep

ENV_ID = "CarRacing-v3"
BARS = 7
# The bounds of (steering, gas, brake).
LOW, HIGH = np.array([[-1, 0, 0], [1, 1, 1]], np.float32)
# The settings that need the car's state in every frame.
TALLIED = "speed_bonus", "road_bonus", "off_road_penalty", "lap_bonus", "stall_frames"


@dataclass(frozen=True)
class RacingConfig(config.Config):
    default_actions = "mode"
    title = "CarRacing"

    picture: str = setting(
        "grey",
        "grey or colour by area; scene is the nearest colour pixels above the dashboard",
        choices=("grey", "colour", "scene"),
    )
    domain: str = setting("source", "the look of the game", choices=tuple(domains.DOMAINS))
    dashboard_reader: bool = setting(True, "give the policy the dashboard's bars as numbers")
    shaping: bool = setting(True, "reward progress, and end a training episode once it is lost")
    reward_scale: float = setting(0.02, "training rewards are multiplied by this", low=0)
    lost_lap_penalty: float = setting(30.0, "shaping: the cost of skipping a tile", low=0)
    grass_penalty: float = setting(0.5, "shaping: the cost of a wheel on grass, a step", low=0)
    patience: int = setting(80, "shaping: frames without progress that lose the lap", low=1)
    speed_bonus: float = setting(0.0, "added to each frame's reward, times the speed", low=0)
    road_bonus: float = setting(0.0, "added in each frame with a wheel on the road", low=0)
    off_road_penalty: float = setting(0.0, "taken off in each frame with none", low=0)
    lap_bonus: float = setting(0.0, "added for a finished lap", low=0)
    least_reward: float = setting(
        c.OFF_FIELD_REWARD, "a floor under the game's reward for a frame", low=-1e6, high=0
    )
    stall_frames: int = setting(0, "frames without a new tile that end a training episode", low=0)
    action_map: str = setting(
        "pedal",
        "pedal is steering and one pedal; box scales three axes to the game's bounds; the others "
        "are for converted models",
        choices=("pedal", "box", "unscaled", "doubled-steering"),
    )
    steering_range: float = setting(0.5, "pedal: the steering of the largest action", low=0, high=1)
    brake_range: float = setting(0.7, "pedal: the braking of the largest action", low=0, high=1)
    gas_bias: float = setting(0.3, "pedal: the gas of the middle action", low=0, high=4)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.frame_size > c.FRAME_SIZE or (self.dashboard_reader and self.frame_size % 8):
            raise UsageError(
                f"--frame-size must be at most 96 on {ENV_ID}, and with the dashboard reader a "
                f"multiple of 8, not {self.frame_size}"
            )
        if self.dashboard_reader and self.picture != "grey":
            raise UsageError(f"--picture {self.picture} needs --dashboard-reader false")
        needs_state = self.dashboard_reader or self.shaping or self.bonuses
        if self.backend == "envpool" and (needs_state or self.domain != "source"):
            raise UsageError(
                "envpool's CarRacing has another dashboard and hides its state, so the dashboard "
                "reader, shaping and domains cannot run on it; use --preset racer-cnn or another "
                "backend"
            )

    @property
    def bonuses(self) -> bool:
        return any(getattr(self, name) for name in TALLIED)

    @property
    def tallies(self) -> bool:
        return self.bonuses or self.least_reward > c.OFF_FIELD_REWARD

    @property
    def spec(self) -> Spec:
        size = self.frame_size
        shape: tuple[int, ...] = (1 if self.picture == "grey" else 3, size, size)
        if self.dashboard_reader:
            shape = (camera.scene_rows(size) * size + BARS,)
        axes = 2 if self.action_map == "pedal" else 3
        return Spec(shape, axes, False, self.frame_stack, self.num_envs)

    @property
    def aids(self) -> str:
        kinds = ["progress"] * self.shaping + ["reward"] * self.tallies
        shaping = f"{' and '.join(kinds) or 'no'} shaping"
        domain = f", domain {self.domain}" * (self.domain != "source")
        return f"{shaping}, {'' if self.dashboard_reader else 'no '}dashboard reader{domain}"

    @property
    def return_label(self) -> str:
        exact = self.backend == "subprocess" and not self.shaping and not self.stall_frames
        return "score" if exact else "training return"

    def require_gymnasium(self) -> None:
        if importlib.util.find_spec("Box2D") is None:
            raise UsageError(
                "Gymnasium's CarRacing needs Box2D: pip install swig box2d-py, then get a score "
                "with python -m jaxppo.evaluate"
            )

    def gymnasium_env(self, render_mode: str | None = None) -> gymnasium.Env:
        env = gymnasium.make(ENV_ID, render_mode=render_mode, disable_env_checker=True)
        if self.domain != "source":
            domains.dress(env, domains.DOMAINS[self.domain])
        return env

    def game(self, env: gymnasium.Env, training: bool) -> RacingGame:
        return RacingGame(self, env, training)

    def preprocess(self, frames: Sequence[np.ndarray]) -> np.ndarray:
        frame = frames[-1]
        if frame.shape != (c.FRAME_SIZE, c.FRAME_SIZE, 3) or frame.dtype != np.uint8:
            raise UsageError(f"expected a uint8 96x96x3 frame, not {frame.dtype} {frame.shape}")
        small = preprocess.shrink(frame, self.frame_size, self.picture)
        if not self.dashboard_reader:
            return small
        scene = small[:, : camera.scene_rows(self.frame_size)]
        return preprocess.features(scene, preprocess.read_bars(frame))

    def controls(self, action: Any) -> Any:
        """From the agent's [-1, 1] to (steering, gas, brake), on the last axis."""
        xp = action.__array_namespace__()
        action = xp.clip(action, -1, 1)
        if self.action_map == "unscaled":
            return action
        if self.action_map == "box":
            return config.to_box(action, LOW, HIGH)
        if self.action_map == "doubled-steering":
            return xp.maximum(action, LOW) * (1 - LOW) + LOW
        pedal = action[..., 1] * (1 + self.gas_bias) + self.gas_bias
        gas, brake = xp.clip(pedal, 0, 1), xp.clip(-pedal, 0, 1) * self.brake_range
        return xp.stack([action[..., 0] * self.steering_range, gas, brake], axis=-1)

    def timestep(self, frame: Any, reward: Any, terminated: Any, truncated: Any) -> TimeStep:
        """The game's own outcome, before any shaping."""
        over = terminated | truncated
        return TimeStep(frame, reward * self.reward_scale, terminated, truncated, reward, over)
