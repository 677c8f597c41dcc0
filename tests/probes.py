"""Environments with known values, each written once for the device and the host.

A probe maps (steps taken, action) to (reward, terminated, truncated). Its observation is one-hot
in the steps taken, unless it is `blind`.
"""

from collections.abc import Callable
from typing import NamedTuple

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete

from jaxppo import Env, Spec, TimeStep, envs


class Probe(NamedTuple):
    rule: Callable
    blind: bool = False
    discrete: bool = True

    @property
    def spec(self):
        return Spec((4,), 2 if self.discrete else 1, self.discrete)

    def frame(self, t):
        return (np.arange(4) == t * (not self.blind)).astype(np.float32)


ONE_STEP = Probe(lambda t, a: (1.0, True, False))
DELAYED = Probe(lambda t, a: (1.0 * (t == 1), t == 1, False))
ENDLESS = Probe(lambda t, a: (1.0, False, t == 2), blind=True)
COUNTING = Probe(lambda t, a: (1.0, t == 2, False))
TEN_STEP_LIMIT = Probe(lambda t, a: (1.0, False, t == 9))
RIGHT_ARM = Probe(lambda t, a: (1.0 * (a == t), t == 1, False))
TARGET = Probe(lambda t, a: (-((a[0] - 0.5) ** 2), True, False), discrete=False)
NAN_REWARD = Probe(lambda t, a: (np.nan, True, False))


def on_device(probe, num_envs):
    import jax
    import jax.numpy as jnp

    def step(state, action):
        t, done = state
        reward, terminated, truncated = (jnp.where(done, False, x) for x in probe.rule(t, action))
        t, over = jnp.where(done, 0, t + 1), terminated | truncated
        reward = reward.astype(jnp.float32)
        return (t, over), TimeStep(probe.frame(t), reward, terminated, truncated, reward, over)

    def reset(key):
        action = jnp.zeros(num_envs, int) if probe.discrete else jnp.zeros((num_envs, 1))
        return jax.vmap(step)((jnp.zeros(num_envs, int), jnp.ones(num_envs, bool)), action)

    return Env(probe.spec._replace(num_envs=num_envs), num_envs, True, reset, jax.vmap(step))


class ProbeEnv(gymnasium.Env):
    def __init__(self, probe):
        self.probe, self.observation_space = probe, Box(0, 1, (4,))
        self.action_space = Discrete(2) if probe.discrete else Box(-1, 1, (1,))

    def reset(self, seed=None):
        self.t = 0
        return self.probe.frame(0), {}

    def step(self, action):
        assert np.isfinite(action).all()
        outcome = self.probe.rule(self.t, action)
        self.t += 1
        return self.probe.frame(self.t), *outcome, {}


def on_host(probe, num_envs, backend="sync"):
    return envs.make(lambda: ProbeEnv(probe), num_envs=num_envs, num_workers=1, backend=backend)
