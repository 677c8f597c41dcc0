"""A dense layer with low-precision operands and float32 sums."""

import math
from functools import partial

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import lax
from jax.typing import DTypeLike


def to_bits(x: jax.Array, dtype: DTypeLike) -> jax.Array:
    """Round to `dtype` and view as integers.

    XLA's CPU backend widens bfloat16 to float32 even to copy it, but moves integers as they are.
    """
    return x.astype(dtype).view(f"uint{8 * jnp.dtype(dtype).itemsize}")


def product(a: jax.Array, b: jax.Array, axis: int = 0) -> jax.Array:
    """`a @ b`, or `a @ b.T` for `axis=1`, summed in float32. Both run near a CPU's peak."""
    return jnp.tensordot(a, b, (1, axis), preferred_element_type=jnp.float32)


def transposed(x: jax.Array) -> jax.Array:
    """Swap the last two axes, and on a CPU move the data too.

    Left to itself XLA folds a transpose into the product that uses it, which can then run up to
    ten times slower. It cannot do so through a flat array, which has only one layout.
    """
    x = x.swapaxes(-1, -2)
    if jax.default_backend() != "cpu":
        return x
    return lax.optimization_barrier(x.reshape(-1)).reshape(x.shape)


@partial(jax.custom_vjp, nondiff_argnums=(0,))
def _matmul(dtype: DTypeLike, x: jax.Array, kernel: jax.Array) -> jax.Array:
    return _matmul_forward(dtype, x, kernel)[0]


def _matmul_forward(
    dtype: DTypeLike, x: jax.Array, kernel: jax.Array
) -> tuple[jax.Array, tuple[jax.Array, jax.Array]]:
    kernel = kernel.astype(dtype)
    return product(x.astype(dtype), kernel), (x, kernel)


def _matmul_backward(
    dtype: DTypeLike, saved: tuple[jax.Array, jax.Array], grad: jax.Array
) -> tuple[jax.Array, jax.Array]:
    # Autodiff would multiply in float32 and then round the results to `dtype`: the worst of both.
    x, kernel = saved
    grad = grad.astype(dtype)
    # jax 0.10 widens bfloat16 to multiply by a transposed left operand. Float32 needs no copy.
    x = x.T if jnp.dtype(dtype) == jnp.float32 else transposed(to_bits(x, dtype)).view(dtype)
    return product(grad, kernel, axis=1), product(x, grad)


_matmul.defvjp(_matmul_forward, _matmul_backward)


def kernel_and_bias(
    module: nn.Module, shape: tuple[int, ...], gain: float | None
) -> tuple[jax.Array, jax.Array]:
    """Orthogonal and zero. With no gain, both are within 1 / sqrt(fan-in), as in PyTorch."""
    if gain is None:
        bound = math.prod(shape[:-1]) ** -0.5
        uniform = partial(jax.random.uniform, minval=-bound, maxval=bound)
        return module.param("kernel", uniform, shape), module.param("bias", uniform, shape[-1:])
    orthogonal, zeros = nn.initializers.orthogonal(gain), nn.initializers.zeros
    return module.param("kernel", orthogonal, shape), module.param("bias", zeros, shape[-1:])


class Dense(nn.Module):
    """`nn.Dense` with operands in `dtype`, and float32 parameters, sums and output."""

    features: int
    dtype: DTypeLike = jnp.float32
    gain: float | None = 2**0.5

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        kernel, bias = kernel_and_bias(self, (x.shape[-1], self.features), self.gain)
        y = _matmul(self.dtype, x.reshape(-1, x.shape[-1]).astype(jnp.float32), kernel) + bias
        return y.reshape(*x.shape[:-1], self.features)
