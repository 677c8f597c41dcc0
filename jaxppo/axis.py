"""Sums and means over the devices that share a batch. On one device, each is the identity."""

from dataclasses import dataclass

import jax
from jax import Array, lax

from jaxppo.types import PyTree


@dataclass(frozen=True)
class DeviceAxis:
    """The `shard_map` axis over which environments are split. With no name, there is one device."""

    name: str | None = None

    @property
    def size(self) -> int:
        """How many devices share the batch."""
        return 1 if self.name is None else lax.axis_size(self.name)

    @property
    def index(self) -> Array | int:
        """Which of the devices that share the batch this is, from 0."""
        return 0 if self.name is None else lax.axis_index(self.name)

    def psum(self, tree: PyTree) -> PyTree:
        """Sum each array over the devices."""
        return tree if self.name is None else lax.psum(tree, self.name)

    def pmean(self, tree: PyTree) -> PyTree:
        """Average each array over the devices."""
        return tree if self.name is None else lax.pmean(tree, self.name)

    def pmin(self, tree: PyTree) -> PyTree:
        """Take the least of each array's elements over the devices."""
        return tree if self.name is None else lax.pmin(tree, self.name)

    def pmax(self, tree: PyTree) -> PyTree:
        """Take the greatest of each array's elements over the devices."""
        return tree if self.name is None else lax.pmax(tree, self.name)

    def own_key(self, key: Array) -> Array:
        """Turn a key that all devices hold into one for this device alone."""
        return key if self.name is None else jax.random.fold_in(key, self.index)

    def varying(self, tree: PyTree) -> PyTree:
        """Mark shared arrays as each device's own, so that their gradients are not yet summed."""
        return tree if self.name is None else lax.pcast(tree, self.name, to="varying")


ONE_DEVICE = DeviceAxis()
