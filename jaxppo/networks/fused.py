"""A whole stack of convolutions on a CPU, which keeps the layout of `patches` from end to end.

Each layer goes through its positions in chunks whose patches stay in the cache. Its output is left
in the order of those chunks, which the next layer's index undoes at no cost.
"""

import functools
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import DTypeLike

from jaxppo.networks.dense import product, to_bits, transposed
from jaxppo.networks.patches import Patches, spread, take_rows

# One chunk of patches. With less, threads spend their time handing work over.
CHUNK_BYTES = 12_000_000

# For each stage, its kernel [size, groups * O] and its bias [chunks, groups * O, 1 or width].
Weights = list[tuple[jax.Array, jax.Array]]
# What a stage gives, [chunks, O, width * B]; and the group of each value, if there are several.
Output = tuple[jax.Array, jax.Array | None]


class Stage(NamedTuple):
    """A convolution, the maximum over `groups` sets of its channels, and a leaky ReLU."""

    patches: Patches
    channels: int
    groups: int
    slope: float


def _to_rows(pictures: jax.Array, centre: float, dtype: DTypeLike) -> jax.Array:
    """From uint8 [B, pixels] to the bits of `pictures - centre`, [pixels, B]."""
    batch, pixels = pictures.shape
    if pixels % 4:
        rows = transposed(pictures)
    else:
        # XLA transposes element by element, so move four pixels as one word and unpack them after.
        words = lax.bitcast_convert_type(pictures.reshape(batch, -1, 4), jnp.int32)
        words = transposed(words)
        rows = (words[:, None] >> jnp.arange(0, 32, 8, dtype=jnp.int32)[:, None]) & 255
    rows = to_bits(rows.astype(jnp.float32) - centre, dtype)
    return lax.optimization_barrier(rows).reshape(pixels, batch)


def _chunks(patches: Patches) -> jax.Array:
    return jnp.asarray(patches.index.reshape(len(patches.index), -1))


def _apply(stage: Stage, matrix: jax.Array, bias: jax.Array, source: jax.Array) -> Output:
    patches, _, groups, slope = stage
    matrix = transposed(matrix).astype(patches.dtype)

    def chunk(inputs: tuple[jax.Array, jax.Array]) -> Output:
        index, bias = inputs
        y = product(matrix, patches.gather(source, index))
        rivals = jnp.split(y.reshape(*bias.shape, -1) + bias[..., None], groups)
        y, winner = functools.reduce(jnp.maximum, rivals), None
        if groups > 1:
            winner = jnp.zeros(y.shape, jnp.uint8)
            for i in range(1, groups):
                winner = jnp.where(rivals[i] == y, i, winner)
        return to_bits(jnp.maximum(y, slope * y if slope else 0), patches.dtype), winner

    outputs = lax.optimization_barrier(lax.map(chunk, (_chunks(patches), bias)))
    return jax.tree.map(lambda x: x.reshape(len(x), stage.channels, -1), outputs)


def _before_activation(stage: Stage, output: Output, grad: jax.Array) -> jax.Array:
    """From the gradient of a stage's rows to the bits of its products', chunk by chunk."""
    y, winner = output
    positive = y.reshape(grad.shape).view(f"int{8 * y.dtype.itemsize}") > 0
    grad = jnp.where(positive, grad, stage.slope * grad if stage.slope else 0)
    grad = lax.optimization_barrier(to_bits(grad, stage.patches.dtype)).reshape(y.shape)
    if winner is None:
        return grad
    groups = jnp.arange(stage.groups, dtype=jnp.uint8)[:, None, None]
    grad = lax.optimization_barrier(jnp.where(winner[:, None] == groups, grad[:, None], 0))
    return grad.reshape(len(y), -1, y.shape[2])


def _weights_grad(
    patches: Patches, matrix: jax.Array, bias: jax.Array, source: jax.Array, grad: jax.Array
) -> tuple[jax.Array, jax.Array]:
    def chunk(total: jax.Array, inputs: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        index, grad = inputs[0], lax.optimization_barrier(inputs[1].view(patches.dtype))
        total += product(patches.gather(source, index), grad, axis=1)
        return total, grad.reshape(*bias.shape[1:], -1).sum(axis=2, dtype=jnp.float32)

    return lax.scan(chunk, jnp.zeros_like(matrix), (_chunks(patches), grad))


def _input_grad(patches: Patches, matrix: jax.Array, grad: jax.Array) -> jax.Array:
    if len(grad) == 1:
        return spread(patches, grad[0].view(patches.dtype), matrix)
    batch = grad.shape[2] // patches.index.shape[2]
    back, matrix, rows = patches.backwards(matrix)
    source, matrix = grad.reshape(-1, batch), transposed(matrix).astype(back.dtype)
    blocks = lax.map(
        lambda index: to_bits(product(matrix, back.gather(source, index)), back.dtype),
        _chunks(back),
    )
    return _rearranged(blocks.reshape(-1, batch), rows).view(back.dtype).astype(jnp.float32)


def _rearranged(x: jax.Array, rows: np.ndarray) -> jax.Array:
    taken = take_rows(x, rows.clip(0))
    return taken if rows.min() >= 0 else jnp.where(rows[:, None] >= 0, taken, 0)


@partial(jax.custom_vjp, nondiff_argnums=(0, 1))
def stack(
    stages: Sequence[Stage], centre: float, weights: Weights, pictures: jax.Array
) -> jax.Array:
    """From uint8 [B, C * H * W] to float32 [B, H * W * C]."""
    return _forward(stages, centre, weights, pictures)[0]


def _forward(
    stages: Sequence[Stage], centre: float, weights: Weights, pictures: jax.Array
) -> tuple[jax.Array, tuple[Weights, list[tuple[jax.Array, Output]]]]:
    x, saved = _to_rows(pictures, centre, stages[0].patches.dtype), []
    for stage, (matrix, bias) in zip(stages, weights, strict=True):
        output = _apply(stage, matrix, bias, x)
        saved.append((x, output))
        x = output[0].reshape(-1, len(pictures))
    rows = stages[-1].patches.output(stages[-1].channels).pixels.transpose(1, 2, 0)
    features = transposed(lax.optimization_barrier(take_rows(x, rows.ravel())))
    return features.view(stages[-1].patches.dtype).astype(jnp.float32), (weights, saved)


def _backward(
    stages: Sequence[Stage],
    centre: float,
    saved: tuple[Weights, list[tuple[jax.Array, Output]]],
    grad: jax.Array,
) -> tuple[Weights, None]:
    last = stages[-1].patches.output(stages[-1].channels)
    features = np.arange(grad.shape[1]).reshape(*last.pixels.shape[1:], -1).transpose(2, 0, 1)
    grad = _rearranged(transposed(grad), last.where_in(features))
    grads: Weights = []
    for i, (stage, weights, (source, output)) in reversed(
        list(enumerate(zip(stages, *saved, strict=True)))
    ):
        grad = _before_activation(stage, output, grad)
        grads.insert(0, _weights_grad(stage.patches, *weights, source, grad))
        if i > 0:
            grad = _input_grad(stage.patches, weights[0], grad)
    return grads, None


stack.defvjp(_forward, _backward)
