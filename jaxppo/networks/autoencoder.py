"""The networks of a cycle-consistent VAE (Jha et al., 2018), as LUSR has them for 64x64 frames."""

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from jaxppo.hardware import devices
from jaxppo.networks.config import NetworkConfig
from jaxppo.networks.conv import conv_transpose
from jaxppo.networks.dense import Dense, kernel_and_bias
from jaxppo.networks.models import convolutions, head

CODE_SIZE = 8
DECODER_WIDTH = 1024
# (channels, kernel size), each with stride 2.
DECODER_LAYERS = (128, 5), (64, 5), (32, 6), (3, 6)


class SplitEncoder(nn.Module):
    """Pictures to the mean and log-variance of their content, and the code of their domain.

    Its `convs` and `latent` are those of `models.Encoder`.
    """

    config: NetworkConfig

    @nn.compact
    def __call__(self, pictures: Array) -> tuple[Array, Array, Array]:
        config, x = self.config, convolutions(self.config, pictures)
        mean = head(config, x, config.latent_size, "latent")
        log_variance = head(config, x, config.latent_size, "log_variance")
        return mean, log_variance, head(config, x, CODE_SIZE, "code")


class _Spread(nn.Module):
    shape: tuple[int, int, int, int]
    dtype: str

    @nn.compact
    def __call__(self, y: Array) -> Array:
        kernel, bias = kernel_and_bias(self, self.shape, None)
        return conv_transpose(y, kernel.swapaxes(2, 3), 2, self.dtype) + bias[:, None, None, None]


class Decoder(nn.Module):
    """Content and a code to pictures from 0 to 1, [3, 64, 64, batch]."""

    precision: str

    @nn.compact
    def __call__(self, content: Array, code: Array) -> Array:
        dtype = devices.resolve_precision(self.precision)
        x = Dense(DECODER_WIDTH, jnp.float32, None)(jnp.concatenate([content, code], axis=1))
        # Spreading a single pixel is a dense layer.
        (channels, size), *rest = DECODER_LAYERS
        x = Dense(channels * size * size, dtype, None, name="spread_0")(x)
        x = x.T.reshape(channels, size, size, -1)
        for i, (channels, size) in enumerate(rest, 1):
            x = _Spread((size, size, len(x), channels), dtype, name=f"spread_{i}")(nn.relu(x))
        return nn.sigmoid(x)
