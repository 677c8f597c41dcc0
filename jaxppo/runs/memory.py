"""An estimate of a run's memory, from its settings alone."""

from pathlib import Path

import jax
import psutil

from jaxppo.errors import UsageError
from jaxppo.runs.settings import Settings

GB = 1e9
# Measured, and rounded up: the libraries and compiler, and one environment on each backend.
BASE_BYTES = 1.2 * GB
ENV_BYTES = {"jax": 0.02e6, "envpool": 4e6, "subprocess": 8e6}
CGROUPS, OWN_CGROUP = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")


def estimate(settings: Settings, runs: int = 1) -> tuple[float, float]:
    """Bytes on the host, and bytes wherever JAX computes, of all processes together."""
    env = settings.env
    learning, envs = settings.agent.memory(env.spec), env.num_envs * ENV_BYTES[env.backend]
    if env.backend != "jax":
        return envs, learning
    return 0, runs * (learning + envs + env.num_envs * 40 * env.spec.frame_size)


def _cgroup_limits() -> list[int]:
    """What a container or a batch system allows this process, under cgroups version 2."""
    lines = OWN_CGROUP.read_text().splitlines() if OWN_CGROUP.exists() else []
    own = Path(*(line.removeprefix("0::/") for line in lines if line.startswith("0::/")))
    paths = [CGROUPS / group / "memory.max" for group in (own, *own.parents)]
    limits = [path.read_text().strip() for path in paths if path.exists()]
    return [int(limit) for limit in limits if limit.isdigit()]


def require(settings: Settings, runs: int = 1) -> float:
    """The estimate in GB, or a refusal if the run cannot fit."""
    host, device = (size / jax.process_count() for size in estimate(settings, runs))
    host += BASE_BYTES
    free = psutil.virtual_memory().available + psutil.Process().memory_info().rss
    free = min([free, *_cgroup_limits()])
    stats = jax.local_devices()[0].memory_stats()
    needs = [("memory", host + (0 if stats else device), free)]
    if stats:
        devices = settings.run.devices_for(jax.process_count()) // jax.process_count()
        needs.append(("GPU memory", device, stats["bytes_limit"] * devices))
    for kind, need, have in needs:
        if need > have:
            raise UsageError(
                f"this run needs about {need / GB:,.1f} GB of {kind}, and {have / GB:,.1f} GB is "
                f"free; lower {settings.agent.size_flags}"
            )
    return (host + device) / GB
