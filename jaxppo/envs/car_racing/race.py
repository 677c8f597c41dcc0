"""The rules of the game: which tiles the wheels touch, what that pays, and when the lap ends."""

from functools import partial
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxppo.envs.car_racing import constants as c
from jaxppo.envs.car_racing import dynamics
from jaxppo.envs.car_racing.dynamics import WHEEL_HALF_WIDTH, WHEEL_RADIUS, Car
from jaxppo.envs.car_racing.track import (
    MAX_TILES,
    NOWHERE,
    Joints,
    Tracks,
    joint_at,
    look_up,
    nearest_joint,
)

Tree = TypeVar("Tree")

WORDS = MAX_TILES // 32
# Box2D counts two polygons as touching when they are this close.
SKIN = 0.02
# The tiles that a car can reach, counted from the joint nearest to it.
WINDOW = np.arange(-3, 5)


class Race(NamedTuple):
    """One car on one slot of a `Tracks`."""

    slot: Array
    car: Car
    frames: Array
    on_road: Array  # [4]
    rearmost: Array  # the lowest tile under a wheel, or -1
    visited: Array  # [WORDS], a bit for each tile
    score: Array  # what the dashboard shows
    paid: Array  # tiles that have been rewarded


class Outcome(NamedTuple):
    reward: Array
    finished: Array
    off_field: Array
    out_of_time: Array

    @property
    def terminated(self) -> Array:
        return self.finished | self.off_field


def start(tracks: Tracks, slot: Array) -> Race:
    x, y, *_ = joint_at(tracks, slot, jnp.array(0))
    heading = tracks.start_heading[slot]
    # The first contacts are made before the joints have pulled the wheels into place.
    wheels = x + dynamics.WHEEL_X, y + dynamics.WHEEL_Y, jnp.cos(heading), jnp.sin(heading)
    on_road, rearmost, visited = _contacts(tracks, slot, x, y, jnp.broadcast_arrays(*wheels))
    score = _count(visited) * np.float32(c.LAP_REWARD) / tracks.length[slot]
    zero = jnp.zeros((), jnp.int32)
    return Race(slot, dynamics.place(x, y, heading), zero, on_road, rearmost, visited, score, zero)


def advance(tracks: Tracks, race: Race, action: Array) -> tuple[Race, Outcome]:
    """One frame. As in Box2D, rewards lag the car's position by one frame and grip by two."""
    wheels = dynamics.wheel_poses(race.car)
    on_road, rearmost, touched = _contacts(tracks, race.slot, race.car.x, race.car.y, wheels)
    car = dynamics.drive(race.car, action, race.on_road)
    visited = race.visited | touched
    count, length = _count(visited), tracks.length[race.slot]
    tile_reward = np.float32(c.LAP_REWARD) / length
    x, y = dynamics.origin(car)
    off_field = jnp.maximum(jnp.abs(x), jnp.abs(y)) > c.PLAYFIELD
    reward = (count - race.paid) * tile_reward - c.FRAME_COST
    # The frame is drawn before its own cost is taken off.
    score = count * tile_reward - c.FRAME_COST * race.frames
    race = Race(race.slot, car, race.frames + 1, on_road, rearmost, visited, score, count)
    reward = jnp.where(off_field, c.OFF_FIELD_REWARD, reward)
    return race, Outcome(reward, count == length, off_field, race.frames >= c.MAX_FRAMES)


def choose(condition: Array, if_true: Tree, if_false: Tree) -> Tree:
    return jax.tree.map(partial(jnp.where, condition), if_true, if_false)


def first_unvisited(race: Race) -> Array:
    lowest_clear = lax.population_count(race.visited & ~(race.visited + 1)).astype(jnp.int32)
    return jnp.min(jnp.where(lowest_clear < 32, 32 * jnp.arange(WORDS) + lowest_clear, NOWHERE))


def _count(visited: Array) -> Array:
    return lax.population_count(visited).sum().astype(jnp.int32)


def _contacts(
    tracks: Tracks, slot: Array, x: Array, y: Array, wheels: tuple[Array, ...] | list[Array]
) -> tuple[Array, Array, Array]:
    """Which wheels are on the road, the lowest tile that one touches, and those tiles as bits."""
    near = nearest_joint(tracks, slot, x, y)
    length = tracks.length[slot]
    tile = jnp.concatenate([near + WINDOW, look_up(tracks.rival, slot, near) + WINDOW])
    tile = jnp.where(tile < 0, tile + length, jnp.where(tile >= length, tile - length, tile))
    front = joint_at(tracks, slot, tile)
    back = joint_at(tracks, slot, jnp.where(tile == 0, length, tile) - 1)
    corners = [
        _road_edge(front, -1),
        _road_edge(front, 1),
        _road_edge(back, 1),
        _road_edge(back, -1),
    ]
    touching = _overlap(corners, *(pose[:, None] for pose in wheels))
    # Without the barrier, XLA repeats the test for each of its three uses.
    touching = lax.optimization_barrier(touching)
    touched = touching.any(axis=0)
    bit = jnp.where(touched, jnp.uint32(1) << (tile & 31).astype(jnp.uint32), 0)
    words = jnp.where(tile >> 5 == jnp.arange(WORDS)[:, None], bit, 0)
    rearmost = jnp.where(touched.any(), jnp.min(jnp.where(touched, tile, NOWHERE)), -1)
    return touching.any(axis=1), rearmost, jnp.bitwise_or.reduce(words, axis=1)


def _road_edge(joint: Joints, side: int) -> tuple[Array, Array]:
    reach = side * c.ROAD_HALF_WIDTH
    return joint.x + reach * joint.cos, joint.y + reach * joint.sin


def _overlap(
    corners: list[tuple[Array, Array]], x: Array, y: Array, cos: Array, sin: Array
) -> Array:
    """The separating-axis test of wheels against tiles, whose corners come clockwise."""
    half_x, half_y = WHEEL_HALF_WIDTH + SKIN, WHEEL_RADIUS + SKIN
    local = [
        (cos * (px - x) + sin * (py - y), cos * (py - y) - sin * (px - x)) for px, py in corners
    ]
    left = right = behind = ahead = jnp.array(True)
    outside = jnp.array(False)
    for (ax, ay), (bx, by) in zip(local, local[1:] + local[:1], strict=True):
        left, right = left & (ax < -half_x), right & (ax > half_x)
        behind, ahead = behind & (ay < -half_y), ahead & (ay > half_y)
        outside |= ax * by - ay * bx > jnp.abs(by - ay) * half_x + jnp.abs(bx - ax) * half_y
    return ~(left | right | behind | ahead | outside)
