"""An estimate of a run's memory, from its settings alone."""

import math
from pathlib import Path

import jax
import numpy as np
import psutil

from jaxppo.errors import UsageError
from jaxppo.runs.settings import Settings

GB = 1e9
# Measured, and rounded up: the libraries and compiler, and one environment on each backend.
BASE_BYTES = 1.2 * GB
ENV_BYTES = {"jax": 0.02e6, "envpool": 4e6, "subprocess": 8e6}
CGROUPS, OWN_CGROUP = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")


def estimate(settings: Settings) -> tuple[float, float]:
    """Bytes on the host, and bytes wherever JAX computes."""
    spec, env, ppo = settings.env.spec, settings.env, settings.ppo
    width = math.prod(spec.observation_shape)
    observation = width * np.dtype(spec.dtype).itemsize
    channels, side, activations, weights = spec.observation_shape[0], env.frame_size, width, 0
    for filters, kernel, stride in ppo.conv_layers_for(spec):
        weights += kernel * kernel * channels * filters
        channels, side = filters, (side - kernel) // stride + 1
        width = channels * side * side
        activations += width
    for size in ppo.hidden_sizes:
        weights, activations, width = weights + width * size, activations + size, size
    rollout = settings.batch_size * (2 * observation + 100 + 16 * ppo.update_epochs)
    # float32 values, their gradients and one temporary; weights have Adam's moments and copies.
    network = 12 * activations * max(ppo.minibatch_size, env.num_envs) + 32 * weights
    envs = env.num_envs * ENV_BYTES[env.backend]
    on_device = envs + env.num_envs * 40 * env.frame_size**2 if env.backend == "jax" else 0
    return BASE_BYTES + (0 if on_device else envs), rollout + network + on_device


def _cgroup_limits() -> list[int]:
    """What a container or a batch system allows this process, under cgroups version 2."""
    lines = OWN_CGROUP.read_text().splitlines() if OWN_CGROUP.exists() else []
    own = Path(*(line.removeprefix("0::/") for line in lines if line.startswith("0::/")))
    paths = [CGROUPS / group / "memory.max" for group in (own, *own.parents)]
    limits = [path.read_text().strip() for path in paths if path.exists()]
    return [int(limit) for limit in limits if limit.isdigit()]


def require(settings: Settings) -> float:
    """The estimate in GB, or a refusal if the run cannot fit."""
    host, device = estimate(settings)
    free = psutil.virtual_memory().available + psutil.Process().memory_info().rss
    free = min([free, *_cgroup_limits()])
    stats = jax.devices()[0].memory_stats()
    needs = [("memory", host + (0 if stats else device), free)]
    if stats:
        needs.append(("GPU memory", device, stats["bytes_limit"]))
    for kind, need, have in needs:
        if need > have:
            raise UsageError(
                f"this run needs about {need / GB:,.1f} GB of {kind}, and {have / GB:,.1f} GB is "
                "free; lower --num-envs, --num-steps or --minibatch-size"
            )
    return (host + device) / GB
