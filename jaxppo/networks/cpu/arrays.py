"""Small operations that steer XLA's CPU compiler towards loops that it can vectorise."""

from typing import NoReturn

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike, DTypeLike

from jaxppo.networks.native import use_cpu_layers


def materialise(x: Array) -> Array:
    """Return `x`, which a CPU must now write to memory before anything reads it.

    XLA fuses the loop that computes an array into the loop that uses it. If either of them gathers,
    reshapes, concatenates or transposes, the fused loop fetches elements one by one, and can be
    several times slower than the two apart. Off a CPU, and in `native_layers`, this does nothing.

    Benchmark: "without materialised pictures" in `benchmarks/convolution.py`.
    """
    return lax.optimization_barrier(x) if use_cpu_layers() else x


def to_bits(x: Array, dtype: DTypeLike) -> Array:
    """Round `x` to `dtype`, and view it as unsigned integers of that width. `.view` undoes this.

    XLA widens bfloat16 to float32 even to copy it, but moves integers as they are.

    Benchmark: "without bit views" in `benchmarks/convolution.py`.
    """
    return _view_as_unsigned(x.astype(dtype))


@jax.custom_jvp
def _view_as_unsigned(x: Array) -> Array:
    return x.view(f"uint{8 * x.dtype.itemsize}")


@_view_as_unsigned.defjvp
def _refuse_derivative(primals: tuple[Array], tangents: tuple[Array]) -> NoReturn:
    # Bits are taken only inside hand-written gradients, so this is reached only by differentiating
    # one of those again. JAX would take the derivative of an integer to be zero, and say nothing.
    raise TypeError(
        "on a CPU, jaxppo's layers have only first derivatives in reverse mode; for any other, "
        "call the function inside `with jaxppo.networks.native.native_layers():`"
    )


def transposed(x: Array) -> Array:
    """Turn `x`, [m, n], into [n, m] by moving its data.

    Left to itself XLA folds a transpose into the product that uses it, which can then run up to
    ten times slower. It cannot do so through a flat array, which has only one layout.

    Benchmark: "without forced transposes" in `benchmarks/convolution.py`.
    """
    x = x.T
    return lax.optimization_barrier(x.reshape(-1)).reshape(x.shape)


def product(a: Array, b: Array) -> Array:
    """Compute `a @ b` from [m, k] and [k, n], summed in float32."""
    return jnp.tensordot(a, b, (1, 0), preferred_element_type=jnp.float32)


def product_with_transpose(a: Array, b: Array) -> Array:
    """Compute `a @ b.T` from [m, k] and [n, k], summed in float32.

    Unlike a transposed left operand, a transposed right one runs near the CPU's peak.
    """
    return jnp.tensordot(a, b, (1, 1), preferred_element_type=jnp.float32)


def take_rows(x: Array, index: ArrayLike) -> Array:
    """Compute `x[index]` from [rows, n] and [count], for indices that are known to be in range."""
    return x.at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)
