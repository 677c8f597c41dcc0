import errno
import fcntl
import os
import subprocess
import sys
from unittest import mock

import jax
import pytest

from jaxppo.hardware import compile_cache

SCRIPT = """
import os, sys, jax
from jaxppo.hardware import compile_cache
ending, processes = sys.argv[1:]
compile_cache.enable(int(processes))
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
jax.monitoring.register_event_listener(lambda name, **_: print(name, flush=True))
jax.jit(lambda x: x * 3)(1.0)
if ending == "killed":
    os.kill(os.getpid(), 9)
"""


@pytest.fixture(autouse=True)
def empty_cache_home(tmp_path, monkeypatch):
    monkeypatch.delenv("JAX_COMPILATION_CACHE_DIR", raising=False)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))


@pytest.fixture
def config(monkeypatch):
    """A stand-in for JAX's configuration, so that other tests keep their cache."""
    stand_in = mock.Mock(values={"jax_compilation_cache_dir": None})
    monkeypatch.setattr(jax, "config", stand_in)
    return stand_in


def hits_the_cache(ending="whole", processes=1):
    command = [sys.executable, "-W", "error::UserWarning", "-c", SCRIPT, ending, str(processes)]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == (-9 if ending == "killed" else 0), done.stderr
    return "cache_hits" in done.stdout


def test_a_second_run_hits_the_cache_and_a_kill_cannot_poison_it(tmp_path):
    assert not hits_the_cache("killed")
    (entry,) = tmp_path.glob("jaxppo/*/*-cache")
    entry.write_bytes(entry.read_bytes()[:20])
    assert [hits_the_cache(), hits_the_cache()] == [False, True]


def test_the_entries_of_a_living_process_stay(config, tmp_path):
    compile_cache.enable()
    (marker,) = tmp_path.glob("jaxppo/*/*.running")
    entry = marker.with_name("program-cache")
    entry.touch()
    compile_cache.enable()
    assert marker.exists() and entry.exists()


@pytest.mark.parametrize("users_own", [False, True])
def test_several_processes_use_no_cache(users_own, tmp_path, monkeypatch):
    if users_own:
        monkeypatch.setenv("JAX_COMPILATION_CACHE_DIR", str(tmp_path))
    assert not hits_the_cache(processes=2)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("code", [errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP])
def test_without_flock_a_run_goes_without_the_cache(code, config, tmp_path, monkeypatch):
    monkeypatch.setattr(fcntl, "flock", mock.Mock(side_effect=OSError(code, os.strerror(code))))
    compile_cache.enable()
    config.update.assert_not_called()
    assert not list(tmp_path.glob("jaxppo/*/*"))
