import importlib.util
import json
import os
import subprocess
import sys

import cv2
import jax
import pytest

from jaxppo.hardware import devices
from tests.commands import TINY, TINY_ATARI, assert_same_state, call, log_of, refusal

RACE = ["--env", "CarRacing-v3"]


def test_the_run_directory(finished_run):
    lines = log_of(finished_run)
    assert [line["step"] for line in lines] == list(range(32, 321, 32))
    assert {"seconds", "learning_rate", "policy_loss", "value_loss", "approx_kl"} <= lines[0].keys()
    assert lines[0]["episode_return"] is None
    assert lines[-1]["episode_return"] is not None
    summary = json.loads((finished_run / "summary.json").read_text())
    assert (summary["steps"], summary["evaluation"]) == (320, None)
    assert summary["steps_per_second"] > 320 / summary["seconds"]
    assert summary["versions"]["jax"] == jax.__version__
    assert cv2.imread(str(finished_run / "curve.png")).std() > 0
    assert b"policy_loss" in next(finished_run.glob("events.out.tfevents.*")).read_bytes()


def test_config_json_repeats_the_run_and_flags_override_it(finished_run, tmp_path):
    call("--config", finished_run / "config.json", "--log_points=3", "--run-dir", tmp_path)
    assert_same_state(finished_run, tmp_path)
    assert [line["step"] for line in log_of(tmp_path)] == [128, 256, 320]


def test_a_run_says_what_it_is_and_ends_with_its_score_and_files(tmp_path, capsys):
    call(*TINY_ATARI, "--total-steps", 1000, "--eval-episodes", 1, "--run-dir", tmp_path)
    first, *rest = capsys.readouterr().out.splitlines()
    for word in (
        "backend envpool",
        "conv",
        "no shaping",
        "sticky actions 0",
        "device",
        "precision",
    ):
        assert word in first
    assert any(line.startswith("score ") and "over 1 episode" in line for line in rest)
    assert rest[-1] == f"wrote {tmp_path / 'video.mp4'}"
    last = log_of(tmp_path)[-1]
    assert last["step"] == 1024
    assert None not in (last["life_return"], last["episode_return"])


@pytest.mark.parametrize("backend", ["jax", "envpool", "subprocess"])
def test_racer_cnn_runs_on_every_backend(backend, tmp_path):
    args = ["--preset", "racer-cnn", "--frame-size", 24, "--backend", backend, "--total-steps", 64]
    call(*TINY, *args, "--run-dir", tmp_path)
    assert log_of(tmp_path)[-1]["step"] == 64


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ([], "--env is required"),
        (["--env", "CarRacing-v2"], "the nearest is 'CarRacing-v3'"),
        (["--env", "Brekout-v5"], "the nearest is 'Breakout-v5'"),
        ([*RACE, "--lerning-rate", 1], "the nearest is '--learning-rate'"),
        ([*RACE, "--preset", "racer-quik"], "the nearest is 'racer-quick'"),
        ([*RACE, "--preset", "atari"], "does not fit CarRacing-v3"),
        ([*RACE, "--preset", "racer", "--backend", "envpool"], "racer-cnn"),
        ([*RACE, "--sticky-actions", 0.1], "does not apply to CarRacing-v3"),
        ([*RACE, "--distribution", "categorical"], "does not fit continuous actions"),
        ([*RACE, "--num-envs", 0], "--num-envs must be between 1"),
        ([*RACE, "--total-steps", -5], "--total-steps must be between 1"),
        ([*RACE, "--learning-rate", "nan"], "--learning-rate must be"),
        ([*RACE, "--seed", "x"], "--seed takes a whole number"),
        ([*RACE, "--num-envs", 4, "--num-steps", 33, "--minibatch-size", 16], "batch of 132"),
        ([*RACE, "--config", "nowhere.json"], "No such file"),
        (["--env", "pong", "--backend", "jax"], "envpool or subprocess"),
        (["--env", "pong", "--frame-size", 20], "too small"),
        (["--env", "pong", "--num-envs", 100_000], "GB of memory"),
        ([*RACE, "--preset", "racer-latent"], "python -m jaxppo.pretrain"),
        ([*RACE, "--encoder-path", "encoder.pt"], "needs a preset with an encoder"),
        (["--env", "pong", "--preset", "td3"], "td3 needs continuous actions"),
        (["--env", "CartPole-v1", "--preset", "ddpg"], "use --preset vector"),
        ([*RACE, "--preset", "td3", "--clip-coef", 0.1], "--clip-coef does not apply to td3"),
        ([*RACE, "--preset", "td3", "--buffer-size", 100], "too small for 128 environments"),
        ([*RACE, "--preset", "td3-deep", "--buffer-size", "1e9"], "lower --buffer-size"),
        ([*RACE, "--num-devices", 3], "3 devices cannot share --num-envs 256"),
        ([*RACE, "--num-devices", 64], "--num-devices 64, but JAX has"),
        ([*RACE, "--num-processes", 2], "go together"),
        ([*RACE, "--distributed"], "SLURM_STEP_NODELIST is not set"),
        ([*RACE, "--num-seeds", 0], "--num-seeds must be between 1"),
        (["--env", "Blackjack-v1"], "Tuple observation space"),
        (["--env", "cartpol-v1"], "the nearest is 'CartPole-v1'"),
        (["--env", "nowhere:Id-v0"], "No module named 'nowhere'"),
        (["--env", "CartPole-v1", "--env-kwargs", '{"mass": 1}'], "argument 'mass'"),
        (["--env", "CartPole-v1", "--env-kwargs", "mass=1"], "takes JSON"),
        (["--env", "Pong-v5", "--env-kwargs", '{"mode": 0}'], "the nearest is 'Pong-v4'"),
        ([*RACE, "--preset", "td3", "--agent", "ppo"], "td3 is for --agent td3"),
    ],
)
def test_bad_input_gets_one_line_before_any_work(args, message, tmp_path, capsys):
    assert message in refusal(capsys, *args, "--run-dir", tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_a_directory_that_cannot_be_made_is_refused(tmp_path, capsys):
    (tmp_path / "file").touch()
    assert "cannot write" in refusal(capsys, *TINY, "--run-dir", tmp_path / "file" / "run")


def test_a_gpu_that_jax_cannot_use(tmp_path, monkeypatch, capsys):
    if not devices.on_cpu():
        pytest.skip("JAX can use this machine's GPU")
    monkeypatch.setenv("PATH", str(tmp_path))
    assert "finds no GPU" in refusal(capsys, *TINY, "--device", "gpu")
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho GPU 0\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    assert ".[cuda]" in devices.idle_gpu_advice()


def test_without_box2d_a_run_trains_and_says_how_to_get_its_score(tmp_path, monkeypatch, capsys):
    find = importlib.util.find_spec
    monkeypatch.setattr(
        importlib.util, "find_spec", lambda x, *a: None if x == "Box2D" else find(x, *a)
    )
    call(*TINY, "--total-steps", 32, "--eval-episodes", 1, "--run-dir", tmp_path)
    assert "pip install swig box2d-py" in capsys.readouterr().out
    assert (tmp_path / "summary.json").exists()


def test_importing_the_package_starts_nothing():
    script = """
import os, sys, jaxppo
assert not {"jax", "envpool", "torch"} & set(sys.modules)
jaxppo.ppo, jaxppo.envs, jaxppo.iterate, jaxppo.load_policy, jaxppo.gae, jaxppo.presets
assert not {"envpool", "torch"} & set(sys.modules) and "XLA_FLAGS" not in os.environ
import jax
jax.config.update("jax_num_cpu_devices", 3)  # raises once a device has started
"""
    environment = {k: v for k, v in os.environ.items() if k != "XLA_FLAGS"}
    subprocess.run([sys.executable, "-c", script], check=True, env=environment)
