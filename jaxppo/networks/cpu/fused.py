"""A chain of convolutions that keeps its pictures as rows from end to end, and its gradient.

Each stage goes through its positions in chunks whose patches stay in the cache. Its output is left
in the order of those chunks, which the next stage's index undoes at no cost. Between stages, values
are held as the integers that `to_bits` gives. `patches` defines the words, and explains barriers.

Benchmark: "without the fused stack" in `benchmarks/convolution.py`.
"""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.custom_derivatives import CustomVJPPrimal, SymbolicZero, custom_vjp_primal_tree_values
from jax.typing import DTypeLike

from jaxppo.networks.cpu.arrays import (
    materialise,
    product,
    product_with_transpose,
    take_rows,
    to_bits,
    transposed,
)
from jaxppo.networks.cpu.patches import Layout, Patches
from jaxppo.networks.cpu.single import spread


class Stage(NamedTuple):
    """A convolution to `groups * channels` outputs, a maximum over the groups, and a leaky ReLU.

    There is one group for each place in a max-pooling window, and so only one without pooling.
    """

    patches: Patches
    channels: int
    groups: int
    slope: float

    @property
    def output_layout(self) -> Layout:
        """Where this stage leaves the pixels of its output."""
        return self.patches.output_layout(self.channels)


class Weights(NamedTuple):
    """The float32 weights of a stage, or their gradient."""

    matrix: Array  # [size, groups * channels]
    bias: Array  # [num_chunks, groups * channels, 1], or [..., width] if it varies with position


class _Output(NamedTuple):
    """What a stage gives. Both fields are [num_chunks, channels, width * B]."""

    bits: Array
    winner: Array | None  # the group that had the maximum, if there are several


class _Record(NamedTuple):
    """What the backward pass needs to know of a stage's forward pass."""

    weights: Weights
    source: Array  # the bits of its input, [rows, B]
    output: _Output


@partial(jax.tree_util.register_dataclass, data_fields=["records"], meta_fields=["pictures_vary"])
@dataclass(frozen=True)
class _Residuals:
    records: list[_Record]
    pictures_vary: bool  # whether a gradient is wanted for the pictures; known while tracing


@partial(jax.custom_vjp, nondiff_argnums=(0, 1))
def apply_stages(
    stages: Sequence[Stage], centre: float, weights: list[Weights], pictures: Array
) -> Array:
    """Apply each stage in turn to `pictures - centre`.

    Args:
        stages: the first reads flattened pictures, and each other one the output before it.
        centre: subtracted from each pixel.
        weights: for each stage.
        pictures: uint8 or float32 [B, C * H * W].

    Returns:
        The last stage's output, as float32 [B, H' * W' * channels].
    """
    features, _ = _forward(stages, centre, weights, pictures)
    return features


def _forward(
    stages: Sequence[Stage], centre: float, weights: list[Weights], pictures: Array
) -> tuple[Array, list[_Record]]:
    bits = _pictures_to_rows(pictures, centre, stages[0].patches.dtype)
    records = []
    for stage, stage_weights in zip(stages, weights, strict=True):
        output = _apply_stage(stage, stage_weights, bits)
        records.append(_Record(weights=stage_weights, source=bits, output=output))
        bits = output.bits.reshape(-1, len(pictures))
    return _rows_to_features(stages[-1], bits), records


def _pictures_to_rows(pictures: Array, centre: float, dtype: DTypeLike) -> Array:
    """From [B, pixels] to the bits of `pictures - centre`, [pixels, B].

    XLA transposes element by element, so whatever computes the pictures is kept out of that loop,
    and the elements are made as few as they can be.
    """
    if pictures.dtype != jnp.uint8:
        return transposed(materialise(to_bits(pictures - centre, dtype)))
    batch, pixels = pictures.shape
    rows = _transposed_bytes(materialise(pictures))
    bits = to_bits(rows.astype(jnp.float32) - centre, dtype)
    return lax.optimization_barrier(bits).reshape(pixels, batch)


def _transposed_bytes(pictures: Array) -> Array:
    """From uint8 [B, pixels] to integers [..., B], by moving four pixels as one word if possible.

    Benchmark: "without words of four pixels" in `benchmarks/convolution.py`.
    """
    batch, pixels = pictures.shape
    if pixels % 4:
        return transposed(pictures)
    words = transposed(lax.bitcast_convert_type(pictures.reshape(batch, -1, 4), jnp.int32))
    shifts = jnp.arange(0, 32, 8, dtype=jnp.int32)
    return (words[:, None] >> shifts[:, None]) & 255


def _apply_stage(stage: Stage, weights: Weights, source: Array) -> _Output:
    """Apply one stage to the bits of its input, [rows, B]."""
    patches = stage.patches
    matrix = transposed(weights.matrix).astype(patches.dtype)

    def apply_to_chunk(inputs: tuple[Array, Array]) -> _Output:
        index, bias = inputs
        y = product(matrix, patches.gather(source, index))
        candidates = jnp.split(y.reshape(*bias.shape, -1) + bias[..., None], stage.groups)
        y = functools.reduce(jnp.maximum, candidates)
        winner = _first_equal(candidates, y) if stage.groups > 1 else None
        y = jnp.maximum(y, stage.slope * y if stage.slope else 0)
        return _Output(bits=to_bits(y, patches.dtype), winner=winner)

    output = lax.map(apply_to_chunk, (_index_by_chunk(patches), weights.bias))
    shape = (patches.num_chunks, stage.channels, -1)
    return jax.tree.map(lambda x: x.reshape(shape), lax.optimization_barrier(output))


def _first_equal(candidates: list[Array], maximum: Array) -> Array:
    """The uint8 index of the maximum. A tie goes to the first, as in XLA's own max-pooling."""
    last = len(candidates) - 1
    winner = jnp.full(maximum.shape, last, jnp.uint8)
    for i in reversed(range(last)):
        winner = jnp.where(candidates[i] == maximum, i, winner)
    return winner


def _index_by_chunk(patches: Patches) -> Array:
    return jnp.asarray(patches.index.reshape(patches.num_chunks, -1))


def _rows_to_features(last: Stage, bits: Array) -> Array:
    """From the bits of the last stage's output, [rows, B], to float32 [B, H * W * C]."""
    rows = last.output_layout.row_of_pixel.transpose(1, 2, 0).ravel()
    features = transposed(lax.optimization_barrier(take_rows(bits, rows)))
    return features.view(last.patches.dtype).astype(jnp.float32)


def _forward_for_gradient(
    stages: Sequence[Stage], centre: float, weights: list[Weights], pictures: CustomVJPPrimal
) -> tuple[Array, _Residuals]:
    """With `symbolic_zeros`, each array comes wrapped with whether it is being differentiated."""
    weights = custom_vjp_primal_tree_values(weights)
    features, records = _forward(stages, centre, weights, pictures.value)
    return features, _Residuals(records=records, pictures_vary=pictures.perturbed)


def _backward(
    stages: Sequence[Stage], centre: float, residuals: _Residuals, grad: Array | SymbolicZero
) -> tuple[list[Weights] | None, Array | None]:
    """From the features' gradient to the weights' and the pictures'. None stands for zero."""
    if isinstance(grad, SymbolicZero):
        return None, None
    rows_grad = _features_to_rows(stages[-1], grad)
    weights_grads: list[Weights] = []
    for i in reversed(range(len(stages))):
        stage, record = stages[i], residuals.records[i]
        products_grad = _products_grad(stage, record.output, rows_grad)
        weights_grads.insert(0, _weights_grad(stage.patches, record, products_grad))
        if i == 0 and not residuals.pictures_vary:
            return weights_grads, None
        rows_grad = _source_grad(stage.patches, record.weights.matrix, products_grad)
    return weights_grads, transposed(lax.optimization_barrier(rows_grad))


apply_stages.defvjp(_forward_for_gradient, _backward, symbolic_zeros=True)


def _features_to_rows(last: Stage, features: Array) -> Array:
    """From [B, H * W * C] to the layout of the last stage's output, [rows, B]."""
    layout = last.output_layout
    channels, height, width = layout.row_of_pixel.shape
    feature_of_pixel = np.arange(features.shape[1]).reshape(height, width, channels)
    rows = layout.rows_from(feature_of_pixel.transpose(2, 0, 1))
    return _take_rows_or_zeros(transposed(features), rows)


def _products_grad(stage: Stage, output: _Output, grad: Array) -> Array:
    """Take a gradient back through a stage's activation and pooling.

    Args:
        stage: the stage.
        output: what it gave.
        grad: with respect to that output, float32 [rows, B].

    Returns:
        The bits of the gradient with respect to its products,
        [num_chunks, groups * channels, width * B].
    """
    # A float is positive exactly when its bits, read as a signed integer, are.
    signed = output.bits.reshape(grad.shape).view(f"int{8 * output.bits.dtype.itemsize}")
    grad = jnp.where(signed > 0, grad, stage.slope * grad if stage.slope else 0)
    bits = lax.optimization_barrier(to_bits(grad, stage.patches.dtype)).reshape(output.bits.shape)
    if output.winner is None:
        return bits
    group = jnp.arange(stage.groups, dtype=jnp.uint8)[:, None, None]
    bits = lax.optimization_barrier(jnp.where(output.winner[:, None] == group, bits[:, None], 0))
    return bits.reshape(stage.patches.num_chunks, stage.groups * stage.channels, -1)


def _weights_grad(patches: Patches, record: _Record, products_grad: Array) -> Weights:
    """Sum the gradient of a stage's weights over its chunks, whose patches are built again."""
    chunk_bias_shape = record.weights.bias.shape[1:]

    def add_chunk(matrix_grad: Array, inputs: tuple[Array, Array]) -> tuple[Array, Array]:
        index, bits = inputs
        grad = lax.optimization_barrier(bits.view(patches.dtype))
        matrix_grad += product_with_transpose(patches.gather(record.source, index), grad)
        bias_grad = grad.reshape(*chunk_bias_shape, -1).sum(axis=2, dtype=jnp.float32)
        return matrix_grad, bias_grad

    chunks = (_index_by_chunk(patches), products_grad)
    matrix_grad, bias_grad = lax.scan(add_chunk, jnp.zeros_like(record.weights.matrix), chunks)
    return Weights(matrix=matrix_grad, bias=bias_grad)


def _source_grad(patches: Patches, matrix: Array, products_grad: Array) -> Array:
    """From the bits that `_products_grad` gives to the input's gradient, float32 [rows, B]."""
    dtype = patches.dtype
    if patches.num_chunks == 1:
        return spread(patches, products_grad[0].view(dtype), matrix)

    batch = products_grad.shape[2] // patches.width
    source = products_grad.reshape(-1, batch)
    back = patches.transpose(matrix)
    back_matrix = transposed(back.matrix).astype(dtype)

    def apply_to_chunk(index: Array) -> Array:
        return to_bits(product(back_matrix, back.patches.gather(source, index)), dtype)

    blocks = lax.map(apply_to_chunk, _index_by_chunk(back.patches))
    bits = _take_rows_or_zeros(blocks.reshape(-1, batch), back.rows)
    return bits.view(dtype).astype(jnp.float32)


def _take_rows_or_zeros(x: Array, rows: np.ndarray) -> Array:
    """Compute `x[rows]`, with a row of zeros wherever `rows` is -1."""
    taken = take_rows(x, rows.clip(0))
    if rows.min() >= 0:
        return taken
    return jnp.where(rows[:, None] >= 0, taken, 0)
