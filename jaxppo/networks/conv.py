"""Convolutions that are fast on a CPU, even inside `lax.scan`, and native everywhere else."""

import math
from collections.abc import Sequence

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import lax
from jax.typing import DTypeLike

from jaxppo.networks.patches import Patches, convolve, relu_stack

Padding = str | Sequence[tuple[int, int]]
Kernels = Sequence[tuple[jax.Array, jax.Array]]  # For each layer, its HWIO kernel and its bias.


def _on_cpu() -> bool:
    return jax.default_backend() == "cpu"


def conv(
    x: jax.Array, kernel: jax.Array, stride: int, padding: Padding, dtype: DTypeLike = jnp.float32
) -> jax.Array:
    """Convolve NHWC `x` with an HWIO `kernel`, as `lax.conv_general_dilated` does.

    The operands are rounded to `dtype`, and on a GPU the float32 result is too. `padding` is
    "VALID", "SAME", or a (before, after) pair for each of height and width.
    """
    if x.ndim != 4 or kernel.ndim != 4 or x.shape[3] != kernel.shape[2]:
        raise ValueError(f"NHWC input {x.shape} does not fit HWIO kernel {kernel.shape}")
    strides = (stride, stride)
    if not _on_cpu():
        x, kernel = x.astype(dtype), kernel.astype(dtype)
        layout = ("NHWC", "HWIO", "NHWC")
        y = lax.conv_general_dilated(x, kernel, strides, padding, dimension_numbers=layout)
        return y.astype(jnp.float32)
    if isinstance(padding, str):
        padding = lax.padtype_to_pads(x.shape[1:3], kernel.shape[:2], strides, padding)
    pads = [(before, after, 0) for before, after in [(0, 0), *padding, (0, 0)]]
    x = lax.pad(x.astype(jnp.float32), jnp.float32(0), pads).swapaxes(0, 3)
    patches = Patches(x.shape[:3], kernel.shape, stride, dtype)
    y = convolve(patches, x.reshape(-1, x.shape[3]), _as_matrix(kernel))
    return y.reshape(*patches.out_shape, -1).swapaxes(0, 3)


def _as_matrix(kernel: jax.Array) -> jax.Array:
    return kernel.reshape(-1, kernel.shape[3]).astype(jnp.float32)


class _ConvParameters(nn.Module):
    """The parameters of an `nn.Conv`, without its arithmetic."""

    shape: tuple[int, int, int, int]

    @nn.compact
    def __call__(self) -> tuple[jax.Array, jax.Array]:
        kernel = self.param("kernel", nn.initializers.orthogonal(math.sqrt(2)), self.shape)
        return kernel, self.param("bias", nn.initializers.zeros, self.shape[3:])


class ConvStack(nn.Module):
    """VALID convolutions, each followed by ReLU, of `(pictures - centre) * scale`.

    Takes uint8 [B, C, H, W] and gives float32 [B, features], flattened in H, W, C order. Each layer
    is (channels, kernel size, stride), and has the parameters of an `nn.Conv` named `conv_<index>`.
    """

    layers: tuple[tuple[int, int, int], ...]
    dtype: DTypeLike = jnp.float32
    centre: float = 0.0
    scale: float = 1 / 255

    @nn.compact
    def __call__(self, pictures: jax.Array) -> jax.Array:
        if pictures.ndim != 4 or pictures.dtype != jnp.uint8:
            raise ValueError(f"expected uint8 [B, C, H, W], got {pictures.dtype} {pictures.shape}")
        kernels = []
        inputs, side = pictures.shape[1], min(pictures.shape[2:])
        for i, (channels, size, stride) in enumerate(self.layers):
            if size > side:
                raise ValueError(
                    f"pictures {pictures.shape[1:]} are too small for the layers {self.layers}: "
                    f"conv_{i} has a kernel of {size} and an input of {side}"
                )
            kernel, bias = _ConvParameters((size, size, inputs, channels), name=f"conv_{i}")()
            # Scaling the first kernel instead of the pixels leaves them exact in bfloat16.
            kernels.append((kernel if i else kernel * self.scale, bias))
            inputs, side = channels, (side - size) // stride + 1
        return (self._as_products if _on_cpu() else self._native)(kernels, pictures)

    def _native(self, kernels: Kernels, pictures: jax.Array) -> jax.Array:
        x = pictures.transpose(0, 2, 3, 1).astype(jnp.float32) - self.centre
        for (kernel, bias), (_, _, stride) in zip(kernels, self.layers, strict=True):
            x = nn.relu(conv(x, kernel, stride, "VALID", self.dtype) + bias)
        return x.reshape(len(x), -1)

    def _as_products(self, kernels: Kernels, pictures: jax.Array) -> jax.Array:
        shape = pictures.shape[1:]
        layers = []
        for (kernel, _), (_, _, stride) in zip(kernels, self.layers, strict=True):
            layers.append(Patches(shape, kernel.shape, stride, self.dtype))
            shape = layers[-1].out_shape
        weights = [(_as_matrix(kernel), bias) for kernel, bias in kernels]
        return relu_stack(layers, self.centre, weights, pictures.reshape(len(pictures), -1))
