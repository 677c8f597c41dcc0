"""The seeds of host environments. Those of tests, validation and training never meet."""

import random
import sys

import numpy as np

# Episode i of an evaluation has its first seed plus i.
TEST_SEED, VALIDATION_SEED, FIRST_TRAINING_SEED = 0, 2**23, 2**24


def training_seeds(entropy: np.ndarray, count: int) -> list[int]:
    """Draw a seed for each environment. Counting up would share them with the next run's seed."""
    choices = 2**31 - FIRST_TRAINING_SEED
    drawn = np.random.default_rng(entropy).choice(choices, count, replace=False)
    return (FIRST_TRAINING_SEED + drawn).tolist()


def seed_global_generators(seed: int) -> None:
    """Seed the generators that many environments draw from in place of their own `np_random`."""
    random.seed(seed)
    np.random.seed(seed % 2**32)
    if torch := sys.modules.get("torch"):
        torch.manual_seed(seed)
