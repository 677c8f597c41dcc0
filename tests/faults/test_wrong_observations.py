"""What an environment shows reaches the network, or the run says why it cannot."""

import re

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxppo
from tests.commands import call, log_of, refusal
from tests.faults.bandits import BATCH, FAR_CUES, flags

LEARNING = {"total_steps": 40 * BATCH}
DARK = np.full((256, 2, 8, 8), 10, np.uint8)


def assert_learnt(run):
    assert log_of(run)[-1]["episode_return"] > 0.85  # guessing earns 0.5


def first_line(capsys, run):
    """Without the directory, which has the test's name in it."""
    return capsys.readouterr().out.splitlines()[0].replace(str(run), "")


def test_two_bright_greys_on_black_are_told_apart(tmp_path):
    call(*flags("Spot", tmp_path, learning_rate=5e-3, conv_channels="8,8", **LEARNING))
    assert_learnt(tmp_path)


class Corner(nn.Module):
    """The means of its Gaussian are the corner pixels of its two frames, scaled to fit."""

    @nn.compact
    def __call__(self, obs):
        corners = obs[:, :, 0, 0].astype(jnp.float32) / 1024
        head = jnp.concatenate([corners, jnp.full_like(corners, -3)], axis=1)
        return head, nn.Dense(1)(corners)[:, 0]


@pytest.fixture(scope="module", params=["centred", "motion"])
def first_update(request):
    """An agent that learns nothing, and its policy and metrics after a rollout of dark pictures."""
    spec = jaxppo.Spec(frame_shape=(1, 8, 8), action_size=2, discrete=False, stack=2, num_envs=256)
    config = jaxppo.ppo.Config(
        pixels=request.param, distribution="gaussian", num_steps=1, learning_rate=0.0
    )
    agent, key = jaxppo.ppo.make(spec, config, network=Corner()), jax.random.key(0)
    state, no = agent.init(key), np.zeros(256, bool)
    action, extras = agent.act(key, state.policy, DARK)
    row = jaxppo.Rollout(DARK, action, extras, np.zeros(256, np.float32), no, no, ~no)
    rollout = jax.tree.map(lambda x: x[None], row)
    state, metrics = agent.update(key, state, rollout, DARK, progress=0.0)
    return agent, state.policy, metrics


def test_no_two_levels_become_one_in_the_network(first_update):
    agent, policy, _ = first_update
    for changed in ([0], [1], [0, 1]):  # the older frame, the newer, and a picture that is still
        obs = DARK.copy()
        obs[:, changed] = np.arange(256).reshape(-1, 1, 1, 1)
        assert len(np.unique(agent.mode(policy, obs), axis=0)) == 256


def test_the_first_update_learns_on_the_inputs_that_it_acted_on(first_update):
    *_, metrics = first_update
    assert float(metrics["approx_kl"]) == pytest.approx(0, abs=1e-6)


def test_floats_are_not_rounded_to_bytes_on_a_guess(tmp_path):
    call(*flags("CloseFloats", tmp_path, **LEARNING))
    assert_learnt(tmp_path)


@pytest.mark.parametrize("kind", ["picture", "vector"])
def test_the_user_can_say_whether_an_observation_is_a_picture(kind, tmp_path, capsys):
    call(*flags("CloseFloats", tmp_path, observation=kind))
    assert ("conv" in first_line(capsys, tmp_path)) == (kind == "picture")


def test_a_float_picture_around_zero_is_convolved_and_learnt(tmp_path, capsys):
    call(*flags("Signed", tmp_path, **LEARNING))
    assert "conv" in first_line(capsys, tmp_path)
    assert_learnt(tmp_path)


def test_a_float_picture_with_no_channel_axis_is_convolved(tmp_path, capsys):
    call(*flags("Plane", tmp_path, frame_size=8))
    assert "conv" in first_line(capsys, tmp_path)


@pytest.mark.parametrize("task", ["Dim", "Overbright"])
def test_floats_on_another_scale_than_their_box_are_learnt(task, tmp_path):
    call(*flags(task, tmp_path, **LEARNING))
    assert_learnt(tmp_path)


@pytest.mark.parametrize(("task", "value"), [("JustOutside", 3), ("FarOutside", 5)])
def test_a_value_outside_a_discrete_space_is_refused_with_both(task, value, tmp_path, capsys):
    line = refusal(capsys, *flags(task, tmp_path)).replace(str(tmp_path), "")
    assert "Discrete(3)" in line
    assert re.search(rf"\b{value}\b", line.replace("Discrete(3)", ""))


def test_fractions_in_a_box_of_bytes_are_refused_with_both(tmp_path, capsys):
    line = refusal(capsys, *flags("Fractions", tmp_path))
    assert "uint8" in line
    assert "0.25" in line


def test_td3_learns_from_vectors_far_from_zero(tmp_path):
    settings = {"preset": "td3", "total_steps": 16 * BATCH, "learning_starts": 2 * BATCH}
    call(*flags("Far", tmp_path, buffer_size=16 * BATCH, **settings))
    policy = jaxppo.load_policy(tmp_path)
    assert [policy(cue)[0] for cue in FAR_CUES] == pytest.approx([-0.5, 0.5], abs=0.25)
