"""A child process, with its wall time and peak memory."""

import os
import subprocess
import sys
import time


def run_python(*args: str) -> tuple[str, float, float]:
    """Its output, its seconds, and its peak resident GB."""
    start = time.perf_counter()
    # Several children may share a GPU.
    environment = os.environ | {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
    command = [sys.executable, *args]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment) as child:
        assert child.stdout is not None
        printed = child.stdout.read()
        _, status, usage = os.wait4(child.pid, 0)
    if status:
        raise RuntimeError(f"failed: {' '.join(command)}")
    unit = 1 if sys.platform == "darwin" else 1024
    return printed, time.perf_counter() - start, usage.ru_maxrss * unit / 1e9
