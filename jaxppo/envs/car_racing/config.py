"""How an agent sees, drives and is rewarded in CarRacing, on any backend."""

import importlib.util
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import gymnasium
import numpy as np

from jaxppo.envs import config
from jaxppo.envs.car_racing import constants as c
from jaxppo.envs.car_racing import preprocess
from jaxppo.envs.car_racing.game import RacingGame
from jaxppo.errors import UsageError
from jaxppo.fields import setting
from jaxppo.types import Spec, TimeStep

ENV_ID = "CarRacing-v3"
BARS = 7


@dataclass(frozen=True)
class RacingConfig(config.Config):
    default_actions = "mode"

    dashboard_reader: bool = setting(True, "give the policy the dashboard's bars as numbers")
    shaping: bool = setting(True, "reward progress, and end a training episode once it is lost")
    reward_scale: float = setting(0.02, "training rewards are multiplied by this", low=0)
    lost_lap_penalty: float = setting(30.0, "shaping: the cost of skipping a tile", low=0)
    grass_penalty: float = setting(0.5, "shaping: the cost of a wheel on grass, a step", low=0)
    patience: int = setting(80, "shaping: frames without progress that lose the lap", low=1)
    steering_range: float = setting(0.5, "the steering of the largest action", low=0, high=1)
    brake_range: float = setting(0.7, "the braking of the largest action", low=0, high=1)
    gas_bias: float = setting(0.3, "the gas of the middle action", low=0, high=4)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.frame_size % 8 or self.frame_size > c.FRAME_SIZE:
            raise UsageError(
                f"--frame-size must be a multiple of 8 up to 96 on {ENV_ID}, not {self.frame_size}"
            )
        if self.backend == "envpool" and (self.dashboard_reader or self.shaping):
            raise UsageError(
                "envpool's CarRacing has another dashboard and hides its state, so the dashboard "
                "reader and shaping cannot run on it; use --preset racer-cnn or another backend"
            )

    @property
    def spec(self) -> Spec:
        size = self.frame_size
        vector = (preprocess.scene_rows(size) * size + BARS,)
        return Spec(
            vector if self.dashboard_reader else (1, size, size), 2, False, self.frame_stack
        )

    @property
    def aids(self) -> str:
        shaping = "progress shaping" if self.shaping else "no shaping"
        return f"{shaping}, {'' if self.dashboard_reader else 'no '}dashboard reader"

    @property
    def return_label(self) -> str:
        exact = self.backend == "subprocess" and not self.shaping
        return "score" if exact else "training return"

    def require_gymnasium(self) -> None:
        if importlib.util.find_spec("Box2D") is None:
            raise UsageError("Gymnasium's CarRacing needs Box2D: pip install swig box2d-py")

    def gymnasium_env(self, render_mode: str | None = None) -> gymnasium.Env:
        return gymnasium.make(ENV_ID, render_mode=render_mode, disable_env_checker=True)

    def game(self, env: gymnasium.Env, training: bool) -> RacingGame:
        return RacingGame(self, env, shaped=training and self.shaping)

    def preprocess(self, frames: Sequence[np.ndarray]) -> np.ndarray:
        frame = frames[-1]
        if frame.shape != (c.FRAME_SIZE, c.FRAME_SIZE, 3) or frame.dtype != np.uint8:
            raise UsageError(f"expected a uint8 96x96x3 frame, not {frame.dtype} {frame.shape}")
        grey = preprocess.shrink(frame, self.frame_size)
        if not self.dashboard_reader:
            return grey
        scene = grey[:, : preprocess.scene_rows(self.frame_size)]
        return preprocess.features(scene, preprocess.read_bars(frame))

    def controls(self, action: Any) -> Any:
        """(steering, pedal) in [-1, 1] to (steering, gas, brake), on the last axis."""
        xp = action.__array_namespace__()
        action = xp.clip(action, -1, 1)
        pedal = action[..., 1] * (1 + self.gas_bias) + self.gas_bias
        gas, brake = xp.clip(pedal, 0, 1), xp.clip(-pedal, 0, 1) * self.brake_range
        return xp.stack([action[..., 0] * self.steering_range, gas, brake], axis=-1)

    def timestep(self, frame: Any, reward: Any, terminated: Any, truncated: Any) -> TimeStep:
        """The game's own outcome, before any shaping."""
        over = terminated | truncated
        return TimeStep(frame, reward * self.reward_scale, terminated, truncated, reward, over)
