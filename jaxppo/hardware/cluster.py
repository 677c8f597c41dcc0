"""Several processes as one run. With one process, everything here is trivial."""

import atexit
import contextlib
import hashlib
import ipaddress
import logging
import os
import re
import socket
import subprocess
import sys
import threading
from collections.abc import Iterator
from typing import NamedTuple, Self

import jax
import numpy as np
from jax.experimental import multihost_utils

from jaxppo.errors import JaxppoError, UsageError, exit_status
from jaxppo.hardware import slurm

# How long the other processes may take to start.
JOIN_SECONDS = 300
# How long a process may be silent before it counts as dead.
SILENCE_SECONDS = 30
# How long the others wait at the end of a run, while the first evaluates.
EVALUATION_SECONDS = 86_400
# How long a process that a signal has stopped waits for the others, as the first is still saving.
STOP_SECONDS = 30
# How long a process that has failed waits for the others, which may be reporting the same error.
FAILURE_SECONDS = 2

# Debian and Ubuntu give a machine's own name this address in its /etc/hosts.
_OWN_NAME_ADDRESS = "127.0.1.1"

logger = logging.getLogger(__name__)


class Cluster(NamedTuple):
    """A cluster is the processes of one run, as one of them sees it. The default is one alone.

    Attributes:
        coordinator: the HOST:PORT at which process 0 waits for the others.
        processes: how many there are.
        rank: this one's number, from 0.
        gpus: those of the visible GPUs that this process may use, or None for all of them.
    """

    coordinator: str = ""
    processes: int = 1
    rank: int = 0
    gpus: list[int] | None = None

    @classmethod
    def from_flags(cls, coordinator: str | None, processes: int | None, rank: int | None) -> Self:
        """Make a cluster from `--coordinator`, `--num-processes` and `--process-id`.

        Raises:
            UsageError: unless all three are given and valid, or none is given.
        """
        if coordinator is None and processes is None and rank is None:
            return cls()
        if coordinator is None or processes is None or rank is None:
            raise UsageError("--coordinator, --num-processes and --process-id go together")
        host, _, port = coordinator.rpartition(":")
        if not (host and port.isdecimal() and 0 < int(port) < 2**16):
            raise UsageError(f"--coordinator takes HOST:PORT, not {coordinator!r}")
        if not 0 <= rank < processes:
            raise UsageError(f"--process-id {rank} is not one of {processes} processes, from 0")
        return cls(coordinator=coordinator, processes=processes, rank=rank)

    @classmethod
    def from_slurm(cls, coordinator: str | None) -> Self:
        """Make a cluster of the tasks that SLURM's `srun` has started.

        Args:
            coordinator: HOST:PORT, or None for a port on the job's first node.
        """
        default = slurm.coordinator()
        cluster = cls.from_flags(coordinator or default, slurm.task_count(), slurm.task_rank())
        return cluster._replace(gpus=slurm.own_gpus())


@contextlib.contextmanager
def joined(cluster: Cluster) -> Iterator[None]:
    """Connect this process to the others, so that JAX sees the devices of them all.

    Enter it before JAX has started. If the block raises, the process will not hang at its exit,
    even though the others may be waiting for it.
    """
    if cluster.processes == 1:
        yield
        return

    # That service's handler would swallow SIGTERM.
    jax.config.update("jax_enable_preemption_service", False)
    jax.distributed.initialize(
        coordinator_address=cluster.coordinator,
        num_processes=cluster.processes,
        process_id=cluster.rank,
        local_device_ids=cluster.gpus,
        cluster_detection_method="deactivate",
        coordinator_bind_address=_bind_address(cluster.coordinator) if cluster.rank == 0 else None,
        initialization_timeout=JOIN_SECONDS,
        heartbeat_timeout_seconds=SILENCE_SECONDS,
        shutdown_timeout_seconds=EVALUATION_SECONDS,
    )
    notice = _AbortNotice(
        f"error: process {cluster.rank} was killed or lost contact; continue them all with --resume"
    )
    try:
        yield
    except BaseException as error:
        if _is_lost_connection(error):
            os._exit(1)  # the notice then comes after whatever JAX has to say
        # The wait comes at exit, so that the caller reports the error first.
        atexit.register(_leave, _start_disconnecting(), notice, error)
        raise
    notice.cancel()


def _bind_address(coordinator: str) -> str:
    """Choose where process 0 listens: at the address given, unless the others cannot reach that."""
    host, _, port = coordinator.rpartition(":")
    if not _is_loopback_only_here(host):
        return coordinator
    # Other machines know the name by an address that this one cannot look up, and processes on
    # this one still come by loopback.
    logger.warning(
        "note: %s is a loopback address on this machine, so the coordinator listens on every "
        "interface; give --coordinator an IP address to choose one",
        host,
    )
    return f"[::]:{port}"


def _is_loopback_only_here(host: str) -> bool:
    """Whether `host` is this machine's name on the network, which it maps to loopback itself."""
    with contextlib.suppress(ValueError):
        ipaddress.ip_address(host.strip("[]"))
        return False
    short_name = host.lower().partition(".")[0]
    if short_name == "localhost":
        return False

    try:
        addresses = {str(address[0]) for *_, address in socket.getaddrinfo(host, None)}
    except (socket.gaierror, UnicodeError) as error:
        raise UsageError(f"cannot look up the coordinator {host!r}: {error}") from None
    own_name = socket.gethostname().lower().partition(".")[0]
    is_own = short_name == own_name or _OWN_NAME_ADDRESS in addresses
    return is_own and all(ipaddress.ip_address(address).is_loopback for address in addresses)


class _AbortNotice:
    """A line on standard error if this process ends without calling `cancel`.

    JAX aborts a process that loses the coordinator, so only a child of it can explain.
    """

    def __init__(self, line: str) -> None:
        command = ["sh", "-c", 'read -r _ || echo "$0" >&2', line]
        self._child = subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True)

    def cancel(self) -> None:
        """Let the child end without printing."""
        self._child.communicate(b"\n")


def _is_lost_connection(error: BaseException) -> bool:
    """JAX has no exception for a peer that has died, but its message names the transport."""
    if isinstance(error, JaxppoError) or not isinstance(error, Exception):
        return False
    return re.search("gloo|nccl", str(error), re.IGNORECASE) is not None


def _start_disconnecting() -> threading.Event:
    """Leave the cluster in the background. The event is set once every process has left."""
    disconnected = threading.Event()

    def disconnect() -> None:
        with contextlib.suppress(RuntimeError):  # a peer has died
            jax.distributed.shutdown()
            disconnected.set()

    threading.Thread(target=disconnect, daemon=True).start()
    return disconnected


def _leave(disconnected: threading.Event, notice: _AbortNotice, error: BaseException) -> None:
    """Exit in the ordinary way if the others are leaving too, and by force if they are not.

    JAX's own exit handler waits for all processes, which may in turn be waiting for this one.
    """
    with contextlib.suppress(OSError):  # a closed pipe must not keep the process waiting
        sys.stdout.flush()
    with contextlib.suppress(KeyboardInterrupt):  # another Ctrl-C ends the wait
        disconnected.wait(STOP_SECONDS if isinstance(error, KeyboardInterrupt) else FAILURE_SECONDS)
    notice.cancel()
    if not disconnected.is_set():
        os._exit(exit_status(error))


def is_first_process() -> bool:
    """Return whether this is process 0, which alone writes the run and evaluates it."""
    return jax.process_index() == 0


def largest(*numbers: int) -> list[int]:
    """Return the maximum of each number over all processes, which must all call this together."""
    if jax.process_count() == 1:
        return list(numbers)
    return multihost_utils.process_allgather(np.array(numbers, np.int32)).max(axis=0).tolist()


def require_same(text: str, complaint: str) -> None:
    """Raise `UsageError(complaint)` in every process unless they all pass the same text."""
    digest = int.from_bytes(hashlib.sha256(text.encode()).digest()[:3])
    highest, negated_lowest = largest(digest, -digest)
    if highest != -negated_lowest:
        raise UsageError(complaint)
