"""Nothing that took time to make is lost to a resume, a NaN, a damaged file or a side task."""

import contextlib
import errno
import fcntl
import json
import os
import re
import shutil
import stat
import sys

import jax.numpy as jnp
import numpy as np
import pytest

import jaxppo
from jaxppo import cli, evaluate, plot
from jaxppo.errors import JaxppoError
from tests.commands import call, latest, log_of, refusal
from tests.faults import sample_envs
from tests.faults.sample_envs import IN_THIRD_ITERATION, SCORE, Steady
from tests.faults.support import (
    assert_all_json_is_strict,
    checkpoints,
    flags,
    run_python,
    snapshot,
    strict_json,
    summary_of,
    warnings_about,
)

ONE_MORE_ITERATION = ["--resume", "--total-steps", 160, "--eval-episodes", 0]


def raiser(error):
    def fail(*args, **keywords):
        raise error

    return fail


def assert_finished(run, steps):
    assert latest(run).info["step"] == log_of(run)[-1]["step"] == summary_of(run)["steps"] == steps


@pytest.mark.parametrize("left", ["best summary log", "best", "summary", "log"])
def test_a_run_whose_step_files_were_deleted_is_not_started_again(scored_run, capsys, left):
    traces = {
        "best": checkpoints(scored_run, "best")[-1],
        "summary": scored_run / "summary.json",
        "log": scored_run / "metrics.jsonl",
    }
    for path in checkpoints(scored_run, "step") + [traces[x] for x in traces if x not in left]:
        path.unlink()
    before = snapshot(scored_run)
    assert "checkpoint" in refusal(
        capsys, "--run-dir", scored_run, "--resume", "--eval-episodes", 0
    )
    assert snapshot(scored_run) == before


def test_a_run_saves_after_its_first_iteration_and_before_each_validation(tmp_path, journal):
    run = tmp_path / "run"
    settings = {"total_steps": 192, "eval_steps": 96, "eval_episodes": 1, "checkpoint_seconds": 1e4}
    call(*flags(sample_envs.Watcher, run, env_kwargs={"run_dir": str(run)}, **settings))
    seen = {
        "after the first iteration": {
            x["saved"] for x in journal.entries("training") if x["episode_steps"] == 16
        },
        "in validation": {x["saved"] for x in journal.entries("validation")},
    }
    # An episode's 16th step comes in the second iteration, and again in the sixth.
    assert seen == {"after the first iteration": {32, 96}, "in validation": {96, 192}}


def test_resuming_keeps_best_weights_that_are_newer_than_the_checkpoint(scored_run):
    best = checkpoints(scored_run, "best")[-1].read_bytes()
    checkpoints(scored_run, "step")[-1].unlink()
    call("--run-dir", scored_run, *ONE_MORE_ITERATION)
    assert_finished(scored_run, 160)
    assert best in snapshot(scored_run).values()


def test_resuming_sets_a_damaged_step_file_aside(scored_run):
    newest = checkpoints(scored_run, "step")[-1]
    damaged = newest.read_bytes()[:-100]
    newest.write_bytes(damaged)
    call("--run-dir", scored_run, *ONE_MORE_ITERATION)
    assert_finished(scored_run, 160)
    assert damaged in snapshot(scored_run).values()


def test_resuming_leaves_the_users_partial_files_alone(scored_run):
    notes = [scored_run / "notes.partial", scored_run / "checkpoints" / "download.partial"]
    for path in notes:
        path.write_text("mine")
    call("--run-dir", scored_run, *ONE_MORE_ITERATION)
    assert [path.read_text() for path in notes] == ["mine", "mine"]


@pytest.mark.parametrize("others", [[], ["notes.partial", "curve.png", "video.mp4"]], ids=len)
@pytest.mark.parametrize("config", ["handwritten", "copied from a run"])
def test_a_users_folder_with_a_config_is_not_taken_for_a_run(
    finished_scored_run, tmp_path, capsys, config, others
):
    folder = tmp_path / "project"
    folder.mkdir()
    if config == "handwritten":
        settings = {"env": "CartPole-v1", "num_envs": 4, "num_steps": 8, "minibatch_size": 16}
        (folder / "config.json").write_text(json.dumps(settings | {"total_steps": 32}))
    else:
        shutil.copy(finished_scored_run / "config.json", folder)
    for name in others:
        (folder / name).write_text("mine")
    before = snapshot(folder)
    args = ["--config", folder / "config.json", "--run-dir", folder, "--eval-episodes", 0]
    for resume in ([], ["--resume"]):
        assert str(folder) in refusal(capsys, *args, *resume)
        assert snapshot(folder) == before


def test_a_run_goes_on_when_nothing_reads_its_output(tmp_path):
    reader, writer = os.pipe()
    os.close(reader)
    with (
        contextlib.suppress(BrokenPipeError),  # from closing the pipe with text still buffered
        os.fdopen(writer, "w") as pipe,
        pytest.MonkeyPatch.context() as patch,
    ):
        patch.setattr(sys, "stdout", pipe)
        cli.run(lambda: call(*flags(Steady, tmp_path, total_steps=64)))
    assert_finished(tmp_path, 64)


@pytest.mark.parametrize("good_writes", [0, 2])
def test_a_run_goes_on_when_tensorboard_cannot_write(tmp_path, monkeypatch, good_writes):
    writes = []

    def write(self, data):
        writes.append(data)
        if len(writes) > good_writes:
            raise OSError(errno.EIO, os.strerror(errno.EIO))

    monkeypatch.setattr("tensorboardX.record_writer.RecordWriter.write", write)
    call(*flags(Steady, tmp_path, total_steps=96))
    assert len(writes) > good_writes
    assert_finished(tmp_path, 96)


def test_a_curve_that_cannot_be_drawn_does_not_cost_the_summary(tmp_path, monkeypatch):
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", raiser(RuntimeError("no font")))
    call(*flags(Steady, tmp_path))
    assert_finished(tmp_path, 32)


@pytest.mark.parametrize("code", [errno.ENOLCK, errno.ENOSYS], ids=errno.errorcode.get)
def test_a_file_system_with_no_flock_holds_a_run(tmp_path, monkeypatch, code):
    monkeypatch.setattr(fcntl, "flock", raiser(OSError(code, os.strerror(code))))
    call(*flags(Steady, tmp_path))
    assert_finished(tmp_path, 32)


def test_a_file_system_that_cannot_sync_a_directory_holds_a_run(tmp_path, monkeypatch):
    def fsync(descriptor, sync=os.fsync):
        if stat.S_ISDIR(os.fstat(descriptor).st_mode):
            raise OSError(errno.EINVAL, os.strerror(errno.EINVAL))
        sync(descriptor)

    monkeypatch.setattr(os, "fsync", fsync)
    call(*flags(Steady, tmp_path))
    assert_finished(tmp_path, 32)


def assert_sound_state_is_saved(run, step):
    assert_all_json_is_strict(run)
    assert checkpoints(run, "step")
    saved = latest(run)
    assert saved.info["step"] == step
    assert all(np.isfinite(x).all() for name, x in saved.arrays.items() if "agent/" in name)


@pytest.mark.parametrize("during", ["training", "validation", "test"])
def test_a_nan_reward_is_one_line_and_the_state_before_it_is_saved(tmp_path, capsys, during):
    settings = {
        "training": {"total_steps": 128},
        "validation": {"total_steps": 128, "eval_steps": 64, "eval_episodes": 1},
        "test": {"total_steps": 64, "eval_episodes": 1},
    }[during]
    args = flags(sample_envs.NanReward, tmp_path, env_kwargs={"during": during}, **settings)
    line = refusal(capsys, *args).replace(str(tmp_path), "")
    assert re.search("finite|NaN|nan", line)
    assert_sound_state_is_saved(tmp_path, 64)


def test_a_nan_reward_of_a_jax_environment_leaves_the_state_before_it(tmp_path):
    def step(steps, action):
        reward = jnp.where(steps + 1 == IN_THIRD_ITERATION, jnp.nan, 1).astype(jnp.float32)
        never = jnp.zeros(4, bool)
        return steps + 1, jaxppo.TimeStep(jnp.eye(4), reward, never, never, reward, never)

    def reset(key):
        return step(jnp.full(4, -1, jnp.int32), None)

    spec = jaxppo.Spec(frame_shape=(4,), action_size=2, discrete=True, num_envs=4)
    sizes = {"num_steps": 8, "minibatch_size": 16, "hidden_sizes": "8", "total_steps": 128}
    with pytest.raises(JaxppoError, match="reward"):
        jaxppo.run(jaxppo.Env(spec, 4, True, reset, step), tmp_path, **sizes)
    assert_sound_state_is_saved(tmp_path, 64)


def test_evaluate_reports_a_nan_reward_and_prints_no_nan(scored_run, monkeypatch, capsys):
    monkeypatch.setenv(sample_envs.FAULT, "reward")
    with pytest.raises(SystemExit):
        cli.run(lambda: call(scored_run, "--episodes", 1, "--json", command=evaluate))
    printed = capsys.readouterr()
    assert len(printed.err.splitlines()) == 1
    assert "NaN" not in printed.out


@pytest.mark.parametrize(
    "env", [sample_envs.TakesNoRenderMode, sample_envs.NeedsDisplay, sample_envs.AbortsInRender]
)
def test_an_environment_that_cannot_draw_is_scored(tmp_path, capsys, env):
    call(*flags(env, tmp_path, eval_episodes=1))
    result = summary_of(tmp_path)["evaluation"]
    assert result["mean"] == SCORE
    assert result["no_video"]
    assert not (tmp_path / "video.mp4").exists()

    capsys.readouterr()
    call(tmp_path, "--episodes", 1, "--json", command=evaluate)
    result = strict_json(capsys.readouterr().out)
    assert result["mean"] == SCORE
    assert "no_video" not in result


def test_the_score_comes_from_an_environment_that_is_not_drawn(tmp_path):
    call(*flags(sample_envs.PaysMoreWhenDrawn, tmp_path, eval_episodes=1))
    assert summary_of(tmp_path)["evaluation"]["mean"] == SCORE
    assert (tmp_path / "video.mp4").stat().st_size


def test_an_atari_game_with_its_own_arguments_is_resumed_and_evaluated(tmp_path):
    call(*flags("ALE/Pong-v5", tmp_path, env_kwargs={"obs_type": "ram"}))
    # In other processes, since training has registered the games in this one.
    resume = ["--run-dir", ".", "--resume", "--total-steps", 64]
    resumed = run_python("-m", "jaxppo.train", *resume, cwd=tmp_path)
    scored = run_python("-m", "jaxppo.evaluate", ".", "--episodes", 1, "--json", cwd=tmp_path)
    assert (resumed.returncode, scored.returncode) == (0, 0), resumed.stderr + scored.stderr
    assert_finished(tmp_path, 64)
    assert -21 <= strict_json(scored.stdout)["mean"] <= 21


def damage_second_line(run, text):
    lines = (run / "metrics.jsonl").read_bytes().split(b"\n")
    lines[1] = text
    (run / "metrics.jsonl").write_bytes(b"\n".join(lines))


def second_line_was_named(caplog, run):
    return any(re.search(r"\b2\b", x) for x in warnings_about("metrics.jsonl", caplog, run))


def test_resuming_names_a_damaged_log_line_and_keeps_its_text(scored_run, caplog):
    text = b'{"step": 64, "seco\x00\x00\xff'
    damage_second_line(scored_run, text)
    call("--run-dir", scored_run, *ONE_MORE_ITERATION)
    assert second_line_was_named(caplog, scored_run)
    assert [line["step"] for line in log_of(scored_run)] == [32, 96, 128, 160]
    assert text in (scored_run / "metrics.jsonl.damaged").read_bytes()


@pytest.mark.parametrize("text", [b'{"step": 64, "seco', b"\xff\xfe\x00", b"64"])
def test_plot_names_a_damaged_log_line_and_goes_on(scored_run, tmp_path, caplog, text):
    damage_second_line(scored_run, text)
    call(scored_run, "--out", tmp_path / "plot.png", command=plot)
    assert second_line_was_named(caplog, scored_run)
    assert (tmp_path / "plot.png").stat().st_size


def test_resuming_names_an_empty_summary_and_makes_it_again(scored_run, caplog):
    (scored_run / "summary.json").write_text("")
    call("--run-dir", scored_run, "--resume")
    assert warnings_about("summary.json", caplog, scored_run)
    assert_finished(scored_run, 128)
    assert summary_of(scored_run)["evaluation"]["mean"] == SCORE


def test_plot_names_an_empty_summary_and_goes_on(scored_run, tmp_path, caplog):
    (scored_run / "summary.json").write_text("")
    call(scored_run, "--out", tmp_path / "plot.png", command=plot)
    assert warnings_about("summary.json", caplog, scored_run)
    assert (tmp_path / "plot.png").stat().st_size


def test_evaluate_takes_the_checkpoints_settings_for_an_empty_config(scored_run, caplog, capsys):
    (scored_run / "config.json").write_text("{}")
    call(scored_run, "--episodes", 1, "--json", command=evaluate)
    assert strict_json(capsys.readouterr().out)["mean"] == SCORE
    assert warnings_about("config.json", caplog, scored_run)


def test_resuming_takes_the_checkpoints_settings_for_an_empty_config(scored_run, caplog):
    config = scored_run / "config.json"
    before = json.loads(config.read_text())
    config.write_text("{}")
    call("--run-dir", scored_run, *ONE_MORE_ITERATION)
    assert warnings_about("config.json", caplog, scored_run)
    assert_finished(scored_run, 160)
    assert json.loads(config.read_text()) == before | {"total_steps": 160, "eval_episodes": 0}
