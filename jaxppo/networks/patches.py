"""VALID convolutions as matrix products, for CPUs, with hand-written gradients.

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

# For each layer, its HWIO kernel as a matrix [H * W * I, O], and its bias.
Weights = list[tuple[jax.Array, jax.Array]]

# A batch is done in chunks of the largest size whose patches hold no more values than a budget.
# Acting gets the smaller one because its working memory is allocated on every call, and above 32 MB
# glibc maps fresh pages for it, which triples the time.
CHUNK_SIZES = (256, 128, 64, 32)
ACTING_BUDGET = 6_000_000
TRAINING_BUDGET = 48_000_000


class Patches:
    """Which pixels a kernel reads, for pictures of `shape` (C, H, W)."""

    def __init__(
        self, shape: Sequence[int], kernel_shape: Sequence[int], stride: int, dtype: DTypeLike
    ) -> None:
        self.dtype = dtype
        self.rows = math.prod(shape)
        pixels = np.arange(self.rows, dtype=np.int32).reshape(shape)
        windows = sliding_window_view(pixels, kernel_shape[:2], (1, 2))  # type: ignore[call-overload]
        windows = windows[:, ::stride, ::stride].transpose(3, 4, 0, 1, 2)
        self.size = math.prod(windows.shape[:3])
        self.out_shape = (kernel_shape[3], *windows.shape[3:])
        self.pixels = windows.ravel()

    def gather(self, x: jax.Array) -> jax.Array:
        """From pictures [C * H * W, B] to patches [size, positions * B]."""
        patches = _take_rows(x, self.pixels).view(self.dtype)
        return lax.optimization_barrier(patches).reshape(self.size, -1)

    def scatter(self, patches: jax.Array) -> jax.Array:
        """The transpose of `gather`: each pixel sums its copies. Written as reads, for speed."""
        patches = patches.reshape(len(self.pixels), -1)
        by_pixel = np.argsort(self.pixels, kind="stable").astype(np.int32)
        copies = np.bincount(self.pixels, minlength=self.rows)
        first = np.cumsum(copies) - copies
        total = jnp.zeros((self.rows, patches.shape[1]))
        for i in range(copies.max()):
            copy = _take_rows(patches, by_pixel.take(first + i, mode="clip"))
            total += jnp.where((i < copies)[:, None], copy, 0)
        return total


def _take_rows(x: jax.Array, index: np.ndarray) -> jax.Array:
    return x.at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)


@partial(jax.custom_vjp, nondiff_argnums=(0,))
def convolve(patches: Patches, x: jax.Array, matrix: jax.Array) -> jax.Array:
    """One convolution, from float32 [C * H * W, B] to float32 [O, positions * B]."""
    return _convolve_forward(patches, x, matrix)[0]


def _convolve_forward(
    patches: Patches, x: jax.Array, matrix: jax.Array
) -> tuple[jax.Array, tuple[jax.Array, jax.Array]]:
    x = lax.optimization_barrier(to_bits(x, patches.dtype))
    return product(transposed(matrix).astype(patches.dtype), patches.gather(x)), (x, matrix)


def _convolve_backward(
    patches: Patches, saved: tuple[jax.Array, jax.Array], grad: jax.Array
) -> tuple[jax.Array, jax.Array]:
    x, matrix = saved
    grad = grad.astype(patches.dtype)
    x_grad = patches.scatter(product(matrix.astype(patches.dtype), grad))
    return x_grad, product(patches.gather(x), grad, axis=1)


convolve.defvjp(_convolve_forward, _convolve_backward)


def _split(x: jax.Array, layers: Sequence[Patches], budget: int) -> jax.Array:
    """From [B, n] to [chunks, B / chunks, n], padded with zeros, for patches within `budget`."""
    values = sum(len(patches.pixels) for patches in layers)
    limit = next((size for size in CHUNK_SIZES if size * values <= budget), CHUNK_SIZES[-1])
    chunks = math.ceil(len(x) / limit)
    return jnp.pad(x, [(0, -len(x) % chunks), (0, 0)]).reshape(chunks, -1, x.shape[1])


def _to_rows(pictures: jax.Array, centre: float, dtype: DTypeLike) -> jax.Array:
    """From uint8 [..., B, pixels] to the bits of `pictures - centre`, [..., pixels, B]."""
    *chunks, batch, pixels = pictures.shape
    if pixels % 4:
        rows = transposed(pictures)
    else:
        # XLA transposes element by element, so move four pixels as one word and unpack them after.
        words = lax.bitcast_convert_type(pictures.reshape(*chunks, batch, -1, 4), jnp.int32)
        words = lax.optimization_barrier(words.swapaxes(-1, -2))
        rows = (words[..., None, :] >> jnp.arange(0, 32, 8, dtype=jnp.int32)[:, None]) & 255
    rows = to_bits(rows.astype(jnp.float32) - centre, dtype)
    return lax.optimization_barrier(rows).reshape(*chunks, pixels, batch)


def _activations(layers: Sequence[Patches], weights: Weights, x: jax.Array) -> list[jax.Array]:
    """What each layer gives for one chunk of rows."""
    outputs = []
    for patches, (matrix, bias) in zip(layers, weights, strict=True):
        y = product(transposed(matrix).astype(patches.dtype), patches.gather(x)) + bias[:, None]
        y = lax.optimization_barrier(to_bits(jnp.maximum(y, 0), patches.dtype))
        x = y.reshape(-1, x.shape[1])
        outputs.append(x)
    return outputs


def _features(last: Patches, rows: jax.Array) -> jax.Array:
    """From rows [chunks, C * H * W, B] to float32 [chunks * B, H * W * C]."""
    chunks, size, batch = rows.shape
    features = rows.reshape(chunks, last.out_shape[0], -1, batch).swapaxes(1, 3).reshape(-1, size)
    return features.view(last.dtype).astype(jnp.float32)


@partial(jax.custom_vjp, nondiff_argnums=(0, 1))
def relu_stack(
    layers: Sequence[Patches], centre: float, weights: Weights, pictures: jax.Array
) -> jax.Array:
    """Convolutions with bias and ReLU, from uint8 [B, C * H * W] to float32 [B, H * W * C]."""

    def chunk(x: jax.Array) -> jax.Array:
        return _activations(layers, weights, _to_rows(x, centre, layers[0].dtype))[-1]

    rows = lax.map(chunk, _split(pictures, layers, ACTING_BUDGET))
    return _features(layers[-1], rows)[: len(pictures)]


def _stack_forward(
    layers: Sequence[Patches], centre: float, weights: Weights, pictures: jax.Array
) -> tuple[jax.Array, tuple[Weights, list[jax.Array]]]:
    # Patches are not saved: from several chunks they would leave the cache, and with one chunk XLA
    # sees that the backward pass builds the same ones, and keeps them.
    x = _to_rows(_split(pictures, layers, TRAINING_BUDGET), centre, layers[0].dtype)
    outputs = lax.map(partial(_activations, layers, weights), x)
    return _features(layers[-1], outputs[-1])[: len(pictures)], (weights, [x, *outputs])


def _stack_backward(
    layers: Sequence[Patches],
    centre: float,
    saved: tuple[Weights, list[jax.Array]],
    grad: jax.Array,
) -> tuple[Weights, None]:
    weights, activations = saved
    grad = _split(grad, layers, TRAINING_BUDGET)
    dtype, batch = layers[0].dtype, grad.shape[1]
    matrices = [matrix.astype(dtype) for matrix, _ in weights]

    def chunk(total: Weights, inputs: tuple[jax.Array, list[jax.Array]]) -> tuple[Weights, None]:
        grad, xs = inputs
        grad = transposed(grad).reshape(-1, layers[-1].out_shape[0], batch)
        grad = grad.swapaxes(0, 1).reshape(-1, batch)
        grads: Weights = []
        for i, patches in reversed(list(enumerate(layers))):
            grad = jnp.where(xs[i + 1] != 0, grad, 0).astype(dtype)
            grad = lax.optimization_barrier(grad).reshape(patches.out_shape[0], -1)
            bias_grad = grad.sum(axis=1, dtype=jnp.float32)
            grads.insert(0, (product(patches.gather(xs[i]), grad, axis=1), bias_grad))
            if i > 0:
                grad = patches.scatter(product(matrices[i], grad))
        return jax.tree.map(jnp.add, total, grads), None

    return lax.scan(chunk, jax.tree.map(jnp.zeros_like, weights), (grad, activations))[0], None


relu_stack.defvjp(_stack_forward, _stack_backward)
