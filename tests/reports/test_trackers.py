import pytest

from tests.commands import call, log_of

CARTPOLE = ["--env", "CartPole-v1", "--backend", "sync", "--num-envs", 2]
CARTPOLE += ["--total-steps", 256, "--eval-episodes", 0]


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
