"""The agent of a run, and the shapes of its weights."""

from typing import Any, NamedTuple

import jax
import numpy as np

from jaxppo import agents
from jaxppo.agents.inputs import Policy
from jaxppo.errors import UsageError
from jaxppo.networks.config import NetworkConfig
from jaxppo.networks.models import Encoder
from jaxppo.runs.settings import Settings
from jaxppo.types import Agent, Spec


class Custom(NamedTuple):
    """What a Python caller hands over in place of the defaults."""

    network: Any = None
    optimizer: Any = None


def make_agent(
    settings: Settings, custom: Custom, encoder: Any = None, axis_name: str | None = None
) -> Agent:
    spec, config = settings.env.spec, settings.agent
    if "network" in settings.run.custom and custom.network is None:
        raise UsageError("the run has a network of its own: in Python, pass it as network=")
    if config.frozen_encoder and encoder is None:  # a whole policy is about to replace it
        encoder = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), encoder_shapes(spec, config))
    return agents.make(spec, config, **custom._asdict(), encoder=encoder, axis_name=axis_name)


def policy_shapes(settings: Settings, network: Any) -> Policy:
    return jax.eval_shape(make_agent(settings, Custom(network)).init, jax.random.key(0)).policy


def encoder_shapes(spec: Spec, config: NetworkConfig) -> Any:
    obs = jax.ShapeDtypeStruct((1, *spec.observation_shape), spec.dtype)
    return jax.eval_shape(Encoder(config).init, jax.random.key(0), obs)["params"]
