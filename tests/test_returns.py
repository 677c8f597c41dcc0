import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jaxppo


def test_a_time_limit_is_bootstrapped_and_no_credit_crosses_it():
    # Three steps, the final observation (worth 10), and then a new episode (worth -100).
    value = np.array([0.0, 0, 0, 10, -100, 0])
    valid = np.array([True, True, True, False, True])
    advantage = jaxppo.gae(np.array([1.0, 1, 1, 0, 1]), np.full(5, 0.9), value, valid, lambda_=1.0)
    np.testing.assert_allclose(advantage, [10, 10, 10, 0, 101], rtol=1e-6)


def test_a_terminal_step_is_not_bootstrapped():
    advantage = jaxppo.gae([1, 2, 0], [0.5, 0, 0.5], [1, 1, 50, 50], [1, 1, 0], lambda_=0.5)
    np.testing.assert_allclose(advantage, [0.5 + 0.25 * 1, 1, 0])


@given(st.integers(0, 2**32 - 1), st.floats(0, 1), st.sampled_from([(1, 1), (6, 3), (4, 2, 2)]))
def test_advantages_are_discounted_sums_of_errors(seed, lambda_, shape):
    rng = np.random.default_rng(seed)
    reward, value = rng.normal(size=shape), rng.normal(size=(shape[0] + 1, *shape[1:]))
    discount, valid = 0.9 * (rng.random(shape) > 0.2), rng.random(shape) > 0.2
    delta = (reward + discount * value[1:] - value[:-1]) * valid
    expected = [
        sum(
            np.prod((lambda_ * discount * valid)[t:k], axis=0) * delta[k]
            for k in range(t, shape[0])
        )
        for t in range(shape[0])
    ]
    np.testing.assert_allclose(
        jaxppo.gae(reward, discount, value, valid, lambda_), expected, atol=1e-5
    )


def test_a_value_without_its_extra_row_is_refused():
    with pytest.raises(ValueError, match="one more row"):
        jaxppo.gae(*np.ones((4, 5, 2)))
