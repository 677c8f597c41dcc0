"""A running mean and variance, merged batch by batch (Chan et al., 1979)."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxppo.losses import total

# Standardised values are held within this.
LIMIT = 10.0


class Moments(NamedTuple):
    samples: Array
    mean: Array
    variance: Array

    @classmethod
    def initial(cls, shape: tuple[int, ...] = ()) -> "Moments":
        return cls(jnp.zeros(()), jnp.zeros(shape), jnp.ones(shape))

    def merged(self, x: Array, valid: Array, axis_name: str | None = None) -> "Moments":
        """With the `valid` rows of `x`, [rows, *shape], of all shards."""
        weight = valid.reshape(-1, *[1] * self.mean.ndim)
        count = total(valid.sum(), axis_name)

        def average(y: Array) -> Array:
            return total(jnp.where(weight, y, 0).sum(0), axis_name) / jnp.maximum(count, 1)

        mean = average(x)
        share, shift = count / jnp.maximum(self.samples + count, 1), mean - self.mean
        variance = (1 - share) * (self.variance + share * shift**2)
        variance += share * average((x - mean) ** 2)
        return Moments(self.samples + count, self.mean + share * shift, variance)

    def scale(self, x: Array) -> Array:
        return jnp.clip(x * lax.rsqrt(self.variance + 1e-8), -LIMIT, LIMIT)
