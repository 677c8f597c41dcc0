import jax.numpy as jnp
import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from jaxppo import Rollout
from jaxppo.agents.moments import Moments, RewardScale, scale_rewards


@given(st.integers(0, 2**31), st.floats(0, 1))
def test_merged_moments_are_those_of_the_valid_rows(seed, share):
    rng, moments = np.random.default_rng(seed), Moments.initial((2,))
    x, valid = rng.normal(50, 3, (4, 6, 2)).astype("f4"), rng.random((4, 6)) < share
    valid[-1, :2] = True
    for batch in zip(x, valid, strict=True):
        moments = moments.merged(*batch)
    np.testing.assert_allclose(moments.mean, x[valid].mean(0), rtol=1e-5)
    np.testing.assert_allclose(moments.variance, x[valid].var(0), rtol=1e-3)


def test_rewards_are_scaled_by_returns_that_restart_with_each_episode():
    valid = jnp.array([[True], [True], [False], [True]])
    rollout = Rollout(None, None, None, jnp.array([[1.0], [1], [99], [2]]), None, None, valid)
    scale, reward = scale_rewards(RewardScale(jnp.array([4.0]), Moments.initial()), rollout, 0.5)
    np.testing.assert_allclose(reward[valid], np.array([1, 1, 2]) / np.std([3, 2.5, 2]), rtol=1e-5)
    assert scale.running.tolist() == [2]
