import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxppo
from jaxppo import Rollout, Spec, ppo, td3
from jaxppo.agents import replay
from jaxppo.hardware.mesh import DeviceMesh
from jaxppo.types import SHARED
from tests import probes
from tests.commands import TINY, TINY_ATARI, call, latest, log_of

KEY, T, N = jax.random.key(0), 3, 8
NETWORK = {"conv_channels": (3,), "conv_kernels": (3,), "conv_strides": (2,), "hidden_sizes": (5,)}
NETWORK |= {"precision": "float32", "initialiser": "uniform"}


def on_devices(count, axes, function):
    mesh = DeviceMesh("envs", jax.devices("cpu")[:count])
    return jax.jit(mesh.map(function, (axes, 1), (axes, SHARED)))


def assert_same_gradients(before, one, several):
    """A step of plain descent at rate 1 is the gradient."""
    for start, a, b in zip(
        *map(jax.tree.leaves, jax.device_get((before, one, several))), strict=True
    ):
        assert np.abs(start - a).max() > 1e-5
        np.testing.assert_allclose(start - b, start - a, rtol=1e-3, atol=1e-6)


@pytest.mark.parametrize("count", [2, 4])
@pytest.mark.parametrize("pictures", [False, True])
def test_ppos_gradients_and_statistics_equal_one_devices(count, pictures):
    spec, rng = Spec((1, 7, 7) if pictures else (4,), 3, True, num_envs=N), np.random.default_rng(0)
    config = ppo.Config(**NETWORK, update_epochs=1, norm_reward=True, norm_obs=not pictures)
    whole, split = (
        ppo.make(spec, config, optimizer=optax.sgd(1.0), axis_name=x) for x in (None, "envs")
    )
    obs = rng.uniform(0, 255 if pictures else 2, (T, N, *spec.frame_shape))
    obs = obs.astype(spec.frame.dtype)
    log_prob, value, reward = rng.normal(-1, 0.2, (3, T, N)).astype("f4")
    ends, valid = rng.random((2, T, N)) < [[[0.2]], [[0.7]]]
    action, extras = rng.integers(0, 3, (T, N)), ppo.Extras(log_prob, value)
    rollout, state = (
        Rollout(obs, action, extras, reward, ends, ends & False, valid),
        whole.init(KEY),
    )
    one, metrics = whole.update(KEY, state, rollout, obs[0])
    update = on_devices(count, split.env_axes, lambda s, r: split.update(KEY, s, r, r.obs[0]))
    several, their_metrics = update(*jax.device_get((state, rollout)))
    assert_same_gradients(*(x.policy.params for x in (state, one, several)))
    for a, b in zip(*map(jax.tree.leaves, [(one, metrics), (several, their_metrics)]), strict=True):
        np.testing.assert_allclose(a, b, rtol=1e-4, atol=1e-5)


def test_an_update_works_in_a_users_own_checked_shard_map():
    spec, config = Spec((4,), 2, True), ppo.Config(**NETWORK, update_epochs=1)
    whole, split = (
        ppo.make(spec, config, optimizer=optax.sgd(1.0), axis_name=x) for x in (None, "i")
    )
    obs, yes = np.random.default_rng(0).normal(size=(T, N, 4)).astype("f4"), np.ones((T, N), bool)
    extras = ppo.Extras(obs[..., 1] / 9 - 0.7, obs[..., 2])
    rollout, state = Rollout(obs, 1 * yes, extras, obs[..., 0], yes, ~yes, yes), whole.init(KEY)
    update = jax.shard_map(
        lambda state, rollout: split.update(KEY, state, rollout, rollout.obs[0])[0],
        mesh=jax.sharding.Mesh(jax.devices("cpu")[:2], "i"),
        in_specs=(jax.P(), jax.P(None, "i")),
        out_specs=jax.P(),
    )
    states = (
        state,
        whole.update(KEY, state, rollout, obs[0])[0],
        update(*jax.device_get((state, rollout))),
    )
    assert_same_gradients(*(x.policy.params for x in states))


@pytest.mark.parametrize("count", [2, 4])
def test_td3s_gradients_equal_one_devices(count, monkeypatch):
    def each_environment(key, stored, size):
        assert size == len(stored.ended)
        return replay.Choice(
            jnp.zeros(size, int), jnp.arange(size), stored.steps.rows.reward[0] ** 2
        )

    monkeypatch.setattr(replay, "choose", each_environment)
    spec, rng = Spec((4,), 2, False, num_envs=N), np.random.default_rng(0)
    settings = {"minibatch_size": N, "learning_starts": 0, "updates_per_step": 0.0, "n_step": 1}
    config = td3.Config(**NETWORK, **settings, policy_noise=0.0, policy_frequency=1, buffer_size=99)
    whole, split = (
        td3.make(spec, config, optimizer=optax.sgd(1.0), axis_name=x) for x in (None, "envs")
    )
    obs, yes = rng.normal(size=(T, N, 4)).astype("f4"), np.ones((T, N), bool)
    rollout, state = Rollout(obs, obs[..., :2], None, obs[..., 3], ~yes, ~yes, yes), whole.init(KEY)
    one, metrics = whole.update(KEY, state, rollout, None)
    update = on_devices(count, split.env_axes, lambda s, r: split.update(KEY, s, r, None))
    several, their_metrics = update(*jax.device_get((state, rollout)))
    assert_same_gradients(*((x.policy.params, x.critics) for x in (state, one, several)))
    np.testing.assert_allclose(list(their_metrics.values()), list(metrics.values()), rtol=1e-4)
    np.testing.assert_allclose(several.replay.sums[0], one.replay.sums[0], rtol=1e-4)


@pytest.mark.parametrize("make_env", [probes.on_device, probes.on_host])
def test_shards_draw_their_own_actions_and_keep_the_same_weights(make_env):
    env = make_env(probes.TARGET, 4)
    agent = td3.make(env.spec, td3.Config(**NETWORK, learning_starts=0), axis_name="envs")
    *_, (state, metrics) = jaxppo.iterate(KEY, agent, env, 96, devices=jax.devices("cpu"))
    env.close()
    assert (metrics["step"], metrics["episodes"]) == (96, 16)
    assert len(np.unique(state.agent.replay.steps.rows.action[0])) == 4
    for weight in jax.tree.leaves(state.agent.critics):
        assert len({np.asarray(shard.data).tobytes() for shard in weight.addressable_shards}) == 1


def test_several_devices_need_an_agent_that_sums_over_them():
    env = probes.on_device(probes.TARGET, 4)
    with pytest.raises(ValueError, match="axis_name"):
        next(jaxppo.iterate(KEY, ppo.make(env.spec), env, 1, devices=jax.devices("cpu")))


@pytest.mark.parametrize(
    "args",
    [TINY, TINY_ATARI, [*TINY, "--preset", "td3", "--buffer-size", 64, "--learning-starts", 0]],
    ids=["device", "envpool", "td3"],
)
def test_a_run_moves_between_two_devices_and_one(args, tmp_path):
    for i, count in enumerate([2, 1, 2], 1):
        size = ["--num-devices", count, "--total-steps", 64 * i, "--device", "cpu"]
        call(*args, *size, "--run-dir", tmp_path, "--resume")
        assert jaxppo.load_policy(tmp_path).step == 64 * i
    assert [line["step"] for line in log_of(tmp_path)] == list(range(32, 193, 32))
    assert latest(tmp_path).arrays["agent/updates"] == 6
