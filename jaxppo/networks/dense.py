"""A dense layer with low-precision operands and float32 sums."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike


class Dense(nn.Module):
    """`nn.Dense` with operands in `dtype`, and float32 parameters, sums and output."""

    features: int
    dtype: DTypeLike = jnp.float32
    gain: float = 2**0.5

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        shape = (x.shape[-1], self.features)
        kernel = self.param("kernel", nn.initializers.orthogonal(self.gain), shape)
        bias = self.param("bias", nn.initializers.zeros, (self.features,))
        x, kernel = x.astype(self.dtype), kernel.astype(self.dtype)
        return jnp.matmul(x, kernel, preferred_element_type=jnp.float32) + bias
