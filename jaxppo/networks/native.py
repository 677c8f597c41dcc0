"""The choice between XLA's own operations and the faster ones of `jaxppo.networks.cpu`."""

import contextlib
from collections.abc import Iterator

import jax

from jaxppo.hardware.devices import on_cpu

# Unlike a global variable, this is part of the key under which `jax.jit` caches a trace.
_native_requested = jax.make_user_context(default_value=False)


@contextlib.contextmanager
def native_layers() -> Iterator[None]:
    """Make convolutions and dense layers use XLA's own operations, on any device.

    On a CPU they otherwise have hand-written gradients, which are many times faster but give only
    first derivatives in reverse mode. Inside this context `jax.jvp`, Hessians and exporters work.
    Parameters are the same either way, and results are the same up to rounding.

        with native_layers():
            outputs, tangents = jax.jvp(apply, (params,), (direction,))

    The choice is made when a function is traced, and holds for the current thread. A jitted
    function that is called both inside and outside the context is compiled once for each.
    """
    with _native_requested(True):
        yield


def use_cpu_layers() -> bool:
    """Whether the function being traced should use the layers of `jaxppo.networks.cpu`."""
    return on_cpu() and not _native_requested.value
