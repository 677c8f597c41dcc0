"""CarRacing-v3 as pure functions of one environment, for your own `jit`, `vmap` and `scan`.

Nothing resets by itself: making a track costs as much as a hundred frames, and under `vmap` it
would be paid on every step. `jaxppo.envs.make` keeps a pool of tracks for that reason.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxppo.envs.car_racing import constants as c
from jaxppo.envs.car_racing import race, render, track
from jaxppo.envs.car_racing.render import Palette


class State(NamedTuple):
    tracks: track.Tracks  # one slot
    palette: Palette
    race: race.Race


def reset(key: Array, palette: Palette | None = None) -> tuple[State, Array]:
    """A new track, and its first frame: uint8 [96, 96, 3]."""
    state = start(track.random_outline(key), palette or Palette())
    return state, draw(state)


def step(state: State, action: Array) -> tuple[State, Array, Array, Array, Array]:
    """One frame, for (steering, gas, brake) or for one of the five discrete actions.

    Returns the state, the frame, the reward, `terminated`, and `truncated` (at 1,000 frames).
    """
    state, outcome = advance(state, action)
    return state, draw(state), outcome.reward, outcome.terminated, outcome.out_of_time


def start(outline: track.Outline, palette: Palette) -> State:
    tracks = jax.tree.map(lambda table: table[None], track.build(outline))
    return State(tracks, palette, race.start(tracks, jnp.int32(0)))


def advance(state: State, action: Array) -> tuple[State, race.Outcome]:
    """`step` without the picture, for frames that an agent skips."""
    action = jnp.asarray(action)
    if action.ndim == 0 and jnp.issubdtype(action.dtype, jnp.integer):
        action = jnp.array(c.DISCRETE_ACTIONS)[action]
    if action.shape != (3,):
        raise ValueError(f"an action is an integer or has shape (3,), not {action.shape}")
    now, outcome = race.advance(state.tracks, state.race, action.astype(jnp.float32))
    return state._replace(race=now), outcome


def draw(state: State, height: int = c.FRAME_SIZE, width: int = c.FRAME_SIZE) -> Array:
    """The picture as uint8 [height, width, 3]. The height must be a multiple of 8."""
    if height % 8:
        raise ValueError(f"the dashboard is an eighth of the height, so {height} will not do")
    view = render.View(height, width)
    return render.unpack(render.frame(state.tracks, state.race, state.palette, view))
