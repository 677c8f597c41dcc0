import json

import cv2
import gymnasium
import jax
import numpy as np
import pytest

import jaxppo
from benchmarks.scores import play
from jaxppo import evaluate, presets
from jaxppo.parts import OwnParts, make_agent, policy_shapes
from jaxppo.reports.text import describe_score
from jaxppo.storage import FORMAT, checkpoint
from tests.commands import FIXTURES, call, refusal
from tests.evaluation.sample_envs import Screenless, Uneven

RACER = FIXTURES / "format-1" / "racer"


def policy_of(settings, weights, actions, seed=0):
    arrays = checkpoint.arrays_of({"agent": {"policy": weights}})
    saved = checkpoint.Checkpoint("nowhere", {"format": FORMAT, "step": 0}, arrays)
    return jaxppo.LoadedPolicy(settings, saved, OwnParts(), actions, seed)


def untrained(actions="mode", **given):
    """With all weights 0, a policy's mode is action 0."""
    settings = presets.load(**given)
    shapes = policy_shapes(make_agent(settings, OwnParts()))
    return policy_of(settings, jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), shapes), actions)


def test_evaluate_scores_what_a_users_own_loop_does_and_films_it(tmp_path, capsys):
    video = tmp_path / "a lap.mp4"
    call(RACER, "--episodes", 2, "--seed", 7, "--json", "--video", video, command=evaluate)
    result = json.loads(capsys.readouterr().out)
    assert result["returns"][1] == pytest.approx(play(RACER, "CarRacing-v3", [8])[0])
    assert result["mean"] == pytest.approx(np.mean(result["returns"]))
    assert result["mean"] > 800
    assert "latest checkpoint" in result["checkpoint"]
    film = cv2.VideoCapture(str(video))
    assert film.read()[1].shape == (400, 600, 3)
    assert film.get(cv2.CAP_PROP_FRAME_COUNT) > 200


@pytest.mark.parametrize("workers", [1, 2])
def test_short_episodes_are_not_favoured(workers):
    policy = untrained(env=Uneven, num_workers=workers)
    result = jaxppo.evaluate_policy(policy, episodes=4, seed=0)
    assert (result["returns"], result["mean"]) == ([1, 100, 1, 100], 50.5)


@pytest.mark.parametrize("env_id", ["CartPole-v1", "Pendulum-v1"])
def test_episodes_played_in_step_score_as_they_do_alone(env_id):
    settings = presets.load(env=env_id, frame_stack=2, backend="sync")
    weights = make_agent(settings, OwnParts()).init(jax.random.key(0)).policy
    policy, env, alone = policy_of(settings, weights, "sample", seed=5), gymnasium.make(env_id), []
    for seed in range(5, 37):
        obs, score, ends = env.reset(seed=seed)[0], 0, ()
        policy.reset()
        while not any(ends):
            obs, reward, *ends, _ = env.step(policy(obs))
            score += reward
        alone.append(score)
    result = jaxppo.evaluate_policy(policy, episodes=32, seed=5)  # ten rounds of 3, and one of 2
    assert result["returns"] == pytest.approx(alone)
    assert result["capped"] == 32 * (env_id == "Pendulum-v1")


def test_a_failed_video_costs_neither_the_score_nor_an_older_file(tmp_path):
    video = tmp_path / "a.mp4"
    video.write_text("older")
    result = jaxppo.evaluate_policy(untrained(env=Screenless), episodes=1, seed=1, video=video)
    assert result["returns"] == [100]
    assert "RuntimeError: no OpenGL here" in result["no_video"]
    assert video.read_text() == "older"


def test_sampled_scores_do_not_depend_on_the_number_of_workers():
    policies = [
        untrained("sample", env="breakout", preset="atari-fast", num_workers=n) for n in (1, 2)
    ]
    one, two = (jaxppo.evaluate_policy(policy, episodes=6)["returns"] for policy in policies)
    assert one == two
    assert len(set(one)) > 1


def test_an_idle_breakout_policy_serves_and_so_ends_promptly():
    policy = untrained(env="Breakout-v5", preset="atari-fast", backend="sync")
    result = jaxppo.evaluate_policy(policy, episodes=1)
    assert (result["returns"], result["capped"]) == ([0], 0)

    env = gymnasium.make("ale_py:ALE/Breakout-v5", frameskip=1, max_episode_steps=3000)
    obs, terminated, truncated = env.reset(seed=0)[0], False, False
    policy.reset()
    while not (terminated or truncated):
        obs, _, terminated, truncated, info = env.step(policy(obs))
    assert (terminated, info["lives"]) == (True, 0)


def test_a_loaded_atari_policy_sees_what_training_showed_it():
    policy, seen = untrained(env="Pong-v5", preset="atari-fast", noop_max=1), []
    policy._episode.decide = lambda frames: seen.append(frames[0]) or np.array([2])
    host = policy.settings.task.on_gymnasium()
    game = host.wrap(host.make(None), True)
    expected = [game.reset(0).frame, *(game.step(2).frame for _ in range(39))]
    env = policy.make_env()
    obs = env.reset(seed=0)[0]
    for _ in range(160):
        obs = env.step(policy(obs))[0]
    np.testing.assert_allclose(np.array(seen, int), expected, atol=1)


def test_a_capped_episode_is_reported():
    policy = untrained(env="CarRacing-v3", gas_bias=0.0, action_repeat=100, backend="sync")
    result = jaxppo.evaluate_policy(policy, episodes=1)
    assert "1 cut off at the time limit" in describe_score(result)


def test_a_frame_of_another_shape_is_refused():
    with pytest.raises(ValueError, match=r"96x96x3 frame, not uint8 \(3, 96, 96\)"):
        jaxppo.load_policy(RACER)(np.zeros((3, 96, 96), np.uint8))


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["nowhere"], "not a run directory"),
        ([RACER, "--episodes", 0], "--episodes"),
        ([RACER, "--video", "a.gif"], ".mp4"),
        ([RACER, "--video", "nowhere/a.mp4"], "nowhere"),
    ],
)
def test_refusals(capsys, args, message):
    assert message in refusal(capsys, *args, command=evaluate)
