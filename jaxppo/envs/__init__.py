"""Environments, by id. Backends load on first use: workers import this package without JAX."""

import dataclasses
import importlib
from typing import Any

from jaxppo.envs import ids
from jaxppo.envs.config import Config
from jaxppo.errors import unknown
from jaxppo.types import Env

_BACKENDS = {
    "jax": "jaxppo.envs.car_racing.training",
    "envpool": "jaxppo.envs.envpool_backend",
    "subprocess": "jaxppo.envs.subprocess_backend",
}


def make(env_id: str, **settings: Any) -> Env:
    """A batch of environments. `settings` are the command's, as in `num_envs=128`."""
    return build(configure(env_id, **settings))


def configure(env_id: str, **settings: Any) -> Config:
    kind, implied = ids.resolve(env_id)
    names = [field.name for field in dataclasses.fields(kind)]
    for name in settings.keys() - names:
        raise unknown(f"{implied['env']} setting", name, names)
    return kind(**implied | settings)


def build(config: Config) -> Env:
    return importlib.import_module(_BACKENDS[config.backend]).make(config)
