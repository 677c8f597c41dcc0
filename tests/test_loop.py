import contextlib
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxppo
from jaxppo import Agent, loop, ppo, td3
from jaxppo.errors import RunError
from jaxppo.faults import NotFiniteError
from tests import probes

KEY = jax.random.key(0)
SMALL = {"hidden_sizes": (16,), "num_steps": 16, "minibatch_size": 64, "learning_rate": 1e-2}


@pytest.fixture(params=[probes.on_device, probes.on_host], ids=["device", "host"])
def make_env(request):
    with contextlib.ExitStack() as cleanup:

        def make(probe, num_envs=8):
            env = request.param(probe, num_envs)
            cleanup.callback(env.close)
            return env

        yield make


def small_agent(env, **settings):
    return ppo.make(
        env.spec, ppo.Config(**SMALL | {"gamma": 0.8, "precision": "float32"} | settings)
    )


def trained(env, agent, steps=12_800, key=KEY, start=None):
    *_, (state, metrics) = jaxppo.iterate(key, agent, env, steps, start)
    return state, metrics


@pytest.mark.parametrize(
    ("probe", "values"),
    [(probes.ONE_STEP, [1]), (probes.DELAYED, [0.8, 1]), (probes.ENDLESS, [1 / (1 - 0.8)])],
    ids=["one step", "delayed reward", "time limit"],
)
def test_probes_learn_their_values(make_env, probe, values):
    env = make_env(probe)
    agent = small_agent(env)
    obs = np.stack([probe.frame(t) for t in range(len(values))])
    _, extras = agent.act(KEY, trained(env, agent)[0].agent.policy, obs)
    np.testing.assert_allclose(extras.value, values, rtol=0.02)


def test_a_discrete_policy_learns_the_arm_that_its_observation_names(make_env):
    env = make_env(probes.RIGHT_ARM)
    agent = small_agent(env)
    state, metrics = trained(env, agent)
    assert agent.mode(state.agent.policy, np.eye(4, dtype="f4")[:2]).tolist() == [0, 1]
    assert metrics["episode_return"] > 1.9


@pytest.mark.parametrize("distribution", ["gaussian", "beta"])
def test_a_continuous_policy_finds_its_target(make_env, distribution):
    env = make_env(probes.TARGET)
    agent = small_agent(env, distribution=distribution)
    action = agent.mode(trained(env, agent)[0].agent.policy, np.eye(4, dtype="f4")[:1])
    assert action[0, 0] == pytest.approx(0.5, abs=0.1)


def test_the_reset_step_is_neither_trained_on_nor_counted(make_env):
    env = make_env(probes.COUNTING, num_envs=1)
    agent = small_agent(env, num_steps=5)
    spy = agent._replace(
        update=lambda key, state, batch, last_obs, progress: (
            state,
            {
                f"row {t}": jnp.where(batch.valid[t, 0], batch.obs[t, 0].argmax(), -1)
                for t in range(5)
            },
        )
    )
    logs = [metrics for _, metrics in jaxppo.iterate(KEY, spy, env, 20)]
    assert [log[f"row {t}"] for log in logs for t in range(5)] == [0, 1, 2, -1] * 5
    assert {(log["episode_length"], log["episode_return"]) for log in logs} == {(3, 3)}
    assert sum(log["episodes"] for log in logs) == 5
    assert not any("life_return" in log for log in logs)


def test_a_logged_return_does_not_carry_over_a_truncation(make_env):
    env = make_env(probes.TEN_STEP_LIMIT, num_envs=1)
    _, metrics = trained(env, small_agent(env, num_steps=22), steps=22)
    assert (metrics["episodes"], metrics["episode_return"], metrics["episode_length"]) == (
        2,
        10,
        10,
    )


def test_a_batch_of_one_trains(make_env):
    env = make_env(probes.ONE_STEP, num_envs=1)
    assert trained(env, small_agent(env, num_steps=1), steps=3)[1]["step"] == 3


def test_an_optimiser_may_keep_a_key():
    env = probes.on_device(probes.ONE_STEP, 8)
    noisy = optax.chain(optax.add_noise(0.01, 0.55, jax.random.key(1)), optax.adam(1e-3))
    assert trained(env, ppo.make(env.spec, optimizer=noisy), 512)[1]["step"] == 512


@pytest.mark.parametrize(
    "make_env",
    [probes.on_device, partial(probes.on_host, backend="subprocess")],
    ids=["device", "subprocess"],
)
def test_the_same_seed_gives_the_same_run(make_env):
    def weights(seed):
        with contextlib.closing(make_env(probes.RIGHT_ARM, 8)) as env:
            state, _ = trained(env, small_agent(env), 640, jax.random.key(seed))
        return np.concatenate([np.ravel(x) for x in jax.tree.leaves(state.agent.policy)])

    first = weights(0)
    assert np.array_equal(first, weights(0))
    assert not np.array_equal(first, weights(1))


def compilations_after_the_first_iteration(env, iterations, caplog):
    run = jaxppo.iterate(KEY, small_agent(env), env, iterations * env.num_envs * 16)
    next(run)
    with jax.log_compiles():
        list(run)
    return [
        x.getMessage().split()[1] for x in caplog.records if x.getMessage().startswith("Compiling")
    ]


def test_a_run_compiles_once(make_env, caplog):
    assert compilations_after_the_first_iteration(make_env(probes.COUNTING), 4, caplog) == []


def test_new_tracks_do_not_compile_the_step_again(caplog):
    env = jaxppo.envs.make("CarRacing-v3", num_envs=12, frame_size=8)
    compiled = compilations_after_the_first_iteration(env, 80, caplog)
    assert set(compiled) - {"jit(add)", "jit(multiply)"} == {"jit(_install)"}


def test_resuming_gives_the_run_that_was_never_stopped():
    env = probes.on_device(probes.RIGHT_ARM, 8)
    agent = small_agent(env)
    states = [jax.device_get(state) for state, _ in jaxppo.iterate(KEY, agent, env, 1280)]
    resumed, metrics = trained(env, agent, 1280, jax.random.key(9), start=states[4])
    jax.tree.map(np.testing.assert_array_equal, resumed, states[-1])
    assert (metrics["step"], metrics["learning_rate"]) == (1280, pytest.approx(1e-3))


def test_a_reward_that_is_not_finite_stops_the_run(make_env):
    env = make_env(probes.NAN_REWARD)
    with pytest.raises(RunError, match="reward was not finite"):
        next(jaxppo.iterate(KEY, small_agent(env), env, 128))


def test_a_loss_that_is_not_finite_stops_the_run(make_env):
    env = make_env(probes.Probe(lambda t, a: (1e30, True, False)))
    with pytest.raises(RunError, match="loss was not finite"):
        next(jaxppo.iterate(KEY, small_agent(env), env, 128))


def test_a_diverged_policy_never_reaches_the_environment(make_env):
    # This probe's reward would be NaN, and be reported first, if a NaN action reached it.
    env = make_env(probes.TARGET)
    agent = small_agent(env)
    state = loop.begin(KEY, agent, env)
    broken = state.agent._replace(policy=jax.tree.map(lambda x: x * np.nan, state.agent.policy))
    with pytest.raises(RunError, match="action was not finite"):
        next(jaxppo.iterate(KEY, agent, env, 128, state._replace(agent=broken)))


def long_episode(reward_at_step_20):
    return probes.Probe(
        lambda t, a: (jnp.where(t == 20, reward_at_step_20, 1.0), False, False), discrete=False
    )


def run_into_a_fault(agent, env):
    """Return a copy of each state that the run yielded, and the error that stopped it."""
    states = []
    with pytest.raises(NotFiniteError, match="reward was not finite") as raised:
        for state, _ in jaxppo.iterate(KEY, agent, env, 256):
            states.append(jax.tree.map(np.array, state))
    return states, raised.value


def test_the_state_before_an_iteration_that_is_not_finite_is_intact(make_env):
    env = make_env(long_episode(np.nan))
    (before,), error = run_into_a_fault(small_agent(env), env)
    jax.tree.map(np.testing.assert_array_equal, error.last_good_state, before)


def test_a_replay_that_a_failed_iteration_wrote_to_resumes_as_if_it_had_not():
    faulty, sound = (probes.on_device(long_episode(reward), 8) for reward in (np.nan, 1.0))
    # It has 12 rows, so the failed iteration's 8 overwrite some that were in use.
    config = td3.Config(hidden_sizes=(4,), minibatch_size=8, buffer_size=96, learning_starts=0)
    agent = td3.make(sound.spec, config)
    _, error = run_into_a_fault(agent, faulty)
    assert error.last_good_state.iteration == 2
    resumed, _ = trained(sound, agent, 256, start=error.last_good_state)
    jax.tree.map(np.testing.assert_array_equal, resumed, trained(sound, agent, 256)[0])


class NoWeights(NamedTuple):
    policy: None = None


def test_memory_starts_afresh_with_each_episode_and_outlasts_a_rollout(make_env):
    # Environment i always takes action i, which gives its episodes i + 2 steps.
    env = make_env(probes.Probe(lambda t, a: (0.0, t == a + 1, False)), num_envs=2)

    def act(key, policy, obs, memory):
        return jnp.arange(2), memory["count"], {"count": memory["count"] + 1}

    agent = Agent(
        init=lambda key: NoWeights(),
        act=act,
        mode=None,
        update=lambda key, state, rollout, last_obs, progress: (state, {"seen": rollout.extras}),
        num_steps=5,
        initial_memory={"count": np.float32(10)},
    )
    seen = np.concatenate([log["seen"] for _, log in jaxppo.iterate(KEY, agent, env, 30)])
    # The agent also acts on an episode's final observation.
    assert seen[:, 0].tolist() == [10, 11, 12] * 5
    assert seen[:, 1].tolist() == [10, 11, 12, 13] * 3 + [10, 11, 12]
