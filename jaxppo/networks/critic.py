"""A network that estimates values and nothing else."""

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from jaxppo.types import Observation


class Critic(nn.Module):
    """Estimates the value of an observation, or of an observation and an action."""

    torso: nn.Module | None  # None if it is handed another torso's features
    hidden: nn.Module
    value: nn.Module

    def __call__(self, obs: Observation, action: Array | None = None) -> Array:
        """Map observations [batch, ...], and perhaps actions [batch, size], to values [batch]."""
        features = obs if self.torso is None else self.torso(obs)
        if action is not None:
            features = jnp.concatenate([features, action], axis=1)
        return self.value(self.hidden(features))[:, 0]
