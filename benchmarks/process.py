"""Child processes, with their wall time and peak memory."""

import importlib
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple


class Finished(NamedTuple):
    """What a child process gave, how long it took, and its peak memory."""

    result: Any  # text, or whatever JSON the child gave
    seconds: float
    gigabytes: float


def run_python(*args: object, cache: str | None = None) -> Finished:
    """Run Python with these arguments, and return what it printed as the result.

    With no `cache` folder for compiled programs, it starts cold.
    """
    if cache is None:
        with tempfile.TemporaryDirectory() as empty:
            return run_python(*args, cache=empty)
    start = time.perf_counter()
    environment = os.environ | {"XDG_CACHE_HOME": cache}
    command = [sys.executable, *map(str, args)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment) as child:
        assert child.stdout is not None
        printed = child.stdout.read()
        _, status, usage = os.wait4(child.pid, 0)
    if status:
        raise RuntimeError(f"failed: {' '.join(command)}")
    unit = 1 if sys.platform == "darwin" else 1024
    return Finished(printed, time.perf_counter() - start, usage.ru_maxrss * unit / 1e9)


def call(function: Callable[..., object], *args: object) -> Finished:
    """Call a benchmark's function in a fresh process. Its arguments and result must be JSON."""
    module = sys.modules[function.__module__].__spec__.name
    child = run_python("-m", "benchmarks.process", module, function.__name__, json.dumps(args))
    return child._replace(result=json.loads(child.result.splitlines()[-1]))


def train(run_dir: Path, *flags: object, cache: str | None = None) -> Finished:
    """Run `jaxppo.train` with no evaluation. The result is the summary, if it is one run."""
    flags = *flags, "--eval-episodes", 0, "--run-dir", run_dir
    child = run_python("-m", "jaxppo.train", *flags, cache=cache)
    summary = run_dir / "summary.json"
    return child._replace(result=json.loads(summary.read_text()) if summary.exists() else None)


if __name__ == "__main__":
    home, name, arguments = sys.argv[1:]
    print(json.dumps(getattr(importlib.import_module(home), name)(*json.loads(arguments))))
