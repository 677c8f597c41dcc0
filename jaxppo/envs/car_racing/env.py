"""CarRacing-v3 as pure functions of one environment, for your own `jit`, `vmap` and `scan`.

Nothing resets by itself: making a track costs as much as a hundred frames, and under `vmap` it
would be paid on every step. `jaxppo.envs.make` keeps a pool of tracks for that reason.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxppo.envs.car_racing.sim import constants as c
from jaxppo.envs.car_racing.sim import render, rules, track
from jaxppo.envs.car_racing.sim.render import Palette


class State(NamedTuple):
    """This is the whole state of one environment. Only `race` changes during an episode."""

    tracks: track.Tracks  # the look-up tables of its one track, in slot 0
    palette: Palette  # the colours of the road and the field
    race: rules.Race  # the car, and the tiles that it has touched


def reset(key: Array, palette: Palette | None = None) -> tuple[State, Array]:
    """Begin an episode on a new random track.

    Args:
        key: decides the track.
        palette: the colours of the road and the field; Gymnasium's by default.

    Returns:
        The state, and the first frame as uint8 [96, 96, 3].
    """
    state = start(track.random_outline(key), palette or Palette())
    return state, draw(state)


def step(state: State, action: Array) -> tuple[State, Array, Array, Array, Array]:
    """Play one frame, and draw it.

    Args:
        state: from `reset` or an earlier step.
        action: [3], as steering from -1 (left) to 1 (right), then gas and brake from 0 to 1; or
            an integer from 0 to 4, for coast, right, left, gas and brake.

    Returns:
        The next state, the frame as uint8 [96, 96, 3], and three scalars: the reward,
        `terminated`, and `truncated` (at 1,000 frames).
    """
    state, outcome = advance(state, action)
    return state, draw(state), outcome.reward, outcome.terminated, outcome.out_of_time


def start(outline: track.Outline, palette: Palette) -> State:
    """Begin an episode on the track that has this centre line."""
    tracks = jax.tree.map(lambda table: table[None], track.build(outline))
    return State(tracks=tracks, palette=palette, race=rules.start(tracks, slot=jnp.int32(0)))


def advance(state: State, action: Array) -> tuple[State, rules.Outcome]:
    """Play one frame without drawing it, as for the frames that an agent skips.

    The arguments are those of `step`. Returns the next state, and the frame's reward and endings.
    """
    action = jnp.asarray(action)
    if action.ndim == 0 and jnp.issubdtype(action.dtype, jnp.integer):
        action = jnp.array(c.DISCRETE_ACTIONS)[action]
    if action.shape != (3,):
        raise ValueError(f"an action is an integer or has shape (3,), not {action.shape}")
    race, outcome = rules.advance(state.tracks, state.race, action.astype(jnp.float32))
    return state._replace(race=race), outcome


def draw(state: State, height: int = c.FRAME_SIZE, width: int = c.FRAME_SIZE) -> Array:
    """Draw a state as uint8 [height, width, 3]. The height must be a multiple of 8."""
    if height % 8:
        raise ValueError(f"the dashboard is an eighth of the height, so {height} will not do")
    view = render.View(height=height, width=width)
    return render.unpack(render.frame(state.tracks, state.race, state.palette, view))
