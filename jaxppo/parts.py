"""A run's agent, made from its settings and from whatever the user handed over in Python."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import flax.linen as nn
import jax
import numpy as np
import optax

from jaxppo import fields, ppo, td3
from jaxppo.agents.config import ADAM_SETTINGS
from jaxppo.errors import UsageError
from jaxppo.ports.networks import PortedArchitecture
from jaxppo.settings.stored import up_to_date
from jaxppo.settings.whole import Settings
from jaxppo.specs import Spec
from jaxppo.storage.checkpoint import Checkpoint
from jaxppo.types import Agent, Params, PyTree


class OwnParts(NamedTuple):
    """What a Python caller hands over in place of ours. A run directory holds none of it."""

    agent: Callable[[Spec], Agent] | None = None
    network: nn.Module | tuple[nn.Module, nn.Module] | None = None
    torso: nn.Module | None = None
    optimizer: optax.GradientTransformation | None = None

    @property
    def names(self) -> list[str]:
        """The names of the parts that were given."""
        return [name for name, part in self._asdict().items() if part is not None]

    def require_those_of(self, settings: Settings, for_training: bool) -> None:
        """Refuse unless these are the parts that a run has. Playing needs no optimiser."""
        for name in self._fields:
            needed = name in settings.own_parts or (name == "agent" and settings.agent is None)
            if needed and name not in self.names and (for_training or name != "optimizer"):
                raise UsageError(f"the run has its own {name}: in Python, pass it as {name}=")
            if name in self.names and not needed:
                raise UsageError(f"the run has no {name} of its own, so it takes no {name}=")


def make_agent(
    settings: Settings, parts: OwnParts, encoder: Params = None, axis_name: str | None = None
) -> Agent:
    """Make the agent that some settings describe, with the user's own parts in it."""
    spec, config = settings.spec, settings.agent
    if config is None:
        assert parts.agent is not None
        if not isinstance(agent := parts.agent(spec), Agent):
            raise UsageError(f"agent= must return a jaxppo.Agent, not {type(agent).__name__}")
        return agent
    if parts.optimizer is not None:  # it replaces whatever the preset says of Adam
        unset = {name: fields.default_of(config, name) for name in ADAM_SETTINGS}
        config = dataclasses.replace(config, **unset)
    if config.frozen_encoder and encoder is None:  # a whole policy is about to replace it
        shapes = PortedArchitecture(spec, config).encoder_shapes()
        encoder = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), shapes)
    make: Callable[..., Agent] = ppo.make if isinstance(config, ppo.Config) else td3.make
    return make(
        spec,
        config,
        network=parts.network,
        torso=parts.torso,
        optimizer=parts.optimizer,
        encoder=encoder,
        axis_name=axis_name,
    )


def policy_shapes(agent: Agent) -> PyTree:
    """Return the shape and type of each array of an agent's policy, without computing any."""
    state = jax.eval_shape(agent.init, jax.random.key(0))
    if not hasattr(state, "policy"):
        raise UsageError("an agent's state must have a field named policy, as a NamedTuple can")
    return state.policy


def read_policy(saved: Checkpoint, settings: Settings, shapes: PyTree) -> PyTree:
    """Take the policy out of a checkpoint of the run with these settings."""
    template = {"agent": {"policy": shapes}}
    saved = up_to_date(saved, settings)
    of_policy = {
        name: array
        for name, array in saved.arrays.items()
        if name == "agent/policy" or name.startswith("agent/policy/")
    }
    return saved._replace(arrays=of_policy).restore(template)["agent"]["policy"]
