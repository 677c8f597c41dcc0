"""Training episodes from whole games, the same on every backend: lives, serves and clipping."""

import numpy as np

from jaxppo.envs.atari.config import AtariConfig
from jaxppo.envs.backends.batch import HostBatch
from jaxppo.types import TimeStep


class EpisodicLives:
    """A `HostBatch` in which a lost life ends an episode, though the game goes on.

    The step after an episode's end ignores the agent's action, and presses FIRE to serve. The
    `info` has `life_return`: the raw return of the game so far, over the episodes that it has had.
    """

    def __init__(self, config: AtariConfig, games: HostBatch, fire_action: int | None) -> None:
        self.config, self.games, self.serve_action = config, games, fire_action or 0

    def reset(self, seeds: list[int]) -> TimeStep:
        """Start a game for each seed."""
        step = self.games.reset(seeds)
        self.lives = step.info["lives"]
        self.lost_life = self.game_over = np.zeros(len(seeds), bool)
        self.score, self.episodes = (
            np.zeros(len(seeds), np.float32),
            np.ones(len(seeds), np.float32),
        )
        return step._replace(info={"life_return": self.score})

    def step(self, actions: np.ndarray) -> TimeStep:
        """Step each game with the agent's action [N], or with a serve after a lost life."""
        step = self.games.step(np.where(self.lost_life, self.serve_action, actions))
        restarted, lives = self.game_over, step.info["lives"]
        self.score = np.where(restarted, 0, self.score) + step.raw_reward
        self.episodes = np.where(restarted, 1, self.episodes + self.lost_life)
        if self.config.episodic_life:
            # Some games show no lives for a while before they end.
            self.lost_life = (lives > 0) & (lives < self.lives) & ~step.game_over & ~restarted
        self.lives, self.game_over = lives, step.game_over
        return step._replace(
            reward=np.sign(step.reward) if self.config.clip_rewards else step.reward,
            terminated=step.terminated | self.lost_life,
            info={"life_return": self.score / self.episodes},
        )

    def close(self) -> None:
        """Close the batch of games that this wraps."""
        self.games.close()
