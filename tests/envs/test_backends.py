"""One contract for every backend."""

import contextlib

import jax
import numpy as np
import pytest

from jaxppo import envs
from jaxppo.envs import host
from jaxppo.envs.config import TEST_SEED, VALIDATION_SEED
from jaxppo.errors import RunError, UsageError

KEY = jax.random.key(0)
PLAIN = {"dashboard_reader": False, "shaping": False, "action_repeat": 100}
CASES = [
    *[("CarRacing-v3", backend, PLAIN) for backend in ("jax", "envpool", "subprocess")],
    *[("CarRacing-v3", backend, {}) for backend in ("jax", "subprocess")],
    *[("Breakout-v5", backend, {}) for backend in ("envpool", "subprocess")],
]


@pytest.mark.parametrize(("env_id", "backend", "settings"), CASES)
def test_contract(env_id, backend, settings):
    with contextlib.closing(envs.make(env_id, backend=backend, num_envs=3, **settings)) as env:
        spec = env.spec
        action = (
            np.ones(3, np.int32) if spec.discrete else np.array([[0, 1], [0, -1], [1, 0]], "f4")
        )
        state, step = env.reset(KEY)
        first, restarts = np.array(step.frame), 0
        assert not np.any(step.terminated | step.truncated)
        while restarts < 6:
            done = np.asarray(step.terminated | step.truncated)
            state, step = env.step(state, action)
            assert (step.frame.shape, step.frame.dtype) == ((3, *spec.frame_shape), spec.dtype)
            assert [(x.shape, x.dtype.name) for x in step[1:]] == [
                ((3,), kind) for kind in ("float32", "bool", "bool", "float32", "bool")
            ]
            assert not np.any(done & (step.terminated | step.truncated | (step.reward != 0)))
            assert not np.any(step.game_over & ~(step.terminated | step.truncated))
            restarts += done.sum()
        np.testing.assert_array_equal(env.reset(KEY)[1].frame, first)


@pytest.mark.parametrize("backend", ["jax", "envpool", "subprocess"])
def test_action_repeat_stops_at_the_time_limit(backend):
    settings = PLAIN | {"action_repeat": 96}
    with contextlib.closing(
        envs.make("CarRacing-v3", backend=backend, num_envs=1, **settings)
    ) as env:
        state, steps = env.reset(KEY)[0], []
        for _ in range(12):
            state, step = env.step(state, np.array([[0, -1]], "f4"))
            steps.append(step)
    assert [bool(step.truncated[0]) for step in steps] == [False] * 10 + [True, False]
    costs = [float(step.raw_reward[0]) for step in steps[9:]]
    assert costs == pytest.approx([-9.6, -4.0, 0], abs=1e-3)


@pytest.mark.parametrize(
    ("env_id", "settings", "action", "error"),
    [
        ("CarRacing-v3", PLAIN, np.full((2, 2), np.nan), RunError),
        ("Pong-v5", {}, np.zeros(1, int), ValueError),
        ("Pong-v5", {}, np.array([0, 6]), ValueError),
    ],
)
def test_bad_actions_never_reach_envpool(env_id, settings, action, error):
    with contextlib.closing(envs.make(env_id, backend="envpool", num_envs=2, **settings)) as env:
        env.reset(KEY)
        with pytest.raises(error):
            env.step(None, action)


@pytest.mark.parametrize("setting", ["noop_max", "action_repeat", "num_envs", "frame_size"])
def test_settings_that_would_crash_envpool_are_refused(setting):
    with pytest.raises(UsageError, match=setting.replace("_", "-")):
        envs.make("Pong-v5", **{setting: 0})


def test_runs_share_no_seed_with_each_other_or_with_evaluation():
    first, second = (set(host.training_seeds(jax.random.key(seed), 4)) for seed in (0, 1))
    assert len(first | second) == 8
    most_episodes = 10**6
    assert TEST_SEED + most_episodes < VALIDATION_SEED
    assert VALIDATION_SEED + most_episodes < min(first | second)


@pytest.mark.parametrize(
    ("spelling", "name", "sticky"),
    [
        ("Pong-v5", "Pong-v5", 0),
        ("ALE/Pong-v5", "Pong-v5", 0.25),
        ("ale_py:ALE/Pong-v5", "Pong-v5", 0.25),
        ("PongNoFrameskip-v4", "Pong-v5", 0),
        ("PongDeterministic-v0", "Pong-v5", 0.25),
        ("pong", "Pong-v5", 0.25),
        ("space_invaders", "SpaceInvaders-v5", 0.25),
        (" carracing-v3", "CarRacing-v3", None),
    ],
)
def test_spellings(spelling, name, sticky):
    config = envs.configure(spelling)
    assert (config.env, getattr(config, "sticky_actions", None)) == (name, sticky)
