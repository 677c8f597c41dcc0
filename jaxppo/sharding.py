"""Environments split between devices, in this process or several. With no axis, nothing is."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax import Array, lax
from jax.experimental import multihost_utils

from jaxppo.errors import UsageError
from jaxppo.types import SHARED, Ring, is_ring


class Shards:
    """Each `axes` argument is a prefix of its tree, like `Agent.env_axes`."""

    def __init__(self, axis_name: str | None = None, devices: Sequence[Any] | None = None) -> None:
        if axis_name is None and devices is not None and len(devices) > 1:
            raise UsageError(f"to train on {len(devices)} devices, make the agent with axis_name=")
        self.axis_name, self.mesh = axis_name, None
        if axis_name is not None:
            self.mesh = jax.sharding.Mesh(np.array(devices or jax.devices()), axis_name)

    @property
    def count(self) -> int:
        return self.mesh.size if self.mesh else 1

    @property
    def processes(self) -> int:
        return len({x.process_index for x in self.mesh.devices.flat}) if self.mesh else 1

    def _spec(self, axis: int) -> jax.P:
        return jax.P() if axis == SHARED else jax.P(*[None] * axis, self.axis_name)

    def shardings(self, axes: Any) -> Any:
        if (mesh := self.mesh) is None:
            return None
        return jax.tree.map(lambda axis: jax.NamedSharding(mesh, self._spec(axis)), axes)

    def map(self, function: Callable[..., Any], ins: Any, outs: Any) -> Callable[..., Any]:
        if self.mesh is None:
            return function
        ins, outs = jax.tree.map(self._spec, (ins, outs))
        # Checking what varies would burden every scan in an environment or a user's network.
        return jax.shard_map(
            function, mesh=self.mesh, in_specs=ins, out_specs=outs, check_vma=False
        )

    def own(self, key: Array) -> Array:
        """Inside `map`, a key for this shard alone."""
        return jax.random.fold_in(key, lax.axis_index(self.axis_name)) if self.axis_name else key

    def copy(self, tree: Any, axes: Any) -> Any:
        """A copy on the devices of values that every process has whole. It has no weak types,
        which would cause a second compilation. A `Ring` that is there already is not copied."""

        def one(x: Any, axis: int) -> Array:
            if is_key(x):
                return jax.random.wrap_key_data(one(jax.random.key_data(x), axis))
            if _is_scattered(x):
                return x.copy()
            whole = np.array(x)
            if self.mesh is None:
                return jax.device_put(whole)
            return jax.make_array_from_callback(
                whole.shape, self.shardings(axis), lambda part: whole[part].copy()
            )

        def part(x: Any, axis: Any) -> Any:
            if is_ring(x) and isinstance(jax.tree.leaves(x.rows)[0], Array):
                rows = jax.device_put(x.rows, self.shardings(axis.rows))
                return Ring(rows, one(x.written, SHARED))
            return jax.tree.map(one, x, axis)

        return jax.tree.map(part, tree, jax.tree.broadcast(axes, tree), is_leaf=is_ring)

    def join(self, tree: Any, axis: int) -> Any:
        """Arrays for `map`, from this process's rows."""
        if self.processes == 1:
            return tree
        sharding = self.shardings(axis)
        return jax.tree.map(lambda x: jax.make_array_from_process_local_data(sharding, x), tree)

    def local(self, x: Array) -> np.ndarray:
        """This process's rows of an array that is split on its first axis."""
        if self.processes == 1:
            return np.asarray(x)
        return np.concatenate([shard.data for shard in x.addressable_shards])


def is_key(x: Any) -> bool:
    return isinstance(x, Array) and jax.dtypes.issubdtype(x.dtype, jax.dtypes.prng_key)


def _is_scattered(x: Any) -> bool:
    return isinstance(x, Array) and not (x.is_fully_addressable or x.is_fully_replicated)


def gather(tree: Any) -> Any:
    """The whole of each array, in NumPy. Every process must call this together."""

    def one(x: Any) -> Any:
        if _is_scattered(x):
            return multihost_utils.process_allgather(x, tiled=True)
        return jax.device_get(x)

    return jax.tree.map(one, tree)
