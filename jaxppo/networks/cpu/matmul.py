"""A matrix product in bfloat16, whose gradient is multiplied in bfloat16 too.

Autodiff would multiply the float32 gradient in float32 and then round the results to bfloat16,
which is the worst of both. A float32 product gains nothing from a hand-written gradient.

Benchmark: "without the dense gradient" in `benchmarks/convolution.py`. It pays only on a CPU that
has bfloat16 instructions, which is where bfloat16 is chosen by default.
"""

from functools import partial
from typing import NamedTuple

import jax
from jax import Array
from jax.typing import DTypeLike

from jaxppo.networks.cpu.arrays import product, product_with_transpose, to_bits, transposed


class _Operands(NamedTuple):
    x: Array
    kernel: Array


@partial(jax.custom_vjp, nondiff_argnums=(2,))
def rounded_matmul(x: Array, kernel: Array, dtype: DTypeLike) -> Array:
    """Compute `x @ kernel`, with operands in `dtype` and float32 sums both forwards and backwards.

    Args:
        x: float32 [B, inputs].
        kernel: [inputs, features], either float32 or rounded already.
        dtype: a type narrower than float32.

    Returns:
        float32 [B, features].
    """
    return product(x.astype(dtype), kernel.astype(dtype))


def _forward(x: Array, kernel: Array, dtype: DTypeLike) -> tuple[Array, _Operands]:
    return product(x.astype(dtype), kernel.astype(dtype)), _Operands(x=x, kernel=kernel)


def _backward(dtype: DTypeLike, operands: _Operands, grad: Array) -> tuple[Array, Array]:
    grad = grad.astype(dtype)
    x_grad = product_with_transpose(grad, operands.kernel.astype(dtype))
    # jax 0.10 widens bfloat16 to multiply by a transposed left operand, so move the data first.
    kernel_grad = product(transposed(to_bits(operands.x, dtype)).view(dtype), grad)
    return x_grad, kernel_grad.astype(operands.kernel.dtype)


rounded_matmul.defvjp(_forward, _backward)
