"""Convolutions that are fast on a CPU, even inside `lax.scan`, and native everywhere else."""

import math
from collections.abc import Sequence

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import DTypeLike

from jaxppo.networks import fused
from jaxppo.networks.config import Layer
from jaxppo.networks.dense import kernel_and_bias
from jaxppo.networks.norm import Norm, is_measuring
from jaxppo.networks.patches import Pads, Patches, Picture, convolve, spread
from jaxppo.types import LUMA

# For each layer: its geometry, its HWIO kernel, its bias, and the BatchNorm after it.
Parts = Sequence[tuple[Layer, jax.Array, jax.Array, Norm | None]]


def _on_cpu() -> bool:
    return jax.default_backend() == "cpu"


def conv(
    x: jax.Array,
    kernel: jax.Array,
    stride: int,
    padding: str | Pads,
    dtype: DTypeLike = jnp.float32,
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
    x = x.astype(jnp.float32).transpose(3, 1, 2, 0)
    patches = Patches(Picture.in_order(x.shape[:3]), kernel.shape[:2], stride, padding, dtype)
    y = convolve(patches, x.reshape(-1, x.shape[3]), patches.matrix(kernel))
    return y.reshape(len(y), *patches.grid, -1).transpose(3, 1, 2, 0)


def conv_transpose(y: jax.Array, kernel: jax.Array, stride: int, dtype: DTypeLike) -> jax.Array:
    """The transpose of a VALID `conv` with this HWIO kernel, from O channels to I.

    Pictures are [C, H, W, B], in which layout a CPU has nothing to rearrange between layers.
    """
    if not _on_cpu():
        y, kernel, layout = y.astype(dtype), kernel.astype(dtype), ("CHWN", "HWIO", "CHWN")
        x = lax.conv_transpose(y, kernel, (stride, stride), "VALID", None, layout, True)
        return x.astype(jnp.float32)
    shape = kernel.shape[2], *((y.shape[i + 1] - 1) * stride + kernel.shape[i] for i in (0, 1))
    patches = Patches(Picture.in_order(shape), kernel.shape[:2], stride, [(0, 0)] * 2, dtype)
    x = spread(patches, y.reshape(len(y), -1), patches.matrix(kernel))
    return lax.optimization_barrier(x).reshape(*shape, -1)


class ConvParameters(nn.Module):
    """The parameters of an `nn.Conv`, without its arithmetic."""

    shape: tuple[int, int, int, int]
    gain: float | None

    @nn.compact
    def __call__(self) -> tuple[jax.Array, jax.Array]:
        return kernel_and_bias(self, self.shape, self.gain)


class ConvStack(nn.Module):
    """Convolutions of `(pictures - centre) * scale`, each followed by its activation.

    Takes uint8 [B, C, H, W] and gives float32 [B, features], flattened in H, W, C order. Each layer
    is a `Layer`, or just (channels, kernel size, stride) for a VALID convolution and ReLU. It has
    the parameters of an `nn.Conv` named `conv_<index>`.
    """

    layers: Sequence[Layer | tuple[int, int, int]]
    dtype: DTypeLike = jnp.float32
    centre: float = 0.0
    scale: float = 1 / 255
    gain: float | None = math.sqrt(2)
    luma: bool = False  # each three channels are red, green and blue, to be mixed to grey

    @nn.compact
    def __call__(self, pictures: jax.Array) -> jax.Array:
        if pictures.ndim != 4 or pictures.dtype != jnp.uint8:
            raise ValueError(f"expected uint8 [B, C, H, W], got {pictures.dtype} {pictures.shape}")
        parts = []
        inputs, side = pictures.shape[1] // (3 if self.luma else 1), min(pictures.shape[2:])
        for i, layer in enumerate(Layer(*layer) for layer in self.layers):
            if layer.shrink(side) < 1:
                raise ValueError(
                    f"pictures {pictures.shape[1:]} are too small for the layers {self.layers}: "
                    f"conv_{i} has a kernel of {layer.kernel} and an input of {side}"
                )
            shape = layer.kernel, layer.kernel, inputs, layer.channels
            kernel, bias = ConvParameters(shape, self.gain, name=f"conv_{i}")()
            norm = None
            if layer.norm != "none":
                norm = Norm(layer.channels, layer.norm == "per-sample", name=f"norm_{i}")
            parts.append((layer, kernel if i else self._for_pixels(kernel), bias, norm))
            inputs, side = layer.channels, layer.shrink(side)
        by_layer = is_measuring(self) or any(norm and norm.per_sample for *_, norm in parts)
        return (self._fused if _on_cpu() and not by_layer else self._by_layer)(parts, pictures)

    def _for_pixels(self, kernel: jax.Array) -> jax.Array:
        """Scaling the first kernel instead of the pixels leaves them exact in bfloat16."""
        if self.luma:
            kernel = jnp.repeat(kernel, 3, axis=2) * np.tile(LUMA, kernel.shape[2])[:, None]
        return kernel * self.scale

    def _by_layer(self, parts: Parts, pictures: jax.Array) -> jax.Array:
        x = pictures.transpose(0, 2, 3, 1).astype(jnp.float32) - self.centre
        for layer, kernel, bias, norm in parts:
            x = conv(x, kernel, layer.stride, layer.pads, self.dtype) + bias
            if layer.pool > 1:
                x = nn.max_pool(x, (layer.pool, layer.pool), (layer.pool, layer.pool))
            x = jnp.where(x > 0, x, layer.slope * x)
            x = norm(x) if norm else x
        return x.reshape(len(x), -1)

    def _fused(self, parts: Parts, pictures: jax.Array) -> jax.Array:
        picture = Picture.in_order(pictures.shape[1:])
        limit = fused.CHUNK_BYTES / jnp.dtype(self.dtype).itemsize / len(pictures)
        stages, weights, before = [], [], None
        for layer, kernel, bias, norm in parts:
            kernel, groups = _for_each_pooled_position(kernel, layer), layer.pool**2
            stride = layer.stride * layer.pool
            patches = Patches(picture, kernel.shape[:2], stride, layer.pads, self.dtype, limit)
            pair = patches.matrix(kernel), jnp.tile(bias[:, None], (len(patches.index), groups, 1))
            weights.append(_absorb(before, patches, *pair) if before else pair)
            stages.append(fused.Stage(patches, layer.channels, groups, layer.slope))
            picture, before = patches.output(layer.channels), norm
        x = fused.stack(stages, self.centre, weights, pictures.reshape(len(pictures), -1))
        return before(x.reshape(len(x), -1, 1, before.channels)).reshape(x.shape) if before else x


def _for_each_pooled_position(kernel: jax.Array, layer: Layer) -> jax.Array:
    """One wider kernel for all the positions under a pooling window, which share their patch."""
    offsets = [(i * layer.stride, (layer.pool - 1 - i) * layer.stride) for i in range(layer.pool)]
    shifted = [jnp.pad(kernel, [y, x, (0, 0), (0, 0)]) for y in offsets for x in offsets]
    return jnp.concatenate(shifted, axis=3)


def _absorb(
    norm: Norm, patches: Patches, matrix: jax.Array, bias: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """The weights of a convolution that applies the frozen BatchNorm before it, at no cost."""
    gain, shift = norm.affine()
    taps = matrix.reshape(-1, len(gain), matrix.shape[1])
    # Padding is not shifted, so at the edges the bias depends on the position.
    inside = patches.index[:, :: len(gain), : None if patches.padded else 1] < patches.rows
    shifts = jnp.einsum("tio,i->ot", taps, shift) @ inside.astype(np.float32)
    return (taps * gain[:, None]).reshape(matrix.shape), bias + shifts
