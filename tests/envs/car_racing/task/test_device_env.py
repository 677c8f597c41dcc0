import dataclasses

import jax
import numpy as np
import pytest

from benchmarks import mirror
from jaxppo import envs
from jaxppo.envs.car_racing.task import device_env, shaping
from jaxppo.envs.car_racing.task.controls import to_controls
from jaxppo.envs.car_racing.task.host_env import RacingHostEnv, make_game
from jaxppo.envs.families import configure

CONFIG = configure("CarRacing-v3", reward_scale=1.0, grass_penalty=0.5, lost_lap_penalty=30.0)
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
play = jax.jit(device_env._play, static_argnums=0)


@pytest.mark.parametrize("action", [(0, 1), (0.1, 0.2), (0, -1)])
@pytest.mark.parametrize("config", [CONFIG, BONUSES], ids=["progress", "bonuses"])
def test_the_device_and_gymnasium_shape_an_episode_alike(config, action):
    game = RacingHostEnv(config, make_game(config, None), training=True)
    action = np.array(action, "f4")
    game.reset(2)
    tracks, _, start = mirror.seeded_state(2)
    progress = shaping.progress_of(device_env._standing(tracks, start))
    episode = device_env.Episode(
        start, progress, False, np.int32(0) if config.has_bonuses else None
    )
    gaps = []
    while not episode.done:
        episode, ours = play(config, tracks, episode, action)
        theirs = game.step(to_controls(config, action))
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
        slots = np.asarray(state.episodes.race.slot)
        tracks = np.asarray(state.pool.value.tracks.joints.x)[slots, 100]
        assert before is None or np.all((tracks == before) | restarting)
        seen, before = seen | set(tracks.tolist()), tracks
    assert len(seen) > 15


@pytest.mark.parametrize(
    ("domain", "picture", "size"),
    [("unseen-2", "scene", 64), ("seen-3", "grey", 84), ("seen-4", "colour", 48)],
)
def test_the_device_draws_a_domain_as_gymnasium_does(domain, picture, size):
    settings = {"domain": domain, "picture": picture, "frame_size": size, "action_repeat": 60}
    config = configure("CarRacing-v3", dashboard_reader=False, shaping=False, **settings)
    game = RacingHostEnv(config, make_game(config, None), training=False)
    game.reset(2)
    theirs = game.step(to_controls(config, np.array([0, -1], "f4"))).frame
    tracks, _, start = mirror.seeded_state(2)
    ours = jax.jit(lambda now: device_env.observe(config, tracks, now))(start._replace(frames=60))
    assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
    assert np.abs(np.subtract(ours, theirs, dtype=float)).mean() < 2


def test_the_bars_and_the_blob_are_where_the_paper_has_them():
    env = make_game(configure("CarRacing-v3", domain="unseen-2"), None)
    env.reset(seed=0)
    frame = [env.step(np.zeros(3))[0] for _ in range(55)][-1]
    assert not frame[:84, :7].any()
    assert not frame[:84, -7:].any()
    # 21 units right of the car is column 80.7; 15.6 and 7.6 ahead are rows 41.7 and 57.2.
    red = (frame == (204, 0, 0)).all(axis=2)
    assert np.argwhere(red)[[0, -1]].tolist() == [[42, 81], [56, 87]]
