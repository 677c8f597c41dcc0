import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from jaxppo.distributions import BY_NAME, Beta, Gaussian


@given(st.floats(1, 60), st.floats(1, 60), st.floats(-0.99, 0.99))
def test_beta_matches_scipy(alpha, beta, action):
    ours, theirs = Beta(jnp.array([alpha]), jnp.array([beta])), stats.beta(alpha, beta, -1, 2)
    assert ours.log_prob(jnp.array([action])) == pytest.approx(theirs.logpdf(action), abs=3e-4)
    assert ours.entropy() == pytest.approx(theirs.entropy(), abs=3e-4)
    assert ours.centre()[0] == pytest.approx(theirs.mean(), abs=1e-6)


@pytest.mark.parametrize(("alpha", "beta"), [(1, 1), (1, 7), (2.5, 1.2), (300, 900)])
def test_beta_samples_follow_the_density(alpha, beta):
    samples = Beta(jnp.full(50_000, float(alpha)), jnp.full(50_000, float(beta))).sample(
        jax.random.key(0)
    )
    assert (
        stats.kstest(np.asarray(samples, float), stats.beta(alpha, beta, -1, 2).cdf).pvalue > 1e-3
    )


def assert_finite_with_gradient(function, *args):
    results = jax.value_and_grad(function, range(len(args)))(*args)
    assert all(np.isfinite(x).all() for x in jax.tree.leaves(results))


@pytest.mark.parametrize(("alpha", "beta"), list(itertools.product([1.0, 1.001, 1000.0], repeat=2)))
def test_beta_is_finite_on_its_bounds(alpha, beta):
    def loss(a, b):
        return Beta(a, b).log_prob(jnp.array([-1.0, 1.0])) + Beta(a, b).entropy()

    assert_finite_with_gradient(loss, jnp.full(2, alpha), jnp.full(2, beta))


def test_a_collapsed_gaussian_is_finite_and_its_first_ratio_is_one():
    head = jnp.array([0.3, -100.0])
    action = Gaussian.from_head(head).sample(jax.random.key(0))
    assert_finite_with_gradient(lambda h: Gaussian.from_head(h).log_prob(jnp.ones(1)), head)
    rounded_otherwise = Gaussian.from_head(jnp.nextafter(head, 1))
    change = rounded_otherwise.log_prob(action) - Gaussian.from_head(head).log_prob(action)
    assert abs(change) < 1e-3


@pytest.mark.parametrize("name", ["gaussian", "beta"])
def test_each_row_and_axis_has_noise_of_its_own(name):
    samples = np.asarray(BY_NAME[name].from_head(jnp.zeros((256, 4))).sample(jax.random.key(0)))
    assert len(np.unique(samples)) == samples.size
    assert abs(np.corrcoef(samples.T)[0, 1]) < 0.2


def test_categorical_samples_follow_the_probabilities():
    head = jnp.tile(jnp.log(jnp.array([0.1, 0.2, 0.7])), (20_000, 1))
    samples = BY_NAME["categorical"].from_head(head).sample(jax.random.key(0))
    np.testing.assert_allclose(np.bincount(samples) / 20_000, [0.1, 0.2, 0.7], atol=0.01)
