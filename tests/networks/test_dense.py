import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxppo.hardware.compiling import cpu_options
from jaxppo.networks.dense import Dense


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
        np.testing.assert_array_equal(actual, expected, strict=True)


@pytest.mark.parametrize(("inputs", "features"), [(40, 7), (7, 40), (16, 16), (16, 1)])
def test_starts_orthogonal_with_the_given_gain(inputs, features):
    layer = Dense(features, jnp.bfloat16, gain=0.5)
    params = jax.jit(layer.init)(jax.random.key(0), np.zeros((1, inputs)))["params"]
    assert (params["kernel"].shape, params["kernel"].dtype) == ((inputs, features), np.float32)
    np.testing.assert_allclose(np.linalg.svd(params["kernel"], compute_uv=False), 0.5, atol=1e-5)
    assert not np.any(params["bias"])
