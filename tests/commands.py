"""Ways to run the commands and to read what they leave."""

import json
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

from jaxppo import cli, train
from jaxppo.storage.directory import RunDirectory

FIXTURES = Path(__file__).parent / "fixtures"
SIZES = ["--num-envs", "4", "--num-steps", "8", "--minibatch-size", "16", "--eval-episodes", "0"]
TINY = ["--env", "CarRacing-v3", *SIZES, "--frame-size", "8", "--hidden-sizes", "8"]
TINY_ATARI = ["--env", "Breakout-v5", "--preset", "atari-fast", *SIZES, "--hidden-sizes", "8"]


def start(*args):
    command = [sys.executable, "-m", "jaxppo.train", *map(str, args)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen(command, text=True, start_new_session=True, **pipes)


def call(*args, command=train):
    command.main([str(arg) for arg in args])


def refusal(capsys, *args, command=train):
    """The one line with which a command fails."""
    with pytest.raises(SystemExit) as stop:
        cli.run(lambda: call(*args, command=command))
    assert stop.value.code
    (line,) = capsys.readouterr().err.splitlines()
    return line


def wait_for(condition, process, pause=0.01):
    deadline = time.monotonic() + 300
    while not condition() and process.poll() is None:
        assert time.monotonic() < deadline
        time.sleep(pause)


def log_of(path):
    return [json.loads(line) for line in (path / "metrics.jsonl").read_text().splitlines()]


def latest(path):
    return RunDirectory(path).latest()


def assert_same_state(a, b):
    first, second = latest(a).arrays, latest(b).arrays
    assert first.keys() == second.keys()
    for name in first:
        np.testing.assert_array_equal(first[name], second[name], err_msg=name)
