import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxppo.hardware.compiling import cpu_options
from jaxppo.networks.dense import ROUNDED_KERNELS, Dense, with_rounded_kernels


@pytest.mark.parametrize("dtype", [jnp.float32, jnp.bfloat16])
@pytest.mark.parametrize("batch", [(), (9,), (2, 3)])
def test_result_and_gradients_equal_flax(batch, dtype):
    # These integers are exact in bfloat16 but their sums are not, so sums must be in float32.
    rng = np.random.default_rng(0)
    x, kernel, bias, grad = (
        rng.integers(-99, 100, shape).astype(np.float32)
        for shape in [(*batch, 40), (40, 7), (7,), (*batch, 7)]
    )

    def run(layer):
        y, pull_back = jax.vjp(layer.apply, {"params": {"kernel": kernel, "bias": bias}}, x)
        return jax.tree.leaves((y, pull_back(grad)))

    ours = jax.jit(lambda: run(Dense(7, dtype)), compiler_options=cpu_options())()
    for actual, expected in zip(ours, jax.jit(lambda: run(nn.Dense(7)))(), strict=True):
        # Off a CPU, autodiff rounds the gradients to the operands' type.
        exact = jax.default_backend() == "cpu" or dtype == jnp.float32
        np.testing.assert_allclose(actual, expected, rtol=0 if exact else 2**-8, strict=True)


@pytest.mark.parametrize(("inputs", "features"), [(40, 7), (7, 40), (16, 16), (16, 1)])
def test_starts_orthogonal_with_the_given_gain(inputs, features):
    layer = Dense(features, jnp.bfloat16, gain=0.5)
    params = jax.jit(layer.init)(jax.random.key(0), np.zeros((1, inputs)))["params"]
    assert (params["kernel"].shape, params["kernel"].dtype) == ((inputs, features), np.float32)
    np.testing.assert_allclose(np.linalg.svd(params["kernel"], compute_uv=False), 0.5, atol=1e-5)
    assert not np.any(params["bias"])


class Mixed(nn.Module):
    @nn.compact
    def __call__(self, x):
        x = Dense(5, jnp.bfloat16, gain=None, name="any_name")(x)
        return nn.Dense(2, name="dense_0")(Dense(3, gain=None, name="dense_1")(x))


def init(network, x):
    return jax.jit(network.init)(jax.random.key(0), x)


def test_rounded_kernels_are_kept_for_bfloat16_layers_and_then_used():
    network, x = Mixed(), np.linspace(-1, 1, 8, dtype=np.float32).reshape(2, 4)
    variables = init(network, x)
    assert set(variables) == {"params"}
    rounded = jax.jit(lambda v: with_rounded_kernels(network, v, x))(variables)
    dtypes = jax.tree.map(lambda kernel: kernel.dtype, rounded[ROUNDED_KERNELS])
    assert dtypes == {"any_name": {"kernel": jnp.bfloat16}}

    apply = jax.jit(network.apply)
    rounded["params"]["any_name"]["kernel"] *= np.nan
    np.testing.assert_array_equal(apply(rounded, x), apply(variables, x))
    saliency = jax.jit(jax.grad(lambda v, x: network.apply(v, x).sum(), argnums=1))
    np.testing.assert_array_equal(saliency(rounded, x), saliency(variables, x))


def test_rounding_again_replaces_the_old_copies():
    stale = {
        "params": {"kernel": np.ones((2, 3), np.float32), "bias": np.zeros(3, np.float32)},
        ROUNDED_KERNELS: {"kernel": np.zeros((2, 3), jnp.bfloat16)},
    }
    fresh = with_rounded_kernels(Dense(3, jnp.bfloat16), stale, np.ones((1, 2), np.float32))
    assert np.all(fresh[ROUNDED_KERNELS]["kernel"] == 1)
    assert np.all(stale[ROUNDED_KERNELS]["kernel"] == 0)


ENSEMBLE = nn.vmap(Dense, variable_axes={"params": 0}, split_rngs={"params": True})


@pytest.mark.parametrize("network", [Dense(3), nn.Dense(3), ENSEMBLE(3, jnp.bfloat16)])
def test_variables_are_unchanged_if_no_layer_can_keep_a_rounded_kernel(network):
    x = np.ones((2, 4), np.float32)
    variables = jax.eval_shape(network.init, jax.random.key(0), x)
    assert jax.eval_shape(lambda v: with_rounded_kernels(network, v, x), variables) == variables
