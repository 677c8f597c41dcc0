"""A child process, with its wall time and peak memory."""

import os
import subprocess
import sys
import tempfile
import time


def run_python(*args: str, cache: str | None = None) -> tuple[str, float, float]:
    """Its output, its seconds, and its peak resident GB. With no `cache` folder it starts cold."""
    if cache is None:
        with tempfile.TemporaryDirectory() as empty:
            return run_python(*args, cache=empty)
    start = time.perf_counter()
    # Several children may share a GPU.
    environment = os.environ | {"XLA_PYTHON_CLIENT_PREALLOCATE": "false", "XDG_CACHE_HOME": cache}
    command = [sys.executable, *args]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment) as child:
        assert child.stdout is not None
        printed = child.stdout.read()
        _, status, usage = os.wait4(child.pid, 0)
    if status:
        raise RuntimeError(f"failed: {' '.join(command)}")
    unit = 1 if sys.platform == "darwin" else 1024
    return printed, time.perf_counter() - start, usage.ru_maxrss * unit / 1e9
