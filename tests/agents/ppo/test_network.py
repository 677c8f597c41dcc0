import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxppo import Spec, ppo
from jaxppo.networks.dense import ROUNDED_KERNELS
from jaxppo.networks.native import native_layers

KEY = jax.random.key(0)
SPEC = Spec((1, 7, 7), 3, True)
SIZES = {"conv_channels": (3,), "conv_kernels": (3,), "conv_strides": (2,), "hidden_sizes": (5,)}
PICTURES = np.random.default_rng(0).integers(0, 256, (16, 1, 7, 7), np.uint8)


def test_an_own_torso_is_shared_by_the_heads_but_not_with_a_separate_critic():
    def weights(**settings):
        config = ppo.Config(hidden_sizes=(5,), **settings)
        return ppo.make(Spec((4,), 3, True), config, torso=nn.Dense(6)).init(KEY).policy.params

    shared, separate = weights()["params"], weights(separate_critic=True)["params"]
    assert shared.keys() == {"torso", "hidden", "policy", "value"}
    actors, critics = separate["torso"]["kernel"], separate["critic"]["torso"]["kernel"]
    assert shared["torso"]["kernel"].shape == actors.shape == critics.shape == (4, 6)
    assert np.all(actors != critics)


def test_a_policy_prepared_for_acting_in_bfloat16_acts_the_same():
    agent = ppo.make(SPEC, ppo.Config(**SIZES, precision="bfloat16"))
    policy = agent.init(KEY).policy
    prepared = agent.for_acting(policy)
    assert [x.dtype for x in jax.tree.leaves(prepared.params[ROUNDED_KERNELS])] == [jnp.bfloat16]
    acted = [agent.act(KEY, x, PICTURES) for x in (prepared, policy)]
    jax.tree.map(np.testing.assert_array_equal, *acted)


@pytest.mark.parametrize(("precision", "tolerance"), [("float32", 1e-4), ("bfloat16", 0.05)])
def test_jvp_through_the_default_network_agrees_with_its_gradient(precision, tolerance):
    agent = ppo.make(SPEC, ppo.Config(**SIZES, precision=precision))
    policy = agent.init(KEY).policy

    def total_value(params):
        _, extras = agent.act(KEY, policy._replace(params=params), PICTURES)
        return extras.value.sum()

    gradient = jax.jit(jax.grad(total_value))(policy.params)
    with native_layers():
        _, slope = jax.jit(lambda p, g: jax.jvp(total_value, (p,), (g,)))(policy.params, gradient)
    squared_norm = sum(np.square(x).sum() for x in jax.tree.leaves(gradient))
    assert squared_norm > 0
    assert float(slope) == pytest.approx(squared_norm, rel=tolerance)
