"""The family of environments that are handed over in Python as a whole `jaxppo.Env`."""

import dataclasses
from dataclasses import dataclass
from typing import NoReturn

import numpy as np

from jaxppo.envs.config import EnvConfig
from jaxppo.envs.general.factory import FROM_PYTHON, PASS_IT_AGAIN
from jaxppo.envs.task import EnvLike, Family, Task
from jaxppo.errors import UsageError
from jaxppo.fields import Value, Values, inherited, setting
from jaxppo.specs import ArraySpec, Spec, SpecTree, map_specs
from jaxppo.types import Env, NumPyOrJax, Observation


@dataclass(frozen=True, kw_only=True)
class FunctionalConfig(EnvConfig):
    """The record of an `Env`. It does its own preprocessing, so there is nothing to choose."""

    action_repeat: int = inherited(EnvConfig, "action_repeat", 1)
    spaces: dict = setting({}, "")  # its spec as JSON, so that a policy needs no environment
    source: Env | None = dataclasses.field(default=None, repr=False, compare=False)


def _recognise(env: EnvLike, given: Values) -> Values | None:
    if not isinstance(env, Env):
        return None
    fixed: Values = {"num_envs": env.num_envs, "frame_stack": env.spec.stack}
    fixed |= {"action_repeat": 1, "backend": "jax"}
    for name, value in fixed.items():
        if given.get(name, value) != value:
            raise UsageError(f"an Env has its own {name}, {value}, so it cannot be {given[name]}")
    frame = map_specs(lambda array: [array.dtype, list(array.shape)], env.spec.frame)
    spaces = {"frame": frame, "action_size": env.spec.action_size, "discrete": env.spec.discrete}
    return fixed | {"env": FROM_PYTHON, "source": env, "spaces": spaces}


def _frame_spec(described: Value) -> SpecTree:
    if isinstance(described, dict):
        return {name: _frame_spec(part) for name, part in described.items()}
    dtype, shape = described
    return ArraySpec(tuple(shape), dtype)


def _as_frame(wanted: SpecTree, observation: Observation) -> Observation:
    if not isinstance(wanted, ArraySpec):
        return {name: _as_frame(part, observation[name]) for name, part in wanted.items()}
    if np.shape(observation) != wanted.shape:
        raise UsageError(f"expected observations of {wanted.shape}, not {np.shape(observation)}")
    return np.array(observation, wanted.dtype)


def _task(config: FunctionalConfig) -> Task:
    spec = Spec(
        frame=_frame_spec(config.spaces["frame"]),
        action_size=config.spaces["action_size"],
        discrete=config.spaces["discrete"],
        stack=config.frame_stack,
        num_envs=config.num_envs,
    )

    def env_action(action: NumPyOrJax) -> NumPyOrJax:
        return action.tolist() if spec.discrete else action.clip(-1, 1)

    def build(num_envs: int) -> Env:
        if config.source is None:
            raise UsageError(PASS_IT_AGAIN)
        # It is still needed for scoring when training ends, so whoever gave it closes it.
        return config.source._replace(spec=spec, close=lambda: None)

    def on_gymnasium() -> NoReturn:
        raise UsageError("the run's environment is a Python object, with no Gymnasium id")

    return Task(
        spec=spec,
        preprocess=lambda observation, previous=None: _as_frame(spec.frame, observation),
        env_action=env_action,
        build=build,
        on_gymnasium=on_gymnasium,
        bytes_per_env=lambda: 10 * spec.frame_bytes,
        conditions="its own rewards and episodes",
        own_env=config.source,
    )


FAMILY = Family("functional", "a jaxppo.Env", FunctionalConfig, _recognise, _task)
