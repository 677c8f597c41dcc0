"""Several processes as one run. With one process, everything here is trivial."""

import atexit
import contextlib
import hashlib
import os
import re
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.experimental import multihost_utils

from jaxppo.errors import JaxppoError, UsageError, exit_status

# How long the others may take to start, and to fall silent before they count as dead.
JOIN_SECONDS, SILENCE_SECONDS = 300, 30
# How long the others wait at the end, while the first evaluates.
EVALUATION_SECONDS = 86_400
FIRST_PORT, PORTS = 61440, 4096


class Place(NamedTuple):
    """This process's, among the others."""

    coordinator: str = ""
    processes: int = 1
    rank: int = 0
    gpus: list[int] | None = None  # those of its node that it may use; None is all

    @classmethod
    def from_flags(
        cls, coordinator: str | None, processes: int | None, index: int | None
    ) -> "Place":
        if coordinator is None and processes is None and index is None:
            return cls()
        if coordinator is None or processes is None or index is None:
            raise UsageError("--coordinator, --num-processes and --process-id go together")
        if not (port := re.fullmatch(r".+:(\d+)", coordinator)) or not 0 < int(port[1]) < 2**16:
            raise UsageError(f"--coordinator takes HOST:PORT, not {coordinator!r}")
        if not 0 <= index < processes:
            raise UsageError(f"--process-id {index} is not one of {processes} processes, from 0")
        return cls(coordinator, processes, index)

    @classmethod
    def from_slurm(cls, coordinator: str | None) -> "Place":
        """JAX can read these itself, but then listens on every interface."""
        names = "SLURM_STEP_NODELIST", "SLURM_JOB_ID", "SLURM_NTASKS", "SLURM_PROCID"
        for name in (name for name in names if name not in os.environ):
            raise UsageError(f"--distributed needs srun, and {name} is not set")
        nodes, job, tasks, task = (os.environ[name] for name in names)
        # The first host of a list such as gpu[03-05,09],gpu12.
        host = re.sub(r"\[(\d+)[^]]*]", r"\1", nodes).partition(",")[0]
        default = f"{host}:{FIRST_PORT + int(job) % PORTS}"
        place = cls.from_flags(coordinator or default, int(tasks), int(task))
        # Tasks that share a node and see several of its GPUs take one each.
        shared = int(tasks) > int(os.environ.get("SLURM_STEP_NUM_NODES", tasks))
        if shared and "," in os.environ.get("CUDA_VISIBLE_DEVICES", ","):
            return place._replace(gpus=[int(os.environ.get("SLURM_LOCALID", "0"))])
        return place


@contextlib.contextmanager
def joined(place: Place) -> Iterator[None]:
    if place.processes == 1:
        yield
        return
    # Its handler would swallow SIGTERM.
    jax.config.update("jax_enable_preemption_service", False)
    jax.distributed.initialize(
        *place,
        cluster_detection_method="deactivate",
        coordinator_bind_address=place.coordinator,
        initialization_timeout=JOIN_SECONDS,
        heartbeat_timeout_seconds=SILENCE_SECONDS,
        shutdown_timeout_seconds=EVALUATION_SECONDS,
    )
    lost = f"process {place.rank} was killed or lost contact; continue them all with --resume"
    dismiss = _leave_last_words(f"error: {lost}")
    # After a failure JAX would wait at exit for the others, which may be waiting for this one.
    try:
        yield
    except (Exception, KeyboardInterrupt) as error:
        if not isinstance(error, JaxppoError) and re.search("gloo|nccl", str(error), re.IGNORECASE):
            os._exit(1)  # the last words then come after whatever JAX has to say
        atexit.register(_leave_now, dismiss, exit_status(error))
        raise
    dismiss()


def _leave_now(dismiss: Callable[[], Any], status: int) -> None:
    sys.stdout.flush()
    if leads():  # the others are aborted when it goes, so let them report and leave first
        time.sleep(1)
    dismiss()
    os._exit(status)


def _leave_last_words(line: str) -> Callable[[], Any]:
    """JAX aborts a process that loses the coordinator, so only a child of it can explain.

    Returns the function that dismisses the child.
    """
    command = ["sh", "-c", 'read -r _ || echo "$0" >&2', line]
    child = subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True)
    return partial(child.communicate, b"\n")


def leads() -> bool:
    """Whether this process is the one that writes."""
    return jax.process_index() == 0


def largest(*numbers: int) -> list[int]:
    """Of each number, over all processes. Every one must call this together."""
    if jax.process_count() == 1:
        return list(numbers)
    return multihost_utils.process_allgather(np.array(numbers, np.int32)).max(0).tolist()


def require_same(text: str, complaint: str) -> None:
    mark = int.from_bytes(hashlib.sha256(text.encode()).digest()[:3])
    most, least = largest(mark, -mark)
    if most != -least:
        raise UsageError(complaint)
