"""What this machine has, and how to compile for it."""

import contextlib
import functools
import os
import platform
import shutil
import subprocess
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
from jax.extend.core import get_opaque_trace_state

from jaxppo.errors import UsageError

# Results do not depend on these. `benchmarks/convolution.py` shows what they save.
CPU_OPTIONS: dict[str, int | str] = {
    "xla_cpu_prefer_vector_width": 512,
    # jax 0.10 otherwise drops optimization barriers before it fuses loops.
    "xla_disable_hlo_passes": "cse_barrier_expander",
}
# For what runs once. Optimising PPO's `init` takes far longer than running it.
HASTY_OPTIONS: dict[str, int | str] = {"xla_backend_optimization_level": 0}


def jit(function: Callable[..., Any], **options: Any) -> Any:
    """`jax.jit` with our compiler options. JAX accepts those only on an outermost call."""
    compiler_options = CPU_OPTIONS if jax.default_backend() == "cpu" else None
    return jax.jit(function, compiler_options=compiler_options, **options)


def jit_anywhere(
    function: Callable[..., Any], options: dict[str, int | str] = CPU_OPTIONS
) -> Callable[..., Any]:
    """`jax.jit` that has a CPU's `options` in an outermost call, and may be nested too."""
    nested, outermost = jax.jit(function), jax.jit(function, compiler_options=options)
    with jax.core.eval_context():
        untraced = get_opaque_trace_state()

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        tuned = get_opaque_trace_state() == untraced and jax.default_backend() == "cpu"
        return (outermost if tuned else nested)(*args, **kwargs)

    return call


@functools.cache
def _cpu_info() -> dict[str, str]:
    path = Path("/proc/cpuinfo")
    lines = path.read_text().splitlines() if path.exists() else []
    return {name.strip(): value.strip() for name, _, value in (x.partition(":") for x in lines)}


def cpu_name() -> str:
    return _cpu_info().get("model name", platform.machine())


def cpu_features() -> str:
    return _cpu_info().get("flags", platform.machine())


def select_device(device: str, count: int = 1) -> None:
    """Must come before anything else uses JAX. A CPU is split into `count` virtual devices, unless
    the user has split it already."""
    if device == "cpu":
        jax.config.update("jax_platforms", "cpu")
    # We wait for every result, so a dispatch thread only adds a wake-up to each host step.
    jax.config.update("jax_cpu_enable_async_dispatch", False)
    flagged = "host_platform_device_count" in os.environ.get("XLA_FLAGS", "")
    if count > 1 and not flagged and jax.config.values["jax_num_cpu_devices"] < 0:
        with contextlib.suppress(RuntimeError):  # a Python caller has started JAX
            jax.config.update("jax_num_cpu_devices", count)


def devices(device: str, count: int) -> list[Any]:
    """An equal share of `count` from each process."""
    if device == "gpu" and jax.default_backend() != "gpu":
        raise UsageError(f"--device gpu: {idle_gpu_advice() or 'JAX finds no GPU on this machine'}")
    share = count // jax.process_count()
    chosen = [x for i in range(jax.process_count()) for x in jax.local_devices(i)[:share]]
    if len(chosen) < count:
        virtual = "; a CPU gives one for each core, or JAX_NUM_CPU_DEVICES"
        raise UsageError(
            f"--num-devices {count}, but JAX has {jax.device_count()}"
            + virtual * (jax.default_backend() == "cpu")
        )
    return chosen


def idle_gpu_advice() -> str | None:
    """A line for a machine that has an NVIDIA card which JAX is not using."""
    if jax.default_backend() != "cpu" or not shutil.which("nvidia-smi"):
        return None
    if subprocess.run(["nvidia-smi", "-L"], capture_output=True, check=False).returncode:
        return None
    return 'an NVIDIA GPU is present, but JAX cannot use it; install with pip install ".[cuda]"'


def device_name() -> str:
    device = jax.local_devices()[0]
    return "cpu" if device.platform == "cpu" else f"{device.platform} ({device.device_kind})"


def resolve_precision(precision: str) -> str:
    if precision != "auto":
        return precision
    device = jax.local_devices()[0]
    if device.platform == "cpu":
        native = "avx512_bf16" in cpu_features()
    else:
        capability = str(getattr(device, "compute_capability", "0")).partition(".")[0]
        native = capability.isdigit() and int(capability) >= 8
    return "bfloat16" if native else "float32"
