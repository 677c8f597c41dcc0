import jax
import numpy as np

from jaxppo.envs.seeds import TEST_SEED, VALIDATION_SEED, training_seeds


def test_runs_share_no_seed_with_each_other_or_with_evaluation():
    keys = (np.asarray(jax.random.key_data(jax.random.key(seed))) for seed in (0, 1))
    first, second = (set(training_seeds(key, 4)) for key in keys)
    assert len(first | second) == 8
    most_episodes = 10**6
    assert TEST_SEED + most_episodes < VALIDATION_SEED
    assert VALIDATION_SEED + most_episodes < min(first | second)
