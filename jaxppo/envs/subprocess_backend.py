"""Gymnasium's own environments in worker processes, several to a worker."""

import itertools
from collections.abc import Callable
from functools import partial

import numpy as np

from jaxppo.envs import host
from jaxppo.envs.atari.config import AtariConfig
from jaxppo.envs.atari.lives import Lives
from jaxppo.envs.config import Config, Game
from jaxppo.envs.games import Games, training_game
from jaxppo.envs.worker import Worker
from jaxppo.types import Env, TimeStep


def make(config: Config) -> Env:
    workers = config.workers_for(config.num_envs)
    batch: host.Batch
    batch = Workers(partial(training_game, config), config.num_envs, workers, config.worker_timeout)
    if isinstance(config, AtariConfig):
        batch = Lives(config, batch)
    return host.as_env(batch, config.spec, config.num_envs)


class Workers:
    def __init__(
        self, factory: Callable[[], Game], games: int, workers: int, timeout: float
    ) -> None:
        bounds = [games * i // workers for i in range(workers + 1)]
        self.shares = [slice(*pair) for pair in itertools.pairwise(bounds)]
        self.workers = [
            Worker(f"worker {i}", partial(Games, factory, share.stop - share.start), timeout)
            for i, share in enumerate(self.shares)
        ]

    def reset(self, seeds: list[int]) -> np.ndarray:
        return self._call("reset", seeds).frame

    def step(self, actions: np.ndarray) -> TimeStep:
        return self._call("step", actions)

    def close(self) -> None:
        for worker in self.workers:
            worker.close()

    def _call(self, method: str, inputs: list[int] | np.ndarray) -> TimeStep:
        for worker, share in zip(self.workers, self.shares, strict=True):
            worker.send(method, inputs[share])
        frames, numbers = zip(*[worker.receive() for worker in self.workers], strict=True)
        *outcome, self.lives = np.concatenate(numbers).T
        return TimeStep.from_numbers(np.concatenate(frames), outcome)
