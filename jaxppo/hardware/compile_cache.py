"""JAX's compilation cache, in the user's cache folder. Only the commands turn it on.

JAX writes an entry in place and never replaces it, so half of one, left by a kill, would stay for
good. Each process therefore keeps a locked marker file in the folder while it lives. A marker
that nobody has locked is a killed process's, and the entries written since it was made are dropped.
"""

import atexit
import contextlib
import fcntl
import hashlib
import os
import tempfile
from pathlib import Path

import jax

from jaxppo.hardware import devices

MAX_BYTES = 2**29


def enable(processes: int = 1) -> None:
    """Keep compiled programs on disk, so that a repeated run starts sooner.

    A cache that the user has set up for JAX is used in place of ours. If our folder cannot be
    written or locked, the run goes without.

    Args:
        processes: how many make up the run. With several, every cache is turned off.
    """
    if processes > 1:
        # Only the first process writes entries. On GPUs, one that then misses the cache waits for
        # the others to share in its autotuning, which those that hit the cache never do.
        jax.config.update("jax_enable_compilation_cache", False)
        return
    if jax.config.values["jax_compilation_cache_dir"]:
        return

    folder = _folder()
    try:
        folder.mkdir(parents=True, exist_ok=True)
        _drop_entries_of_killed_processes(folder)
        _mark_as_in_use(folder)
    except OSError:
        return
    jax.config.update("jax_compilation_cache_dir", str(folder))
    jax.config.update("jax_compilation_cache_max_size", MAX_BYTES)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.05)


def _folder() -> Path:
    # A home folder can be shared between machines, whose code would not run on each other.
    machine = hashlib.sha256(devices.cpu_features().encode()).hexdigest()[:12]
    return Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "jaxppo", machine).expanduser()


def _lock(descriptor: int) -> None:
    """Lock a file until it is closed. Raises `BlockingIOError` if another process has locked it.

    Where there is no `flock` this raises another `OSError`. `filelock` may fall back to a lock
    that outlives a kill, and JAX would then wait for its own such lock at every compilation.
    """
    fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)


def _mark_as_in_use(folder: Path) -> None:
    descriptor, name = tempfile.mkstemp(".running", dir=folder)
    with contextlib.ExitStack() as unmark:
        unmark.callback(os.close, descriptor)
        unmark.callback(Path(name).unlink, missing_ok=True)
        _lock(descriptor)
        atexit.register(unmark.pop_all().close)


def _drop_entries_of_killed_processes(folder: Path) -> None:
    for marker in folder.glob("*.running"):
        # The marker's process may be alive, or another process may be clearing up after it too.
        with contextlib.suppress(BlockingIOError, FileNotFoundError), marker.open("r+b") as file:
            _lock(file.fileno())
            started = marker.stat().st_mtime
            for entry in folder.glob("*-cache"):
                if entry.stat().st_mtime >= started:
                    entry.unlink()
            marker.unlink()
