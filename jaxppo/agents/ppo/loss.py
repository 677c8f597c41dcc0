"""PPO's objective (Schulman et al., 2017, arXiv:1707.06347)."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxppo.agents.ppo.config import PpoConfig
from jaxppo.distributions import Distribution
from jaxppo.losses import clipped_surrogate, value_error
from jaxppo.types import Metrics, Observation, Params

# (params, network inputs [batch, ...]) -> (the policy's distributions, values [batch])
Forward = Callable[[Params, Observation], tuple[Distribution, Array]]


class Minibatch(NamedTuple):
    """The samples of one gradient step. Every array is [batch, ...]."""

    obs: Observation  # as the network takes it
    action: Array
    old_log_prob: Array  # of the action, when it was taken
    old_value: Array
    target: Array  # for the value
    advantage: Array  # standardised
    weight: Array  # 0 for a sample that is not valid; the weights of all devices sum to 1

    def mean(self, x: Array) -> Array:
        """Average `x` [batch] over the valid samples. Several devices' results are to be summed."""
        return jnp.where(self.weight > 0, self.weight * x, 0).sum()


Loss = Callable[[Params, Minibatch, Forward, PpoConfig], tuple[Array, Metrics]]


def ppo_loss(
    params: Params, batch: Minibatch, forward: Forward, config: PpoConfig
) -> tuple[Array, Metrics]:
    """Compute PPO's loss on a minibatch, and its terms for the log.

        r = policy(a | s) / old policy(a | s)
        L = mean[-min(r A, clip(r, 1 - e, 1 + e) A) + vf_coef (V(s) - target)^2 / 2 - ent_coef H]

    Args:
        params: the network's variables, with respect to which the loss is differentiated.
        batch: the samples.
        forward: applies the network.
        config: has e, which is `clip_coef`, and the weights of the terms.
    """
    policy, value = forward(params, batch.obs)
    log_ratio = jnp.where(batch.weight > 0, policy.log_prob(batch.action) - batch.old_log_prob, 0)
    ratio = jnp.exp(log_ratio)
    value_clip = (config.value_clip or config.clip_coef) if config.clip_vloss else None

    policy_loss = batch.mean(clipped_surrogate(ratio, batch.advantage, config.clip_coef))
    value_loss = batch.mean(value_error(value, batch.target, batch.old_value, value_clip))
    entropy = batch.mean(policy.entropy())
    loss = policy_loss + config.vf_coef * value_loss - config.ent_coef * entropy
    return loss, {
        "policy_loss": policy_loss,
        "value_loss": value_loss,
        "entropy": entropy,
        "approx_kl": batch.mean(ratio - 1 - log_ratio),
        "clipfrac": batch.mean(jnp.abs(ratio - 1) > config.clip_coef),
    }
