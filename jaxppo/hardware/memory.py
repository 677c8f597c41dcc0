"""How much memory this process can have, on the host and on its GPUs."""

import contextlib
import ctypes
from collections.abc import Sequence
from pathlib import Path

import jax
import psutil

_CGROUP_ROOT = Path("/sys/fs/cgroup")
_OWN_CGROUPS = Path("/proc/self/cgroup")


def free_host_bytes() -> int:
    """Return the bytes of host memory that this process can grow to, counting what it holds now.

    That is what the machine has to spare, within the limit of any container or batch job.
    """
    on_machine = psutil.virtual_memory().available + psutil.Process().memory_info().rss
    return min([on_machine, *_cgroup_limits()])


def _cgroup_limits() -> list[int]:
    """Read the memory limit of each control group that holds this process, and of its parents."""
    limits = []
    for line in _read(_OWN_CGROUPS).splitlines():
        _, controllers, path = line.split(":", maxsplit=2)
        if not controllers:  # version 2 has one tree for all controllers
            tree, file_name = _CGROUP_ROOT, "memory.max"
        elif "memory" in controllers.split(","):  # version 1 has a tree for each
            tree, file_name = _CGROUP_ROOT / "memory", "memory.limit_in_bytes"
        else:
            continue
        own = Path(path.lstrip("/"))
        for group in (own, *own.parents):
            limit = _read(tree / group / file_name).strip()
            if limit.isdigit():
                limits.append(int(limit))
    return limits


def _read(path: Path) -> str:
    try:
        return path.read_text()
    except OSError:  # not Linux, or a group that a container hides
        return ""


def free_device_bytes(devices: Sequence[jax.Device]) -> int | None:
    """Return the bytes that this process can still allocate, split evenly between its devices.

    Args:
        devices: those of a run. Any that belong to other processes are left out.

    Returns:
        None if the devices use host memory, or do not say how much they have.
    """
    amounts = []
    for device in devices:
        if device.process_index != jax.process_index():
            continue
        free = None if device.platform == "cpu" else _free_bytes_on(device)
        if free is None:
            return None
        amounts.append(free)
    # Every device holds an equal share of a run, so the fullest one sets the limit.
    return min(amounts, default=0) * len(amounts)


def _free_bytes_on(device: jax.Device) -> int | None:
    stats = device.memory_stats() or {}
    if "bytes_limit" not in stats:
        return _cuda_free_bytes(device)

    # `bytes_limit` is a fixed fraction of the card, whatever other programs have taken from it.
    # JAX can really have the pool that it holds already, and what is still free on the card.
    reachable = stats["bytes_limit"]
    if "pool_bytes" in stats and (on_card := _cuda_free_bytes(device)) is not None:
        reachable = min(reachable, stats["pool_bytes"] + on_card)
    return max(reachable - stats.get("bytes_in_use", 0), 0)


def _cuda_free_bytes(device: jax.Device) -> int | None:
    """Ask NVIDIA's driver what is free on a card. Unlike nvidia-smi, it numbers them as JAX does.

    Each of the driver's functions returns 0 on success.
    """
    try:
        cuda = ctypes.CDLL("libcuda.so.1")
    except OSError:  # another maker's accelerator
        return None

    card, context = ctypes.c_int(), ctypes.c_void_p()
    free, total = ctypes.c_size_t(), ctypes.c_size_t()
    with contextlib.ExitStack() as cleanup:
        if cuda.cuDeviceGet(ctypes.pointer(card), device.local_hardware_id) != 0:
            return None
        # The primary context is the one that JAX has made, so this takes no memory.
        if cuda.cuDevicePrimaryCtxRetain(ctypes.pointer(context), card) != 0:
            return None
        cleanup.callback(cuda.cuDevicePrimaryCtxRelease_v2, card)
        if cuda.cuCtxPushCurrent_v2(context) != 0:
            return None
        cleanup.callback(cuda.cuCtxPopCurrent_v2, ctypes.pointer(context))
        if cuda.cuMemGetInfo_v2(ctypes.pointer(free), ctypes.pointer(total)) != 0:
            return None
    return free.value
