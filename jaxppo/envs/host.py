"""What the host backends share: seeds, and the `Env` record around a batch of games."""

from typing import Protocol

import jax
import numpy as np

from jaxppo.envs.config import FIRST_TRAINING_SEED
from jaxppo.errors import RunError
from jaxppo.types import Env, Spec, TimeStep


class Batch(Protocol):
    """Games that restart themselves on the step after they end."""

    lives: np.ndarray

    def reset(self, seeds: list[int]) -> np.ndarray: ...

    def step(self, actions: np.ndarray) -> TimeStep: ...

    def close(self) -> None: ...


def training_seeds(key: jax.Array, count: int) -> list[int]:
    """Drawn, not counted up, so that runs with neighbouring seeds share no environment."""
    generator = np.random.default_rng(np.asarray(jax.random.key_data(key)))
    choices = 2**31 - FIRST_TRAINING_SEED
    return (FIRST_TRAINING_SEED + generator.choice(choices, count, replace=False)).tolist()


def as_env(batch: Batch, spec: Spec, num_envs: int) -> Env:
    def reset(key: jax.Array) -> tuple[None, TimeStep]:
        zero, no = np.zeros(num_envs, np.float32), np.zeros(num_envs, bool)
        return None, TimeStep(batch.reset(training_seeds(key, num_envs)), zero, no, no, zero, no)

    def step(state: None, action: np.ndarray) -> tuple[None, TimeStep]:
        action = np.asarray(action)
        _check(action, spec, num_envs)
        return None, batch.step(action)

    return Env(spec, num_envs, False, reset, step, close=batch.close)


def _check(action: np.ndarray, spec: Spec, num_envs: int) -> None:
    """envpool checks nothing: it aborts on too few actions, and pays a lap for a NaN."""
    shape = (num_envs,) if spec.discrete else (num_envs, spec.action_size)
    if action.shape != shape:
        raise ValueError(f"expected actions of shape {shape}, not {action.shape}")
    if not np.isfinite(action).all():
        raise RunError("an action was not finite")
    if spec.discrete and not 0 <= action.min() <= action.max() < spec.action_size:
        raise ValueError(f"actions must be 0 to {spec.action_size - 1}, not {action}")
