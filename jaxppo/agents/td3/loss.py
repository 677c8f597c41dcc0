"""TD3's target and its two objectives (Fujimoto et al., 2018, arXiv:1802.09477).

Each takes its networks as functions, with their weights already bound.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array

from jaxppo.agents.replay import Transitions
from jaxppo.agents.td3.config import Td3Config
from jaxppo.types import Observation

# observations [batch, ...] -> actions [batch, size], before their tanh
ActorFunction = Callable[[Observation], Array]
# observations [batch, ...], actions [batch, size] -> values [critics, batch]
CriticsFunction = Callable[[Observation, Array], Array]


def td3_target(
    key: Array,
    batch: Transitions,
    target_actor: ActorFunction,
    target_critics: CriticsFunction,
    config: Td3Config,
) -> Array:
    """Compute what the critics should predict for each transition: [batch].

    y = reward + discount * min_i Q'_i(s', clip(actor'(s') + clip(noise)))
    """
    noise = config.policy_noise * jax.random.normal(key, batch.action.shape)
    noise = jnp.clip(noise, -config.noise_clip, config.noise_clip)
    next_action = jnp.clip(jnp.tanh(target_actor(batch.next_obs)) + noise, -1, 1)
    return batch.reward + batch.discount * target_critics(batch.next_obs, next_action).min(axis=0)


def critic_loss(values: Array, target: Array, weight: Array) -> Array:
    """Compute the critics' loss for each transition, w sum_i (Q_i(s, a) - y)^2: [batch].

    Args:
        values: [critics, batch]; Q_i(s, a).
        target: [batch]; y, from `td3_target`.
        weight: [batch]; w, which corrects for prioritized sampling.
    """
    return weight * jnp.sum((values - target) ** 2, axis=0)


def actor_loss(
    obs: Observation, actor: ActorFunction, critics: CriticsFunction
) -> tuple[Array, Array]:
    """Compute -Q_1(s, actor(s)) for each of the observations [batch, ...], and its saturation.

    Both are [batch]. The saturation is the mean square of the action before tanh. It is worth a
    small penalty, since a tanh that saturates learns no more.
    """
    unbounded = actor(obs)
    return -critics(obs, jnp.tanh(unbounded))[0], jnp.mean(unbounded**2, axis=1)
