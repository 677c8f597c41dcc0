"""One convolution, or its transpose, as a single matrix product with a hand-written gradient.

`convolve` and `spread` are each other's transpose, so each is the other's gradient.

Benchmark: "without the fused stack" against "nn.Conv, inside a scan", in
`benchmarks/convolution.py`.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import DTypeLike

from jaxppo.networks.cpu.arrays import product, product_with_transpose, to_bits, transposed
from jaxppo.networks.cpu.patches import Layout, Pads, Patches


def conv(x: Array, kernel: Array, stride: int, padding: str | Pads, dtype: DTypeLike) -> Array:
    """Compute `jaxppo.networks.conv.conv`, from [B, H, W, I] to float32 [B, H', W', O]."""
    if isinstance(padding, str):
        padding = lax.padtype_to_pads(x.shape[1:3], kernel.shape[:2], (stride, stride), padding)
    batch = len(x)
    x = x.astype(jnp.float32).transpose(3, 1, 2, 0)
    patches = Patches(Layout.in_order(x.shape[:3]), kernel.shape[:2], stride, padding, dtype)
    y = convolve(patches, x.reshape(-1, batch), patches.matrix(kernel))
    return y.reshape(len(y), *patches.grid, batch).transpose(3, 1, 2, 0)


def conv_transpose(y: Array, kernel: Array, stride: int, dtype: DTypeLike) -> Array:
    """Compute `jaxppo.networks.conv.conv_transpose`, from [O, H, W, B] to [I, H', W', B]."""
    kernel_height, kernel_width, channels, _ = kernel.shape
    _, height, width, batch = y.shape
    shape = (channels, (height - 1) * stride + kernel_height, (width - 1) * stride + kernel_width)
    patches = Patches(Layout.in_order(shape), kernel.shape[:2], stride, [(0, 0), (0, 0)], dtype)
    x = spread(patches, y.reshape(len(y), -1), patches.matrix(kernel))
    return lax.optimization_barrier(x).reshape(*shape, batch)


@partial(jax.custom_vjp, nondiff_argnums=(0,))
def convolve(patches: Patches, x: Array, matrix: Array) -> Array:
    """Convolve pictures that are held as rows.

    Args:
        patches: in one chunk.
        x: float32 [rows, B].
        matrix: float32 [size, O].

    Returns:
        float32 [O, positions * B].
    """
    return product(transposed(matrix).astype(patches.dtype), _all_patches(patches, x))


@partial(jax.custom_vjp, nondiff_argnums=(0,))
def spread(patches: Patches, y: Array, matrix: Array) -> Array:
    """Apply the transpose of `convolve`, which spreads each output over the pixels of its patch.

    Args:
        patches: in one chunk.
        y: [O, positions * B].
        matrix: float32 [size, O].

    Returns:
        float32 [rows, B].
    """
    return patches.scatter(product(matrix.astype(patches.dtype), y.astype(patches.dtype)))


def _all_patches(patches: Patches, x: Array) -> Array:
    bits = lax.optimization_barrier(to_bits(x, patches.dtype))
    return patches.gather(bits, patches.index.ravel())


def _matrix_grad(patches: Patches, x: Array, y: Array) -> Array:
    return product_with_transpose(_all_patches(patches, x), y.astype(patches.dtype))


class _Operands(NamedTuple):
    pictures: Array
    matrix: Array


def _convolve_forward(patches: Patches, x: Array, matrix: Array) -> tuple[Array, _Operands]:
    return convolve(patches, x, matrix), _Operands(pictures=x, matrix=matrix)


def _convolve_backward(patches: Patches, saved: _Operands, grad: Array) -> tuple[Array, Array]:
    return spread(patches, grad, saved.matrix), _matrix_grad(patches, x=saved.pictures, y=grad)


def _spread_forward(patches: Patches, y: Array, matrix: Array) -> tuple[Array, _Operands]:
    return spread(patches, y, matrix), _Operands(pictures=y, matrix=matrix)


def _spread_backward(patches: Patches, saved: _Operands, grad: Array) -> tuple[Array, Array]:
    return convolve(patches, grad, saved.matrix), _matrix_grad(patches, x=grad, y=saved.pictures)


convolve.defvjp(_convolve_forward, _convolve_backward)
spread.defvjp(_spread_forward, _spread_backward)
