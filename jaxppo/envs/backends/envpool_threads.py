"""The `envpool` backend: environments in C++, on threads (Weng et al., 2022)."""

import importlib.util
from typing import Any

import numpy as np

from jaxppo.envs.config import EnvConfig
from jaxppo.errors import UsageError
from jaxppo.fields import Value


class EnvPool:
    """One of envpool's tasks, as it comes. A family turns what it returns into time steps."""

    def __init__(self, config: EnvConfig, **options: Value) -> None:
        if importlib.util.find_spec("envpool") is None:
            raise UsageError("envpool is not installed; use --backend subprocess")
        self.config, self.options = config, options
        self._pool: Any = None

    def reset(self, seeds: list[int]) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        """Make a new pool, since only then does envpool take seeds. Return its reset's result."""
        import envpool  # this takes a second

        # It spells a few names in its own way, such as TicTacToe3d.
        names = {name.lower(): name for name in envpool.list_all_envs()}
        self._pool = envpool.make_gymnasium(
            names[self.config.env.lower()],
            num_envs=len(seeds),
            num_threads=self.config.workers_for(len(seeds)),
            seed=seeds,
            **self.options,
        )
        return self._pool.reset()

    def step(self, actions: np.ndarray, env_ids: np.ndarray | None = None) -> tuple:
        """Step all environments, or those in `env_ids`, and return Gymnasium's five results."""
        return self._pool.step(actions, env_ids)

    def close(self) -> None:
        """End the threads, which only dropping the pool does."""
        self._pool = None
