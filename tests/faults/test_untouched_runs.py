"""A command that is refused, or fails before it has trained, changes no byte of a run."""

import errno
import os
import stat
from functools import partial

import pytest

from jaxppo import convert, evaluate, plot
from tests.commands import wait_for
from tests.faults.sample_envs import FAULT, Unreliable, id_of
from tests.faults.support import failure, flags, snapshot
from tests.faults.torch_files import LENET, lenet_files

LONGER = ["--resume", "--total-steps", 256]


class Attempts:
    """Commands on one run, each of which must fail."""

    def __init__(self, run, request):
        self.run, self.fixture = run, request.getfixturevalue
        self.patch = self.fixture("monkeypatch")
        self.fail = partial(failure, self.fixture("capsys"))

    def train(self, *args):
        return self.fail("--run-dir", self.run, *args)

    def evaluate(self, *args):
        self.fail(self.run, "--episodes", 1, *args, command=evaluate)

    def plot(self, out):
        self.fail(self.run, "--out", self.run / out, command=plot)

    def with_fault(self, method):
        self.patch.setenv(FAULT, method)
        return self

    def with_full_disk(self):
        def fsync(descriptor):
            if stat.S_ISREG(os.fstat(descriptor).st_mode):
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

        self.patch.setattr(os, "fsync", fsync)
        return self

    def film(self, name="video.mp4"):
        self.evaluate("--video", self.run / name)

    def convert(self):
        self.fail(*lenet_files(self.run.parent), *LENET, "--run-dir", self.run, command=convert)

    def start_from_itself(self, *args):
        self.train("--config", self.run / "config.json", "--init-from", self.run, *args)

    def write_beside_a_trainer_that_is_then_killed(self):
        journal, start_trainer = self.fixture("journal"), self.fixture("start_trainer")
        self.with_fault("wait")
        first = start_trainer("--env", id_of(Unreliable), "--run-dir", self.run, *LONGER)
        self.patch.delenv(FAULT)
        wait_for(lambda: journal.entries("waiting"), first)
        assert "another process" in self.train(*LONGER)[-1]
        first.kill()
        first.wait()


ATTEMPTS = {
    "train without --resume": lambda x: x.fail(*flags(Unreliable, x.run)),
    "train several seeds there": lambda x: x.fail(*flags(Unreliable, x.run), "--num-seeds", 2),
    "resume as several seeds": lambda x: x.train(*LONGER, "--num-seeds", 2),
    "resume with a changed setting": lambda x: x.train(*LONGER, "--gamma", 0.5),
    "resume with another environment": lambda x: x.train(*LONGER, "--env", "CartPole-v1"),
    "resume with fewer steps": lambda x: x.train("--resume", "--total-steps", 32),
    "resume with an invalid setting": lambda x: x.train(*LONGER, "--log-points", 0),
    "resume with an unknown flag": lambda x: x.train(*LONGER, "--no-such-flag"),
    "resume on devices that do not divide": lambda x: x.train(*LONGER, "--num-devices", 3),
    "resume with a missing config": lambda x: x.train(*LONGER, "--config", x.run / "none.json"),
    "resume and fail in __init__": lambda x: x.with_fault("__init__").train(*LONGER),
    "resume and fail in reset": lambda x: x.with_fault("reset").train(*LONGER),
    "resume and fail in the first step": lambda x: x.with_fault("step").train(*LONGER),
    "resume and meet a NaN at once": lambda x: x.with_fault("reward").train(*LONGER),
    "resume on a full disk": lambda x: x.with_full_disk().train(*LONGER),
    "resume as a second writer": Attempts.write_beside_a_trainer_that_is_then_killed,
    "init from itself": Attempts.start_from_itself,
    "init from itself with --resume": lambda x: x.start_from_itself(*LONGER),
    "evaluate no episodes": lambda x: x.evaluate("--episodes", 0),
    "evaluate an unknown checkpoint": lambda x: x.evaluate("--checkpoint", "worst"),
    "evaluate and fail in a step": lambda x: x.with_fault("step").film(),
    "film over the config": lambda x: x.film("config.json"),
    "film and fail in render": lambda x: x.with_fault("render").film(),
    "convert into the run": Attempts.convert,
    "plot over the log": lambda x: x.plot("metrics.jsonl"),
    "plot over the checkpoints": lambda x: x.plot("checkpoints"),
    "plot into a file as if a folder": lambda x: x.plot("summary.json/plot.png"),
    "plot over the curve on a full disk": lambda x: x.with_full_disk().plot("curve.png"),
}


@pytest.mark.parametrize("attempt", ATTEMPTS)
def test_a_command_that_fails_leaves_the_run_as_it_was(scored_run, request, attempt):
    before = snapshot(scored_run)
    assert {"config.json", "metrics.jsonl", "summary.json", "video.mp4"} <= before.keys()
    ATTEMPTS[attempt](Attempts(scored_run, request))
    after = snapshot(scored_run)
    assert [name for name in sorted(before | after) if before.get(name) != after.get(name)] == []
