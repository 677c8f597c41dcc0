"""Atari games on envpool, played whole: `lives` cuts them into training episodes."""

import numpy as np

from jaxppo.envs.atari.config import MAX_FRAMES, AtariConfig
from jaxppo.envs.backends.batch import first_steps
from jaxppo.envs.backends.envpool_threads import EnvPool
from jaxppo.types import TimeStep


class EnvPoolGames:
    """A `HostBatch` of whole games, with raw rewards. Its `info` has the `lives` that are left."""

    def __init__(self, config: AtariConfig) -> None:
        self.pool = EnvPool(
            config,
            stack_num=1,
            img_height=config.frame_size,
            img_width=config.frame_size,
            frame_skip=config.action_repeat,
            noop_max=config.noop_max,
            repeat_action_probability=config.sticky_actions,
            max_episode_steps=MAX_FRAMES // config.action_repeat,
        )

    def reset(self, seeds: list[int]) -> TimeStep:
        """Start a game for each seed."""
        frames, info = self.pool.reset(seeds)
        return first_steps(frames, lives=info["lives"])

    def step(self, actions: np.ndarray) -> TimeStep:
        """Step each game with the agent's action [N], and return its raw reward and its lives."""
        frames, reward, terminated, truncated, info = self.pool.step(actions.astype(np.int32))
        game_over, lives = terminated | truncated, info["lives"]
        return TimeStep(frames, reward, terminated, truncated, reward, game_over, {"lives": lives})

    def close(self) -> None:
        """End the envpool threads that step the games."""
        self.pool.close()
