import jax.numpy as jnp

from jaxppo import rollout


def test_a_stack_starts_full_of_the_first_frame_and_then_shifts():
    obs = rollout.push_frame(
        jnp.array([[1, 2, 3]] * 2), jnp.array([[7], [8]]), jnp.array([True, False])
    )
    assert obs.tolist() == [[7, 7, 7], [2, 3, 8]]
