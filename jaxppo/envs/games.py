"""The games of one worker process, stepped in turn."""

from collections.abc import Callable

import numpy as np

from jaxppo.envs.config import Config, Game
from jaxppo.types import TimeStep


def training_game(config: Config) -> Game:
    return config.game(config.gymnasium_env(), training=True)


class Games:
    """Results are a frame array and one array of numbers, which keeps each message small."""

    def __init__(self, factory: Callable[[], Game], count: int) -> None:
        self.games = [factory() for _ in range(count)]

    def reset(self, seeds: list[int]) -> tuple[np.ndarray, np.ndarray]:
        return self._pack(
            [_first(game, seed) for game, seed in zip(self.games, seeds, strict=True)]
        )

    def step(self, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        turns = zip(self.games, self.over, actions, strict=True)
        return self._pack([_first(game, None) if over else game.step(a) for game, over, a in turns])

    def _pack(self, steps: list[TimeStep]) -> tuple[np.ndarray, np.ndarray]:
        self.over = [step.game_over for step in steps]
        numbers = [(*step[1:], game.lives) for step, game in zip(steps, self.games, strict=True)]
        return np.array([step.frame for step in steps]), np.array(numbers, np.float32)


def _first(game: Game, seed: int | None) -> TimeStep:
    return TimeStep(game.reset(seed), 0.0, False, False, 0.0, False)
