"""A game on the host, and those of one worker process, stepped in turn."""

import abc
from typing import Any

import numpy as np

from jaxppo.envs.config import Config
from jaxppo.types import Spec, TimeStep


class Game(abc.ABC):
    """One environment on the host. It takes its own controls, and gives the agent's frames."""

    lives = 0

    @abc.abstractmethod
    def reset(self, seed: int | None) -> np.ndarray: ...

    @abc.abstractmethod
    def step(self, controls: Any) -> TimeStep: ...

    @staticmethod
    def on_frame() -> None:
        """Called after every frame, skipped ones too. A recorder replaces it."""
        return


def records(spec: Spec) -> tuple[np.dtype, np.dtype]:
    """One game's action, and its answer: a frame, the rest of a `TimeStep`, and its lives.

    They travel as bytes. Pickling arrays takes longer than a step of a simple game.
    """
    action = np.dtype("i4") if spec.discrete else np.dtype(("f4", (spec.action_size,)))
    return action, np.dtype([("frame", spec.dtype, spec.frame_shape), ("numbers", "f4", 6)])


class Games:
    def __init__(self, config: Config, count: int) -> None:
        self.games = [config.game(config.gymnasium_env(), training=True) for _ in range(count)]
        self.config, (self.action, self.answer) = config, records(config.spec)

    def reset(self, seeds: list[int]) -> bytes:
        turns = zip(self.games, seeds, strict=True)
        return self._pack([TimeStep.first(game.reset(seed)) for game, seed in turns])

    def step(self, actions: bytes) -> bytes:
        controls = self.config.controls(np.frombuffer(actions, self.action))
        turns = zip(self.games, self.over, controls, strict=True)
        return self._pack(
            [TimeStep.first(game.reset(None)) if over else game.step(a) for game, over, a in turns]
        )

    def _pack(self, steps: list[TimeStep]) -> bytes:
        self.over = [step.game_over for step in steps]
        answers = np.empty(len(steps), self.answer)
        answers["frame"] = [step.frame for step in steps]
        answers["numbers"] = [(*x[1:], y.lives) for x, y in zip(steps, self.games, strict=True)]
        return answers.tobytes()
