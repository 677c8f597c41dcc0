"""A whole stack of convolutions on a CPU, which keeps the layout of `patches` from end to end."""

import functools
import math
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.typing import DTypeLike

from jaxppo.networks.dense import product, to_bits, transposed
from jaxppo.networks.patches import Patches, spread

# For each stage, its kernel [size, groups * O] and its bias [groups * O, 1 or positions].
Weights = list[tuple[jax.Array, jax.Array]]
# What a stage gives: rows, and for each value the group that it came from, if there are several.
Output = tuple[jax.Array, jax.Array | None]

# A batch is done in chunks of the largest size whose patches hold no more values than a budget.
# Acting gets the smaller one because its working memory is allocated on every call, and above 32 MB
# glibc maps fresh pages for it, which triples the time.
CHUNK_SIZES = (256, 128, 64, 32)
ACTING_BUDGET = 6_000_000
TRAINING_BUDGET = 48_000_000


class Stage(NamedTuple):
    """A convolution, the maximum over `groups` sets of its channels, and a leaky ReLU."""

    patches: Patches
    channels: int
    groups: int
    slope: float


def _split(x: jax.Array, stages: Sequence[Stage], budget: int) -> jax.Array:
    """From [B, n] to [chunks, B / chunks, n], padded with zeros, for patches within `budget`."""
    values = sum(len(stage.patches.pixels) for stage in stages)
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


def _outputs(stages: Sequence[Stage], weights: Weights, x: jax.Array) -> list[Output]:
    """What each stage gives for one chunk of rows."""
    outputs: list[Output] = []
    for (patches, _, groups, slope), (matrix, bias) in zip(stages, weights, strict=True):
        y = product(transposed(matrix).astype(patches.dtype), patches.gather(x))
        rivals = jnp.split(y.reshape(*bias.shape, -1) + bias[..., None], groups)
        y, winner = functools.reduce(jnp.maximum, rivals), None
        if groups > 1:
            winner = jnp.zeros(y.shape, jnp.uint8)
            for i in range(1, groups):
                winner = jnp.where(rivals[i] == y, i, winner)
            winner = lax.optimization_barrier(winner).reshape(-1, x.shape[1])
        y = to_bits(jnp.maximum(y, slope * y if slope else 0), patches.dtype)
        x = lax.optimization_barrier(y).reshape(-1, x.shape[1])
        outputs.append((x, winner))
    return outputs


def _before_activation(stage: Stage, output: Output, grad: jax.Array) -> jax.Array:
    """From the gradient of a stage's rows to that of its product, [groups * O, positions * B]."""
    rows, winner = output
    positive = rows.view(f"int{8 * rows.dtype.itemsize}") > 0
    grad = jnp.where(positive, grad, stage.slope * grad if stage.slope else 0)
    if winner is not None:
        grad = lax.optimization_barrier(to_bits(grad, stage.patches.dtype))
        groups = jnp.arange(stage.groups, dtype=jnp.uint8)[:, None, None]
        grad = jnp.where(winner == groups, grad, 0).view(stage.patches.dtype)
    grad = lax.optimization_barrier(grad.astype(stage.patches.dtype))
    return grad.reshape(stage.groups * stage.channels, -1)


def _features(last: Stage, rows: jax.Array) -> jax.Array:
    """From rows [chunks, C * H * W, B] to float32 [chunks * B, H * W * C]."""
    chunks, size, batch = rows.shape
    features = rows.reshape(chunks, last.channels, -1, batch).swapaxes(1, 3).reshape(-1, size)
    return features.view(last.patches.dtype).astype(jnp.float32)


@partial(jax.custom_vjp, nondiff_argnums=(0, 1))
def stack(
    stages: Sequence[Stage], centre: float, weights: Weights, pictures: jax.Array
) -> jax.Array:
    """From uint8 [B, C * H * W] to float32 [B, H * W * C]."""

    def chunk(x: jax.Array) -> jax.Array:
        return _outputs(stages, weights, _to_rows(x, centre, stages[0].patches.dtype))[-1][0]

    rows = lax.map(chunk, _split(pictures, stages, ACTING_BUDGET))
    return _features(stages[-1], rows)[: len(pictures)]


def _forward(
    stages: Sequence[Stage], centre: float, weights: Weights, pictures: jax.Array
) -> tuple[jax.Array, tuple[Weights, list[Output]]]:
    # Patches are not saved: from several chunks they would leave the cache, and with one chunk XLA
    # sees that the backward pass builds the same ones, and keeps them.
    x = _to_rows(_split(pictures, stages, TRAINING_BUDGET), centre, stages[0].patches.dtype)
    outputs = lax.map(partial(_outputs, stages, weights), x)
    return _features(stages[-1], outputs[-1][0])[: len(pictures)], (weights, [(x, None), *outputs])


def _backward(
    stages: Sequence[Stage], centre: float, saved: tuple[Weights, list[Output]], grad: jax.Array
) -> tuple[Weights, None]:
    weights, outputs = saved
    grad = _split(grad, stages, TRAINING_BUDGET)
    batch = grad.shape[1]
    matrices = [matrix.astype(stages[0].patches.dtype) for matrix, _ in weights]

    def chunk(total: Weights, inputs: tuple[jax.Array, list[Output]]) -> tuple[Weights, None]:
        grad, xs = inputs
        grad = transposed(grad).reshape(-1, stages[-1].channels, batch)
        grad = grad.swapaxes(0, 1).reshape(-1, batch)
        grads: Weights = []
        for i, stage in reversed(list(enumerate(stages))):
            grad = _before_activation(stage, xs[i + 1], grad)
            bias_grad = grad.reshape(*weights[i][1].shape, -1).sum(axis=2, dtype=jnp.float32)
            grads.insert(0, (product(stage.patches.gather(xs[i][0]), grad, axis=1), bias_grad))
            if i > 0:
                grad = spread(stage.patches, grad, matrices[i])
        return jax.tree.map(jnp.add, total, grads), None

    return lax.scan(chunk, jax.tree.map(jnp.zeros_like, weights), (grad, outputs))[0], None


stack.defvjp(_forward, _backward)
