import contextlib

import gymnasium
import jax
import numpy as np
import pytest

from jaxppo import envs
from jaxppo.envs.atari.config import game_names

KEY = jax.random.key(0)
FIRE = 1


def play(env_id, actions, **settings):
    with contextlib.closing(envs.make(env_id, num_envs=1, noop_max=1, **settings)) as env:
        return [env.reset(KEY)[1], *(env.step(None, np.array([a]))[1] for a in actions)]


@pytest.mark.parametrize(
    ("env_id", "size"),
    [
        ("Breakout-v5", 84),
        ("Pong-v5", 42),
        ("SpaceInvaders-v5", 84),
        ("Freeway-v5", 84),
        ("AirRaid-v5", 84),
    ],
)
def test_the_backends_give_identical_frames_and_rewards(env_id, size):
    actions = np.random.default_rng(0).integers(0, 3, 700)
    runs = [play(env_id, actions, backend=x, frame_size=size) for x in ("envpool", "subprocess")]
    for t, (pooled, piped) in enumerate(zip(*runs, strict=True)):
        # A game's last frame is never learnt from, and envpool may repeat an older one there.
        skip = 1 if pooled.game_over[0] else 0
        for ours, theirs in zip(pooled[skip:], piped[skip:], strict=True):
            np.testing.assert_array_equal(ours, theirs, err_msg=f"step {t}")


def test_envpool_has_every_game():
    envpool = pytest.importorskip("envpool")
    theirs = {name.lower() for name in envpool.list_all_envs()}
    assert [name for name in game_names() if f"{name.lower()}-v5" not in theirs] == []
    assert play("TicTacToe3D-v5", [0])[-1].frame.shape == (1, 1, 84, 84)


@pytest.mark.parametrize("backend", ["envpool", "subprocess"])
def test_a_lost_life_ends_the_episode_and_not_the_game(backend):
    # Never FIRE: five lives can be lost only if each ball is served.
    ends = [step for step in play("Breakout-v5", [0] * 200, backend=backend) if step.terminated[0]]
    assert [bool(step.game_over[0]) for step in ends[:5]] == [False] * 4 + [True]


@pytest.mark.parametrize("backend", ["envpool", "subprocess"])
def test_a_score_is_the_raw_sum_over_all_lives_at_four_frames_a_step(backend):
    env = gymnasium.make("ale_py:ALE/SpaceInvaders-v5", frameskip=1, repeat_action_probability=0)
    env.reset(seed=0)
    rewards, over = [], False
    while not over:
        _, reward, over, *_ = env.step(FIRE)
        rewards.append(reward)
    # The first frame is the serve, at reset.
    steps = play("SpaceInvaders-v5", [FIRE] * -(-(len(rewards) - 1) // 4), backend=backend)
    assert [bool(step.game_over[0]) for step in steps[-2:]] == [False, True]
    assert sum(step.raw_reward[0] for step in steps) == sum(rewards)
    assert sum(step.reward[0] for step in steps) == np.count_nonzero(rewards)
    assert sum(step.terminated[0] for step in steps) == 3
