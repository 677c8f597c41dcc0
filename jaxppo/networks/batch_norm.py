"""BatchNorm (Ioffe and Szegedy, 2015) that gives the same features in acting and in learning.

Ordinary BatchNorm normalises by the statistics of the batch at hand, so a policy would act on one
set of features and learn from another. Here the statistics are frozen, and move only when
`refresh_statistics` is called between iterations.
"""

from collections.abc import Callable
from typing import NamedTuple

import flax.linen as nn
import jax.numpy as jnp
from flax.typing import VariableDict
from jax import Array, lax

# The Flax collection that holds the frozen statistics.
STATISTICS = "batch_stats"
EPSILON = 1e-5
# The weight of a new measurement, once there have been enough to average.
MOMENTUM = 0.1
# The least variance of a channel, as a share of the mean over channels. Without it, a channel that
# was dead when measured would wake with a gain of 300.
MIN_VARIANCE_SHARE = 0.1


class Affine(NamedTuple):
    """The map `gain * x + shift`, in which both fields are [channels]."""

    gain: Array
    shift: Array


class BatchNorm(nn.Module):
    """Normalises each channel of float32 pictures [B, H, W, channels], keeping their shape.

    Attributes:
        channels: the size of the pictures' last axis.
        per_sample: use each picture's own mean and variance in place of frozen statistics, as
            ordinary BatchNorm does when it is given one picture at a time.
    """

    channels: int
    per_sample: bool

    def setup(self) -> None:
        """Declare the learnt scale and bias, and the statistics if they are frozen."""
        self.scale = self.param("scale", nn.initializers.ones, (self.channels,))
        self.bias = self.param("bias", nn.initializers.zeros, (self.channels,))
        if not self.per_sample:
            self.mean = self.variable(STATISTICS, "mean", jnp.zeros, self.channels)
            self.variance = self.variable(STATISTICS, "variance", jnp.ones, self.channels)
            self.count = self.variable(STATISTICS, "count", jnp.zeros, ())

    def __call__(self, x: Array) -> Array:
        """Normalise `x`, [B, H, W, channels], after measuring it if statistics are mutable."""
        if self.per_sample:
            centred = x - x.mean((1, 2), keepdims=True)
            variance = jnp.mean(centred**2, (1, 2), keepdims=True)
            return centred * lax.rsqrt(variance + EPSILON) * self.scale + self.bias
        if self._is_measuring():
            self._measure(x)
        affine = self.affine()
        return affine.gain * x + affine.shift

    def is_affine(self) -> bool:
        """Whether a call would only apply `affine()`, and take no statistics of its input."""
        return not self.per_sample and not self._is_measuring()

    def affine(self) -> Affine:
        """The gain and shift to which frozen statistics reduce this layer."""
        gain = self.scale * lax.rsqrt(self.variance.value + EPSILON)
        return Affine(gain=gain, shift=self.bias - gain * self.mean.value)

    def _is_measuring(self) -> bool:
        return self.is_mutable_collection(STATISTICS) and not self.is_initializing()

    def _measure(self, x: Array) -> None:
        """Move the statistics towards those of `x`: by a plain mean at first, then by momentum."""
        self.count.value += 1
        weight = jnp.maximum(1 / self.count.value, MOMENTUM)
        self.mean.value += weight * (x.mean((0, 1, 2)) - self.mean.value)
        variance = x.var((0, 1, 2))
        variance = jnp.maximum(variance, MIN_VARIANCE_SHARE * variance.mean())
        self.variance.value += weight * (variance - self.variance.value)


def refresh_statistics(
    network: nn.Module,
    variables: VariableDict,
    *inputs: object,
    mean_over_devices: Callable[[VariableDict], VariableDict],
) -> VariableDict:
    """Move the frozen statistics of every `BatchNorm` in a network towards those of one batch.

    Args:
        network: any Flax module.
        variables: all of its collections, as `network.init` returns them.
        inputs: this device's share of the batch, as `network.apply` takes it.
        mean_over_devices: averages a tree over the devices that share the batch, so that all of
            them keep the same statistics. On one device it is the identity.

    Returns:
        `variables` with new statistics, or unchanged if the network has none.
    """
    if STATISTICS not in variables:
        return variables
    _, measured = network.apply(variables, *inputs, mutable=STATISTICS)
    return {**variables, **mean_over_devices(measured)}
