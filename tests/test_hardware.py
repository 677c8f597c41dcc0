import jax
import jax.numpy as jnp
import pytest

from jaxppo import hardware


def test_options_reach_an_outermost_call_and_no_nested_one():
    double = hardware.jit_anywhere(lambda x: 2 * x, {"no_such_option": 1})
    assert jax.jit(lambda x: x + double(1.0))(1.0) == 3
    assert jax.vmap(double)(jnp.arange(2)).tolist() == [0, 2]
    if jax.default_backend() == "cpu":
        with pytest.raises(jax.errors.JaxRuntimeError, match="no_such_option"):
            double(1.0)
