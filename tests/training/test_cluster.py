"""Two real processes on the loopback interface."""

import os
import signal
import socket
import subprocess
import sys

import psutil
import pytest

import jaxppo
from tests.commands import TINY, TINY_ATARI, call, latest, log_of, wait_for

# The command, which also prints a digest of this process's own weights whenever it saves.
WATCHED = """
import hashlib, sys, jax
from jaxppo import cli, train
from jaxppo.training.run import Run

def save(self, save=Run.save):
    arrays = jax.tree.leaves(self.state.agent.policy)
    weights = b"".join(x.addressable_data(0).tobytes() for x in arrays)
    print("weights", self.step, hashlib.sha256(weights).hexdigest(), file=sys.stderr)
    save(self)

Run.save = save
cli.run(train.main)
"""


@pytest.fixture
def pair():
    started = []

    def start(*args):
        with socket.create_server(("127.0.0.1", 0)) as free:
            address = f"127.0.0.1:{free.getsockname()[1]}"
        for i in range(2):
            flags = [*args, "--device", "cpu", "--coordinator", address, "--num-processes", 2]
            command = [sys.executable, "-c", WATCHED, *map(str, flags), "--process-id", str(i)]
            pipes = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE}
            started.append(subprocess.Popen(command, text=True, **pipes))
        return started[-2:]

    yield start
    for process in started:
        process.kill()


def last_weights(errors):
    return [line for line in errors.splitlines() if line.startswith("weights")][-1]


@pytest.mark.parametrize(
    "args",
    [
        [*TINY_ATARI, "--env", "Pong-v5"],
        pytest.param(
            [*TINY, "--preset", "td3", "--buffer-size", 64, "--learning-starts", 0],
            marks=pytest.mark.slow,
        ),
    ],
    ids=["envpool", "td3"],
)
def test_two_processes_continue_ones_run_with_equal_weights_and_hand_it_back(pair, args, tmp_path):
    args = [*args, "--run-dir", tmp_path, "--resume"]
    call(*args, "--total-steps", 32)
    processes = pair(*args, "--total-steps", 128)
    first, second = (process.communicate(timeout=300)[1] for process in processes)
    assert [process.returncode for process in processes] == [0, 0], first + second
    assert last_weights(first) == last_weights(second)
    assert jaxppo.load_policy(tmp_path).step == 128
    call(*args, "--total-steps", 160)
    assert [line["step"] for line in log_of(tmp_path)] == [32, 64, 96, 128, 160]


@pytest.mark.slow
def test_a_killed_process_stops_the_other_and_sigterm_saves_and_stops_both(pair, tmp_path):
    args = [*TINY, "--total-steps", "1e9", "--checkpoint-seconds", 0.2, "--log-points", "1e9"]
    args += ["--run-dir", tmp_path, "--resume"]

    def saved():
        return max((int(x.stem[5:]) for x in tmp_path.glob("checkpoints/step-*.npz")), default=0)

    for victim, number in ((1, signal.SIGKILL), (0, signal.SIGKILL), (1, signal.SIGTERM)):
        before, processes = saved(), pair(*args)
        wait_for(lambda before=before: saved() > before, processes[0])
        port = int(processes[0].args[processes[0].args.index("--coordinator") + 1].split(":")[1])
        sockets = psutil.Process(processes[0].pid).net_connections()
        assert {x.laddr.ip.removeprefix("::ffff:") for x in sockets if x.laddr.port == port} == {
            "127.0.0.1"
        }
        os.kill(processes[victim].pid, number)
        errors = [process.communicate(timeout=60)[1] for process in processes]
        assert "Traceback" not in errors[1 - victim]
        assert "--resume" in errors[1 - victim].splitlines()[-1]
    assert [process.returncode for process in processes] == [128 + signal.SIGTERM] * 2
    assert last_weights(errors[0]) == last_weights(errors[1])
    assert [x["step"] for x in log_of(tmp_path)] == list(
        range(32, latest(tmp_path).info["step"] + 1, 32)
    )
