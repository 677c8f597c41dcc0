"""Gymnasium's own environments in worker processes, several to a worker."""

import itertools
from functools import partial
from typing import Any

import numpy as np

from jaxppo.envs import host
from jaxppo.envs.atari.config import AtariConfig
from jaxppo.envs.atari.lives import Lives
from jaxppo.envs.config import Config
from jaxppo.envs.games import Games, records
from jaxppo.envs.worker import Worker
from jaxppo.types import Env, TimeStep


def make(config: Config) -> Env:
    batch: host.Batch = Workers(config)
    if isinstance(config, AtariConfig):
        batch = Lives(config, batch)
    return host.as_env(batch, config.spec, config.num_envs)


class Workers:
    def __init__(self, config: Config) -> None:
        count = config.workers_for(config.num_envs)
        bounds = [config.num_envs * i // count for i in range(count + 1)]
        self.shares = [slice(*pair) for pair in itertools.pairwise(bounds)]
        self.action, self.answer = records(config.spec)
        self.workers = [
            Worker(f"worker {i}", partial(Games, config, x.stop - x.start), config.worker_timeout)
            for i, x in enumerate(self.shares)
        ]

    def reset(self, seeds: list[int]) -> np.ndarray:
        return self._call("reset", [seeds[share] for share in self.shares]).frame

    def step(self, actions: np.ndarray) -> TimeStep:
        actions = actions.astype(self.action.base, copy=False)
        return self._call("step", [actions[share].tobytes() for share in self.shares])

    def close(self) -> None:
        for worker in self.workers:
            worker.close()

    def _call(self, method: str, inputs: list[Any]) -> TimeStep:
        for worker, share in zip(self.workers, inputs, strict=True):
            worker.send(method, share)
        answers = np.frombuffer(b"".join([x.receive() for x in self.workers]), self.answer)
        *outcome, self.lives = answers["numbers"].T.copy()
        return TimeStep.from_numbers(answers["frame"].copy(), outcome)
