"""Any Gymnasium environment, behind the agent's preprocessing and action repeat."""

from typing import TYPE_CHECKING, Any

import gymnasium
import numpy as np

from jaxppo.envs.games import Game
from jaxppo.types import TimeStep

if TYPE_CHECKING:
    from jaxppo.envs.general.config import GeneralConfig

# An evaluation must end, even if the environment has no time limit.
MAX_EVALUATION_STEPS = 100_000


class GeneralGame(Game):
    def __init__(self, config: "GeneralConfig", env: gymnasium.Env, training: bool) -> None:
        self.config, self.env, self.training = config, env, training

    def reset(self, seed: int | None) -> np.ndarray:
        self.steps = 0
        return self.config.preprocess([self.env.reset(seed=seed)[0]])

    def step(self, controls: Any) -> TimeStep:
        total = 0.0
        for _ in range(self.config.action_repeat):
            obs, reward, terminated, truncated, _ = self.env.step(controls)
            total += np.asarray(reward).item()
            self.on_frame()
            if terminated or truncated:
                break
        self.steps += 1
        truncated = truncated or (not self.training and self.steps >= MAX_EVALUATION_STEPS)
        frame = self.config.preprocess([obs])
        return TimeStep(frame, total, terminated, truncated, total, terminated or truncated)
