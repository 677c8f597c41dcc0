"""Training episodes from whole games, the same on either backend: lives, serves and clipping."""

import numpy as np

from jaxppo.envs.atari.config import AtariConfig
from jaxppo.envs.host import Batch
from jaxppo.types import TimeStep


class Lives:
    """After a lost life the game goes on. The step whose action is ignored serves the next ball."""

    def __init__(self, config: AtariConfig, games: Batch) -> None:
        self.config, self.games = config, games
        self.lives = np.zeros(config.num_envs)
        self.serve = config.serve_action or 0

    def reset(self, seeds: list[int]) -> np.ndarray:
        frames = self.games.reset(seeds)
        self.lives = self.games.lives
        self.waiting = self.restarted = np.zeros(len(seeds), bool)
        return frames

    def step(self, actions: np.ndarray) -> TimeStep:
        step = self.games.step(np.where(self.waiting, self.serve, actions))
        if self.config.episodic_life:
            # Some games show no lives for a while before they end.
            lost = (self.games.lives > 0) & (self.games.lives < self.lives)
            self.waiting = lost & ~step.game_over & ~self.restarted
            step = step._replace(terminated=step.terminated | self.waiting)
        self.lives, self.restarted = self.games.lives, step.game_over
        return step._replace(reward=np.sign(step.reward)) if self.config.clip_rewards else step

    def close(self) -> None:
        self.games.close()
