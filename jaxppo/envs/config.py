"""The settings that every game has, and what a game must tell the rest of the package."""

from __future__ import annotations

import abc
import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

import gymnasium
import numpy as np

from jaxppo import fields
from jaxppo.fields import setting
from jaxppo.types import Spec

if TYPE_CHECKING:
    from jaxppo.envs.games import Game

# Episode i of an evaluation uses its seed + i. Training's seeds lie above both ranges.
TEST_SEED, VALIDATION_SEED, FIRST_TRAINING_SEED = 0, 2**23, 2**24


def count_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def to_box(action: Any, low: np.ndarray, high: np.ndarray) -> Any:
    """From the agent's [-1, 1] to an environment's bounds, in NumPy or JAX."""
    return (low + (action + 1) / 2 * (high - low)).clip(low, high)


@dataclass(frozen=True)
class Config(abc.ABC):
    """Subclasses add a game's own settings. Nothing in them may import JAX: workers load them."""

    # How evaluation picks actions unless told.
    default_actions: ClassVar[str]
    # What the help calls this kind of environment.
    title: ClassVar[str]

    env: str = setting(
        "", "CarRacing-v3, Breakout-v5, or any Gymnasium id or module:Id-v0", shape="ID"
    )
    backend: str = setting(
        "jax", "what runs the environments", choices=("jax", "envpool", "subprocess")
    )
    num_envs: int = setting(128, "environments stepped together", low=1, high=2**20)
    num_workers: int = setting(0, "host processes or threads; 0 is one for each core", low=0)
    worker_timeout: float = setting(
        60.0, "seconds before a silent worker counts as hung", low=0.1, high=1e6
    )
    action_repeat: int = setting(4, "frames for which an action is held", low=1, high=100)
    frame_size: int = setting(24, "longer side of the picture that the agent sees", low=8, high=512)
    frame_stack: int = setting(1, "pictures that the agent sees at once", low=1, high=64)

    def __post_init__(self) -> None:
        fields.check(self)

    def workers_for(self, games: int) -> int:
        return min(self.num_workers or games, count_cores(), games)

    def require_gymnasium(self) -> None:
        """Raise a `UsageError` if Gymnasium's version of the game cannot run here."""
        return

    @property
    @abc.abstractmethod
    def spec(self) -> Spec: ...

    @property
    @abc.abstractmethod
    def aids(self) -> str:
        """What a reader of a score should know about how it was got."""

    @property
    def most_lanes(self) -> int:
        """How many episodes an evaluation's worker may play in step."""
        return 1

    @property
    def return_label(self) -> str:
        """What the mean raw return of training episodes may be called."""
        return "score"

    @abc.abstractmethod
    def gymnasium_env(self, render_mode: str | None = None) -> gymnasium.Env:
        """The untouched environment, which steps one frame at a time."""

    @abc.abstractmethod
    def game(self, env: gymnasium.Env, training: bool) -> Game:
        """`env` behind this preprocessing and action repeat; if `training`, behind shaping too."""

    @abc.abstractmethod
    def preprocess(self, frames: Sequence[np.ndarray]) -> np.ndarray:
        """The agent's frame, from the environment's latest one or two."""

    @abc.abstractmethod
    def controls(self, action: Any) -> Any:
        """The environment's action for the agent's, or a batch for a batch."""

    @property
    def serve_action(self) -> int | None:
        """The action that starts play, in a game that waits for one."""
        return None
