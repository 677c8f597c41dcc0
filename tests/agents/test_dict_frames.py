"""The built-in agents in an environment that shows a picture and a vector."""

import jax
import jax.numpy as jnp
import numpy as np

import jaxppo
from jaxppo import ArraySpec, Env, Spec, TimeStep, ppo, td3
from jaxppo.agents import replay
from jaxppo.specs import ContinuousActions, DiscreteActions

KEY, N = jax.random.key(0), 8
FRAME = {"camera": ArraySpec((1, 4, 4), "uint8"), "gauges": ArraySpec((2,))}
NETWORK = {"conv_channels": (4,), "conv_kernels": (2,), "conv_strides": (2,), "norm_obs": True}
NETWORK |= {"hidden_sizes": (16,), "precision": "float32"}


def frames(brightness, reading):
    camera = jnp.broadcast_to(brightness[:, None, None, None], (len(brightness), 1, 4, 4))
    return {"camera": camera.astype("uint8"), "gauges": jnp.stack([reading, -reading], 1) + 0.0}


def endless_env(spec, shown, reward):
    """Environment i at step t shows `shown(i, t)`, and pays `reward(i, t, action)`."""
    index, no = jnp.arange(N), jnp.zeros(N, bool)

    def timestep(t, paid):
        return t, TimeStep(shown(index, t), paid, no, no, paid, no)

    return Env(
        spec,
        N,
        on_device=True,
        reset=lambda key: timestep(jnp.int32(0), jnp.zeros(N)),
        step=lambda t, action: timestep(t + 1, reward(index, t, action).astype(float)),
    )


def test_ppo_learns_an_action_that_depends_on_both():
    def riddle(answer):
        return frames(200 * (answer // 2), 1000 + answer % 2)

    env = endless_env(
        Spec(frame=FRAME, actions=DiscreteActions(4), num_envs=N),
        shown=lambda i, t: riddle((i + t) % 4),
        reward=lambda i, t, action: action == (i + t) % 4,
    )
    config = ppo.Config(**NETWORK, num_steps=16, minibatch_size=64, learning_rate=1e-2, gamma=0.0)
    agent = ppo.make(env.spec, config)
    *_, (state, _) = jaxppo.iterate(KEY, agent, env, 5120)
    assert agent.mode(state.agent.policy, riddle(jnp.arange(4))).tolist() == [0, 1, 2, 3]


def test_td3_stores_and_stacks_both():
    spec = Spec(frame=FRAME, actions=ContinuousActions(1), stack=2, num_envs=N)
    env = endless_env(
        spec, shown=lambda i, t: frames(20 * i + t, i + t / 32), reward=lambda i, t, action: i + t
    )
    config = td3.Config(**NETWORK, minibatch_size=8, buffer_size=160, learning_starts=0, n_step=1)
    *_, (state, metrics) = jaxppo.iterate(KEY, td3.make(spec, config), env, 16 * N)
    assert metrics["updates"] == 4

    t, i = np.array([0, 1, 8, 14]), np.array([3, 0, 7, 5])
    read = jax.jit(replay.read, static_argnums=(2, 3, 4))
    batch = read(state.agent.replay, replay.Choice(t, i, None), spec, 1, 0.5)
    assert batch.reward.tolist() == (i + t).tolist()
    for stack, steps in (batch.obs, [np.maximum(t - 1, 0), t]), (batch.next_obs, [t, t + 1]):
        older, newer = (frames(20 * i + step, i + step / 32) for step in steps)
        for name in FRAME:
            expected = np.concatenate([older[name], newer[name]], axis=1)
            np.testing.assert_array_equal(stack[name], expected, strict=True)
