"""Tasks of one step an episode, and ways to train on them.

Workers import this module, so it stays free of JAX and of the commands.
"""

import random
from functools import partial

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete

BATCH = 16 * 16
# One iteration. Most tests share these sizes, and so their compiled programs.
SMALL = {
    "num_envs": 16,
    "num_steps": 16,
    "total_steps": BATCH,
    "minibatch_size": 128,
    "hidden_sizes": "32",
    "precision": "float32",
    "eval_episodes": 0,
    "num_workers": 1,
}
LEVER = Box(-1, 1, (1,))


class Cue(gymnasium.Env):
    """Shows one of two observations, and pays up to 1 for saying which.

    A discrete answer is 0 or 1, so that guessing earns 0.5. A continuous one is -0.5 or 0.5.
    """

    def __init__(self, observation_space, cues, action_space=None):
        self.observation_space, self.cues = observation_space, cues
        self.action_space = Discrete(2) if action_space is None else action_space

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.answer = int(self.np_random.integers(2))
        self.observation = self.show(self.cues[self.answer])
        return self.observation, {}

    def show(self, cue):
        return cue

    def step(self, action):
        if isinstance(self.action_space, Discrete):
            reward = float(action == self.answer)
        else:
            reward = 1 - min(abs(float(action[0]) + 0.5 - self.answer), 1)
        return self.observation, reward, True, False, {}


class Spot(Cue):
    """A square of grey 140 or 255, anywhere on black."""

    def __init__(self):
        super().__init__(Box(0, 255, (16, 16), np.uint8), (140, 255))

    def show(self, cue):
        picture = np.zeros(self.observation_space.shape, np.uint8)
        row, column = 2 * self.np_random.integers(8, size=2)
        picture[row : row + 2, column : column + 2] = cue
        return picture


class Wage(gymnasium.Env):
    """Pays the same whatever is done."""

    observation_space = Box(0, 1, (2,))

    def __init__(self, amount=1.0, action_space=LEVER):
        self.amount, self.action_space = amount, action_space

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.zeros(2, np.float32), {}

    def step(self, action):
        return np.zeros(2, np.float32), self.amount, True, False, {}


class Lottery(Wage):
    """Draws from the global generators, and not from its own."""

    def step(self, action):
        self.amount = np.random.random() + random.random()
        return super().step(action)


def filled(space, levels, dtype=np.float32):
    """A task whose two observations are each one value all over."""
    return partial(Cue, space, [np.full(space.shape, level, dtype) for level in levels])


SCORES = {"Large": 0.9553, "Small": 1.234e-5}
WIDEST = {
    "Single": Box(-np.finfo("f4").max, np.finfo("f4").max, (1,), np.float32),
    "Upward": Box(0, np.finfo("f4").max, (1,), np.float32),
    "Double": Box(-np.finfo("f8").max, np.finfo("f8").max, (1,), np.float64),
}
FAR_CUES = np.array([[299, 99_900], [301, 100_100]], np.float32)
TASKS = {
    "Spot": Spot,
    "CloseFloats": filled(Box(0, 200, (3, 10, 5)), (100.1, 100.4)),
    "Signed": filled(Box(-1, 1, (8, 8, 3)), (-0.5, 0.5)),
    "Plane": filled(Box(0, 1, (84, 84)), (0.25, 0.75)),
    "Dim": filled(Box(0, 255, (8, 8, 3)), (0, 0.45)),
    "Overbright": filled(Box(0, 1, (8, 8, 3)), (51, 255)),
    "Fractions": filled(Box(0, 255, (8, 8, 3), np.uint8), (0.25, 0.25)),
    "JustOutside": partial(Cue, Discrete(3), (3, 3)),
    "FarOutside": partial(Cue, Discrete(3), (5, 5)),
    "Far": partial(Cue, Box(-np.inf, np.inf, (2,)), FAR_CUES, LEVER),
    "Wage": Wage,
    "Lottery": Lottery,
    **{f"{name}Wage": partial(Wage, amount) for name, amount in SCORES.items()},
    **{f"{name}Range": partial(Wage, 1.0, space) for name, space in WIDEST.items()},
}

for name, task in TASKS.items():
    gymnasium.register(f"bandits/{name}-v0", entry_point=task)


def env_id(task):
    return f"{__name__}:bandits/{task}-v0"


def flags(task, run_dir, **settings):
    """The arguments of `train` for a small run on a task."""
    words = ["--env", env_id(task), "--run-dir", run_dir]
    for name, value in (SMALL | settings).items():
        words += ["--" + name.replace("_", "-"), value]
    return words
