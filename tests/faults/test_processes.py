"""However a run ends, its state is saved, its environments are closed and its processes go."""

import os
import signal
import time

import pytest

from tests.commands import call, latest, log_of, wait_for
from tests.faults import sample_envs
from tests.faults.sample_envs import IN_THIRD_ITERATION, SCORE, Gated
from tests.faults.support import (
    assert_no_process_is_left,
    checkpoints,
    failure,
    flags,
    note_descendants,
    summary_of,
    survivors,
)

FOREVER = {"total_steps": "1e9", "log_points": "1e9"}


@pytest.fixture
def run_dir(tmp_path):
    return tmp_path / "run"


def wait_for_note(event, journal, trainer):
    wait_for(lambda: journal.entries(event), trainer)
    assert trainer.poll() is None, trainer.stderr.read()
    note_descendants(journal, trainer)


def assert_stopped_and_saved(trainer, number, run_dir, least_step):
    status = trainer.wait(timeout=120)
    assert checkpoints(run_dir, "step")
    assert latest(run_dir).info["step"] == log_of(run_dir)[-1]["step"] >= least_step
    assert status == 128 + number


def assert_all_is_closed(journal):
    assert journal.entries("child")
    assert journal.count_open() == 0
    assert_no_process_is_left(journal)


def test_ctrl_c_saves_although_it_has_also_ended_the_reader(run_dir, journal, start_trainer):
    trainer = start_trainer(*flags(Gated, run_dir, env_kwargs={"at": 1}, **FOREVER))
    wait_for_note("waiting", journal, trainer)
    trainer.stdout.close()  # as the tee of `train | tee log` does
    os.killpg(trainer.pid, signal.SIGINT)
    journal.gate.touch()
    assert_stopped_and_saved(trainer, signal.SIGINT, run_dir, least_step=32)


def test_a_hangup_saves(run_dir, journal, start_trainer):
    trainer = start_trainer(
        *flags(Gated, run_dir, env_kwargs={"at": IN_THIRD_ITERATION}, **FOREVER)
    )
    wait_for_note("waiting", journal, trainer)
    os.killpg(trainer.pid, signal.SIGHUP)
    journal.gate.touch()
    assert_stopped_and_saved(trainer, signal.SIGHUP, run_dir, least_step=64)
    assert "stopped by SIGHUP" in trainer.stderr.read()


def test_every_environment_is_closed_when_a_run_finishes(run_dir, journal):
    settings = {"backend": "subprocess", "eval_steps": 32, "eval_episodes": 1}
    call(*flags(sample_envs.HasChild, run_dir, **settings))
    assert_all_is_closed(journal)


def test_every_environment_is_closed_when_a_signal_stops_a_run(run_dir, journal, start_trainer):
    trainer = start_trainer(*flags(sample_envs.HasChild, run_dir, backend="subprocess", **FOREVER))
    log = run_dir / "metrics.jsonl"
    wait_for(lambda: log.exists() and log.stat().st_size, trainer)
    note_descendants(journal, trainer)
    trainer.terminate()
    assert_stopped_and_saved(trainer, signal.SIGTERM, run_dir, least_step=32)
    assert_all_is_closed(journal)


def test_every_environment_is_closed_when_one_of_them_raises(run_dir, journal, capsys):
    settings = {"backend": "subprocess", "num_workers": 2, "total_steps": 128}
    lines = failure(capsys, *flags(sample_envs.OneFails, run_dir, **settings))
    assert "ZeroDivisionError" in lines[-1]
    assert_all_is_closed(journal)


def test_a_simulator_that_allows_one_copy_is_validated_scored_and_filmed(run_dir, journal):
    settings = {"backend": "subprocess", "num_envs": 1, "num_workers": 0, "minibatch_size": 8}
    settings |= {"total_steps": 16, "eval_steps": 8, "eval_episodes": 20}
    call(*flags(sample_envs.Licensed, run_dir, **settings))
    assert not journal.entries("denied")
    assert [line["eval_score"] for line in log_of(run_dir)] == [SCORE, SCORE]
    assert summary_of(run_dir)["evaluation"]["returns"] == [SCORE] * 20
    assert (run_dir / "video.mp4").stat().st_size


def test_sigterm_ends_an_environments_child(run_dir, journal):
    call(*flags(sample_envs.TerminatesChild, run_dir, backend="subprocess"))
    assert {entry["status"] for entry in journal.entries("terminated")} == {-signal.SIGTERM}


def test_a_killed_trainer_leaves_neither_a_hung_worker_nor_its_children(
    run_dir, journal, start_trainer
):
    trainer = start_trainer(*flags(sample_envs.HangsInC, run_dir, backend="subprocess"))
    wait_for_note("waiting", journal, trainer)
    assert len(survivors(journal)) >= 5  # the worker, and a child for each environment
    trainer.kill()
    trainer.wait()
    assert_no_process_is_left(journal)


@pytest.mark.parametrize("method", ["reset", "step"])
def test_the_timeout_is_for_each_call_of_one_environment(run_dir, journal, method):
    settings = {"backend": "subprocess", "worker_timeout": 1.5, "total_steps": 128}
    slowly = {"method": method, "seconds": 0.45}  # four of these are over the timeout
    call(*flags(sample_envs.Slow, run_dir, env_kwargs=slowly, **settings))
    assert len(journal.entries("slow")) == 4
    assert summary_of(run_dir)["steps"] == 128


def test_a_job_suspended_for_longer_than_the_timeout_goes_on(run_dir, journal, start_trainer):
    settings = {"backend": "subprocess", "worker_timeout": 2, "env_kwargs": {"at": 2}}
    trainer = start_trainer(*flags(Gated, run_dir, **settings))
    wait_for_note("waiting", journal, trainer)
    workers = [process for process in survivors(journal) if process.pid != trainer.pid]
    for process in (trainer, *workers):
        process.send_signal(signal.SIGSTOP)
    journal.gate.touch()
    time.sleep(2.5)
    # The order that is hardest on a trainer: it wakes to find its workers still silent.
    trainer.send_signal(signal.SIGCONT)
    time.sleep(0.2)
    for process in survivors(journal):
        process.send_signal(signal.SIGCONT)
    errors = trainer.communicate(timeout=120)[1]
    assert trainer.returncode == 0, errors
    assert summary_of(run_dir)["steps"] == 32
