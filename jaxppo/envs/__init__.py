"""Environments, by id. Backends load on first use: workers import this package without JAX."""

import dataclasses
import importlib
import importlib.util
from collections.abc import Callable
from typing import Any

import gymnasium

from jaxppo.envs import ids
from jaxppo.envs.config import Config
from jaxppo.errors import UsageError, unknown
from jaxppo.types import Env

_BACKENDS = {
    "jax": "jaxppo.envs.car_racing.training",
    "envpool": "jaxppo.envs.envpool_backend",
    "subprocess": "jaxppo.envs.subprocess_backend",
}


def make(env_id: str | Callable[[], gymnasium.Env], **settings: Any) -> Env:
    """A batch of environments, from an id or a factory. `settings` are as in `num_envs=128`."""
    return build(configure(env_id, **settings))


def configure(env_id: Any, **settings: Any) -> Config:
    kind, implied = ids.resolve(settings | {"env": env_id})
    names = [field.name for field in dataclasses.fields(kind)]
    for name in settings.keys() - names:
        raise unknown(f"{implied['env']} setting", name, names)
    return kind(**implied | settings)


def require_backend(config: Config) -> None:
    if config.backend == "subprocess":
        config.require_gymnasium()
    if config.backend == "envpool" and importlib.util.find_spec("envpool") is None:
        raise UsageError("envpool is not installed; use --backend subprocess")


def build(config: Config, processes: int = 1) -> Env:
    """On a host backend, each of several processes steps its own share of the environments."""
    if isinstance(own := getattr(config, "source", None), Env):
        return own._replace(spec=config.spec)
    count = config.num_envs // (1 if config.backend == "jax" else processes)
    share = config if count == config.num_envs else dataclasses.replace(config, num_envs=count)
    require_backend(share)
    return importlib.import_module(_BACKENDS[config.backend]).make(share)._replace(spec=config.spec)
