"""The terms of PPO's objective (Schulman et al., 2017, arXiv:1707.06347), row by row."""

from typing import Any

import jax.numpy as jnp
from jax import Array, lax


def total(tree: Any, axis_name: str | None) -> Any:
    """The sum over the shards of `axis_name`, if there is one."""
    return tree if axis_name is None else lax.psum(tree, axis_name)


def masked_mean(x: Array, mask: Array, axis_name: str | None = None) -> Array:
    """The mean where `mask` holds, over all shards of `axis_name`; 0 if it holds nowhere."""
    whole, count = total((jnp.sum(jnp.where(mask, x, 0)), jnp.sum(mask)), axis_name)
    return whole / jnp.maximum(count, 1)


def masked_variance(x: Array, mask: Array, axis_name: str | None = None) -> Array:
    return masked_mean((x - masked_mean(x, mask, axis_name)) ** 2, mask, axis_name)


def standardise(x: Array, mask: Array, axis_name: str | None = None) -> Array:
    """A single row has no spread, and is left as it is: centring would erase it."""
    spread = jnp.sqrt(masked_variance(x, mask, axis_name))
    return jnp.where(spread > 0, (x - masked_mean(x, mask, axis_name)) / (spread + 1e-8), x)


def clipped_surrogate(ratio: Array, advantage: Array, clip: float) -> Array:
    """-min(r A, clip(r, 1 - e, 1 + e) A)."""
    return -jnp.minimum(ratio * advantage, jnp.clip(ratio, 1 - clip, 1 + clip) * advantage)


def value_error(value: Array, target: Array, old_value: Array, clip: float | None) -> Array:
    """Half the squared error; with `clip`, the worse of that and of the value held near its old."""
    error = (value - target) ** 2
    if clip is not None:
        held = old_value + jnp.clip(value - old_value, -clip, clip)
        error = jnp.maximum(error, (held - target) ** 2)
    return error / 2
