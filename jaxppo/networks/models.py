"""The default networks, as a `NetworkConfig` describes them."""

import math

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from jaxppo.hardware import devices
from jaxppo.networks.config import MID_GREY, NetworkConfig
from jaxppo.networks.conv import ConvStack
from jaxppo.networks.dense import Dense

RELU_GAIN, POLICY_GAIN = math.sqrt(2), 0.01


def _gain(config: NetworkConfig, gain: float) -> float | None:
    return gain if config.initialiser == "orthogonal" else None


def _dtype(config: NetworkConfig) -> jnp.dtype:
    return jnp.dtype(devices.resolve_precision(config.precision))


# These four add their layers to the module that calls them.


def head(config: NetworkConfig, x: Array, size: int, name: str, gain: float = 1.0) -> Array:
    return Dense(size, jnp.float32, _gain(config, gain), name=name)(x)


def convolutions(config: NetworkConfig, x: Array) -> Array:
    centre = config.pixel_centre if config.pixels == "plain" else MID_GREY
    if not config.conv_layers:
        return (x.reshape(len(x), -1).astype(jnp.float32) - centre) / config.pixel_range
    options = centre, 1 / config.pixel_range, _gain(config, RELU_GAIN), config.luma
    return ConvStack(config.conv_layers, _dtype(config), *options, name="convs")(x)


def _flat(config: NetworkConfig, x: Array) -> Array:
    if x.ndim == 2:
        return x
    return Encoder(config, name="encoder")(x) if config.latent_size else convolutions(config, x)


def _hidden(config: NetworkConfig, x: Array) -> Array:
    for i, size in enumerate(config.hidden_sizes):
        x = Dense(size, _dtype(config), _gain(config, RELU_GAIN), name=f"dense_{i}")(x)
        if config.layer_norm:
            x = nn.LayerNorm(epsilon=1e-5, name=f"norm_{i}")(x)
        x = nn.leaky_relu(x, config.leaky_slope) if config.leaky_slope else nn.relu(x)
    return x


class Encoder(nn.Module):
    """Pictures to [batch, latent_size]."""

    config: NetworkConfig

    @nn.compact
    def __call__(self, x: Array) -> Array:
        return head(self.config, convolutions(self.config, x), self.config.latent_size, "latent")


class Critic(nn.Module):
    """Observations, and perhaps actions, to values [batch]."""

    config: NetworkConfig

    @nn.compact
    def __call__(self, x: Array, action: Array | None = None) -> Array:
        x = _flat(self.config, x)
        x = x if action is None else jnp.concatenate([x, action], axis=1)
        return head(self.config, _hidden(self.config, x), 1, "value")[:, 0]


class Critics(nn.Module):
    """Observations and actions to [count, batch] values, from networks that share nothing."""

    config: NetworkConfig
    count: int

    @nn.compact
    def __call__(self, x: Array, action: Array) -> Array:
        critics = [Critic(self.config, name=f"critic_{i}") for i in range(self.count)]
        return jnp.stack([critic(x, action) for critic in critics])


class Actor(nn.Module):
    """Observations to actions in [-1, 1], before their tanh."""

    config: NetworkConfig
    action_size: int

    @nn.compact
    def __call__(self, x: Array) -> Array:
        x = _hidden(self.config, _flat(self.config, x))
        return head(self.config, x, self.action_size, "policy", POLICY_GAIN)


class ActorCritic(nn.Module):
    """Observations to a distribution's head [batch, n] and values [batch]."""

    config: NetworkConfig
    head_size: int
    separate_critic: bool = False  # it still shares an encoder
    log_std: bool = False  # append a learnt constant of the head's size, for a Gaussian
    tanh_mean: bool = False

    @nn.compact
    def __call__(self, obs: Array) -> tuple[Array, Array]:
        config = self.config
        flat = _flat(config, obs)
        x = _hidden(config, flat)
        policy = head(config, x, self.head_size, "policy", POLICY_GAIN)
        if self.log_std:
            log_std = self.param("log_std", nn.initializers.zeros, (self.head_size,))
            policy = jnp.concatenate([policy, jnp.broadcast_to(log_std, policy.shape)], axis=-1)
        if self.tanh_mean:
            mean, spread = jnp.split(policy, 2, axis=-1)
            policy = jnp.concatenate([jnp.tanh(mean), spread], axis=-1)
        if self.separate_critic:
            return policy, Critic(config, name="critic")(flat if config.latent_size else obs)
        return policy, head(config, x, 1, "value")[:, 0]
