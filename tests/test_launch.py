"""Several seeds, runs from Python, and what people do with runs afterwards."""

import json
import sys

import cv2
import flax.linen as nn
import gymnasium
import numpy as np
import optax
import pytest

import jaxppo
from jaxppo import evaluate, plot
from jaxppo.runs import comparison
from jaxppo.runs.directory import RunDirectory
from tests import probes
from tests.commands import TINY, call, latest, log_of, refusal

CARTPOLE = ["--env", "CartPole-v1", "--num-envs", 2, "--total-steps", 256, "--eval-episodes", 0]
KERNEL = "agent/policy/params/params/dense_0/kernel"


def test_seeds_together_are_the_runs_that_they_would_be_alone(finished_run, tmp_path, capsys):
    args = [*TINY, "--num-seeds", 3, "--total-steps", 320, "--checkpoint-seconds", 0]
    call(*args, "--run-dir", tmp_path)
    assert "95% interval" in capsys.readouterr().out
    runs = [tmp_path / f"seed-{i}" for i in range(3)]
    for name in ("value_loss", "entropy", "explained_variance"):
        assert log_of(runs[0])[0][name] == pytest.approx(log_of(finished_run)[0][name], rel=0.02)
    assert len({latest(run).arrays[KERNEL].tobytes() for run in runs}) == 3
    assert "seed-0" in refusal(capsys, tmp_path, command=evaluate)

    # A kill can leave the seeds at different steps.
    ends = [latest(run).arrays[KERNEL] for run in runs]
    latest(runs[1]).path.unlink()
    call("--run-dir", tmp_path, "--resume", "--total-steps", 384)
    for run, end in zip(runs, ends, strict=True):
        assert [line["step"] for line in log_of(run)] == list(range(32, 385, 32))
        np.testing.assert_allclose(latest(run).arrays[KERNEL], end, atol=0.03)

    # One that diverges is named, and the others finish.
    saved = latest(runs[1])
    saved.arrays[KERNEL][:] = np.nan
    RunDirectory(runs[1]).save("step", saved.arrays, saved.info)
    assert "seed-1" in refusal(capsys, "--run-dir", tmp_path, "--resume", "--total-steps", 448)
    assert [latest(run).info["step"] for run in runs] == [448, 384, 448]


def test_plot_groups_seeds_and_names_what_differs(tmp_path, capsys):
    call(*CARTPOLE, "--num-seeds", 2, "--run-dir", tmp_path / "a")
    call(*CARTPOLE, "--gamma", 0.5, "--run-dir", tmp_path / "b")
    capsys.readouterr()
    call(tmp_path / "a", tmp_path / "b", "--out", tmp_path / "out.png", command=plot)
    _, first, second, *_ = (x.split() for x in capsys.readouterr().out.splitlines())
    assert first[:6] == ["CartPole-v1", "vector", "--gamma", "0.99", "2", "256"]
    assert second[:6] == ["CartPole-v1", "vector", "--gamma", "0.5", "1", "256"]
    finals = [log_of(tmp_path / "a" / f"seed-{i}")[-1]["episode_return"] for i in range(2)]
    assert float(first[7]) == pytest.approx(np.mean(finals), abs=0.06)
    assert cv2.imread(str(tmp_path / "out.png")).std() > 0
    assert "holds none" in refusal(capsys, tmp_path / "nothing", command=plot)


def test_the_interval_is_students():
    assert comparison.half_interval([1, 2, 3, 4]) == pytest.approx(3.182 * 1.291 / 2, rel=1e-3)


class Linear(nn.Module):
    @nn.compact
    def __call__(self, obs):
        return nn.Dense(2)(obs), nn.Dense(1)(obs)[:, 0]


def test_a_factory_a_network_and_an_optimiser_give_a_run(tmp_path, capsys):
    def factory():
        return gymnasium.make("CartPole-v1", max_episode_steps=5, render_mode="rgb_array")

    own = {"network": Linear(), "optimizer": optax.sgd(0.1), "eval_episodes": 2, "num_envs": 2}
    summary = jaxppo.run(factory, tmp_path, total_steps=128, **own)
    assert summary["evaluation"]["returns"] == [5, 5]
    assert (tmp_path / "video.mp4").exists()
    assert jaxppo.run(factory, tmp_path, total_steps=256, resume=True, **own)["steps"] == 256
    assert jaxppo.load_policy(tmp_path, network=Linear())(np.zeros(4)) in (0, 1)
    assert "pass it as network=" in refusal(capsys, tmp_path, command=evaluate)
    assert "Python" in refusal(capsys, "--run-dir", tmp_path, "--resume")


def test_a_jax_environment_gives_a_run(tmp_path, capsys):
    env = probes.on_device(probes.RIGHT_ARM, 8)
    with pytest.raises(ValueError, match="action_repeat"):
        jaxppo.run(env, tmp_path, action_repeat=4)
    jaxppo.run(env, tmp_path, total_steps=4096)
    assert jaxppo.run(env, tmp_path, total_steps=8192, resume=True)["evaluation"] is None
    assert "in Python" in refusal(capsys, "--run-dir", tmp_path, "--resume", "--total-steps", 9999)
    policy = jaxppo.load_policy(tmp_path)
    assert [policy(probes.RIGHT_ARM.frame(t)) for t in range(2)] == [0, 1]


def test_cartpole_is_solved_and_its_normalisers_travel_with_the_run(tmp_path):
    assert jaxppo.run("CartPole-v1", tmp_path, total_steps=60_000)["evaluation"]["mean"] >= 475
    saved = latest(tmp_path).arrays
    assert (
        saved["agent/policy/moments/samples"]
        == saved["agent/reward_scale/moments/samples"]
        > 50_000
    )


def test_loading_a_policy_imports_no_module_that_its_settings_name(tmp_path):
    call(*CARTPOLE, "--run-dir", tmp_path)
    config = json.loads((tmp_path / "config.json").read_text()) | {"env": "this:CartPole-v1"}
    (tmp_path / "config.json").write_text(json.dumps(config))
    assert jaxppo.load_policy(tmp_path)(np.zeros(4)) in (0, 1)
    assert "this" not in sys.modules


def test_wandb_gets_the_settings_and_the_log_offline(tmp_path, monkeypatch):
    wandb = pytest.importorskip("wandb")
    for name in ("WANDB_CONFIG_DIR", "WANDB_CACHE_DIR", "WANDB_DATA_DIR"):
        monkeypatch.setenv(name, str(tmp_path / "home"))
    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    call(*CARTPOLE, "--wandb", "--run-dir", tmp_path / "run")
    wandb.teardown()
    stored = next(tmp_path.glob("run/wandb/offline-run-*/*.wandb")).read_bytes()
    assert b"gae_lambda" in stored
    assert str(log_of(tmp_path / "run")[-1]["value_loss"]).encode()[:8] in stored
