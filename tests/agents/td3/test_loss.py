import jax
import jax.numpy as jnp
import numpy as np

from jaxppo import td3
from jaxppo.agents.replay import Transitions

KEY = jax.random.key(0)


def actor(obs):
    """After its tanh, the action is the observation."""
    return jnp.arctanh(obs)


def critics(obs, action):
    return jnp.stack([4 * action[:, 0], 1 + obs[:, 0]])


def test_a_target_bootstraps_from_the_lower_critic_at_the_next_observation():
    batch = Transitions(
        obs=np.full((3, 1), np.nan),
        action=np.full((3, 1), np.nan),
        reward=np.array([1.0, 2, 3]),
        discount=np.array([0.5, 0.25, 0]),
        next_obs=np.array([[0.25], [0.5], [0.5]]),
    )
    target = td3.td3_target(KEY, batch, actor, critics, td3.Config(policy_noise=0.0))
    np.testing.assert_allclose(target, [1 + 0.5 * 1, 2 + 0.25 * 1.5, 3], rtol=1e-6)


def test_a_targets_noise_is_clipped_and_then_its_action_is():
    obs = np.full((20, 1), 0.75)
    batch = Transitions(obs, obs, reward=np.zeros(20), discount=np.ones(20), next_obs=obs)
    config = td3.Config(policy_noise=1e6, noise_clip=0.5)
    action = td3.td3_target(KEY, batch, actor, lambda obs, action: action.T, config)
    np.testing.assert_allclose(np.unique(action), [0.75 - 0.5, 1], rtol=1e-6)


def test_the_critics_loss_is_a_weighted_sum_of_their_squared_errors():
    values = np.array([[1.0, 2], [4, 0]])
    loss = td3.critic_loss(values, target=np.array([2.0, 3]), weight=np.array([1, 0.5]))
    np.testing.assert_allclose(loss, [1 + 4, 0.5 * (1 + 9)])


def test_the_actors_loss_is_minus_the_first_critics_value():
    before_tanh = np.array([[1.0, 3], [-2, 0]])
    loss, saturation = td3.actor_loss(np.zeros((2, 1)), lambda obs: before_tanh, critics)
    np.testing.assert_allclose(loss, -4 * np.tanh([1, -2]), rtol=1e-6)
    np.testing.assert_allclose(saturation, [5, 2])
