"""CarRacing on envpool, which has other tracks than Gymnasium's and no action repeat of its own."""

import numpy as np

from jaxppo.envs.backends.batch import first_steps
from jaxppo.envs.backends.envpool_threads import EnvPool
from jaxppo.envs.car_racing.task.config import RacingConfig
from jaxppo.envs.car_racing.task.controls import to_controls
from jaxppo.envs.car_racing.task.preprocess import preprocess
from jaxppo.envs.car_racing.task.shaping import plain_step
from jaxppo.types import TimeStep


class EnvPoolGames:
    """A `HostBatch` of games, with the game's own reward."""

    def __init__(self, config: RacingConfig) -> None:
        self.config, self.pool = config, EnvPool(config)

    def reset(self, seeds: list[int]) -> TimeStep:
        """Start a lap for each seed."""
        self.game_over = np.zeros(len(seeds), bool)
        pictures, _ = self.pool.reset(seeds)
        return first_steps(self._frames(pictures))

    def step(self, actions: np.ndarray) -> TimeStep:
        """Hold the agent's actions [N, size]. Later frames step only the games in mid-episode."""
        config, controls = self.config, to_controls(self.config, actions)
        pictures, reward, terminated, truncated, _ = self.pool.step(controls)
        floored = np.maximum(reward, config.least_reward)
        for _ in range(config.action_repeat - 1):
            playing = np.flatnonzero(~(self.game_over | terminated | truncated)).astype(np.int32)
            if not playing.size:
                break
            picture, more, ended, cut_short, info = self.pool.step(controls[playing], playing)
            rows = info["env_id"]
            pictures[rows], terminated[rows], truncated[rows] = picture, ended, cut_short
            reward[rows] += more
            floored[rows] += np.maximum(more, config.least_reward)
        self.game_over = terminated | truncated
        step = plain_step(config, self._frames(pictures), floored, terminated, truncated)
        return step._replace(raw_reward=reward)

    def close(self) -> None:
        """End the pool's threads."""
        self.pool.close()

    def _frames(self, pictures: np.ndarray) -> np.ndarray:
        return np.array([preprocess(self.config, picture) for picture in pictures])
