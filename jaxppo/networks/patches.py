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
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import ArrayLike, DTypeLike
from numpy.lib.stride_tricks import sliding_window_view

from jaxppo.networks.dense import product, to_bits, transposed

Pads = Sequence[tuple[int, int]]


class Picture(NamedTuple):
    """Where a picture's pixels are in an array of `rows` rows."""

    pixels: np.ndarray  # [C, H, W]
    rows: int

    @classmethod
    def in_order(cls, shape: Sequence[int]) -> "Picture":
        rows = math.prod(shape)
        return cls(np.arange(rows, dtype=np.int32).reshape(shape), rows)

    def where_in(self, other: np.ndarray) -> np.ndarray:
        """For each row, what `other` holds for its pixel; -1 if it is no pixel's."""
        rows = np.full(self.rows, -1, np.int32)
        rows[self.pixels] = other
        return rows


class Patches:
    """Which rows a kernel of `extent` (H, W) reads. Its positions are dealt into equal chunks,
    each of at most `limit` rows if that can be; the last may have spare places."""

    def __init__(
        self,
        picture: Picture,
        extent: Sequence[int],
        stride: int,
        pads: Pads,
        dtype: DTypeLike,
        limit: float = math.inf,
    ) -> None:
        self.picture, self.stride, self.dtype, self.limit = picture, stride, dtype, limit
        self.rows = picture.rows
        # Padding has the index of the row after the last. Negative padding crops.
        pixels = np.pad(picture.pixels, np.maximum([(0, 0), *pads], 0), constant_values=self.rows)
        pixels = pixels[:, *(slice(max(-a, 0), min(b, 0) or None) for a, b in pads)]
        windows = sliding_window_view(pixels, extent, (1, 2))
        windows = windows[:, ::stride, ::stride].transpose(3, 4, 0, 1, 2)
        # On a picture smaller than the kernel, most taps only ever meet the padding.
        used = np.nonzero((windows < self.rows).any(axis=(2, 3, 4)))
        self.taps = tuple(slice(x.min(), x.max() + 1) if x.size else slice(0, 1) for x in used)
        windows = windows[self.taps]
        self.extent = windows.shape[:2]
        self.margins = [
            before - taps.start for (before, _), taps in zip(pads, self.taps, strict=True)
        ]
        self.size, self.grid = math.prod(windows.shape[:3]), windows.shape[3:]

        count = math.prod(self.grid)
        width = math.ceil(count / min(max(math.ceil(windows.size / limit), 1), count))
        places = np.arange(-(-count // width) * width).reshape(-1, width)
        self.spare = places >= count
        # [chunks, size, width]. A spare place repeats the last position.
        self.index = windows.reshape(self.size, -1)[:, places.clip(max=count - 1)].swapaxes(0, 1)
        self.padded = bool(np.any(self.index == self.rows))

    def matrix(self, kernel: jax.Array) -> jax.Array:
        """An HWIO kernel as [size, O]."""
        return kernel[self.taps].reshape(self.size, -1).astype(jnp.float32)

    def output(self, channels: int) -> Picture:
        """What the products of all chunks make, each being [channels, width * B]."""
        pixels, rows = Picture.in_order((len(self.index), channels, self.index.shape[2]))
        return Picture(pixels.swapaxes(0, 1)[:, ~self.spare].reshape(-1, *self.grid), rows)

    def gather(self, x: jax.Array, index: Any) -> jax.Array:
        """From rows [rows, B] to the patches [size, width * B] of one chunk, by its flat index."""
        if self.padded:
            inside = index < self.rows
            patches = jnp.where(inside[:, None], take_rows(x, index * inside), 0)
        else:
            patches = take_rows(x, index)
        return lax.optimization_barrier(patches.view(self.dtype)).reshape(self.size, -1)

    def scatter(self, patches: jax.Array) -> jax.Array:
        """The transpose of gathering a sole chunk: each pixel sums its copies, by reading them."""
        index = self.index.ravel()
        patches = patches.reshape(len(index), -1)
        by_pixel = np.argsort(index, kind="stable").astype(np.int32)
        copies = np.bincount(index, minlength=self.rows)[: self.rows]
        first = np.cumsum(copies) - copies
        total = jnp.zeros((self.rows, patches.shape[1]))
        for i in range(copies.max()):
            copy = take_rows(patches, by_pixel.take(first + i, mode="clip"))
            total += jnp.where((i < copies)[:, None], copy, 0)
        return total

    def backwards(self, matrix: jax.Array) -> tuple["Patches", jax.Array, np.ndarray]:
        """The transpose as another convolution, which unlike `scatter` can go chunk by chunk.

        It reads the output at stride 1, and gives a block of stride x stride pixels at a time.
        Returns its patches, its matrix, and which of its rows each of the input's is.
        """
        s, (channels, *sides) = self.stride, self.picture.pixels.shape
        reach = [-(-taps // s) for taps in self.extent]
        pads = [
            (taps - 1 - margin // s, (side - 1 + margin) // s + 1 - positions)
            for taps, margin, side, positions in zip(
                reach, self.margins, sides, self.grid, strict=True
            )
        ]
        patches = Patches(self.output(matrix.shape[1]), reach, 1, pads, self.dtype, self.limit)
        kernel = matrix.reshape(*self.extent, -1)
        kernel = jnp.pad(kernel, [*((0, -taps % s) for taps in self.extent), (0, 0)])
        kernel = kernel.reshape(reach[0], s, reach[1], s, channels, -1)[::-1, :, ::-1]
        blocks = patches.output(s * s * channels).pixels.reshape(s, s, channels, *patches.grid)
        pixels = blocks.transpose(2, 3, 0, 4, 1).reshape(channels, s * patches.grid[0], -1)
        crop = (slice(m % s, m % s + side) for m, side in zip(self.margins, sides, strict=True))
        rows = self.picture.where_in(pixels[:, *crop])
        return patches, patches.matrix(kernel.transpose(0, 2, 5, 1, 3, 4)), rows


def take_rows(x: jax.Array, index: ArrayLike) -> jax.Array:
    return x.at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)


def _patches_of(patches: Patches, x: jax.Array) -> jax.Array:
    return patches.gather(
        lax.optimization_barrier(to_bits(x, patches.dtype)), patches.index.ravel()
    )


@partial(jax.custom_vjp, nondiff_argnums=(0,))
def convolve(patches: Patches, x: jax.Array, matrix: jax.Array) -> jax.Array:
    """One convolution in one chunk, from float32 [C * H * W, B] to float32 [O, positions * B]."""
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
