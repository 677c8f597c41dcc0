"""The default network: one trunk under a policy head and a value head."""

import math

import flax.linen as nn
import jax.numpy as jnp
from jax import Array
from jax.typing import DTypeLike

from jaxppo.networks.conv import ConvStack
from jaxppo.networks.dense import Dense


class ActorCritic(nn.Module):
    """Observations [batch, ...] to a distribution's head [batch, n] and values [batch]."""

    head_size: int
    hidden_sizes: tuple[int, ...]
    conv_layers: tuple[tuple[int, int, int], ...] = ()
    layer_norm: bool = False
    log_std: bool = False  # append a learnt constant of the head's size, for a Gaussian
    pixel_centre: float = 0.0
    pixel_scale: float = 1 / 255
    dtype: DTypeLike = jnp.float32

    @nn.compact
    def __call__(self, x: Array) -> tuple[Array, Array]:
        if self.conv_layers:
            layers = self.conv_layers
            x = ConvStack(layers, self.dtype, self.pixel_centre, self.pixel_scale, name="convs")(x)
        elif x.ndim > 2:
            x = (x.reshape(len(x), -1).astype(jnp.float32) - self.pixel_centre) * self.pixel_scale
        for i, size in enumerate(self.hidden_sizes):
            x = Dense(size, self.dtype, math.sqrt(2), name=f"dense_{i}")(x)
            if self.layer_norm:
                x = nn.LayerNorm(epsilon=1e-5, name=f"norm_{i}")(x)
            x = nn.relu(x)
        head = Dense(self.head_size, jnp.float32, 0.01, name="policy")(x)
        if self.log_std:
            log_std = self.param("log_std", nn.initializers.zeros, (self.head_size,))
            head = jnp.concatenate([head, jnp.broadcast_to(log_std, head.shape)], axis=-1)
        return head, Dense(1, jnp.float32, 1.0, name="value")(x)[:, 0]
