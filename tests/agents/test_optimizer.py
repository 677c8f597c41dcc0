import jax.numpy as jnp
import numpy as np
import optax
import pytest

from jaxppo import ppo
from jaxppo.agents.optimizer import Optimizer, clipped_adam
from jaxppo.agents.ppo.network import actor_or_critic
from jaxppo.axis import ONE_DEVICE
from jaxppo.errors import UsageError


def test_a_separate_critic_is_clipped_apart():
    config = ppo.Config(max_grad_norm=1.0, adam_epsilon=1e3, learning_rate=1e3)
    grads = {"params": {"critic": jnp.array([300.0, 400.0]), "policy": jnp.array([0.5])}}
    optimizer = clipped_adam(config, actor_or_critic)
    steps = optimizer.update(grads, optimizer.init(grads))[0]["params"]
    np.testing.assert_allclose([*steps["critic"], *steps["policy"]], [-0.6, -0.8, -0.5], rtol=2e-3)


@pytest.mark.parametrize(("anneal_lr", "step"), [(None, 1), (False, 1), (True, 0.25)])
def test_an_own_optimiser_is_annealed_only_on_request(anneal_lr, step):
    optimizer = Optimizer.of(ppo.Config(anneal_lr=anneal_lr), optax.sgd(1.0), ONE_DEVICE)
    before = {"params": jnp.float32(0)}
    after, _, _ = optimizer.step(
        lambda variables: (-variables["params"], None), before, optimizer.init(before), 0.75
    )
    assert after["params"] == step


def test_a_learning_rate_beside_an_own_optimiser_is_refused():
    with pytest.raises(UsageError, match="learning_rate has no effect"):
        Optimizer.of(ppo.Config(learning_rate=0.1), optax.sgd(1.0), ONE_DEVICE)
