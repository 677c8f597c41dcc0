"""Fast reinforcement learning from pixels, on JAX.

Names load on first use, so that worker processes can import the package without JAX.
"""

import importlib
from typing import Any

import gymnasium

_MODULES = "distributions", "envs", "hardware", "losses", "presets", "rollout"
_HOMES = {
    **{name: (f"jaxppo.{name}", None) for name in _MODULES},
    "ppo": ("jaxppo.agents.ppo", None),
    "td3": ("jaxppo.agents.td3", None),
    "run": ("jaxppo.launch", "run"),
    "load_encoder": ("jaxppo.runs.weights", "load_encoder"),
    "gae": ("jaxppo.returns", "gae"),
    "iterate": ("jaxppo.loop", "iterate"),
    "load_policy": ("jaxppo.runs.policy", "load_policy"),
    "Env": ("jaxppo.types", "Env"),
    "TimeStep": ("jaxppo.types", "TimeStep"),
    "Rollout": ("jaxppo.types", "Rollout"),
    "Spec": ("jaxppo.types", "Spec"),
}
__all__ = list(_HOMES)

gymnasium.register(
    "jaxppo/CarRacing-v3",
    entry_point="jaxppo.envs.car_racing.gymnasium_api:CarRacing",
    vector_entry_point="jaxppo.envs.car_racing.gymnasium_api:CarRacingVector",
    max_episode_steps=1000,
    reward_threshold=900,
)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'jaxppo' has no attribute {name!r}")
    home, attribute = _HOMES[name]
    module = importlib.import_module(home)
    return getattr(module, attribute) if attribute else module


def __dir__() -> list[str]:
    return __all__
