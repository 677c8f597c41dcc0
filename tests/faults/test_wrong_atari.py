"""An Atari agent sees the whole game, and is played and filmed as it was trained."""

import contextlib
import json

import av
import flax.linen as nn
import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxppo
from jaxppo import evaluate
from tests.commands import call, refusal

NOOP, FIRE = 0, 1
FRAMES_PER_SECOND = 60
# One iteration.
SMALL = {
    "num_envs": 2,
    "num_steps": 8,
    "total_steps": 16,
    "update_epochs": 1,
    "frame_size": 24,
    "precision": "float32",
    "num_workers": 1,
    "eval_episodes": 0,
}
SMALL_NETWORK = {
    "hidden_sizes": "8",
    "conv_channels": "4",
    "conv_kernels": "4",
    "conv_strides": "4",
}


class Scripted(nn.Module):
    """Takes one action, or another where the bottom of the screen is brighter than the top."""

    action_count: int
    action: int
    if_bright: int | None = None

    @nn.compact
    def __call__(self, obs):
        newest = obs[:, -1].astype(jnp.float32)
        bright = newest[:, -1].sum(axis=1) > newest[:, 0].sum(axis=1)
        other = self.action if self.if_bright is None else self.if_bright
        logits = 50 * jax.nn.one_hot(jnp.where(bright, other, self.action), self.action_count)
        return logits, nn.Dense(1)(jnp.ones((len(obs), 1)))[:, 0]


def scripted_policy(game, run, network, **settings):
    settings = SMALL | SMALL_NETWORK | settings
    jaxppo.run(game, run, network=network, **settings)
    return jaxppo.load_policy(run, network=network)


def plain_game(name):
    return gymnasium.make(f"ale_py:ALE/{name}", frameskip=1, repeat_action_probability=0.0)


@pytest.fixture(scope="module")
def breakout(tmp_path_factory):
    path = tmp_path_factory.mktemp("breakout")
    jaxppo.run("Breakout-v5", path, **SMALL, **SMALL_NETWORK)
    return path


@pytest.fixture(scope="module")
def sticky_invaders(tmp_path_factory):
    path = tmp_path_factory.mktemp("invaders")
    jaxppo.run("ALE/SpaceInvaders-v5", path, **SMALL, **SMALL_NETWORK)
    return path


def king_kong_frames(**settings):
    """Those of two equal games, in which the player walks to the right and to the left."""
    env = jaxppo.envs.make("KingKong-v5", num_envs=2, num_workers=1, noop_max=1, **settings)
    with contextlib.closing(env):
        state, _ = env.reset(jax.random.key(0))
        for _ in range(200):
            state, step = env.step(state, np.array([3, 4]))
    return np.asarray(step.frame)


def test_an_agent_sees_a_player_at_the_bottom_of_a_tall_screen():
    right, left = king_kong_frames()
    assert (right != left).any()


def test_envpool_crops_a_tall_screen_on_request():
    right, left = king_kong_frames(backend="envpool", crop_screen=True)
    assert (right == left).all()


@pytest.mark.parametrize("game", ["KingKong-v5", "JourneyEscape-v5", "Carnival-v5"])
def test_envpool_is_refused_where_it_would_crop(game, tmp_path, capsys):
    sizes = ["--num-envs", 2, "--num-steps", 8, "--total-steps", 1, "--eval-episodes", 0]
    line = refusal(capsys, "--env", game, "--backend", "envpool", "--run-dir", tmp_path, *sizes)
    assert "--crop-screen" in line


def test_a_run_of_a_tall_game_and_its_policy_keep_the_whole_screen(tmp_path):
    policy = scripted_policy("KingKong-v5", tmp_path, Scripted(6, NOOP, if_bright=2))
    screen = np.zeros((250, 160, 3), np.uint8)
    screen[220:] = 255
    assert [policy(screen) for _ in range(16)][-1] == 2
    assert json.loads((tmp_path / "config.json").read_text())["backend"] == "subprocess"


def test_a_video_plays_in_real_time(tmp_path):
    settings = SMALL | SMALL_NETWORK | {"eval_episodes": 1, "noop_max": 1}
    jaxppo.run("Breakout-v5", tmp_path, network=Scripted(4, FIRE), **settings)
    with av.open(tmp_path / "video.mp4") as video:
        seconds = video.duration / av.time_base

    with plain_game("Breakout-v5") as env:
        env.reset(seed=0)
        frames = 1
        while not env.step(FIRE)[2]:
            frames += 1
    assert seconds == pytest.approx(frames / FRAMES_PER_SECOND, rel=0.1)


def test_a_policy_holds_an_action_for_four_frames_of_the_environment_that_it_makes(breakout):
    policy, changes, last = jaxppo.load_policy(breakout), [], None
    with policy.make_env() as env:
        obs, _ = env.reset(seed=0)
        policy.reset()
        ale = env.unwrapped.ale
        for _ in range(200):
            action = policy(obs)
            if action != last:
                changes.append(ale.getEpisodeFrameNumber())
            obs, last = env.step(action)[0], action
    assert np.gcd.reduce(np.diff(changes)) == 4


def test_the_environment_that_a_policy_makes_has_the_runs_sticky_actions(breakout, sticky_invaders):
    for run, chance in ((breakout, 0), (sticky_invaders, 0.25)):
        with jaxppo.load_policy(run).make_env() as env:
            assert env.unwrapped.ale.getFloat("repeat_action_probability") == chance


def test_the_environment_that_a_policy_makes_idles_and_serves_as_it_resets(breakout):
    with jaxppo.load_policy(breakout).make_env() as env:
        ale, starts = env.unwrapped.ale, []
        for seed in (0, 1, 2, 3, 0):
            env.reset(seed=seed)
            starts.append(ale.getEpisodeFrameNumber())
        assert starts[0] == starts[-1]
        assert 0 < max(starts) - min(starts) < 30

        lives = ale.lives()
        for _ in range(1000):
            env.step(NOOP)
        assert ale.lives() == lives - 1  # only a ball that was served can be lost


def actions_on_a_still_screen(game, action_count, run):
    """Of a policy that would by itself do nothing."""
    policy = scripted_policy(game, run, Scripted(action_count, NOOP))
    with plain_game(game) as env:
        screen, _ = env.reset(seed=0)
    return {int(policy(screen)) for _ in range(400)}


@pytest.mark.parametrize(("game", "action_count"), [("SpaceInvaders-v5", 6), ("Seaquest-v5", 18)])
def test_a_policy_is_not_made_to_fire_in_a_game_with_no_serve(game, action_count, tmp_path):
    assert actions_on_a_still_screen(game, action_count, tmp_path) == {NOOP}


def test_a_policy_is_made_to_serve_in_a_game_that_waits(tmp_path):
    assert actions_on_a_still_screen("Breakout-v5", 4, tmp_path) == {NOOP, FIRE}


def test_a_scores_conditions_name_the_serving_rule_where_it_acts(breakout, sticky_invaders, capsys):
    for run, acts in ((breakout, True), (sticky_invaders, False)):
        capsys.readouterr()
        call(run, "--episodes", 1, "--json", command=evaluate)
        assert ("FIRE" in json.loads(capsys.readouterr().out)["conditions"]) == acts
