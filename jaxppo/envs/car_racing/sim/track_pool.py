"""The tracks that training draws from, made ahead of time.

Under `vmap`, the code of a reset runs on every step, whether or not an episode has ended. Making a
track costs as much as a hundred frames, so a reset must be a look-up.

Tracks come in generations, each a function of the run's key and the generation's number, so a
checkpoint need not hold them. The pool has two: new episodes start on the newer, while the older's
last episodes finish. Generation g has the `size` slots from `g % 2 * size` on.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxppo.envs.car_racing.sim import rules, track


class TrackPool(NamedTuple):
    """A track pool holds two generations of tracks, and the first state of a race on each track."""

    tracks: track.Tracks  # [2 * size, ...]
    starts: rules.Race  # [2 * size, ...]
    generations: Array  # [2]: which generation each half holds, or -1 for none yet


class _Generation(NamedTuple):
    tracks: track.Tracks  # [size, ...]
    starts: rules.Race  # [size, ...]; their slots are those that the tracks get in the pool


def generation_size(num_envs: int) -> int:
    """Choose how many tracks a generation has.

    They are enough for variety, and few enough that making them is a small share of training.
    """
    return int(np.clip(num_envs // 2, 4, 512))


def first(key: Array, size: int) -> TrackPool:
    """Make the pool that holds generation 0.

    Args:
        key: the raw data of the run's key, from `jax.random.key_data`.
        size: the tracks in a generation.
    """
    return _fill_both_halves(_generate(key, np.int32(0), size))


def up_to(pool: TrackPool, key: Array, newest: int) -> TrackPool:
    """Make a pool hold generation `newest` and the one before, generating any that it lacks.

    This reads from the device, so it cannot be called under `jit`.

    Args:
        pool: its buffers are donated to the result, so it must not be used again.
        key: as given to `first`.
        newest: a generation's number.
    """
    held = np.array(pool.generations)
    size = len(pool.tracks.length) // 2
    for number in range(max(newest - 1, 0), newest + 1):
        if held[number % 2] != number:
            pool = _install(pool, _generate(key, np.int32(number), size), np.int32(number))
    return pool


@partial(jax.jit, static_argnames="size")
def _generate(key: Array, number: Array, size: int) -> _Generation:
    keys = jax.random.split(jax.random.fold_in(jax.random.wrap_key_data(key), number), size)
    # A track's tables take megabytes to work out, so they are not all done at once.
    tracks = lax.map(track.build, jax.vmap(track.random_outline)(keys))
    starts = jax.vmap(partial(rules.start, tracks))(jnp.arange(size))
    return _Generation(tracks=tracks, starts=starts._replace(slot=starts.slot + number % 2 * size))


@jax.jit
def _fill_both_halves(generation: _Generation) -> TrackPool:
    """Make a pool of generation 0, with a copy as a placeholder so that shapes never change."""
    both = jax.tree.map(lambda half: jnp.concatenate([half, half]), generation)
    return TrackPool(tracks=both.tracks, starts=both.starts, generations=jnp.array([0, -1]))


@partial(jax.jit, donate_argnames="pool")
def _install(pool: TrackPool, generation: _Generation, number: Array) -> TrackPool:
    """Write a generation over its half of the pool."""

    def overwrite(both: Array, half: Array) -> Array:
        return lax.dynamic_update_slice_in_dim(both, half, number % 2 * len(half), axis=0)

    return TrackPool(
        tracks=jax.tree.map(overwrite, pool.tracks, generation.tracks),
        starts=jax.tree.map(overwrite, pool.starts, generation.starts),
        generations=pool.generations.at[number % 2].set(number),
    )
