import jax
import numpy as np
import pytest

from benchmarks import mirror
from jaxppo import envs
from jaxppo.envs.car_racing import shaping, training
from jaxppo.types import TimeStep

CONFIG = envs.configure("CarRacing-v3", reward_scale=1.0, grass_penalty=0.5, lost_lap_penalty=30.0)


def test_both_ends_of_each_control_are_reachable():
    config = envs.configure("CarRacing-v3", steering_range=1.0, brake_range=1.0, gas_bias=0.5)
    controls = config.controls(np.array([[-1, -1], [0, 0], [1, 1], [9, -9]], "f4"))
    assert controls.tolist() == [[-1, 0, 1], [0, 0.5, 0], [1, 1, 0], [1, 0, 1]]


@pytest.mark.parametrize(
    ("frontier", "rearmost", "wheels_off", "frames", "finished", "expected"),
    [
        (13, 11, 0, 54, False, (10, False, False)),
        (13, 11, 2, 54, False, (9, False, False)),
        (10, 11, 0, 54, False, (-30, True, False)),  # a tile was skipped
        (10, 150, 0, 54, False, (0, False, False)),  # on a stretch that crosses this one
        (10, 9, 0, 130, False, (-30, True, False)),  # stalled
        (13, 11, 0, 54, True, (10, False, True)),  # the finish is bootstrapped
    ],
)
def test_shaping_by_hand(frontier, rearmost, wheels_off, frames, finished, expected):
    memory, finished = shaping.Memory(10.0, 10, 50), np.bool_(finished)
    standing = shaping.Standing(frontier, np.float64(0), rearmost, wheels_off, frames)
    raw = TimeStep(None, 0.0, finished, np.False_, 7.0, finished)
    _, step = shaping.shape(CONFIG, memory, standing, raw, finished)
    assert (step.reward, step.terminated, step.truncated) == pytest.approx(expected)
    assert step.raw_reward == 7


@pytest.mark.parametrize("action", [(0, 1), (0.1, 0.2), (0, -1)])
def test_the_device_and_gymnasium_shape_an_episode_alike(action):
    game, action = CONFIG.game(CONFIG.gymnasium_env(), training=True), np.array(action, "f4")
    game.reset(2)
    tracks, _, start = mirror.seeded_state(2)
    episode = training.Episode(start, shaping.remember(training._standing(tracks, start)), False)
    play, gaps = jax.jit(lambda episode: training._play(CONFIG, tracks, episode, action)), []
    while not episode.done:
        (episode, ours), theirs = play(episode), game.step(action)
        assert (ours.terminated, ours.truncated) == (theirs.terminated, theirs.truncated)
        gaps.append(abs(ours.reward - theirs.reward))
    assert len(gaps) >= 20
    assert np.mean(gaps) < 0.1


def test_tracks_keep_changing_but_never_under_a_car():
    env = envs.make("CarRacing-v3", num_envs=4, frame_size=8, shaping=False, action_repeat=100)
    state, step = env.reset(jax.random.key(0))
    seen, before = set(), None
    for _ in range(120):
        restarting = np.array(step.game_over)
        state, step = env.step(
            env.refresh(state), np.array([[0, -1], [0, -1], [0, 1], [1, 1]], "f4")
        )
        tracks = np.asarray(state.cache.tracks.joints.x)[np.asarray(state.episodes.race.slot), 100]
        assert before is None or np.all((tracks == before) | restarting)
        seen, before = seen | set(tracks.tolist()), tracks
    assert len(seen) > 15
