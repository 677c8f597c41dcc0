"""JAX's compilation cache, in the user's cache folder. Only the commands turn it on."""

import atexit
import hashlib
import os
import tempfile
from pathlib import Path

import filelock
import jax

from jaxppo import hardware

MOST_BYTES = 2**29


def enable() -> None:
    """A cache that the user has set up for JAX is left as it is."""
    if jax.config.values["jax_compilation_cache_dir"]:
        return
    # A home folder can be shared between machines, whose code would not run on each other.
    machine = hashlib.sha256(hardware.cpu_features().encode()).hexdigest()[:12]
    folder = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "jaxppo", machine).expanduser()
    try:
        folder.mkdir(parents=True, exist_ok=True)
        _drop_what_a_kill_may_have_cut(folder)
        _mark_as_in_use(folder)
    except OSError:  # a run needs no cache
        return
    jax.config.update("jax_compilation_cache_dir", str(folder))
    jax.config.update("jax_compilation_cache_max_size", MOST_BYTES)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.05)


def _mark_as_in_use(folder: Path) -> None:
    handle, name = tempfile.mkstemp(".running", dir=folder)
    os.close(handle)
    lock = filelock.FileLock(f"{name}.lock")
    lock.acquire()
    atexit.register(_unmark, Path(name), lock)


def _unmark(mark: Path, lock: filelock.BaseFileLock) -> None:
    mark.unlink(missing_ok=True)
    lock.release()
    Path(lock.lock_file).unlink(missing_ok=True)


def _drop_what_a_kill_may_have_cut(folder: Path) -> None:
    """JAX writes an entry in place and never replaces it, so half of one would stay for good."""
    for mark in folder.glob("*.running"):
        lock = filelock.FileLock(f"{mark}.lock")
        try:
            lock.acquire(blocking=False)
        except filelock.Timeout:
            continue
        since = mark.stat().st_mtime
        for entry in folder.glob("*-cache"):
            if entry.stat().st_mtime >= since:
                entry.unlink()
        _unmark(mark, lock)
