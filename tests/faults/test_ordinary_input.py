"""What people ordinarily type, register or return works, or is answered with its cause."""

import json
import re
import shutil
import sys
import traceback
from pathlib import Path

import gymnasium
import jax
import jax.numpy as jnp
import matplotlib.font_manager  # noqa: F401  It finds its cache now, before a test moves HOME.
import numpy as np
import psutil
import pytest

import jaxppo
from jaxppo import convert, evaluate, plot
from jaxppo.errors import JaxppoError
from tests.commands import TINY, call, latest, refusal
from tests.faults import sample_envs
from tests.faults.sample_envs import FAULT, SCORE, Steady, Unreliable, id_of
from tests.faults.support import SMALL, failure, flags, run_python, strict_json, summary_of
from tests.faults.torch_files import LENET, lenet_files, save_lenet

IN_WORKERS = SMALL | {"backend": "subprocess"}
BUG = f'sample_envs.py", line {sample_envs.users_bug.__code__.co_firstlineno + 1}'

PLUGIN = """
import gymnasium

gymnasium.register("plugin-fast-v0", entry_point="tests.faults.sample_envs:Steady")
"""
SCRIPT = f"""
import gymnasium
import jaxppo
from tests.faults.sample_envs import Steady


class Mine(Steady):
    def reward(self):
        return 2.0


gymnasium.register("ByName-v0", entry_point="__main__:Mine")
jaxppo.run("ByName-v0", "by-id", **{IN_WORKERS | {"eval_episodes": 1}})
jaxppo.run(lambda: gymnasium.make("ByName-v0"), "by-function", **{IN_WORKERS})
"""


@pytest.fixture
def own_registry():
    before = set(gymnasium.registry)
    yield
    for name in {"plugin-fast-v0", "Local-v0"} - before:
        gymnasium.registry.pop(name, None)
    sys.modules.pop("plugin_envs", None)


def test_a_function_may_make_an_id_that_an_import_registered(tmp_path, monkeypatch, own_registry):
    (tmp_path / "plugin_envs.py").write_text(PLUGIN)
    monkeypatch.syspath_prepend(tmp_path)
    import plugin_envs  # noqa: F401

    summary = jaxppo.run(lambda: gymnasium.make("plugin-fast-v0"), tmp_path / "run", **IN_WORKERS)
    assert summary["steps"] == 32


def test_a_function_may_make_an_id_that_its_caller_registered(tmp_path, own_registry):
    class Local(Steady):
        def reward(self):
            return 2.0

    gymnasium.register("Local-v0", entry_point=Local)
    settings = IN_WORKERS | {"eval_episodes": 1}
    summary = jaxppo.run(lambda: gymnasium.make("Local-v0"), tmp_path, **settings)
    assert summary["evaluation"]["mean"] == 2 * SCORE


def test_an_entry_point_may_lie_in_the_script_itself(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    result = run_python("script.py", cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    assert summary_of(tmp_path / "by-id")["evaluation"]["mean"] == 2 * SCORE
    assert summary_of(tmp_path / "by-function")["steps"] == 32


@pytest.mark.parametrize("method", ["__init__", "a second copy's __init__", "reset", "step"])
def test_the_command_prints_the_traceback_of_a_users_bug(
    tmp_path, journal, monkeypatch, capfd, method
):
    monkeypatch.setenv(FAULT, method)
    *before, line = failure(capfd, *flags(Unreliable, tmp_path / "run", backend="subprocess"))
    assert "ZeroDivisionError" in line
    assert BUG in "\n".join(before)
    assert not any(x.startswith("error: ") for x in before)


def test_evaluate_prints_the_traceback_of_a_users_bug(finished_scored_run, monkeypatch, capfd):
    monkeypatch.setenv(FAULT, "step")
    *before, line = failure(capfd, finished_scored_run, "--episodes", 1, command=evaluate)
    assert "ZeroDivisionError" in line
    assert BUG in "\n".join(before)


@pytest.mark.parametrize("method", ["a second copy's __init__", "reset", "step"])
def test_an_error_in_python_holds_the_traceback_of_a_users_bug(
    tmp_path, journal, monkeypatch, method
):
    monkeypatch.setenv(FAULT, method)
    with pytest.raises(JaxppoError) as caught:
        jaxppo.run(id_of(Unreliable), tmp_path / "run", **IN_WORKERS)
    assert BUG in "".join(traceback.format_exception(caught.value))


def test_a_nan_observation_is_named_with_its_environment(tmp_path, journal, capsys):
    settings = {"total_steps": 128, "env_kwargs": {"index": 2}}
    line = refusal(capsys, *flags(sample_envs.BrokenSensor, tmp_path / "run", **settings))
    line = line.replace(str(tmp_path), "")
    assert "observation" in line
    assert "BrokenSensor-v0" in line
    assert re.search(r"\b2\b", line)


@pytest.mark.parametrize("env", [sample_envs.FloatForArray, sample_envs.ArrayForFloat])
def test_a_float_and_an_array_of_one_stand_for_each_other(tmp_path, env):
    call(*flags(env, tmp_path))
    assert jaxppo.load_policy(tmp_path)(env().reset(seed=0)[0]) in (0, 1)


def test_stacked_grey_pictures_with_a_channel_axis_are_convolved(tmp_path):
    call(*flags(sample_envs.StackedPictures, tmp_path, frame_size=12))
    weights = [x for name, x in latest(tmp_path).arrays.items() if name.startswith("agent/policy")]
    assert any(x.ndim == 4 and x.shape[2] == 4 for x in weights)  # a kernel over the four frames


@pytest.mark.parametrize(
    ("env", "arguments"),
    [
        (sample_envs.ResetGivesNoInfo, {}),
        (sample_envs.ResetTakesNoSeed, {}),
        (sample_envs.StepGivesDone, {}),
        (sample_envs.StepGivesDone, {"max_episode_steps": 100}),  # a wrapper meets it first
    ],
)
def test_an_environment_of_the_old_gym_api_is_named_as_one(tmp_path, capsys, env, arguments):
    assert "old Gym API" in failure(capsys, *flags(env, tmp_path, env_kwargs=arguments))[-1]


def test_evaluate_prints_only_json_whatever_the_environment_prints(tmp_path, capfd):
    call(*flags(sample_envs.Chatty, tmp_path))
    capfd.readouterr()
    call(tmp_path, "--episodes", 1, "--json", command=evaluate)
    assert strict_json(capfd.readouterr().out)["mean"] == SCORE


def test_thousands_of_light_environments_are_not_refused(tmp_path, monkeypatch):
    memory = psutil.virtual_memory()
    laptop = memory._replace(available=min(memory.available, 8 * 10**9))
    monkeypatch.setattr(psutil, "virtual_memory", lambda: laptop)
    call(*flags("CartPole-v1", tmp_path, num_envs=4096, num_steps=2, minibatch_size=8192))
    assert summary_of(tmp_path)["steps"] == 8192


def test_heavy_environments_that_cannot_fit_are_refused(tmp_path, journal, capsys):
    count = 2 * psutil.virtual_memory().total // sample_envs.HEAVY_BYTES // 2 * 2
    line = refusal(capsys, *flags(sample_envs.Heavy, tmp_path / "run", num_envs=count))
    assert "GB" in line
    assert "--num-envs" in line
    assert not (tmp_path / "run").exists()


def test_resuming_continues_only_the_seeds_that_are_there(tmp_path):
    seeds = tmp_path / "seeds"
    call(*flags(Steady, seeds, num_seeds=2, total_steps=64))
    call(*flags(Steady, seeds / "seed-5", seed=5, total_steps=64))
    call(*flags(Steady, seeds / "seed-6", seed=6, total_steps=32))
    call("--run-dir", seeds, "--resume", "--total-steps", 64)
    steps = {path.name: latest(path).info["step"] for path in seeds.glob("seed-*")}
    assert steps == {"seed-0": 64, "seed-1": 64, "seed-5": 64, "seed-6": 64}


def test_more_seeds_than_files_can_be_open_are_refused_at_once(tmp_path):
    args = [*TINY, "--total-steps", 32, "--num-seeds", 1024, "--run-dir", "seeds"]
    result = run_python("-m", "jaxppo.train", *args, cwd=tmp_path, open_files=1024)
    (line,) = result.stderr.splitlines()
    assert "--num-seeds" in line
    assert result.returncode == 2
    assert not (tmp_path / "seeds").exists()


def test_hidden_sizes_may_be_separate_words(tmp_path):
    call(*flags(Steady, tmp_path), "--hidden-sizes", 64, 64, "--seed", 1)
    assert json.loads((tmp_path / "config.json").read_text())["hidden_sizes"] == [64, 64]


@pytest.mark.parametrize("words", [["--lr", "3e-4"], ["--lr=3e-4"]])
def test_lr_suggests_the_learning_rate(tmp_path, capsys, words):
    assert "--learning-rate" in refusal(capsys, *flags(Steady, tmp_path), *words)


@pytest.fixture
def home(finished_scored_run, tmp_path, monkeypatch):
    """A home folder with a run in it. No shell expands the tilde of `--flag=~/path`."""
    home, elsewhere = tmp_path / "home", tmp_path / "elsewhere"
    shutil.copytree(finished_scored_run, home / "run")
    elsewhere.mkdir()
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.chdir(elsewhere)
    return home


def test_plot_expands_a_tilde(home):
    call("~/run", "--out=~/p.png", command=plot)
    assert not Path("~").exists()
    assert (home / "p.png").stat().st_size


def test_train_expands_a_tilde(home):
    paths = ["--config=~/run/config.json", "--init-from=~/run", "--run-dir=~/new"]
    call(*paths, "--total-steps", 32, "--eval-episodes", 0)
    assert not Path("~").exists()
    assert summary_of(home / "new")["steps"] == 32


def test_evaluate_expands_a_tilde(home):
    call("~/run", "--episodes", 1, "--video=~/v.mp4", command=evaluate)
    assert not Path("~").exists()
    assert (home / "v.mp4").stat().st_size


def test_convert_expands_a_tilde(home):
    lenet_files(home)
    call("~/actor.pt", "~/critic.pt", *LENET, "--run-dir=~/new", command=convert)
    assert not Path("~").exists()
    assert latest(home / "new").info["step"] == 0


NESTED = "[" * 100_000 + "]" * 100_000


@pytest.mark.parametrize("name", ["deep.json", "deep.toml"])
def test_a_deeply_nested_config_is_refused_in_one_line(tmp_path, capsys, name):
    text = f'{{"env_kwargs": {NESTED}}}' if name == "deep.json" else f"env_kwargs = {NESTED}"
    (tmp_path / name).write_text(text)
    assert name in refusal(capsys, *flags(Steady, tmp_path / "run"), "--config", tmp_path / name)


def test_deeply_nested_env_kwargs_are_refused_in_one_line(tmp_path, capsys):
    line = refusal(capsys, *flags(Steady, tmp_path), "--env-kwargs", f'{{"size": {NESTED}}}')
    assert "--env-kwargs" in line


def test_an_actor_is_converted_without_its_critic(tmp_path):
    actor = save_lenet(tmp_path / "actor.pt", outputs=4)
    call(tmp_path / "actor.pt", *LENET, "--run-dir", tmp_path / "run", command=convert)
    arrays = latest(tmp_path / "run").arrays.values()
    assert any(np.array_equal(x, actor["fc3.bias"].numpy()) for x in arrays)
    # The critic's first dense layer has the same shape as the actor's, and zeros would not learn.
    assert [bool(x.any()) for x in arrays if x.shape == (2048, 120)] == [True, True]
    assert jaxppo.load_policy(tmp_path / "run").step == 0


def test_a_model_of_eight_frames_is_refused_with_the_flag_that_converts_it(tmp_path, capsys):
    args = [*lenet_files(tmp_path, frames=8), *LENET, "--run-dir", tmp_path / "run"]
    assert "--frame-stack 8" in refusal(capsys, *args, command=convert)
    call(*args, "--frame-stack", 8, command=convert)
    assert latest(tmp_path / "run").info["step"] == 0


def test_a_weakly_typed_reward_compiles_once():
    def timestep(reward):
        never = jnp.zeros(4, bool)
        return jaxppo.TimeStep(jnp.eye(4), reward, never, never, reward, never)

    def reset(key):
        return jnp.zeros(4, jnp.int32), timestep(jnp.zeros(4, jnp.float32))

    def step(steps, action):
        return steps + 1, timestep(jnp.where(action == 0, 1.0, 0.0))

    programs = []

    def listen(event, seconds, **details):
        if event.endswith("jaxpr_to_mlir_module_duration"):
            programs.append(details)

    spec = jaxppo.Spec(frame_shape=(4,), action_size=2, discrete=True, num_envs=4)
    config = jaxppo.ppo.Config(num_steps=8, minibatch_size=16, hidden_sizes=(8,))
    env, agent = jaxppo.Env(spec, 4, True, reset, step), jaxppo.ppo.make(spec, config)
    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        counts = [len(programs) for _ in jaxppo.iterate(jax.random.key(0), agent, env, 96)]
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)
    assert 0 < counts[0] == counts[-1], programs[counts[0] :]
