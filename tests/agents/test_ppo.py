import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from jaxppo import Rollout, Spec, ppo

KEY = jax.random.key(0)


class Table(nn.Module):
    """A standard normal policy, and a value for each one-hot observation."""

    @nn.compact
    def __call__(self, obs):
        return jnp.zeros((len(obs), 2)), obs @ self.param("v", nn.initializers.zeros, obs.shape[1:])


def one_environment(steps, reward):
    """Row t sees observation t, and is a whole episode."""
    obs, yes = jnp.eye(steps)[:, None], jnp.ones((steps, 1), bool)
    extras = ppo.Extras(jnp.full((steps, 1), -0.5 * np.log(2 * np.pi)), jnp.zeros((steps, 1)))
    return Rollout(obs, jnp.zeros((steps, 1, 1)), extras, reward[:, None], yes, ~yes, yes), obs[0]


def table_agent(steps, **settings):
    config = ppo.Config(distribution="gaussian", vf_coef=1.0, **settings)
    return ppo.make(Spec((steps,), 1, False), config, network=Table(), optimizer=optax.sgd(1.0))


@pytest.mark.parametrize(("reward", "value_loss"), [([3.0], 4.5), ([1.0, 3.0], 2.5)])
def test_axes_of_size_one_give_the_loss_worked_by_hand(reward, value_loss):
    policy_loss = -3 if len(reward) == 1 else 0  # two advantages are centred, and one is not
    agent = table_agent(len(reward), update_epochs=1)
    _, metrics = agent.update(
        KEY, agent.init(KEY), *one_environment(len(reward), jnp.array(reward))
    )
    assert metrics["value_loss"] == pytest.approx(value_loss)
    assert metrics["policy_loss"] == pytest.approx(policy_loss, abs=1e-6)
    assert metrics["entropy"] == pytest.approx(0.5 * np.log(2 * np.pi * np.e))


def test_each_epoch_visits_each_row_once():
    # A visit closes a quarter of the gap between a row's value and its reward.
    agent = table_agent(12, update_epochs=2, minibatch_size=4)
    state, _ = agent.update(KEY, agent.init(KEY), *one_environment(12, jnp.ones(12)))
    np.testing.assert_allclose(state.policy.params["params"]["v"], 1 - 0.75**2)


def test_a_minibatch_that_does_not_divide_is_refused_with_the_numbers():
    agent = table_agent(132, minibatch_size=16)
    with pytest.raises(ValueError, match=r"16 does not divide the batch of 132"):
        agent.update(KEY, agent.init(KEY), *one_environment(132, jnp.ones(132)))


def test_a_network_of_the_wrong_shape_is_refused():
    with pytest.raises(ValueError, match=r"head of shape \(1, 5\)"):
        ppo.make(Spec((3,), 5, True), network=Table()).init(KEY)


def test_pictures_with_their_channels_last_are_named():
    with pytest.raises(ValueError, match=r"channels first, unlike \(96, 96, 3\)"):
        ppo.make(Spec((96, 96, 3), 2, False))


def test_shards_with_unequal_valid_rows_give_one_devices_step():
    rollout, last_obs = one_environment(4, jnp.arange(4.0))
    rollout = jax.tree.map(lambda x: jnp.concatenate([x, x[::-1]], axis=1), rollout)
    rollout = rollout._replace(valid=rollout.valid.at[1:, 0].set(False))
    config = ppo.Config(distribution="gaussian", update_epochs=1)
    options = {"network": Table(), "optimizer": optax.sgd(1.0)}
    whole = ppo.make(Spec((4,), 1, False), config, **options)
    split = ppo.make(Spec((4,), 1, False), config, axis_name="shards", **options)
    state = whole.init(KEY)
    expected = whole.update(KEY, state, rollout, jnp.tile(last_obs, (2, 1)))
    mesh = jax.sharding.Mesh(jax.devices("cpu")[:2], "shards")
    everywhere, by_environment = jax.P(), jax.P(None, "shards")
    update = jax.shard_map(
        lambda *args: split.update(KEY, *args, last_obs),
        mesh=mesh,
        in_specs=(everywhere, by_environment),
        out_specs=everywhere,
    )
    actual = jax.jit(update)(*jax.device_get((state, rollout)))
    for a, b in zip(jax.tree.leaves(actual), jax.tree.leaves(expected), strict=True):
        np.testing.assert_allclose(a, b, atol=1e-6)
