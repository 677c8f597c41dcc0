"""An estimate of a run's memory, from its settings alone."""

import jax

from jaxppo.errors import UsageError
from jaxppo.hardware import memory
from jaxppo.runs.settings import Settings

GB = 1e9
# Measured, and rounded up: the libraries and compiler, and one environment on each backend.
BASE_BYTES = 1.2 * GB
ENV_BYTES = {"jax": 0.02e6, "envpool": 4e6, "subprocess": 8e6}


def estimate(settings: Settings, runs: int = 1) -> tuple[float, float]:
    """Bytes on the host, and bytes wherever JAX computes, of all processes together."""
    env = settings.env
    learning, envs = settings.agent.memory(env.spec), env.num_envs * ENV_BYTES[env.backend]
    if env.backend != "jax":
        return envs, learning
    return 0, runs * (learning + envs + env.num_envs * 40 * env.spec.frame_size)


def require(settings: Settings, devices: list[jax.Device], runs: int = 1) -> float:
    """The estimate in GB, or a refusal if the run cannot fit."""
    host, device = (size / jax.process_count() for size in estimate(settings, runs))
    host += BASE_BYTES
    free_on_devices = memory.free_device_bytes(devices)
    if free_on_devices is None:
        needs = [("memory", host + device, memory.free_host_bytes())]
    else:
        needs = [
            ("memory", host, memory.free_host_bytes()),
            ("GPU memory", device, free_on_devices),
        ]
    for kind, need, have in needs:
        if need > have:
            raise UsageError(
                f"this run needs about {need / GB:,.1f} GB of {kind}, and {have / GB:,.1f} GB is "
                f"free; lower {settings.agent.size_flags}"
            )
    return (host + device) / GB
