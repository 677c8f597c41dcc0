"""The worked examples do what they say, through the public names alone."""

from pathlib import Path

import jax
import numpy as np
import pytest

import jaxppo
from examples import auxiliary_loss, q_lambda
from tests.commands import log_of

# Workers and the final video would take longer than the training.
QUICK = {"backend": "sync", "eval_episodes": 0, "quiet": True}


def score(run_dir, example):
    policy = jaxppo.load_policy(run_dir, agent=example.make_agent)
    return jaxppo.evaluate_policy(policy, episodes=10)["mean"]


def test_q_lambda_is_short():
    assert len(Path(q_lambda.__file__).read_text().splitlines()) <= 120


def test_q_lambda_solves_cartpole_across_a_resume(tmp_path):
    half = q_lambda.TOTAL_STEPS // 2
    stopped = q_lambda.train(tmp_path, callback=lambda metrics: metrics["step"] >= half, **QUICK)
    assert half <= stopped["steps"] < q_lambda.TOTAL_STEPS

    resumed = []
    finished = q_lambda.train(tmp_path, callback=resumed.append, **QUICK)
    assert resumed[0]["step"] == stopped["steps"] + q_lambda.NUM_ENVS * q_lambda.NUM_STEPS
    assert finished["steps"] >= q_lambda.TOTAL_STEPS
    assert score(tmp_path, q_lambda) >= 475


@pytest.mark.parametrize("terminated", [False, True])
def test_q_lambda_bootstraps_time_limits_and_skips_final_rows(terminated):
    """Each episode has one step and then its final row, whose action and reward mean nothing."""
    agent, key = q_lambda.make_agent(jaxppo.Spec((4,), 2, True)), jax.random.key(0)
    state = agent.init(key)
    first, final = np.eye(4, dtype=np.float32)[:2]
    valid = np.array([[True] * 64, [False] * 64])
    rollout = jaxppo.Rollout(
        obs=np.where(valid[..., None], first, final),
        action=np.zeros(valid.shape, int),
        extras=None,
        reward=np.where(valid, 1.0, 1000.0),
        terminated=valid & terminated,
        truncated=valid & (not terminated),
        valid=valid,
    )
    # At the end of a run the learning rate is 0, so every minibatch has the same loss.
    _, metrics = jax.jit(agent.update)(key, state, rollout, rollout.obs[0], 1.0)

    q_first, q_final = q_lambda.QNetwork(2).apply(state.policy.params, np.stack([first, final]))
    target = 1 if terminated else 1 + q_lambda.GAMMA * q_final.max()
    np.testing.assert_allclose(metrics["td_loss"], (q_first[0] - target) ** 2 / 2, rtol=1e-4)


def test_the_auxiliary_loss_falls_while_ppo_learns(tmp_path):
    auxiliary_loss.train(tmp_path, total_steps=20_000, **QUICK)
    log = log_of(tmp_path)
    errors = [line["reconstruction_loss"] for line in log]
    assert np.mean(errors[-3:]) < np.mean(errors[:3]) / 3
    assert all(0 < line["entropy"] <= np.log(2) for line in log)
    assert score(tmp_path, auxiliary_loss) >= 200
