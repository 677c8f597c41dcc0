"""Flags for small runs, and ways to see what a command leaves on the disk and in the system."""

import contextlib
import json
import logging
import os
import subprocess
import sys
import time
import zipfile
from pathlib import Path

import psutil
import pytest

from jaxppo import cli, train
from tests.commands import call
from tests.faults.sample_envs import JOURNAL, QUICK_BACKEND, id_of

ROOT = Path(__file__).parents[2]
# An iteration is 32 steps. Tests that keep these sizes share one compiled program.
SMALL = {"num_envs": 4, "num_steps": 8, "minibatch_size": 16, "hidden_sizes": "8"}
SMALL |= {"num_workers": 1, "eval_episodes": 0, "total_steps": 32, "backend": QUICK_BACKEND}


def flags(env, run_dir, **settings):
    """The arguments of a small run, on an id or on a class of `sample_envs`."""
    words = ["--env", env if isinstance(env, str) else id_of(env), "--run-dir", run_dir]
    for name, value in (SMALL | settings).items():
        text = json.dumps(value) if isinstance(value, dict) else value
        words += [f"--{name.replace('_', '-')}", text]
    return words


def failure(capture, *args, command=train):
    """The lines on stderr of a command that fails. The last is its error."""
    capture.readouterr()
    with pytest.raises(SystemExit) as stop:
        cli.run(lambda: call(*args, command=command))
    assert stop.value.code
    lines = capture.readouterr().err.splitlines()
    assert lines[-1].startswith("error: ")
    return lines


def run_python(*args, cwd, open_files=None):
    """A fresh interpreter, which has imported and registered nothing."""
    limit = f"ulimit -n {open_files} && " if open_files else ""
    command = ["sh", "-c", f'{limit}exec "$@"', "sh", sys.executable, *map(str, args)]
    variables = os.environ | {"PYTHONPATH": str(ROOT)}
    return subprocess.run(
        command, cwd=cwd, env=variables, capture_output=True, text=True, timeout=300
    )


def snapshot(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


def checkpoints(run, kind):
    """The files of a kind, "step" or "best", oldest first."""
    return sorted((run / "checkpoints").glob(f"{kind}-*.npz"))


def strict_json(text):
    return json.loads(text, parse_constant=lambda word: pytest.fail(f"{word} is not JSON"))


def summary_of(run):
    return strict_json((run / "summary.json").read_text())


def assert_all_json_is_strict(run):
    texts = [path.read_text() for path in run.glob("*.json")]
    for path in run.glob("*.jsonl"):
        texts += path.read_text().splitlines()
    for path in checkpoints(run, "step") + checkpoints(run, "best"):
        with zipfile.ZipFile(path) as archive:
            texts.append(archive.read("info.json"))
    for text in texts:
        strict_json(text)


def warnings_about(name, caplog, run):
    """The package's warnings that name a file, less the run's path, whose digits would mislead."""
    return [
        record.getMessage().replace(str(run), "")
        for record in caplog.records
        if record.name.partition(".")[0] == "jaxppo"
        and record.levelno >= logging.WARNING
        and name in record.getMessage()
    ]


def survivors(journal):
    """The live processes that this test has started, as far as its journal knows them."""
    alive = []
    for pid in {entry["pid"] for entry in journal.entries()} - {os.getpid()}:
        with contextlib.suppress(psutil.Error):
            process = psutil.Process(pid)
            # A zombie has no variables, and a stranger that was given the same pid has others.
            if process.environ().get(JOURNAL) == str(journal.path):
                alive.append(process)
    return alive


def note_descendants(journal, process):
    """Add to the journal the processes under a trainer, which may hold no environment."""
    with contextlib.suppress(psutil.Error):
        for child in psutil.Process(process.pid).children(recursive=True):
            journal.add("descendant", pid=child.pid)


def assert_no_process_is_left(journal):
    deadline = time.monotonic() + 15
    while survivors(journal) and time.monotonic() < deadline:
        time.sleep(0.05)
    left = [process.pid for process in survivors(journal)]
    assert not left, f"still running: {left}"
