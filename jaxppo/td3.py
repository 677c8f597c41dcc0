"""TD3 (Fujimoto et al., 2018, arXiv:1802.09477) and DDPG, ready to train."""

import flax.linen as nn
import optax

from jaxppo.agents import replay
from jaxppo.agents.observations import Policy
from jaxppo.agents.optimizer import Optimizer
from jaxppo.agents.td3.agent import State, Td3
from jaxppo.agents.td3.loss import actor_loss, critic_loss, td3_target
from jaxppo.agents.td3.network import actor_and_critics
from jaxppo.axis import DeviceAxis
from jaxppo.errors import UsageError
from jaxppo.hardware.compiling import jit_anywhere
from jaxppo.ports.networks import parts_for
from jaxppo.settings.agents import Td3Settings as Config
from jaxppo.specs import Spec
from jaxppo.types import SHARED, Agent, Params

__all__ = ["Config", "Policy", "State", "actor_loss", "critic_loss", "make", "td3_target"]


def make(
    spec: Spec,
    config: Config | None = None,
    *,
    network: tuple[nn.Module, nn.Module] | None = None,
    torso: nn.Module | None = None,
    optimizer: optax.GradientTransformation | None = None,
    encoder: Params = None,
    axis_name: str | None = None,
) -> Agent:
    """Make TD3, as a record of pure, compiled functions.

    Args:
        spec: the environments'. Its `num_envs` shapes the replay.
        config: the settings.
        network: replaces the networks. It is an actor, from observations to [batch, action_size]
            before tanh; and the critics, from observations and actions to [critics, batch].
        torso: replaces the feature extractor alone. The actor and each critic get a copy.
        optimizer: replaces gradient clipping and Adam, and is used as it is.
        encoder: weights from `jaxppo.load_encoder`, for settings with a `latent_size`.
        axis_name: the `shard_map` axis over which environments are split, if any.
    """
    config, axis = config or Config(), DeviceAxis(axis_name)
    config.check(spec)
    if network is not None and (torso is not None or config.train_encoder):
        raise UsageError("network= is the whole networks, so it takes no torso and no encoder")
    parts, transform = parts_for(spec, config, torso, encoder, axis)
    actor, critics = network or actor_and_critics(parts, config.num_critics)
    td3 = Td3(spec, config, transform, actor, critics, Optimizer.of(config, optimizer, axis), axis)
    shared = State._make([SHARED] * len(State._fields))
    return Agent(
        init=jit_anywhere(td3.init),
        act=jit_anywhere(td3.act),
        mode=jit_anywhere(td3.mode),
        update=jit_anywhere(td3.update),
        num_steps=config.num_steps,
        axis_name=axis_name,
        env_axes=shared._replace(replay=replay.ENV_AXES),
    )
