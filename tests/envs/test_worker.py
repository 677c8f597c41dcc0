import os
import signal
import subprocess
import sys

import jax
import psutil
import pytest

from jaxppo import envs
from jaxppo.envs.games import Games
from jaxppo.envs.worker import Worker
from jaxppo.errors import WorkerError


def remote(timeout=60):
    worker = Worker("worker 7", lambda: type("Runner", (), {"run": lambda _, f: f()})(), timeout)
    worker.send("run", os.getpid)
    assert worker.receive() == worker.process.pid
    return worker


@pytest.mark.parametrize(
    ("fault", "timeout", "message"),
    [
        (os.abort, 60, "was killed by SIGABRT"),
        (signal.pause, 0.2, "hung"),
        ({}.popitem, 60, "raised KeyError"),
    ],
)
def test_a_fault_is_named_and_leaves_no_process(fault, timeout, message):
    worker = remote(timeout)
    worker.send("run", fault)
    with pytest.raises(WorkerError, match=f"worker 7 .* {message}"):
        worker.receive()
    worker.close()
    assert not psutil.pid_exists(worker.process.pid)


@pytest.mark.parametrize("env_id", ["CarRacing-v3", "Pong-v5"])
def test_a_worker_started_after_a_jit_never_imports_jax(env_id):
    jax.jit(lambda x: x + 1)(1)
    config = envs.configure(env_id)

    def loaded_modules():
        Games(config, 1).reset([0])
        return set(sys.modules)

    worker = Worker("worker", loaded_modules, 60)
    worker.send("copy")
    assert not worker.receive() & {"jax", "torch", "envpool"}


def test_a_worker_ends_when_its_parent_is_killed():
    script = "import os; from jaxppo.envs.worker import Worker; w = Worker('w', dict, 9);"
    script += "print(w.process.pid, flush=True); os.kill(os.getpid(), 9)"
    # The pipe closes only when the worker, which shares it, has gone.
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, timeout=120)
    assert int(result.stdout) > 0
    assert result.stderr == b""


def test_memory_is_flat_over_resets():
    config = envs.configure("CarRacing-v3")
    worker = Worker("worker", lambda: Games(config, 1), 60)
    sizes = []
    for seed in range(300):
        worker.send("reset", [seed])
        worker.receive()
        sizes.append(psutil.Process(worker.process.pid).memory_info().rss)
    assert sizes[-1] - sizes[50] < 20e6
