"""BatchNorm (Ioffe and Szegedy, 2015) that gives the same features in acting and in learning."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import lax

STATISTICS = "batch_stats"
EPSILON = 1e-5
# The weight of a new measurement, once there have been enough to average.
MOMENTUM = 0.1
# Of the mean variance. A channel that was dead when measured would wake with a gain of 300.
LEAST_SHARE = 0.1


class Norm(nn.Module):
    """Normalises the channels of NHWC pictures by frozen statistics, or by each picture's own."""

    channels: int
    per_sample: bool

    def setup(self) -> None:
        self.scale = self.param("scale", nn.initializers.ones, (self.channels,))
        self.bias = self.param("bias", nn.initializers.zeros, (self.channels,))
        if not self.per_sample:
            self.mean = self.variable(STATISTICS, "mean", jnp.zeros, self.channels)
            self.variance = self.variable(STATISTICS, "variance", jnp.ones, self.channels)
            self.count = self.variable(STATISTICS, "count", jnp.zeros, ())

    def affine(self) -> tuple[jax.Array, jax.Array]:
        """With frozen statistics the layer is `gain * x + shift`."""
        gain = self.scale * lax.rsqrt(self.variance.value + EPSILON)
        return gain, self.bias - gain * self.mean.value

    def __call__(self, x: jax.Array) -> jax.Array:
        if self.per_sample:
            centred = x - x.mean((1, 2), keepdims=True)
            variance = jnp.mean(centred**2, (1, 2), keepdims=True)
            return centred * lax.rsqrt(variance + EPSILON) * self.scale + self.bias
        if is_measuring(self):
            self.count.value += 1
            weight = jnp.maximum(1 / self.count.value, MOMENTUM)
            self.mean.value += weight * (x.mean((0, 1, 2)) - self.mean.value)
            variance = x.var((0, 1, 2))
            variance = jnp.maximum(variance, LEAST_SHARE * variance.mean())
            self.variance.value += weight * (variance - self.variance.value)
        gain, shift = self.affine()
        return gain * x + shift


def is_measuring(module: nn.Module) -> bool:
    return module.is_mutable_collection(STATISTICS) and not module.is_initializing()


def refreshed(network: nn.Module, variables: Any, *inputs: Any, axis_name: str | None) -> Any:
    """`variables` with their statistics moved towards those of a batch."""
    if STATISTICS not in variables:
        return variables
    _, measured = network.apply(variables, *inputs, mutable=STATISTICS)
    return variables | (measured if axis_name is None else lax.pmean(measured, axis_name))
