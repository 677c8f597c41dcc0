"""The tracks that training draws from. Under `vmap` a reset runs on every step, so it must be a
look-up.

Tracks come in generations, each a function of the run's key and the generation's number. The pool
holds two: new episodes start on the newer, while the older's last episodes finish.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxppo.envs.car_racing import race, track


class Pool(NamedTuple):
    tracks: track.Tracks
    starts: race.Race
    generations: Array  # [2]: which generation each half holds


def generation_size(num_envs: int) -> int:
    """Enough for variety, and few enough that making them is a small share of training."""
    return int(np.clip(num_envs // 2, 4, 512))


@partial(jax.jit, static_argnums=2)
def _generate(key: Array, generation: Array, size: int) -> tuple[track.Tracks, race.Race]:
    keys = jax.random.split(jax.random.fold_in(jax.random.wrap_key_data(key), generation), size)
    # A track's tables take megabytes to work out, so they are not all done at once.
    tracks = lax.map(track.build, jax.vmap(track.random_outline)(keys))
    starts = jax.vmap(partial(race.start, tracks))(jnp.arange(size))
    return tracks, starts._replace(slot=starts.slot + generation % 2 * size)


def first(key: Array, size: int) -> Pool:
    return _doubled(_generate(key, np.int32(0), size))


@jax.jit
def _doubled(half: tuple[track.Tracks, race.Race]) -> Pool:
    tracks, starts = jax.tree.map(lambda x: jnp.concatenate([x, x]), half)
    return Pool(tracks, starts, jnp.array([0, -1]))


@partial(jax.jit, donate_argnums=0)
def _install(pool: Pool, half: tuple[track.Tracks, race.Race], generation: Array) -> Pool:
    def replace(both: Array, new: Array) -> Array:
        return lax.dynamic_update_slice_in_dim(both, new, generation % 2 * len(new), 0)

    tracks, starts = jax.tree.map(replace, pool[:2], half)
    return Pool(tracks, starts, pool.generations.at[generation % 2].set(generation))


def up_to(pool: Pool, key: Array, newest: int) -> Pool:
    """The pool that holds generation `newest` and the one before. `pool` itself is used up."""
    held = np.array(pool.generations)
    for generation in range(max(newest - 1, 0), newest + 1):
        if held[generation % 2] != generation:
            half = _generate(key, np.int32(generation), len(pool.tracks.length) // 2)
            pool = _install(pool, half, np.int32(generation))
    return pool
