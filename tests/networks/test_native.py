import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxppo.networks.conv import ConvStack
from jaxppo.networks.conv_layer import ConvLayer
from jaxppo.networks.dense import Dense
from jaxppo.networks.native import native_layers

PICTURES = np.random.default_rng(0).integers(0, 256, (2, 2, 7, 7), np.uint8)
needs_cpu = pytest.mark.skipif("jax.default_backend() != 'cpu'")


class Network(nn.Module):
    dtype: str

    @nn.compact
    def __call__(self, pictures):
        x = ConvStack([ConvLayer(3, 2, 1, pool=2), ConvLayer(2, 2, 1)], self.dtype)(pictures)
        return Dense(3, self.dtype)(x)


def problem(dtype):
    """A loss, parameters for it, and a direction in which to change them."""
    network, rng = Network(dtype), np.random.default_rng(1)
    shapes = jax.eval_shape(network.init, jax.random.key(0), PICTURES)
    params, direction = (
        jax.tree.map(lambda s: rng.uniform(-0.2, 1, s.shape).astype(s.dtype), shapes)
        for _ in range(2)
    )
    return lambda p: jnp.square(network.apply(p, PICTURES)).sum(), params, direction


def flat(tree):
    return np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(tree)])


def test_jvp_of_native_layers_agrees_with_the_default_gradient():
    # In bfloat16 both kinds of layer have a hand-written gradient on a CPU.
    loss, params, direction = problem("bfloat16")
    value, gradient = jax.jit(jax.value_and_grad(loss))(params)
    with native_layers():
        actual = jax.jit(lambda p, d: jax.jvp(loss, (p,), (d,)))(params, direction)
    np.testing.assert_allclose(actual, (value, flat(gradient) @ flat(direction)), rtol=0.03)


def test_a_hessian_of_native_layers_agrees_with_differences_of_the_default_gradient():
    loss, params, direction = problem("float32")
    with native_layers():
        _, actual = jax.jit(lambda p, d: jax.jvp(jax.grad(loss), (p,), (d,)))(params, direction)
    gradient, step = jax.jit(jax.grad(loss)), 1e-3
    ahead = gradient(jax.tree.map(lambda p, d: p + step * d, params, direction))
    behind = gradient(jax.tree.map(lambda p, d: p - step * d, params, direction))
    np.testing.assert_allclose(flat(actual), (flat(ahead) - flat(behind)) / (2 * step), rtol=0.01)


@needs_cpu
def test_a_second_derivative_of_the_cpu_layers_is_refused_and_not_silently_wrong():
    loss, params, _ = problem("float32")
    with pytest.raises(TypeError, match="native_layers"):
        jax.eval_shape(jax.hessian(loss), params)


@needs_cpu
def test_a_jitted_function_follows_the_context_of_each_call():
    loss, params, _ = problem("bfloat16")
    jitted = jax.jit(loss)
    before = str(jitted.trace(params).jaxpr)
    with native_layers():
        inside = str(jitted.trace(params).jaxpr)
    after = str(jitted.trace(params).jaxpr)
    for trick in ("custom_vjp", "optimization_barrier", "bitcast"):
        assert trick in before and trick in after
        assert trick not in inside
