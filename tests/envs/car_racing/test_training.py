import dataclasses

import jax
import numpy as np
import pytest

from benchmarks import mirror
from jaxppo import envs
from jaxppo.envs.car_racing import shaping, training
from jaxppo.types import TimeStep

CONFIG = envs.configure("CarRacing-v3", reward_scale=1.0, grass_penalty=0.5, lost_lap_penalty=30.0)
BONUSES = dataclasses.replace(
    CONFIG,
    shaping=False,
    speed_bonus=0.01,
    road_bonus=0.1,
    off_road_penalty=0.5,
    lap_bonus=100.0,
    least_reward=-0.1,
    stall_frames=100,
)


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
@pytest.mark.parametrize("config", [CONFIG, BONUSES], ids=["progress", "bonuses"])
def test_the_device_and_gymnasium_shape_an_episode_alike(config, action):
    game, action = config.game(config.gymnasium_env(), training=True), np.array(action, "f4")
    game.reset(2)
    tracks, _, start = mirror.seeded_state(2)
    memory = shaping.remember(training._standing(tracks, start))
    episode = training.Episode(start, memory, False, np.int32(0) if config.tallies else None)
    play, gaps = jax.jit(lambda episode: training._play(config, tracks, episode, action)), []
    while not episode.done:
        (episode, ours), theirs = play(episode), game.step(config.controls(action))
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


@pytest.mark.parametrize(
    ("reward", "on_road", "finished", "bonus", "idle"),
    [
        (3.0, True, False, 0.5 + 0.1, 0),
        (-0.1, False, False, 0.5 - 0.5, 8),
        (-100.0, False, False, 0.5 - 0.5 + 99.9, 8),
        (3.0, True, True, 0.5 + 0.1 + 100, 0),
    ],
)
def test_a_frames_bonus_by_hand(reward, on_road, finished, bonus, idle):
    tally = shaping.count(BONUSES, shaping.Tally(0, 7), reward, 50, np.bool_(on_road), finished)
    assert tally == pytest.approx((bonus, idle))


def test_three_axes_are_scaled_to_the_games_bounds():
    config = envs.configure("CarRacing-v3", action_map="box")
    controls = config.controls(np.array([[-1] * 3, [0] * 3, [1] * 3], "f4"))
    assert controls.tolist() == [[-1, 0, 0], [0, 0.5, 0.5], [1, 1, 1]]


@pytest.mark.parametrize(
    ("domain", "picture", "size"),
    [("unseen-2", "scene", 64), ("seen-3", "grey", 84), ("seen-4", "colour", 48)],
)
def test_the_device_draws_a_domain_as_gymnasium_does(domain, picture, size):
    settings = {"domain": domain, "picture": picture, "frame_size": size, "action_repeat": 60}
    config = envs.configure("CarRacing-v3", dashboard_reader=False, shaping=False, **settings)
    game = config.game(config.gymnasium_env(), training=False)
    game.reset(2)
    theirs = game.step(config.controls(np.array([0, -1], "f4"))).frame
    tracks, _, start = mirror.seeded_state(2)
    ours = jax.jit(lambda now: training.observe(config, tracks, now))(start._replace(frames=60))
    assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
    assert np.abs(np.subtract(ours, theirs, dtype=float)).mean() < 2


def test_the_bars_and_the_blob_are_where_the_paper_has_them():
    env = envs.configure("CarRacing-v3", domain="unseen-2").gymnasium_env()
    env.reset(seed=0)
    frame = [env.step(np.zeros(3))[0] for _ in range(55)][-1]
    assert not frame[:84, :7].any()
    assert not frame[:84, -7:].any()
    # 21 units right of the car is column 80.7; 15.6 and 7.6 ahead are rows 41.7 and 57.2.
    red = (frame == (204, 0, 0)).all(axis=2)
    assert np.argwhere(red)[[0, -1]].tolist() == [[42, 81], [56, 87]]
