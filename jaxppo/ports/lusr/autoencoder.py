"""The networks of a cycle-consistent VAE (Jha et al., 2018), as LUSR has them for 64x64 frames."""

from typing import NamedTuple

import flax.linen as nn
import jax.numpy as jnp
from jax import Array
from jax.typing import DTypeLike

from jaxppo.networks.conv import conv_transpose
from jaxppo.networks.dense import Dense, kernel_and_bias

# How many numbers stand for a domain.
CODE_SIZE = 8
DECODER_WIDTH = 1024
# The channels and the kernel size of each transposed convolution. All have a stride of 2.
DECODER_LAYERS = (128, 5), (64, 5), (32, 6), (3, 6)


class Encoding(NamedTuple):
    """What the encoder makes of a batch of pictures."""

    mean: Array  # [batch, latent size]: of their content, which is the same in every domain
    log_variance: Array  # [batch, latent size]
    code: Array  # [batch, CODE_SIZE]: of their domain


class SplitEncoder(nn.Module):
    """Splits pictures into their content and their domain. A policy keeps `convs` and `latent`."""

    convs: nn.Module
    latent: nn.Module
    log_variance: nn.Module
    code: nn.Module

    def __call__(self, pictures: Array) -> Encoding:
        """Encode uint8 pictures [batch, 3, 64, 64]."""
        features = self.convs(pictures)
        return Encoding(self.latent(features), self.log_variance(features), self.code(features))


class _TransposedConv(nn.Module):
    shape: tuple[int, int, int, int]  # of the kernel: height, width, inputs, outputs
    dtype: DTypeLike

    @nn.compact
    def __call__(self, y: Array) -> Array:
        kernel, bias = kernel_and_bias(self, self.shape, None)
        return conv_transpose(y, kernel.swapaxes(2, 3), 2, self.dtype) + bias[:, None, None, None]


class Decoder(nn.Module):
    """Draws some content in some domain."""

    dtype: DTypeLike

    @nn.compact
    def __call__(self, content: Array, code: Array) -> Array:
        """Map content [batch, n] and codes [batch, 8] to pictures [3, 64, 64, batch] in [0, 1]."""
        x = Dense(DECODER_WIDTH, jnp.float32, None)(jnp.concatenate([content, code], axis=1))
        # A transposed convolution of a single pixel is a dense layer.
        (channels, size), *rest = DECODER_LAYERS
        x = Dense(channels * size * size, self.dtype, None, name="spread_0")(x)
        x = x.T.reshape(channels, size, size, -1)
        for i, (channels, size) in enumerate(rest, 1):
            layer = _TransposedConv((size, size, len(x), channels), self.dtype, name=f"spread_{i}")
            x = layer(nn.relu(x))
        return nn.sigmoid(x)
