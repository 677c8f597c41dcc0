"""Cars on the device, driven from NumPy, with the tracks that Gymnasium's generator would give."""

import functools
from typing import Any

import cv2
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxppo import hardware
from jaxppo.envs.car_racing import env, race, render, track
from jaxppo.envs.car_racing.constants import FRAME_SIZE
from jaxppo.envs.car_racing.dynamics import BRAKE_LOCK
from jaxppo.envs.car_racing.render import Palette

_outline = jax.jit(track.outline)
_start = jax.jit(env.start)


def seeded_outline(generator: np.random.Generator) -> track.Outline:
    """In float64, as Gymnasium works: in float32 a few tracks in a hundred come out differently."""
    with jax.enable_x64(True), jax.default_device(jax.devices("cpu")[0]):
        while not (line := jax.device_get(_outline(generator.random(track.DRAWS)))).closed:
            pass
    return line


def random_palette(generator: np.random.Generator) -> Palette:
    road, ground = np.floor(generator.uniform(0, 210, (2, 3))).astype(np.float32)
    return Palette(road, ground, ground + 20 * render.RGB[generator.integers(3)])


class Fleet:
    """JAX starts only at the first `restart`, so that a process may still fork before it."""

    def __init__(self, size: int) -> None:
        self.size = size
        self.states: Any = None

    def restart(self, i: int, generator: np.random.Generator, palette: Palette) -> np.ndarray:
        """Put car `i` on a new track, and return its first frame."""
        state = _start(seeded_outline(generator), palette)
        if self.states is None:
            blank = jax.tree.map(lambda x: np.zeros((self.size, *x.shape), x.dtype), state)
            self.states = jax.device_put(blank)
        self.states = _replace(self.states, state, i)
        return _to_rgb(_draw(state))

    def step(self, actions: np.ndarray) -> tuple[np.ndarray, ...]:
        """Frames, rewards, and which cars have finished and which have left the field."""
        if actions.ndim == 2:
            # Decided before rounding to float32, which would take 0.9 below the threshold.
            locked = actions[:, 2].astype(np.float64) >= BRAKE_LOCK
            actions = actions.astype(np.float32)
            actions[locked, 2] = 1
        races, pixels, numbers = _compiled_step()(self.states, actions)
        self.states = self.states._replace(race=races)
        reward, finished, off_field = np.asarray(numbers, np.float64)
        return _to_rgb(pixels), reward, finished > 0, off_field > 0

    def picture(self, i: int, height: int, width: int) -> np.ndarray:
        return _to_rgb(_draw_one(self.states, i, height, width))


@functools.partial(jax.jit, donate_argnums=0)
def _replace(states: env.State, state: env.State, i: int) -> env.State:
    return jax.tree.map(lambda all_, one: all_.at[i].set(one), states, state)


@functools.partial(jax.jit, static_argnums=(1, 2))
def _draw(state: env.State, height: int = FRAME_SIZE, width: int = FRAME_SIZE) -> Array:
    return render.frame(state.tracks, state.race, state.palette, render.View(height, width))


@functools.partial(jax.jit, static_argnums=(2, 3))
def _draw_one(states: env.State, i: int, height: int, width: int) -> Array:
    return _draw(jax.tree.map(lambda x: x[i], states), height, width)


def _step(states: env.State, actions: Array) -> tuple[race.Race, Array, Array]:
    # Look-ups in one table with a slot for each car are faster than in a batch of tables.
    tracks = jax.tree.map(lambda table: table[:, 0], states.tracks)

    def drive(slot: Array, state: env.State, action: Array) -> tuple[race.Race, Array, Array]:
        shared = env.State(tracks, state.palette, state.race._replace(slot=slot))
        shared, outcome = env.advance(shared, action)
        numbers = jnp.stack([outcome.reward, outcome.finished, outcome.off_field])
        return shared.race._replace(slot=state.race.slot), _draw(shared), numbers

    return jax.vmap(drive, out_axes=(0, 0, 1))(jnp.arange(len(actions)), states, actions)


@functools.cache
def _compiled_step() -> Any:
    return hardware.jit(_step)


def _to_rgb(pixels: Array) -> np.ndarray:
    """`render.unpack` on the host, where OpenCV does it faster and gives a writable array."""
    rgba = np.asarray(pixels).view(np.uint8).reshape(-1, *pixels.shape[-2:], 4)
    rgb = np.empty((*rgba.shape[:-1], 3), np.uint8)
    # Given more than a frame, OpenCV wakes threads that then fight XLA's for the cores.
    for source, target in zip(rgba, rgb, strict=True):
        cv2.cvtColor(source, cv2.COLOR_RGBA2RGB, target)
    return rgb.reshape(*pixels.shape, 3)
