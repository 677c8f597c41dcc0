"""Convolutions as matrix products, for CPUs, with hand-written gradients.

Inside `lax.scan`, XLA's own CPU convolution trains about 80 times slower than this
(`benchmarks/convolution.py`).

Pictures are held as [C * H * W, B]: a row is one pixel of every picture, and fills whole vector
registers. Patches of any size and stride are then built by copying whole rows, and no product
needs a transposed left operand. Rows are kept as the integers that `to_bits` gives.

Each optimization barrier keeps a reshape out of the loop before it. Fused, that loop would run over
the new axes and fetch its elements one by one.
"""

import math
from collections.abc import Sequence
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import DTypeLike
from numpy.lib.stride_tricks import sliding_window_view

from jaxppo.networks.dense import product, to_bits, transposed

Pads = Sequence[tuple[int, int]]


class Patches:
    """Which pixels a kernel of `extent` (H, W) reads, in pictures of `shape` (C, H, W)."""

    def __init__(
        self, shape: Sequence[int], extent: Sequence[int], stride: int, pads: Pads, dtype: DTypeLike
    ) -> None:
        self.dtype = dtype
        self.rows = math.prod(shape)
        pixels = np.arange(self.rows, dtype=np.int32).reshape(shape)
        pixels = np.pad(pixels, [(0, 0), *pads], constant_values=-1)
        windows = sliding_window_view(pixels, extent, (1, 2))  # type: ignore[call-overload]
        windows = windows[:, ::stride, ::stride].transpose(3, 4, 0, 1, 2)
        # On a picture smaller than the kernel, most taps only ever meet the padding.
        used = np.nonzero((windows >= 0).any(axis=(2, 3, 4)))
        self.taps = tuple(slice(x.min(), x.max() + 1) if x.size else slice(1) for x in used)
        windows = windows[self.taps]
        self.size, self.grid = math.prod(windows.shape[:3]), windows.shape[3:]
        self.pixels = windows.ravel()
        self.inside = self.pixels >= 0

    def matrix(self, kernel: jax.Array) -> jax.Array:
        """An HWIO kernel as [size, O]."""
        return kernel[self.taps].reshape(self.size, -1).astype(jnp.float32)

    def gather(self, x: jax.Array) -> jax.Array:
        """From pictures [C * H * W, B] to patches [size, positions * B]."""
        if not self.inside.all():
            x = lax.optimization_barrier(jnp.pad(x, [(0, 1), (0, 0)]))
        patches = _take_rows(x, np.where(self.inside, self.pixels, self.rows)).view(self.dtype)
        return lax.optimization_barrier(patches).reshape(self.size, -1)

    def scatter(self, patches: jax.Array) -> jax.Array:
        """The transpose of `gather`: each pixel sums its copies. Written as reads, for speed."""
        patches = patches.reshape(len(self.pixels), -1)
        by_pixel = np.argsort(self.pixels, kind="stable").astype(np.int32)
        copies = np.bincount(self.pixels[self.inside], minlength=self.rows)
        first = np.sum(~self.inside) + np.cumsum(copies) - copies
        total = jnp.zeros((self.rows, patches.shape[1]))
        for i in range(copies.max()):
            copy = _take_rows(patches, by_pixel.take(first + i, mode="clip"))
            total += jnp.where((i < copies)[:, None], copy, 0)
        return total


def _take_rows(x: jax.Array, index: np.ndarray) -> jax.Array:
    return x.at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)


def _patches_of(patches: Patches, x: jax.Array) -> jax.Array:
    return patches.gather(lax.optimization_barrier(to_bits(x, patches.dtype)))


@partial(jax.custom_vjp, nondiff_argnums=(0,))
def convolve(patches: Patches, x: jax.Array, matrix: jax.Array) -> jax.Array:
    """One convolution, from float32 [C * H * W, B] to float32 [O, positions * B]."""
    return product(transposed(matrix).astype(patches.dtype), _patches_of(patches, x))


@partial(jax.custom_vjp, nondiff_argnums=(0,))
def spread(patches: Patches, y: jax.Array, matrix: jax.Array) -> jax.Array:
    """The transpose of `convolve`, from [O, positions * B] to [C * H * W, B]."""
    return patches.scatter(product(matrix.astype(patches.dtype), y.astype(patches.dtype)))


def _matrix_grad(patches: Patches, x: jax.Array, y: jax.Array) -> jax.Array:
    return product(_patches_of(patches, x), y.astype(patches.dtype), axis=1)


convolve.defvjp(
    lambda patches, x, matrix: (convolve(patches, x, matrix), (x, matrix)),
    lambda patches, saved, y: (spread(patches, y, saved[1]), _matrix_grad(patches, saved[0], y)),
)
spread.defvjp(
    lambda patches, y, matrix: (spread(patches, y, matrix), (y, matrix)),
    lambda patches, saved, x: (convolve(patches, x, saved[1]), _matrix_grad(patches, x, saved[0])),
)
