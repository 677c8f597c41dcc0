"""One whole game on Gymnasium's ALE, stepped as envpool steps it."""

from typing import TYPE_CHECKING, Any

import gymnasium
import numpy as np

from jaxppo.envs.games import Game
from jaxppo.types import TimeStep

if TYPE_CHECKING:
    from jaxppo.envs.atari.config import AtariConfig

# 30 minutes of play.
MAX_FRAMES = 108_000


class AtariGame(Game):
    def __init__(self, config: "AtariConfig", env: gymnasium.Env) -> None:
        self.config, self.env = config, env
        # The emulator is driven directly: Gymnasium's `step` would copy every skipped screen.
        self.ale: Any = env.get_wrapper_attr("ale")
        self.actions = self.ale.getMinimalActionSet()
        serve = config.serve_action
        self.last_idle = self.actions[serve] if serve is not None else 0

    def reset(self, seed: int | None) -> np.ndarray:
        self.env.reset(seed=seed)
        for _ in range(self.env.np_random.integers(self.config.noop_max)):
            self.ale.act(0)
            if self.ale.game_over():
                self.ale.reset_game()
        self.ale.act(self.last_idle)
        self.frames, self.lives = 0, self.ale.lives()
        return self.config.preprocess([self.ale.getScreenGrayscale()])

    def step(self, controls: int) -> TimeStep:
        reward, screens = 0.0, []
        for left in reversed(range(self.config.action_repeat)):
            reward += self.ale.act(self.actions[controls])
            self.on_frame()
            terminated = self.ale.game_over(with_truncation=False)
            if left < 2 or terminated:
                screens.append(self.ale.getScreenGrayscale())
            if terminated:
                break
        self.frames, self.lives = self.frames + self.config.action_repeat, self.ale.lives()
        truncated = not terminated and self.frames + self.config.action_repeat > MAX_FRAMES
        frame = self.config.preprocess(screens)
        return TimeStep(frame, reward, terminated, truncated, reward, terminated or truncated)
