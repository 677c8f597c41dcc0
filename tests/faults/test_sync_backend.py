"""`--backend sync` steps environments in the trainer's own process, where a debugger can go."""

import os
import sys
import traceback

import numpy as np
import pytest

import jaxppo
from jaxppo import evaluate
from tests.commands import TINY, TINY_ATARI, call, latest, log_of
from tests.faults.sample_envs import FAULT, SCORE, HasChild, Unreliable, id_of
from tests.faults.support import SMALL, flags, summary_of

ONE_WORKER = ["--num-workers", 1, "--total-steps", 64]


def untimed(run):
    return [{name: x for name, x in line.items() if "second" not in name} for line in log_of(run)]


def test_training_and_scoring_stay_in_this_process_and_close_everything(tmp_path, journal):
    run = tmp_path / "run"
    call(*flags(HasChild, run, backend="sync", eval_steps=32, eval_episodes=1))
    call(run, "--episodes", 1, command=evaluate)
    assert log_of(run)[-1]["eval_score"] == summary_of(run)["evaluation"]["mean"] == SCORE
    # Only the video has a process of its own, since drawing may abort.
    assert {x["pid"] for x in journal.entries("made") if not x["render_mode"]} == {os.getpid()}
    assert journal.count_open() == 0


@pytest.mark.parametrize("env", ["CartPole", "CarRacing", "Atari"])
def test_the_results_are_those_of_one_worker(tmp_path, env):
    for backend in ("sync", "subprocess"):
        run = tmp_path / backend
        args = {
            "CartPole": flags("CartPole-v1", run, total_steps=128, eval_episodes=2),
            "CarRacing": [*TINY, *ONE_WORKER, "--run-dir", run],
            "Atari": [*TINY_ATARI, *ONE_WORKER, "--run-dir", run],
        }[env]
        call(*args, "--backend", backend)
    sync, workers = tmp_path / "sync", tmp_path / "subprocess"
    assert untimed(sync) == untimed(workers)
    np.testing.assert_equal(dict(latest(sync).arrays), dict(latest(workers).arrays))
    if env == "CartPole":
        returns = [summary_of(run)["evaluation"]["returns"] for run in (sync, workers)]
        assert returns[0] == returns[1]


def test_a_breakpoint_in_a_step_reaches_the_debugger(tmp_path, monkeypatch):
    stops = []
    monkeypatch.setattr(
        sys, "breakpointhook", lambda: stops.append(sys._getframe(1).f_code.co_name)
    )
    monkeypatch.setenv(FAULT, "breakpoint")
    call(*flags(Unreliable, tmp_path, backend="sync"))
    assert set(stops) == {"on_step"}


def test_an_exception_keeps_its_own_frames_for_a_post_mortem(tmp_path, monkeypatch):
    monkeypatch.setenv(FAULT, "step")
    with pytest.raises(Exception, match="division by zero") as caught:
        jaxppo.run(id_of(Unreliable), tmp_path, **SMALL | {"backend": "sync"})
    error = caught.value
    while not isinstance(error, ZeroDivisionError):
        error = error.__cause__ or error.__context__
        assert error is not None
    frames = traceback.extract_tb(error.__traceback__)
    assert [frame.name for frame in frames[-3:]] == ["step", "on_step", "users_bug"]
