import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from jaxppo import Rollout, Spec, td3
from jaxppo.agents import replay

KEY, GAMMA = jax.random.key(0), 0.5
add = jax.jit(replay.add, static_argnums=(2, 3))
choose = jax.jit(replay.choose, static_argnums=2)
read = jax.jit(replay.read, static_argnums=(2, 3, 4))


def counting(start, length, limit, stack):
    """Two environments that count to `limit`. A frame is 100 x episode + step, and pays step + 1.

    The first is cut off at the limit, and the second terminates.
    """
    episode, step = np.divmod(np.arange(start, start + length), limit + 1)
    frames = 100 * episode[:, None] + np.maximum(step[:, None] + np.arange(1 - stack, 1), 0)
    obs, step = np.repeat(frames[:, None], 2, 1).astype("f4"), np.repeat(step[:, None], 2, 1)
    last, reward = step == limit - 1, (step + 1).astype("f4")
    return Rollout(
        obs, obs[..., -1:], None, reward, last & [0, 1] > 0, last & [1, 0] > 0, step < limit
    )


@settings(max_examples=8)
@given(*[st.integers(*x) for x in [(8, 40), (2, 7), (1, 4), (1, 3), (1, 4)]])
@example(8, 3, 4, 1, 2)
def test_every_sample_is_a_true_stretch_of_one_episode(rows, limit, stack, n_step, length):
    spec = Spec((1,), 1, False, stack, 2)
    stored = replay.init(spec, rows)
    for written in range(length, 3 * rows, length):
        stored = add(stored, counting(written - length, length, limit, stack), spec, n_step)
        kept = range(max(written - rows + stack - 1, 0), written - n_step)
        expected = {
            100 * (t // (limit + 1)) + t % (limit + 1) for t in kept if (t + 1) % (limit + 1)
        }
        if not expected:
            assert replay.total_priority(stored) == 0
            continue
        choice = choose(KEY, stored, 1000)
        obs, action, reward, discount, next_obs = jax.device_get(
            read(stored, choice, spec, n_step, GAMMA)
        )
        assert set(obs[:, -1].tolist()) == expected
        np.testing.assert_array_equal(action, obs[:, -1:])
        step = obs[:, -1] % 100
        taken = np.minimum(n_step, limit - step)
        for frames, newest in ((obs, step), (next_obs, step + taken)):
            back = np.maximum(newest[:, None] + np.arange(1 - stack, 1), 0)
            np.testing.assert_array_equal(frames, (obs[:, -1] - step)[:, None] + back)
        returns = sum((i < taken) * GAMMA**i * (step + i + 1) for i in range(n_step))
        np.testing.assert_allclose(reward, returns)
        dead = (step + taken == limit) & (np.asarray(choice.env) == 1)
        np.testing.assert_allclose(discount, np.where(dead, 0, GAMMA**taken))


def test_no_sample_spans_the_restart_of_a_resumed_environment():
    spec = Spec((1,), 1, False, 2, 2)
    stored = add(replay.init(spec, 20), counting(0, 4, 9, 2), spec, 2)
    restarted = counting(10, 4, 9, 2)._replace(first=np.arange(8).reshape(4, 2) < 2)
    stored = add(stored, restarted, spec, 2)
    batch = read(stored, choose(KEY, stored, 200), spec, 2, GAMMA)
    pairs = {tuple(x) for x in np.concatenate([batch.obs, batch.next_obs], axis=1).tolist()}
    assert pairs == {
        *[(0, 0, 1, 2), (0, 1, 2, 3), (1, 2, 2, 3)],
        *[(100, 100, 101, 102), (100, 101, 102, 103)],
    }


@pytest.mark.parametrize("alpha", [0.0, 0.6])
def test_frequencies_and_weights_follow_their_formulas(alpha):
    spec, rows, count = Spec((1,), 1, False, 1, 2), 300, 400_000
    stored = add(replay.init(spec, rows + 2), counting(0, rows + 1, 999, 1), spec, 1)
    error = np.random.default_rng(0).normal(size=2 * rows) * np.tile([1, 5], rows)
    everything = replay.Choice(*np.divmod(np.arange(2 * rows), 2), None)
    stored = replay.reprioritise(stored, everything, jnp.array(error), alpha)
    priority = (np.abs(error) + replay.EPSILON) ** alpha
    wanted, choice = priority / priority.sum(), choose(KEY, stored, count)

    index = np.asarray(2 * choice.row + choice.env)
    z = (np.bincount(index, minlength=2 * rows) - count * wanted) / np.sqrt(count * wanted)
    assert z.std() == pytest.approx(1, abs=0.1)
    assert np.abs(z).max() < 4.5
    np.testing.assert_allclose(choice.probability, wanted[index], rtol=1e-4)
    weight = (2 * rows * wanted[index]) ** -0.4
    actual = replay.importance(choice.probability, 0.4)
    np.testing.assert_allclose(actual, weight / weight.max(), rtol=1e-4)

    newer = add(stored, counting(rows + 1, 1, 999, 1), spec, 1)
    gained = replay.total_priority(newer) - replay.total_priority(stored)
    assert gained == pytest.approx(2 * priority.max(), rel=1e-3)


def test_a_million_stacks_of_96x96_take_under_10_gb_as_stated():
    spec, config = Spec((1, 96, 96), 3, False, 4, 8), td3.Config(buffer_size=10**6)
    state = jax.eval_shape(td3.make(spec, config).init, KEY)
    size = sum(x.size * x.dtype.itemsize for x in jax.tree.leaves(state.replay))
    assert size < 10e9
    assert config.replay_bytes(spec) == pytest.approx(size, rel=1e-3)
    assert "replay of 1,000,000 in 9.2 GB" in config.describe(spec)
